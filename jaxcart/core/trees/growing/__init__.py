"""The driver, and the stages of its step that all backends share."""

"""Staging a table on a device, and solving its linear models along their penalties."""

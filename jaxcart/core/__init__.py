"""Pure functions on arrays and pytrees. Nothing here knows pandas or scikit-learn."""

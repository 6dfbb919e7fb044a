"""Thin estimators: validate, call the core, keep the result."""

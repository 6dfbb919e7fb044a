"""Scalar loops in one kernel, a node at a time."""

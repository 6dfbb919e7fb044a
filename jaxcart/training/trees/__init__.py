"""Binning a table, growing its trees in batches, and scoring them on held-out rows."""

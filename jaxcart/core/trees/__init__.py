"""Binning, growing, pruning and routing of trees."""

"""From a table and a list of candidates to batches of fits."""

"""Tree and forest estimators, and the host-side work that feeds the grower."""

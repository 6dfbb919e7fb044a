"""The steps of `jaxcart.core.trees`, composed into whole jobs that a caller can trace."""

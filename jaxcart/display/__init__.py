"""Text, HTML and pictures of fitted models."""

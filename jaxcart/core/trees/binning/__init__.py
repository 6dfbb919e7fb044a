"""From raw values to packed bin codes."""

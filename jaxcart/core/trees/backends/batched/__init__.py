"""Array operations on blocks of nodes."""

"""R's model formulas: their words, the algebra of their terms, and the transforms inside them."""

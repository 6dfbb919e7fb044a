"""What a row adds to a sum, and what a cut gains."""

"""Ways to change an input, as pure functions on counts."""

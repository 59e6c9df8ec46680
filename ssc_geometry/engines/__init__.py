"""Ways to evaluate a model on many neighbors, behind one small protocol."""

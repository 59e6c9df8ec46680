"""The exact engine for any network that has a graph: its dense definition, and kernels for it."""

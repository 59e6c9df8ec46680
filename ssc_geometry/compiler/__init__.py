"""From a graph to kernels that evaluate neighbors. docs/compiler.md follows one graph through."""

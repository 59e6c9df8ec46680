"""Pure functions from record tables to results. Nothing here runs a model or writes a file."""

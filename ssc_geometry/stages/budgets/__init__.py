"""Whether an input within a budget breaks each source."""

"""The exact engine: integer sums, and so the same bits on every device."""

"""All that serves only the paper: the author's archive, and the printed values derived again."""

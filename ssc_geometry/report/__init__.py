"""Tables, figures and pages, and the comparison with the printed values."""

"""From a model's graphs at a few lengths of input to its graphs at the lengths between."""

"""Train a classifier on event files, reproducibly and resumably."""

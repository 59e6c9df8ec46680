"""Plumbing that any package may use."""

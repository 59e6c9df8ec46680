"""Stages run a model and write records."""

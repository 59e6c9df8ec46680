"""The command line: one module for each command."""

from ssc_geometry.cli.dispatch import main

__all__ = ["main"]

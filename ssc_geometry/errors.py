"""The address of the two errors."""

from ssc_geometry.support.errors import CheckError, InputError

__all__ = ["CheckError", "InputError"]

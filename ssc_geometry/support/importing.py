"""Find a user's function by its name."""

import pkgutil
import sys
from typing import Any

from ssc_geometry.errors import InputError


def import_named(name: str) -> Any:
    """What `package.module:name` names. As with `python -m`, the current folder is searched."""
    if "" not in sys.path:
        sys.path.insert(0, "")
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # Importing runs the user's code, which can raise anything.
        raise InputError(f"{name} cannot be imported: {type(error).__name__}: {error}") from error

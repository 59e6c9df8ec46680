"""Complete local audits of spiking classifiers: every one-count move, every outcome kept."""

import random
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ssc_geometry.api import audit, check, harden
    from ssc_geometry.data.neighborhoods import Moves, Neighborhood
    from ssc_geometry.errors import CheckError, InputError
    from ssc_geometry.loading import load
    from ssc_geometry.report.many import compare

__version__ = "1.0.0"

_PUBLIC = {
    "audit": "api",
    "check": "api",
    "compare": "report.many",
    "harden": "api",
    "load": "loading",
    "Moves": "data.neighborhoods",
    "Neighborhood": "data.neighborhoods",
    "CheckError": "errors",
    "InputError": "errors",
}
__all__ = [
    "CheckError",
    "InputError",
    "Moves",
    "Neighborhood",
    "audit",
    "check",
    "compare",
    "harden",
    "load",
]


def __getattr__(name: str) -> Any:
    """Import on first use, so that reading records never needs torch."""
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    stream = random.getstate()  # Importing rich draws from the user's stream.
    module = import_module(f"{__name__}.{_PUBLIC[name]}")
    random.setstate(stream)
    return getattr(module, name)

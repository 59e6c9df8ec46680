"""Complete local audits of spiking classifiers: every one-count move, every outcome kept."""

import random
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ssc_geometry.support.version import __version__ as __version__

if TYPE_CHECKING:
    from ssc_geometry.api import audit, check, harden
    from ssc_geometry.errors import CheckError, InputError
    from ssc_geometry.perturbations.neighborhoods import Moves, Neighborhood
    from ssc_geometry.pipeline.loading import load
    from ssc_geometry.report.compare_models import compare

_PUBLIC = {
    "audit": "api",
    "check": "api",
    "compare": "report.compare_models",
    "harden": "api",
    "load": "pipeline.loading",
    "Moves": "perturbations.neighborhoods",
    "Neighborhood": "perturbations.neighborhoods",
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

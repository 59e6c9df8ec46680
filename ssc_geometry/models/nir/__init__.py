"""A network in the Neuromorphic Intermediate Representation (NIR), as a plain torch module."""

from ssc_geometry.models.nir.network import Network, load_nir
from ssc_geometry.models.nir.reading import is_nir

__all__ = ["Network", "is_nir", "load_nir"]

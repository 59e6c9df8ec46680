"""Every option, declared once."""

from ssc_geometry.request.request import ModelFactory, Request

__all__ = ["ModelFactory", "Request"]

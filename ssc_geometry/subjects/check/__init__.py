"""Before every audit: settle how a model is called, and verify that only a move can change it."""

from ssc_geometry.subjects.check.axes import settle_convention
from ssc_geometry.subjects.check.verifier import SAMPLES, check_model

__all__ = ["SAMPLES", "check_model", "settle_convention"]

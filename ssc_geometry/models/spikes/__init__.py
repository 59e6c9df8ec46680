"""Find a model's spiking layers by watching it run, and read their spikes step by step.

A neuron *decides* by comparing or rounding something that depends on the input. If the result
feeds weights or the scores, it is a spike. A module that decides, and puts out one whole number for
each decision, is a spiking layer, and those outputs are its spikes. Where neurons are written
inline, with no module of their own, the decisions themselves are.
"""

from ssc_geometry.models.spikes.boundaries import default_boundaries
from ssc_geometry.models.spikes.layers import Layer, spiking_layers

__all__ = ["Layer", "default_boundaries", "spiking_layers"]

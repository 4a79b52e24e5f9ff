"""One class per HugeCTR layer: its parameters, shapes, weights, NumPy pass and ONNX form."""

from migrate.sources.hugectr.layers import (
    activations,
    attention,
    combining,
    crossing,
    linear,
    losses,
    normalization,
    rearranging,
    refused,
)
from migrate.sources.hugectr.layers.base import LAYERS, Layer, LayerError, Shape, show_shape

__all__ = [
    "LAYERS",
    "Layer",
    "LayerError",
    "Shape",
    "activations",
    "attention",
    "combining",
    "crossing",
    "linear",
    "losses",
    "normalization",
    "rearranging",
    "refused",
    "show_shape",
]

"""One class per HugeCTR layer: its parameters, shapes, weights, NumPy pass and ONNX form."""

from importlib import import_module
from pkgutil import iter_modules

from migrate.sources.hugectr.layers.base import LAYERS, Layer, LayerError, Shape, show_shape

__all__ = ["LAYERS", "Layer", "LayerError", "Shape", "show_shape"]

for _family in iter_modules(__path__):
    import_module(f"{__name__}.{_family.name}")  # Its classes register themselves.

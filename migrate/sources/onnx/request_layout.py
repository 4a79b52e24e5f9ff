"""How the sizes of a model's inputs go together, and requests that have such sizes but no values yet."""

from dataclasses import dataclass, field
from math import prod
from typing import Literal

import numpy as np

from migrate.common.arrays import Array, Tensors
from migrate.repository.interface import Extent, TensorSpec, extent_of


@dataclass(frozen=True)
class BagBounds:
    """An input that says where each bag's keys are."""

    kind: Literal["offsets", "offsets and end", "lengths"]
    per_row: int
    """Bags."""
    listed: tuple[str, ...]
    """The inputs that have a value for each key."""


@dataclass
class Skeleton:
    bounds: Tensors
    columns: Tensors
    """For each other input, an array of its shape. Places with one number play one role, such as one table's key."""
    lengths: Tensors
    """Of the bags, by the input that gives them."""


@dataclass
class RequestLayout:
    inputs: tuple[TensorSpec, ...]
    extents: dict[str, Extent]
    bounds: dict[str, BagBounds] = field(default_factory=dict)
    longest_bag: int = 1

    def skeleton(self, rows: int, free: int, rng: np.random.Generator, shortest_bag: int = 1) -> Skeleton:
        """`free` is the size of each dimension that doesn't follow from the rows, as far as it can be."""
        specs, made = {spec.name: spec for spec in self.inputs}, Skeleton({}, {}, {})
        shapes = {name: tuple(self._size(size, rows, free) for size in spec.shape) for name, spec in specs.items()}
        for name, bounds in self.bounds.items():
            count = prod(shapes[name]) - (bounds.kind == "offsets and end")
            fixed = next((size for each in bounds.listed if isinstance(size := specs[each].shape[0], int)), None)
            made.lengths[name] = lengths = self._bag_lengths(count, fixed, shortest_bag, rng)
            offsets = np.concatenate([[0], np.cumsum(lengths)])[: prod(shapes[name])]
            made.bounds[name] = (
                (lengths if bounds.kind == "lengths" else offsets).reshape(shapes[name]).astype(specs[name].dtype)
            )
            features = np.repeat(np.arange(count) * bounds.per_row // count, lengths)
            made.columns |= dict.fromkeys(bounds.listed, features)
        for name, spec in specs.items():
            if name not in made.bounds and name not in made.columns:
                has_free = any(isinstance(size, str) for size in spec.shape)
                own = [
                    size if isinstance(size, int) and (axis or has_free) else 1 for axis, size in enumerate(spec.shape)
                ]
                made.columns[name] = np.broadcast_to(np.arange(prod(own)).reshape(own), shapes[name])
        return made

    def plain_skeleton(self, rows: int) -> Skeleton:
        return self.skeleton(rows, 1, np.random.default_rng(0))

    def filled(self, skeleton: Skeleton, value: int) -> Tensors:
        specs = [spec for spec in self.inputs if spec.name in skeleton.columns]
        return skeleton.bounds | {
            spec.name: np.full(skeleton.columns[spec.name].shape, value, spec.dtype) for spec in specs
        }

    def _size(self, size: int | str, rows: int, free: int) -> int:
        extent = extent_of(size, self.extents)
        return extent.at(rows) if extent.least is None else min(max(free, extent.least), extent.at(rows))

    def _bag_lengths(self, count: int, total: int | None, shortest: int, rng: np.random.Generator) -> Array:
        if total is not None:
            places = rng.permutation(np.repeat(np.arange(count), self.longest_bag))
            return np.bincount(places[:total], minlength=count)
        # A limit of thousands would make every sampled request huge, so only one bag reaches it.
        lengths = rng.integers(shortest, min(self.longest_bag, 8) + 1, count)
        lengths[0] = self.longest_bag
        return lengths

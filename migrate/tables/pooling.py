"""Adding up the vectors of bags of keys, with NumPy. The native store and the GPU's kernel give the same bits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from migrate.common.arrays import Array

ALL_COLUMNS = 0


class Bag(NamedTuple):
    """Neighbouring columns of keys whose vectors are added up."""

    first: int
    size: int
    """Or ALL_COLUMNS, for keys whose number only the request knows."""
    place: int
    """Of the sum, among a sample's vectors in the output."""
    divisor: int = 0
    """Its column in the divisors, if there are any."""


@dataclass(frozen=True)
class Bags:
    items: Sequence[Bag]
    mean: bool = False
    """Divides each sum by the number of its columns, before any divisor."""

    @cached_property
    def packed(self) -> Array:
        """As plugins/hps/pooling.hpp lays them out."""
        return np.array(self.items, np.uint32)

    @cached_property
    def reach(self) -> tuple[int, int, int]:
        """How many columns of keys, places in the output and columns of divisors they need."""
        first, size, place, divisor = self.packed.T.astype(np.int64)
        return int((first + size).max()), int(place.max()) + 1, int(divisor.max()) + 1


class Pooling(NamedTuple):
    """What one table adds to an output."""

    bags: Bags
    keys: Array
    """[samples, columns]"""
    output: Array
    """[samples, places, width]"""
    weights: Array | None = None
    """As the keys. A key of weight 0 is padding: whatever its row holds is left out."""
    divisors: Array | None = None
    """[samples, any number]"""

    def check(self, width: int) -> None:
        """Native code follows the bags through memory, so nothing reaches it unless they fit the arrays."""
        columns, places, divisors = self.bags.reach
        keys, output = self.keys.shape, self.output.shape
        fits = len(keys) == 2 and columns <= keys[1] < 2**32
        fits = fits and len(output) == 3 and (output[0], output[2]) == (keys[0], width) and places <= output[1]
        if self.weights is not None:
            fits = fits and self.weights.shape == keys
        if self.divisors is not None:
            shape = self.divisors.shape
            fits = fits and len(shape) == 2 and shape[0] == keys[0] and divisors <= shape[1]
        if not (fits and self.output.dtype == np.float32 and self.output.flags.carray):
            raise ValueError(f"keys of shape {list(keys)} don't fit the pooling that follows their lookup")


def pool_vectors(pooling: Pooling, lookup: Callable[[Array], Array]) -> None:
    # With columns first, each step of a sum reads one unbroken block.
    vectors = lookup(np.ascontiguousarray(pooling.keys.T))
    pooling.check(vectors.shape[-1])
    with np.errstate(all="ignore"):
        if pooling.weights is not None:
            vectors = vectors * pooling.weights.T[:, :, None]
            vectors[pooling.weights.T == 0] = 0
        for bag in pooling.bags.items:
            columns = vectors[bag.first : bag.first + bag.size] if bag.size != ALL_COLUMNS else vectors
            total = np.full(vectors.shape[1:], -0.0, np.float32)
            for column in columns:
                total += column
            if pooling.bags.mean:
                total /= np.float32(len(columns))
            if pooling.divisors is not None:
                total /= pooling.divisors[:, bag.divisor, None]
            pooling.output[:, bag.place] = total

"""Adding up the vectors of bags of keys, with NumPy. The native store and the GPU's kernel give the same bits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from migrate.common.arrays import Array
from migrate.tables.tally import TableTally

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
    _columns: dict[int, Array | None] = field(default_factory=dict, init=False, repr=False, compare=False)

    @cached_property
    def packed(self) -> Array:
        """As plugins/hps/pooling.hpp lays them out."""
        return np.array(self.items, np.uint32)

    @cached_property
    def reach(self) -> tuple[int, int, int]:
        """How many columns of keys, places in the output and columns of divisors they need."""
        first, size, place, divisor = self.packed.T.astype(np.int64)
        return int((first + size).max()), int(place.max()) + 1, int(divisor.max()) + 1

    def columns(self, count: int) -> Array | None:
        """Each of `count` columns, as often as a bag has it. None where that is once."""
        if count not in self._columns:
            used = np.concatenate([bag.first + np.arange(bag.size or count) for bag in self.items])
            self._columns[count] = None if np.array_equal(np.sort(used), np.arange(count)) else used
        return self._columns[count]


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
    counter: TableTally | None = None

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


def pool_vectors(pooling: Pooling, lookup: Callable[..., Array]) -> None:
    """`lookup` takes keys, and a `counter` if the pooling has one."""
    # With columns first, each step of a sum reads one unbroken block.
    keys = np.ascontiguousarray(pooling.keys.T)
    vectors = lookup(keys, counter=_by_column(pooling.counter, pooling)) if pooling.counter else lookup(keys)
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


def _by_column(counter: TableTally, pooling: Pooling) -> TableTally:
    real, used = counter.real, pooling.bags.columns(pooling.keys.shape[1])
    if pooling.weights is not None:
        real = pooling.weights != 0 if real is None else real & (pooling.weights != 0)
    return TableTally(counter.totals, counter.padding_key, None if real is None else real.T, used)

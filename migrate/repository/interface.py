"""The tensors that a served model takes and returns."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

from pydantic import model_validator

from migrate.common.arrays import Array
from migrate.common.reports import Grid
from migrate.common.schema import StrictSchema

ROWS = "B"

Shape = tuple[int, ...]
Profile = dict[str, tuple[Shape, Shape, Shape]]
"""The least shape of each input, the one to tune for, and the largest."""


class Extent(StrictSchema):
    """A size that requests choose: `per_row` for each row, and `extra`."""

    per_row: int = 0
    extra: int = 0
    least: int | None = None
    """Given where that sum is only the most."""

    def at(self, rows: int) -> int:
        return self.per_row * rows + self.extra


Extents = Mapping[str, Extent]
"""By the name that shapes have for each. ROWS needs no entry."""


class TensorSpec(StrictSchema):
    name: str
    dtype: str
    """NumPy's name for it."""
    shape: tuple[int | str, ...]
    """A name stands for a size that each request chooses. ROWS is its number of rows."""
    width: int
    """The values in each row, or 0 where requests choose that."""
    holds_keys: bool

    @classmethod
    def of(cls, name: str, dtype: str, *shape: int | str, holds_keys: bool = False) -> "TensorSpec":
        width = prod(size if isinstance(size, int) else 0 for size in shape[1:])
        return cls(name=name, dtype=dtype, shape=shape, width=width, holds_keys=holds_keys)

    @model_validator(mode="before")
    @classmethod
    def _complete(cls, fields: Any) -> Any:
        """The first manifests had only matrices, of which all but the float32 ones held keys."""
        if isinstance(fields, dict):
            return {"shape": (ROWS, fields.get("width")), "holds_keys": fields.get("dtype") != "float32"} | fields
        return fields

    @property
    def dims(self) -> list[int]:
        """As Triton spells the shape, with -1 for any size."""
        return [size if isinstance(size, int) else -1 for size in self.shape]

    @property
    def shown_shape(self) -> str:
        return f"[{', '.join(map(str, self.shape))}]"


def extent_of(size: int | str, extents: Extents) -> Extent:
    return Extent(extra=size) if isinstance(size, int) else Extent(per_row=1) if size == ROWS else extents[size]


def request_rows(specs: Sequence[TensorSpec], extents: Extents, tensors: Mapping[str, Array]) -> int:
    """By the first size that tells. In a model of fixed shapes, that is the first of all."""
    for spec in specs:
        for size, found in zip(spec.shape, tensors[spec.name].shape, strict=True):
            if (extent := extent_of(size, extents)).per_row and extent.least is None:
                return (int(found) - extent.extra) // extent.per_row
    return len(tensors[specs[0].name])


def shape_profile(specs: Sequence[TensorSpec], extents: Extents, max_batch_size: int) -> Profile:
    """Tuned for the largest batch, which is what a loaded server runs."""
    profile: Profile = {}
    for spec in specs:
        sizes = [extent_of(size, extents) for size in spec.shape]
        largest = tuple(size.at(max_batch_size) for size in sizes)
        profile[spec.name] = (
            tuple(size.at(1) if size.least is None else size.least for size in sizes),
            largest,
            largest,
        )
    return profile


def interface_grid(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> Grid:
    roles = [("input", spec) for spec in inputs] + [("output", spec) for spec in outputs]
    return Grid(("tensor", "", "type", "shape"), [(s.name, role, s.dtype, s.shown_shape) for role, s in roles])

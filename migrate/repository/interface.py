"""The tensors that a served model takes and returns."""

from collections.abc import Sequence
from math import prod
from typing import Any

from pydantic import model_validator

from migrate.common.reports import Grid
from migrate.common.schema import Record

ROWS = "B"


class TensorSpec(Record):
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


def interface_grid(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> Grid:
    roles = [("input", spec) for spec in inputs] + [("output", spec) for spec in outputs]
    return Grid(("tensor", "", "type", "shape"), [(s.name, role, s.dtype, s.shown_shape) for role, s in roles])

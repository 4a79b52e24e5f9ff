"""The memory that each way of serving a model takes, and which to recommend."""

from collections.abc import Iterator, Sequence
from typing import Literal

from migrate.common.row_formats import RowFormat
from migrate.common.schema import Schema
from migrate.tables.survey import SurveyedTable, index_bytes

_EMBEDDED_UP_TO = 2_000_000_000


_ONE_GPU_UP_TO = 60_000_000_000


class MemoryEstimate(Schema):
    """For serving on one GPU with one instance."""

    lookup: Literal["hps", "embedded"]
    gpu_cache: float
    gpu_bytes: int
    host_bytes: int
    """For `embedded`, while the engine is built."""
    recommended: bool


def memory_estimates(
    tables: Sequence[SurveyedTable], row_format: RowFormat, weights: int, activations: int
) -> Iterator[MemoryEstimate]:
    """`weights` and `activations`, those of the largest batch, are in bytes."""
    rows, network = sum(stored.keys.rows for stored in tables), weights + activations
    vectors = sum(stored.keys.rows * row_format.row_bytes(stored.table.width) for stored in tables)
    index = sum(index_bytes(stored.keys) for stored in tables)
    small, fits = vectors <= _EMBEDDED_UP_TO, vectors + index <= _ONE_GPU_UP_TO
    whole = network + vectors + 12 * rows
    yield MemoryEstimate(lookup="embedded", gpu_cache=1, gpu_bytes=whole, host_bytes=3 * whole, recommended=small)
    shares = [1.0] if fits else [1.0, max(0.0, (_ONE_GPU_UP_TO - index) * 20 // vectors / 20)]
    for share in shares:
        yield MemoryEstimate(
            lookup="hps",
            gpu_cache=share,
            gpu_bytes=network + index + int(share * vectors),
            host_bytes=weights + index + int((1 - share) * vectors),
            recommended=not small and share == shares[-1],
        )

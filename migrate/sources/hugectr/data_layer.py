"""The graph's Data layer, in each of its dialects."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from migrate.common.schema import Index, OneOrMany, Schema, Size, parse
from migrate.common.text import counted
from migrate.errors import InputError
from migrate.sources.hugectr.layers.base import TensorName
from migrate.sources.hugectr.model import Inputs, SparseInput

MAX_KEYS_PER_SAMPLE = 100_000


class _Label(Schema):
    top: OneOrMany[TensorName] = ("label",)
    label_dim: OneOrMany[Index] = ()


class _Dense(Schema):
    top: str = "dense"
    dense_dim: Annotated[Index, Field(le=1_000_000)]


class _Sparse(Schema):
    top: TensorName
    slot_num: Annotated[Size, Field(le=MAX_KEYS_PER_SAMPLE)]
    nnz_per_slot: OneOrMany[Size] | None = None
    max_nnz: Size | None = None
    max_feature_num_per_sample: Size | None = None


class DataEntry(Schema):
    label: _Label = Field(default_factory=_Label)
    dense: _Dense
    sparse: Annotated[OneOrMany[_Sparse], Field(max_length=2000)] = ()
    format: str | None = None
    slot_size_array: OneOrMany[Index] = ()
    slot_size: OneOrMany[Index] = ()
    """The name of slot_size_array until v2.2's beta. Later releases ignore it."""
    float_label_dense: bool = False
    dense_log1p: bool | None = None


@dataclass(frozen=True)
class Reader:
    """What the graph says that the data reader did before the network saw a sample."""

    slot_sizes: tuple[int, ...] | None
    slot_sizes_certain: bool
    dense_log1p: bool | None
    """None where the graph doesn't tell."""


def read_data_layer(
    entry: dict[str, Any], where: str, nnz_override: tuple[int, ...] | None, *, for_inference: bool
) -> tuple[Inputs, tuple[str, ...], Reader]:
    """Return the inputs, the label names and what is known of the reader."""
    data = parse(DataEntry, entry, where)
    slot_count = sum(sparse.slot_num for sparse in data.sparse)
    if slot_count > MAX_KEYS_PER_SAMPLE:
        raise InputError(f"{where} has {slot_count:,} slots; the limit is {MAX_KEYS_PER_SAMPLE:,}.")
    if nnz_override is not None and len(nnz_override) not in (1, slot_count):
        raise InputError(
            f"--nnz-per-slot has {counted(len(nnz_override), 'number')}. Give one for all slots, or one for each "
            f"of the {slot_count}, in the order of the graph's sparse inputs."
        )
    given = iter(nnz_override * (slot_count // len(nnz_override)) if nnz_override else ())
    sparse_inputs = tuple(
        SparseInput(
            sparse.top,
            tuple(next(given) for _ in range(sparse.slot_num)) if nnz_override else _slot_widths(sparse, where),
        )
        for sparse in data.sparse
    )
    if (keys := sum(sparse.width for sparse in sparse_inputs)) > MAX_KEYS_PER_SAMPLE:
        raise InputError(
            f"{where} allows {keys:,} keys a sample; the limit is {MAX_KEYS_PER_SAMPLE:,}. "
            "Give narrower slots with --nnz-per-slot."
        )
    if data.dense.dense_dim and not data.dense.top.replace("\0", ""):
        raise InputError(f"{where}: dense.top is empty.")
    return Inputs(data.dense.top, data.dense.dense_dim, sparse_inputs), data.label.top, _reader(data, for_inference)


def _slot_widths(sparse: _Sparse, where: str) -> tuple[int, ...]:
    if sparse.nnz_per_slot is not None:
        if len(sparse.nnz_per_slot) not in (1, sparse.slot_num):
            raise InputError(
                f"{where}: input {sparse.top!r} has {sparse.slot_num} slots, "
                f"but {counted(len(sparse.nnz_per_slot), 'number')} in nnz_per_slot."
            )
        return sparse.nnz_per_slot * (sparse.slot_num // len(sparse.nnz_per_slot))
    width = sparse.max_nnz or (sparse.max_feature_num_per_sample or 0) - sparse.slot_num + 1
    if width < 1:
        raise InputError(f"{where} doesn't say how many keys a slot of {sparse.top!r} holds. Pass --nnz-per-slot.")
    return (width,) * sparse.slot_num


def _reader(data: DataEntry, for_inference: bool) -> Reader:
    captured = data.dense_log1p is not None
    log1p = data.dense_log1p
    if log1p is None and data.format in ("Raw", "Parquet", "Norm"):
        log1p = data.format == "Raw" and not data.float_label_dense
    # The Raw reader added offsets only up to v3.0.1, and a serving graph's copy of the sizes trained nothing.
    may_add_offsets = captured or data.format in ("Parquet", "Raw")
    sizes = data.slot_size_array or data.slot_size
    return Reader(
        slot_sizes=sizes if may_add_offsets and any(sizes) else None,
        slot_sizes_certain=sizes == data.slot_size_array
        and (captured or (data.format == "Parquet" and not for_inference)),
        dense_log1p=log1p,
    )

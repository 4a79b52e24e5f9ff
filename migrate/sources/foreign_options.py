"""Refuses, by name, an option that belongs to the other kind of source."""

from migrate.errors import InputError
from migrate.options import Options
from migrate.sources.base import Source

_CHECKPOINT_FILES = ("iteration", "graph", "dense", "ntp", "train_script", "allow_dynamic_dump")
_CHECKPOINT_OPTIONS = ("slot_sizes", "dense_log1p", "key_bits", "nnz_per_slot", "padding_key")


def check_for_onnx(source: Source, options: Options) -> None:
    given = [name for name in _CHECKPOINT_FILES if getattr(source, name) != getattr(Source, name)]
    given += [name for name in _CHECKPOINT_OPTIONS if getattr(options, name) != getattr(Options(), name)]
    if given:
        raise InputError(
            f"--{given[0].replace('_', '-')} is for a HugeCTR checkpoint, and can't apply to an ONNX model."
        )
    if options.precision == "fp16":
        raise InputError(
            "--precision fp16 can't apply to an ONNX model, which keeps the types that it was exported "
            "with. For float16, export it so."
        )


def check_for_hugectr(source: Source) -> None:
    given = {
        "--min-table-size": source.min_table_size,
        "--max-bag-size": source.max_bag_size,
        "--input": source.request,
        "--sparse TABLE=PATH": next(filter(None, source.sparse_names), None),
    }
    for flag, value in given.items():
        if value is not None:
            raise InputError(f"{flag} is for an ONNX model, and {source.folder} is no .onnx file.")

"""The files in which frameworks save a table, as --sparse names them. None of them is unpickled."""

import json
import re
import struct
from collections.abc import Sequence
from math import prod
from pathlib import Path

import numpy as np

from migrate.common.text import listing
from migrate.errors import InputError, os_errors_as
from migrate.sources.hugectr.table_formats import open_npy
from migrate.tables.columns import ShardedColumn
from migrate.tables.table import KEY_FILE, Column, Table, file_size, open_folder

_SAFETENSORS_TYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8"}
_MOST_HEADER_BYTES = 100_000_000
_SOK_HEADER = struct.Struct(">256sI32sI")
_SOK_TYPES = ("<i4", "<i8", "<u4", "<u8", "<f2", "<f4", "<f8")
_PICKLES = (".pt", ".pth", ".ckpt", ".bin", ".pkl", ".distcp")
_DUMPS = {
    "old SOK": (r"(?P<table>.+)_(?P<role>keys|values)\.file", "keys", "values"),
    "SOK": (r"(?P<table>.+)-(?P<role>key|weight)", "key", "weight"),
    "TFRA": (
        r"(?P<table>.+)_mht_(?P<part>\d+)of(?P<parts>\d+)_rank(?P<rank>\d+)_size(?P<ranks>\d+)-(?P<role>keys|values)",
        "keys",
        "values",
    ),
    "DynamicEmb": (
        r"(?P<table>.+)_emb_(?P<role>keys|values)\.rank_(?P<rank>\d+)\.world_size_(?P<ranks>\d+)",
        "keys",
        "values",
    ),
}
"""The names of each kind's files, and their words for keys and vectors."""


def open_table(path: Path, name: str, width: int) -> Table:
    """`name` is the table's in the graph, which chooses it where `path` holds several."""
    with os_errors_as(InputError, "read a table"):
        if (path / KEY_FILE).exists():
            return open_folder(path, width)
        if path.suffix == ".npy":
            return open_npy(path, width)[0]
        file, _, tensor = path.name.partition(".safetensors:")
        if path.suffix == ".safetensors" or tensor:
            return _open_safetensors(path.with_name(f"{file}.safetensors") if tensor else path, tensor, name, width)
        if path.suffix in _PICKLES or (path / ".metadata").exists():
            raise InputError(
                f"{path} is a PyTorch checkpoint. That is a pickle, which could run code, so it is not read. Save its "
                "tables in the program that trained them:\n  from safetensors.torch import save_file\n  "
                "save_file({name: "
                'tensor.float().clone() for name, tensor in model.state_dict().items()}, "tables.safetensors")'
            )
        return _open_dump(path, name, width)


def files_of(table: Table) -> list[Path]:
    columns = [column for column in (table.keys, table.vectors) if column]
    return [each.path for column in columns for each, _ in getattr(column, "shards", [(column, 0)])]


def tensor_names(path: Path) -> list[str]:
    """Of a safetensors file. Others have none."""
    with os_errors_as(InputError, "read a table"):
        return list(_safetensors_header(path)[0]) if path.suffix == ".safetensors" else []


def namesakes(name: str, names: Sequence[str]) -> list[str]:
    """A module that wraps the model for export puts its own name in front of each table's."""
    if name in names:
        return [name]
    return [each for each in names if name.endswith(f".{each}") or each.endswith(f".{name}")]


def _safetensors_header(path: Path) -> tuple[dict[str, tuple[str, list[int], int, int]], int]:
    total = file_size(path)
    try:
        with path.open("rb") as file:
            (length,) = struct.unpack("<Q", file.read(8))
            if length > min(total, _MOST_HEADER_BYTES):
                raise ValueError("its header is longer than the file")
            entries = json.loads(file.read(length))
        entries.pop("__metadata__", None)
        return {
            name: (
                str(each["dtype"]),
                [*map(int, each["shape"])],
                int(each["data_offsets"][0]),
                int(each["data_offsets"][1]),
            )
            for name, each in entries.items()
        }, 8 + length
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError, struct.error) as error:
        raise InputError(f"{path} is not a safetensors file: {error}. Save it again.") from error


def _open_safetensors(path: Path, named: str, name: str, width: int) -> Table:
    entries, data_start = _safetensors_header(path)
    chosen = [named] if named else namesakes(name, list(entries)) or list(entries)
    if len(chosen) != 1 or chosen[0] not in entries:
        raise InputError(
            f"{path} has {listing(map(repr, entries)) or 'no tensor'}. Say which holds the table {name!r}, as "
            f"{path.name}:TENSOR."
        )
    kind, shape, start, end = entries[chosen[0]]
    if kind not in _SAFETENSORS_TYPES or not shape or min(shape) < 1 or prod(shape[1:]) != width:
        raise InputError(f"{path} has {chosen[0]!r} as {kind} {shape}; expected F32 or F16 [rows, {width}].")
    column = Column(path, _SAFETENSORS_TYPES[kind], width, data_start + start)
    if start < 0 or end - start != shape[0] * column.row_bytes or data_start + end > file_size(path):
        raise InputError(f"{path} lacks some of the bytes of {chosen[0]!r}. Copy it again.")
    return Table(path, shape[0], None, column)


def _open_dump(path: Path, name: str, width: int) -> Table:
    """`path` is the dump's folder, one of the table's files, or what their names start with."""
    folder = path if path.is_dir() else path.parent
    found: dict[tuple[str, str], list[re.Match[str]]] = {}
    for file in sorted(folder.iterdir()) if folder.is_dir() else ():
        for kind, (pattern, _, _) in _DUMPS.items():
            if parts := re.fullmatch(pattern, file.name):
                found.setdefault((kind, parts["table"]), []).append(parts)
    if path.is_dir():
        chosen = [each for each in found if each[1] == name] or list(found)
    else:
        chosen = [each for each, files in found.items() if path.name in (each[1], *(parts[0] for parts in files))]
    if len(chosen) > 1:
        raise InputError(
            f"{folder} holds several tables: {listing(table for _, table in chosen)}. Name the one for {name!r}, "
            f"such as {folder / chosen[0][1]}."
        )
    if not chosen:
        raise InputError(
            f"{path} {'holds no table' if path.exists() else 'is missing'}. --sparse takes an HPS folder, a .npy or "
            ".safetensors file, or a dump of SOK, TFRA or DynamicEmb."
        )
    kind, table = chosen[0]
    shards = [_shard(*pair, kind, width) for pair in _shard_files(folder, kind, found[kind, table])]
    if not (shards := [shard for shard in shards if shard.records]):
        raise InputError(f"The table {table!r} in {folder} has no rows.")
    if len({shard.keys.dtype for shard in shards if shard.keys}) > 1:
        raise InputError(f"The shards of {table!r} in {folder} differ in their keys' size. One is incomplete.")
    keys, vectors = (
        ShardedColumn(folder, columns[0][0].dtype, columns[0][0].width, shards=columns)
        for columns in (
            tuple((shard.keys, shard.records) for shard in shards if shard.keys),
            tuple((shard.vectors, shard.records) for shard in shards),
        )
    )
    return Table(folder / table, sum(shard.records for shard in shards), keys, vectors)


def _shard_files(folder: Path, kind: str, files: list[re.Match[str]]) -> list[tuple[Path, Path]]:
    numbers = [
        {key: int(text) for key, text in each.groupdict().items() if key not in ("table", "role")} for each in files
    ]
    counts = {(each.get("parts", 1), each.get("ranks", 1)) for each in numbers}
    places = [(each.get("part", 1), each.get("rank", 0)) for each in numbers]
    paths = {(*place, each["role"]): folder / each[0] for place, each in zip(places, files, strict=True)}
    (parts, ranks), (_, keys, vectors) = min(counts), _DUMPS[kind]
    whole = all(1 <= part <= parts and rank < ranks for part, rank in places) and len(paths) == 2 * parts * ranks
    if len(counts) > 1 or not whole:
        raise InputError(
            f"{folder} has {listing(each[0] for each in files)}, which is not one whole {kind} table: each shard "
            "needs its keys and its vectors. Copy what is missing, and remove the files of any other run."
        )
    return [(paths[part, rank, keys], paths[part, rank, vectors]) for part, rank in sorted(set(places))]


def _shard(key_path: Path, vector_path: Path, kind: str, width: int) -> Table:
    header = _SOK_HEADER.size if kind == "SOK" else 0
    key_bytes, vector_bytes = file_size(key_path) - header, file_size(vector_path) - header
    vectors = Column(vector_path, _sok_type(vector_path, 1) if header else "<f4", width, header)
    rows, rest = divmod(vector_bytes, vectors.row_bytes)
    key_type = _sok_type(key_path, 0) if header else "<u4" if kind == "old SOK" and key_bytes == 4 * rows else "<i8"
    if rest or key_bytes != rows * np.dtype(key_type).itemsize:
        raise InputError(
            f"{key_path} has {key_bytes:,} bytes of {np.dtype(key_type).name} keys, which don't fit the "
            f"{vector_bytes:,} of {vector_path} as rows of {width} {np.dtype(vectors.dtype).name} values. The table "
            "has another width or type than the graph's, or a file is incomplete."
        )
    return Table(vector_path, rows, Column(key_path, key_type, 1, header), vectors)


def _sok_type(path: Path, role: int) -> str:
    """`role` is 0 for keys and 1 for vectors."""
    with path.open("rb") as file:
        header = file.read(_SOK_HEADER.size)
    _, found, _, code = _SOK_HEADER.unpack(header) if len(header) == _SOK_HEADER.size else (None, None, None, 0)
    if found != role or code >= len(_SOK_TYPES) or (np.dtype(_SOK_TYPES[code]).kind == "f") != role:
        raise InputError(f"{path} doesn't start with the header that sok.dump writes for {('keys', 'vectors')[role]}.")
    return _SOK_TYPES[code]

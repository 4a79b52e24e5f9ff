"""Graphs that already have HPS_TRT nodes. Each becomes a Gather from a stand-in, with the rows that ps.json names."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx

from migrate.common.paths import places_of
from migrate.common.text import counted, listing
from migrate.errors import InputError
from migrate.graph.plugin_nodes import OP_TYPE
from migrate.graph.wiring import attribute, node_label, replace_all
from migrate.repository.versions import PS_FILE
from migrate.sources.old_repository.old_ps import OldEntry, read_old_ps

_NEARBY = 4
"""From a version's folder up to the one that holds its repository."""


@dataclass(frozen=True)
class PluginTable:
    listed: str
    places: list[Path]
    """Where the folder may be. Its path is the one that the old server saw."""
    default: float

    def folder(self, ps: Path | None) -> Path:
        if found := next(filter(os.path.isdir, self.places), None):
            return found
        raise InputError(f"{ps} names the table {self.listed}, which is not here. Give its folder with --sparse.")


@dataclass
class Adoption:
    ps: Path | None = None
    entries: list[OldEntry] = field(default_factory=list)
    tables: dict[str, PluginTable] = field(default_factory=dict)
    """By the name of the stand-in."""
    int32_keys: bool = False
    uses_database: bool = False


def adopt(model: onnx.ModelProto, path: Path, ps: Path | None) -> Adoption:
    nodes = [node for node in model.graph.node if node.op_type == OP_TYPE]
    if not nodes:
        if ps:
            raise InputError(f"--ps is for a graph that has {OP_TYPE} nodes, and {path} has none.")
        return Adoption()
    old = read_old_ps(ps or _find_ps(path, {_text(node, "ps_config_file") for node in nodes}))
    int32_keys = str(old.settings.get("supportlonglong")).lower() != "true"
    found = Adoption(
        old.path, int32_keys=int32_keys, uses_database=bool({"volatile_db", "persistent_db"} & set(old.settings))
    )
    for node in nodes:
        name, number, width = _text(node, "model_name"), attribute(node, "table_id"), attribute(node, "emb_vec_size")
        if not (isinstance(number, int) and isinstance(width, int) and len(node.input) == len(node.output) == 1):
            raise InputError(f"{node_label(node)} in {path} needs one input, one output, table_id and emb_vec_size.")
        if (entry := old.entries.get(name)) is None:
            raise InputError(
                f"{old.path} has no entry for {name!r}, which {path} reads. It has: {listing(old.entries)}."
            )
        widths, defaults = entry.embedding_vecsize_per_table or (), entry.default_value_for_each_table
        if not 0 <= number < min(len(entry.sparse_files), len(widths)) or widths[number] != width or width < 1:
            raise InputError(
                f"{old.path} gives {name!r} {counted(len(entry.sparse_files), 'table')} of widths {list(widths)}, but "
                f"{path} looks up {width} floats in table {number}. Name the file that it was served with, by --ps."
            )
        if (table := f"{name}.table{number}") not in found.tables:
            listed = entry.sparse_files[number]
            default = defaults[number] if number < len(defaults) else 0.0
            found.tables[table] = PluginTable(listed, places_of(listed, old.path.parent), default)
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((1, width), np.float32), table))
        found.entries += [] if entry in found.entries else [entry]
        node.op_type, node.domain, node.name = "Gather", "", node.name or OP_TYPE + node.output[0]
        node.input.insert(0, table)
        replace_all(node.attribute, [])
    return found


def _text(node: onnx.NodeProto, name: str) -> str:
    """NVIDIA's notebooks end each in a NUL."""
    value = attribute(node, name, b"")
    return value.partition(b"\0")[0].decode(errors="replace") if isinstance(value, bytes) else ""


def _find_ps(path: Path, named: set[str]) -> Path:
    if len(named) == 1:
        listed = next(iter(named)) or PS_FILE
        for home in path.parents[:_NEARBY]:
            if found := next(filter(os.path.isfile, places_of(listed, home)), None):
                return found
    raise InputError(
        f"{path} has {OP_TYPE} nodes that read {listing(map(repr, sorted(named)))}, and no one such file is near "
        "it. Name the JSON that it was served with, by --ps."
    )

"""A graph's tables: which of them move, and whose rows come from elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np
import onnx

from migrate.common.text import counted, listing, size
from migrate.errors import InputError
from migrate.graph.constants import initializers
from migrate.graph.table_reads import TableRead
from migrate.graph.tensor_types import numpy_type
from migrate.graph.wiring import all_graphs
from migrate.sources.onnx.adoption import Adoption
from migrate.sources.onnx.model_file import ModelFile, tensor_bytes
from migrate.sources.onnx.table_files import namesakes, open_table, tensor_names
from migrate.sources.onnx.table_rows import TableRows

NamedPaths = Sequence[tuple[str | None, Path]]


@dataclass
class GraphTable:
    name: str
    shape: tuple[int, ...]
    dtype: str
    bytes: int
    reads: list[TableRead]
    reason: str = ""
    """Why it moves or stays."""
    rows: TableRows | None = None
    """Given if it moves."""

    @property
    def row_count(self) -> int:
        return self.rows.table.records if self.rows else self.shape[0]

    @property
    def width(self) -> int:
        return prod(self.shape[1:])

    @property
    def lookups(self) -> list[TableRead]:
        """The reads that an HPS_TRT node can replace."""
        return [read for read in self.reads if read.inputs and not read.in_body]

    @property
    def hindrance(self) -> str | None:
        if self.dtype not in ("float32", "float16") or not self.bytes:
            return f"it holds {self.dtype}, and HPS keeps float32"
        if not self.lookups and any(read.in_body for read in self.reads):
            return "it is read inside a Loop or If that is no known form of EmbeddingBag"
        return None if self.lookups else "its keys don't come from the request"


def graph_tables(
    file: ModelFile, model: onnx.ModelProto, reads: list[TableRead], adoption: Adoption, sparse: NamedPaths, least: int
) -> list[GraphTable]:
    """In the order in which the graph first reads them. `least` is --min-table-size."""
    stored = {name: tensor for graph in all_graphs(model.graph) for name, tensor in initializers(graph).items()}
    tables: dict[str, GraphTable] = {}
    for read in reads:
        tensor = stored[read.table]
        described = GraphTable(
            read.table, tuple(tensor.dims), numpy_type(tensor.data_type).name, tensor_bytes(tensor), []
        )
        tables.setdefault(read.table, described).reads.append(read)
    real = _assign(sparse, [table for table in tables.values() if not table.hindrance], file.path)
    for name, table in tables.items():
        adopted = adoption.tables.get(name)
        if adopted or name in real:
            path = adopted.folder(adoption.ps) if adopted and name not in real else real[name]
            table.rows = TableRows(open_table(path, name, table.width), replaces=True)
            table.reason = f"its rows come from {path}"
            if adopted:
                table.rows.default, table.rows.unsigned = float(np.float32(adopted.default)), adoption.int32_keys
                table.rows.adopted = True
        elif table.hindrance:
            table.reason = table.hindrance
        elif table.bytes < least:
            table.reason = f"it is smaller than --min-table-size, {size(least)}"
        else:
            table.rows, table.reason = TableRows(file.table(stored[name])), f"it has {size(least)} or more"
    return list(tables.values())


def _assign(sparse: NamedPaths, tables: list[GraphTable], model: Path) -> dict[str, Path]:
    """Paths go by the names that the user or a safetensors file gives, or else one to each table, in order."""
    names = [table.name for table in tables]
    pairs, unnamed = [(name, path) for name, path in sparse if name], []
    for path in (path for name, path in sparse if not name):
        held = tensor_names(path)
        matches = [(name, path) for name in names if namesakes(name, held) and name not in dict(pairs)]
        pairs += matches
        unnamed += [] if matches else [path]
    if unnamed and (pairs or len(unnamed) != len(names)):
        raise InputError(
            f"{model} has {counted(len(names), 'table')} that can move: {listing(map(repr, names), 50) or 'none'}. "
            f"Say which one {unnamed[0]} replaces, as --sparse TABLE=PATH."
        )
    pairs += zip(names, unnamed, strict=False)
    for name, _ in pairs:
        if name not in names:
            raise InputError(
                f"--sparse names {name!r}, but the tables of {model} that can move are: "
                f"{listing(map(repr, names), 50) or 'none'}."
            )
        if sum(name == other for other, _ in pairs) > 1:
            raise InputError(f"--sparse gives the table {name!r} twice.")
    return dict(pairs)

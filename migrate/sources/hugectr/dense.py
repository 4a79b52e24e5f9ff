"""The dense weight file and its ntp file. Every byte must belong to a layer."""

from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from migrate.common.arrays import Array
from migrate.common.json_files import read_json
from migrate.common.schema import OneOrMany, Real, Schema, parse
from migrate.common.text import counted, listing, size
from migrate.errors import InputError, os_errors_as
from migrate.sources.hugectr.graph import Graph
from migrate.sources.hugectr.layers.crossing import CrossParam, MultiCross
from migrate.sources.hugectr.layers.normalization import BatchNorm
from migrate.sources.hugectr.model import Node
from migrate.tables.table import file_size

MAX_DENSE_BYTES = 2_000_000_000
"""ONNX holds 2 GiB in one file."""


def weight_count(node: Node) -> int:
    return sum(map(prod, node.weight_shapes))


def dense_bytes(graph: Graph) -> int:
    return 4 * sum(map(weight_count, graph.nodes))


def settle_projection_dim(graph: Graph, path: Path) -> tuple[Graph, list[str]]:
    """`graph_to_json` leaves out a cross layer's projection_dim. With one such layer, the file's size tells."""
    open_layers = [
        (number, node.layer)
        for number, node in enumerate(graph.nodes)
        if isinstance(node.layer, MultiCross) and node.layer.mc_param.projection_dim is None
    ]
    surplus = file_size(path) - dense_bytes(graph)
    if surplus <= 0 or not open_layers:
        return graph, []
    if len(open_layers) > 1:
        raise InputError(
            f"{_mismatch(graph, path)} The graph doesn't record projection_dim for its cross layers, and the size "
            f"can't settle several: {listing(graph.nodes[number].place for number, _ in open_layers)}. Pass "
            '--train-script, or add "projection_dim" to each mc_param (0 for a full-rank layer).'
        )
    ((number, layer),) = open_layers
    node, stages = graph.nodes[number], layer.mc_param.num_layers
    vector_bytes = 4 * stages * node.shapes[0][1]
    # A low-rank stage has 2p vectors where a full-rank one has one.
    rank, rest = divmod(surplus + vector_bytes, 2 * vector_bytes)
    if rest:
        raise InputError(
            f"{_mismatch(graph, path)} No projection_dim of {node.place} makes up the difference. "
            "Check that the graph and the weights are from one model, or pass --train-script."
        )
    settled = layer.model_copy(update={"mc_param": CrossParam(num_layers=stages, projection_dim=rank)})
    nodes = (*graph.nodes[:number], replace(node, layer=settled), *graph.nodes[number + 1 :])
    note = f"The graph doesn't record projection_dim for {node.place}. The dense file's size makes it {rank} (DCNv2)."
    return replace(graph, nodes=nodes), [note]


def read_weights(graph: Graph, path: Path, ntp: Path) -> list[list[Array]]:
    """Each node's weights, in the order of `graph.nodes`."""
    found, expected = file_size(path), dense_bytes(graph)
    if found != expected:
        raise InputError(f"{_mismatch(graph, path)} {_likely_cause(graph, found - expected)}")
    if found > MAX_DENSE_BYTES:
        raise InputError(f"{path} has {size(found)} of dense weights; the limit is {size(MAX_DENSE_BYTES)}.")
    with os_errors_as(InputError, "read the dense weights"):
        floats = np.frombuffer(path.read_bytes(), "<f4")

    statistics = iter(_read_statistics(graph, ntp))
    weights, start = [], 0
    for node in graph.nodes:
        own = [floats[start : (start := start + prod(shape))].reshape(shape) for shape in node.weight_shapes]
        if not all(np.isfinite(tensor).all() for tensor in own):
            raise InputError(
                f"{path} has NaN or infinity in the weights of {node.place}. Training diverged or the file is "
                "damaged: use another snapshot (--iteration)."
            )
        weights.append(own + (next(statistics) if node.layer.uses_statistics else []))
    return weights


def _mismatch(graph: Graph, path: Path) -> str:
    found, expected = file_size(path), dense_bytes(graph)
    direction = "too long" if found > expected else "too short"
    return (
        f"{path} has {found:,} bytes, but the layers of {graph.origin} need {expected:,}: "
        f"it is {counted(abs(found - expected), 'byte')} {direction}."
    )


def _likely_cause(graph: Graph, surplus: int) -> str:
    if surplus < 0:
        return "Either the file is incomplete, or the graph is another model's (--graph)."
    padding = -graph.inputs.dense_width % 8
    first_widths = [node.weight_shapes[0][-1] for node in graph.nodes if node.weight_shapes]
    if any(surplus == 4 * padding * width for width in first_widths):
        return (
            f"That would fit a dense input padded to {graph.inputs.dense_width + padding} columns, which the "
            "one-hot RawAsync reader does and the graph doesn't record."
        )
    return "Either it is an optimizer file (--dense), or the graph is another model's (--graph)."


class _Statistics(Schema):
    mean: OneOrMany[Real]
    var: OneOrMany[Annotated[Real, Field(ge=0)]]


class _NtpFile(Schema):
    layers: OneOrMany[_Statistics]


def _read_statistics(graph: Graph, path: Path) -> list[list[Array]]:
    nodes = [node for node in graph.nodes if node.layer.uses_statistics]
    if not nodes:
        return []
    if not path.exists():
        raise InputError(f"{path} is missing. It holds the running statistics of {nodes[0].place}; name it with --ntp.")
    entries = parse(_NtpFile, read_json(path), str(path)).layers
    if len(entries) != len(nodes):
        raise InputError(f"{path} has statistics for {counted(len(entries), 'layer')}; the graph has {len(nodes)}.")
    for node, entry in zip(nodes, entries, strict=True):
        if not len(entry.mean) == len(entry.var) == node.shapes[0][-1]:
            raise InputError(
                f"{path} has {len(entry.mean)} means and {len(entry.var)} variances for {node.place}; "
                f"expected {node.shapes[0][-1]} of each."
            )
        if isinstance(node.layer, BatchNorm) and not min(entry.var) + node.layer.bn_param.eps:
            raise InputError(
                f"{path} has a variance of 0 for {node.place}, whose eps is 0 too, so it would divide by zero. "
                "HugeCTR saves six decimals, and anything under 5e-7 is lost. Give it an eps in the graph."
            )
    return [[np.array(entry.mean), np.array(entry.var)] for entry in entries]

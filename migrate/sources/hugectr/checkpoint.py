"""Reads a whole checkpoint."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from migrate.common.arrays import Array
from migrate.common.json_files import read_json
from migrate.common.object_paths import ObjectPath
from migrate.errors import InputError, os_errors_as
from migrate.options import Options, usable_name
from migrate.sources.base import Source
from migrate.sources.hugectr.dense import read_weights, settle_projection_dim
from migrate.sources.hugectr.discovery import find_graph, find_tables
from migrate.sources.hugectr.dumps import DUMP_PAIRING
from migrate.sources.hugectr.embedding_layers import COLLECTION
from migrate.sources.hugectr.graph import Graph, read_graph
from migrate.sources.hugectr.layers import Layer, Shape
from migrate.sources.hugectr.model import Node, TrainedModel
from migrate.sources.hugectr.snapshots import Snapshot, find_snapshot, snapshot_notes
from migrate.sources.hugectr.tables import LoadedTables, load_tables
from migrate.sources.hugectr.training_cache import cache_note

if TYPE_CHECKING:
    from migrate.sources.hugectr.capture import Recording


@dataclass(frozen=True)
class Checkpoint:
    source: Source
    """With every file filled in."""
    document: Any
    """The graph JSON that was used."""
    graph: Graph
    graph_given: bool
    """Whether the user named the graph or a training script."""
    model: TrainedModel
    default_name: str
    notes: tuple[str, ...]
    dynamic_dumps: tuple[str, ...]
    """Why it is refused, unless the user vouches for its dump."""


def load_checkpoint(source: Source, options: Options, earlier: Any = None) -> Checkpoint:
    """`earlier` is the last version's graph, which says which of a training script's models to take."""
    with os_errors_as(InputError, "read the checkpoint"):
        if not source.folder.is_dir():
            state = "is not a folder" if source.folder.exists() else "doesn't exist"
            raise InputError(f"{source.folder} {state}. Name the folder that holds the checkpoint.")
        snapshot = find_snapshot(source.folder, source.dense, source.iteration)
        graph_path = source.graph or find_graph(source.folder)
        document, origin, notes = _graph_document(source, graph_path, earlier)
        graph, settled = settle_projection_dim(read_graph(document, origin, options.nnz_per_slot), snapshot.dense)
        ntp = source.ntp or snapshot.dense.with_name(f"{snapshot.dense.name}.ntp.json")
        weights = read_weights(graph, snapshot.dense, ntp)
        sparse = source.sparse or tuple(find_tables(source.folder, snapshot, graph, source.train_script))
        loaded = load_tables(graph, list(sparse), options.key_bits)
        beside = list(snapshot_notes(snapshot, chosen_by_user=bool(source.dense) or source.iteration is not None))

    if not source.sparse and any(layer.type == COLLECTION for layer in graph.embedding_layers):
        loaded.notes.append(DUMP_PAIRING)
    if not source.sparse and graph.training_cache_tables:
        loaded.notes.append(cache_note(sparse))
    model = _needed_part(graph, weights, loaded)
    found = replace(
        source,
        iteration=snapshot.iteration,
        graph=graph_path,
        dense=snapshot.dense,
        sparse=sparse,
        ntp=ntp if any(node.layer.uses_statistics for node in graph.nodes) else None,
    )
    all_notes = (*beside, *notes, *settled, *loaded.notes, *_caveats(model))
    graph_given = bool(source.graph or source.train_script)
    name = _default_name(graph, snapshot, found)
    return Checkpoint(found, document, graph, graph_given, model, name, all_notes, tuple(loaded.dynamic_dumps))


def _graph_document(source: Source, saved: Path | None, earlier: Any) -> tuple[Any, str, Sequence[str]]:
    if source.train_script is None:
        if saved is None:
            scripts = sorted(source.folder.glob("*.py"))
            example = f" {scripts[0]}, if that is it" if len(scripts) == 1 else ""
            raise InputError(
                f"{source.folder} has no graph JSON; HugeCTR writes one only if the script calls graph_to_json. "
                f"Name it with --graph, or pass the training script with --train-script{example}."
            )
        document = read_json(saved)
        return document, str(saved), _differences_from_saved(document, source) if source.graph else ()

    from migrate.sources.hugectr.capture import disagreements

    recording = source.recording or recording_of(source, earlier)
    if saved is not None and (differences := disagreements(recording.graph, read_json(saved))):
        lines = "".join(f"\n  {difference}" for difference in differences)
        raise InputError(f"{source.train_script} builds another model than {saved} describes:{lines}")
    return recording.graph, str(source.train_script), recording.warnings


def recording_of(source: Source, earlier: Any) -> "Recording":
    from migrate.sources.hugectr.capture import record_script

    assert source.train_script
    return record_script(
        source.train_script,
        read_only=[] if isinstance(source.folder, ObjectPath) else [source.folder],
        model=source.train_model,
        model_flag="--train-model",
        earlier=earlier,
    )


def _differences_from_saved(given: Any, source: Source) -> list[str]:
    """A graph named with --graph wins, but it may have been captured with other arguments than training had."""
    from migrate.sources.hugectr.capture import disagreements

    try:
        saved = find_graph(source.folder)
        differences = disagreements(given, read_json(saved)) if saved and saved != source.graph else []
    except InputError:
        return []
    return [f"{source.graph} differs from the checkpoint's own {saved}: {differences[0]}"] if differences else []


def _needed_part(graph: Graph, weights: list[list[Array]], loaded: LoadedTables) -> TrainedModel:
    needed, steps = set(graph.outputs.values()), list[tuple[Node, list[Array]]]()
    for node, own in reversed(list(zip(graph.nodes, weights, strict=True))):
        if needed.intersection(node.outputs):
            needed.update(node.inputs)
            steps.append((node, own))
    embeddings = tuple(embedding for embedding in loaded.embeddings if embedding.top in needed)
    return TrainedModel(graph.inputs, tuple(loaded.tables), embeddings, tuple(reversed(steps)), graph.outputs)


def _caveats(model: TrainedModel) -> list[str]:
    uses: defaultdict[type[Layer], list[list[Shape]]] = defaultdict(list)
    for node, _ in model.steps:
        uses[type(node.layer)].append(node.shapes)
    return [caveat for layer, shapes in uses.items() if (caveat := layer.caveat(shapes))] + [
        f"In {node.place}: {caveat}" for node, weights in model.steps if (caveat := node.layer.weights_caveat(weights))
    ]


def _default_name(graph: Graph, snapshot: Snapshot, source: Source) -> str:
    candidates = [
        graph.model_name,
        snapshot.prefix or "",
        source.graph.stem if source.graph else "",
        source.folder.name,
    ]
    return next(filter(None, map(usable_name, candidates)), "model")

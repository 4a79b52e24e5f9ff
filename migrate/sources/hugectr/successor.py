"""Reads a retrained checkpoint, and checks that it can stand in for the last version."""

from migrate.common.json_files import read_json
from migrate.errors import InputError
from migrate.options import Options
from migrate.repository.interface import TensorSpec
from migrate.repository.versions import GRAPH_FILE, Version
from migrate.sources.base import Source
from migrate.sources.hugectr.checkpoint import Checkpoint, load_checkpoint
from migrate.sources.hugectr.graph import read_graph
from migrate.sources.hugectr.model import interface
from migrate.sources.hugectr.preflight import preflight
from migrate.sources.hugectr.reused_graph import load_with_choice_of, load_with_graph_of, with_script_recorded


def successor_options(last: Version, source: Source) -> Options:
    options = last.manifest.options
    return options.model_copy(update={"allow_dynamic_dump": True}) if source.allow_dynamic_dump else options


def load_successor(
    last: Version, source: Source, options: Options, *, resized: bool = False
) -> tuple[Checkpoint, list[str]]:
    """`resized` lets the slots have other sizes, since a new workflow gives clients the keys that go with them."""
    notes = []
    if last.manifest.source.graph_given and not (source.graph or source.train_script) and source.folder.is_dir():
        checkpoint = load_with_graph_of(last, source, options)
        notes.append(f"Used the graph of {last}. If the network has changed, pass --graph or --train-script.")
    elif source.train_script:
        checkpoint = load_with_choice_of(last, source, options)
    else:
        checkpoint = load_checkpoint(source, options)
    checkpoint = with_script_recorded(checkpoint, last)
    _check_interface(last, checkpoint, resized)
    if not resized:
        _check_keys_still_fit(last, checkpoint)
    return checkpoint, notes + preflight(checkpoint, options, with_advice=False)


def _check_interface(last: Version, checkpoint: Checkpoint, resized: bool) -> None:
    manifest, model = last.manifest, checkpoint.model
    inputs, outputs = interface(model, manifest.options)
    old = read_graph(read_json(last.folder / GRAPH_FILE), GRAPH_FILE, manifest.options.nnz_per_slot, check_keys=False)
    new = checkpoint.graph
    facts: dict[str, tuple[object, ...]] = {
        "inputs": (_described(manifest.inputs), _described(inputs)),
        "outputs": (_described(manifest.outputs), _described(outputs)),
        "keys per slot": tuple([list(each.nnz_per_slot) for each in graph.inputs.sparse] for graph in (old, new)),
        "batch-dependent scores": (manifest.mixes_samples, model.mixes_samples),
    }
    if old.reader.slot_sizes_certain and new.reader.slot_sizes_certain and not resized:
        facts["slot offsets"] = tuple(
            list(graph.inputs.slot_offsets(graph.reader.slot_sizes).values()) for graph in (old, new)
        )
    sizes = tuple(
        [list(layer.slot_sizes) for layer in graph.embedding_layers if layer.slot_sizes] for graph in (old, new)
    )
    if manifest.options.slot_sizes and all(sizes) and not resized:
        facts["the embeddings' slot_size_array"] = sizes
    if None not in (old.reader.dense_log1p, new.reader.dense_log1p):
        facts["log(x+1) in the reader"] = (old.reader.dense_log1p, new.reader.dense_log1p)
    if changes := [f"\n  {what}: {was} before, {now} now" for what, (was, now) in facts.items() if was != now]:
        raise InputError(
            f"The checkpoint can't replace {last}, because its clients would have to change:{''.join(changes)}\n"
            "Convert it under another --name."
        )


def _check_keys_still_fit(last: Version, checkpoint: Checkpoint) -> None:
    """Refitting the vocabulary changes the offsets, and a saved graph doesn't record them."""
    total = sum(last.manifest.options.slot_sizes or ())
    if not total or checkpoint.graph.reader.slot_sizes_certain:
        return
    highest = max((stored.keys.highest for stored in checkpoint.model.tables), default=0)
    if highest >= total > max((table.highest_key for table in last.manifest.tables), default=0):
        raise InputError(
            f"The checkpoint has keys up to {highest:,}, but the --slot-sizes of {last} end at {total - 1:,}, so it "
            "was trained with other sizes. Convert it with those, under another --name."
        )


def _described(specs: tuple[TensorSpec, ...]) -> str:
    return ", ".join(sorted(f"{spec.name} {spec.shown_shape}" for spec in specs))

"""Checks the options against what the checkpoint shows, before anything is written."""

from collections.abc import Iterator
from itertools import pairwise
from math import prod

from migrate.common.notes import action, routine
from migrate.common.text import commas, counted, listing
from migrate.errors import InputError
from migrate.options import Options
from migrate.sources.hugectr.checkpoint import Checkpoint
from migrate.sources.hugectr.embedding_layers import COLLECTION
from migrate.sources.hugectr.model import TrainedModel, slot_end
from migrate.tables.survey import holds_key, storage_obstacles
from migrate.targets import INT32_MAX

TF32_ADVICE = "Pass --precision tf32 to run its matrix products on the tensor cores of an Ampere or later GPU."


def obstacles(checkpoint: Checkpoint, options: Options) -> Iterator[str]:
    """Why the checkpoint can't be converted with these options."""
    model = checkpoint.model
    if not options.allow_dynamic_dump:
        yield from checkpoint.dynamic_dumps
    for stored in model.tables:
        table, keys = stored.table, stored.keys
        if keys.conflict is not None:
            yield (
                f"{table.path} has {counted(keys.repeated, 'repeated key')}, and the rows of key {keys.conflict} "
                "differ, so either could be the trained one. A snapshot written over a larger one keeps stale rows "
                "at its end: save it again into an empty folder, or cut those rows off."
            )
        yield from storage_obstacles(table, keys, options, table.path)
        if holds_key(table, keys, options.padding_key):
            yield (
                f"{table.path} stores the key {options.padding_key}, which requests use as padding. "
                "Name a value that no table holds with --padding-key."
            )
    if 0 <= options.padding_key < max(options.slot_sizes or (0,)):
        yield f"--padding-key {options.padding_key} is a real id under --slot-sizes. Choose a negative one."
    if options.dense_log1p and not model.inputs.dense_width:
        yield "--dense-log1p was given, but the model has no dense input."

    looked_up = [sum(lookup.slot_widths) * model.tables[lookup.table].table.width for lookup in model.lookups]
    if (largest := max([*looked_up, *map(prod, model.shapes.values())])) * options.max_batch_size > INT32_MAX:
        yield (
            f"At --max-batch-size {options.max_batch_size:,} a tensor would hold over {INT32_MAX:,} values, which "
            f"is the limit. This model allows {INT32_MAX // largest:,} rows at most."
        )


def check_slot_sizes(checkpoint: Checkpoint, sizes: tuple[int, ...] | None) -> list[str]:
    """Refuse sizes that the graph or a slot_id file refutes, and return doubts about the rest."""
    if sizes is None:
        return []
    model, reader = checkpoint.model, checkpoint.graph.reader
    recorded = reader.slot_sizes if reader.slot_sizes_certain else None
    if len(sizes) != model.inputs.slot_count and sizes != recorded:
        per_input = listing(f"{sparse.name!r} {len(sparse.nnz_per_slot)}" for sparse in model.inputs.sparse)
        raise InputError(
            f"--slot-sizes has {counted(len(sizes), 'number')}, but the model has {model.inputs.slot_count} slots "
            f"({per_input}). Give the data reader's slot_size_array."
        )
    if recorded and model.inputs.slot_offsets(recorded) != model.inputs.slot_offsets(sizes):
        raise InputError(
            f"--slot-sizes gives other offsets than training used: {checkpoint.graph.origin} has {commas(recorded)}."
        )
    _check_collection_offsets(model, sizes, recorded=bool(recorded))
    misfits = list(_slots_outside_their_range(model, sizes))
    if misfits and not recorded:
        raise InputError(
            f"--slot-sizes doesn't fit the keys that were trained: {listing(misfits, 3)}. Give the data reader's "
            "slot_size_array: sizes, not offsets, in the order of the Parquet columns. If training itself used "
            "these sizes, pass its script too, as in --train-script train.py, and they are taken with a warning."
        )
    if misfits:
        return [f"Training met ids beyond their slot's size, which took another slot's keys: {listing(misfits, 3)}."]
    unrecorded = (
        f"The data reader of {checkpoint.graph.origin} added no offsets, so --slot-sizes is right only if the "
        "training data already held them."
    )
    doubts = [unrecorded] if reader.slot_sizes_certain and not recorded else []
    beyond = [
        f"{stored.table.path} has keys from {stored.keys.lowest:,} to {stored.keys.highest:,}"
        for stored in model.tables
        if not stored.keys.slots and not 0 <= stored.keys.lowest <= stored.keys.highest < sum(sizes)
    ]
    if beyond:
        doubts.append(
            f"{' and '.join(beyond)}, but --slot-sizes covers 0 to {sum(sizes) - 1:,}. Check the sizes with verify "
            "--data."
        )
    return list(map(action, doubts))


def _check_collection_offsets(model: TrainedModel, sizes: tuple[int, ...], *, recorded: bool) -> None:
    offsets = model.inputs.slot_offsets(sizes)
    lookups = [lookup for each in model.embeddings if each.type == COLLECTION for lookup in each.lookups]
    for lookup in lookups:
        stored, (offset,) = model.tables[lookup.table], offsets[lookup.input.name]
        is_static = stored.keys.lowest == 0 and stored.keys.rows == stored.keys.highest + 1
        is_shared = sum(other.table == lookup.table for other in lookups) > 1
        fits = (slot_end(sizes, offset) or offset + 1) <= stored.keys.rows
        if offset and is_static and not (fits and (recorded or is_shared)):
            raise InputError(
                f"--slot-sizes moves the ids of {lookup.input.name!r} to {offset:,} and up, but {stored.table.path} "
                f"has rows 0 to {stored.keys.highest:,}. A collection's static tables each count from 0, and past a "
                "table's end HugeCTR reads another's rows, which can't be reproduced. Leave --slot-sizes out."
            )


def _slots_outside_their_range(model: TrainedModel, sizes: tuple[int, ...]) -> Iterator[str]:
    offsets = model.inputs.slot_offsets(sizes)
    for lookup in model.lookups:
        for slot, span in model.tables[lookup.table].keys.slots.items():
            start = offsets[lookup.input.name][slot]
            end = slot_end(sizes, start)
            if span.lowest < start or (end is not None and span.highest >= end):
                given = f"{start:,} to {end - 1:,}" if end is not None else f"{start:,} and up"
                yield f"slot {slot} of {lookup.input.name!r} has keys {span.lowest:,} to {span.highest:,}, not {given}"


def advice(checkpoint: Checkpoint, options: Options) -> Iterator[str]:
    """What the reader did, or may have done, that requests will have to do unless an option is given."""
    model, reader = checkpoint.model, checkpoint.graph.reader
    if options.slot_sizes is None and model.inputs.slot_count > 1:
        offsets = "Clients must add each slot's offset to its ids. To have the model add them, convert with"
        if reader.slot_sizes:
            verb = "added" if reader.slot_sizes_certain else "may have added"
            yield action(f"The data reader {verb} slot offsets. {offsets} --slot-sizes {commas(reader.slot_sizes)}")
        elif own := _layer_slot_sizes(checkpoint):
            yield action(
                f"The embedding's slot_size_array is {commas(own)}. {offsets} the data reader's array as "
                "--slot-sizes; it is often the same."
            )
        elif _slots_follow_one_another(model):
            yield action(
                "The model was trained with slot offsets: each slot's keys start above those of the slot before. "
                f"{offsets} the data reader's slot_size_array as --slot-sizes."
            )
        elif not reader.slot_sizes_certain:
            yield action(
                "Check whether training added slot offsets, which the files don't record. If it did, clients must "
                "add them to their ids too. To have the model add them, convert with the data reader's "
                "slot_size_array as --slot-sizes."
            )
    if not options.dense_log1p and model.inputs.dense_width and reader.dense_log1p is not False:
        known = (
            "The data reader took log(x+1) of the dense values, so"
            if reader.dense_log1p
            else "Check whether training took log(x+1) of the dense values, as HugeCTR's Raw data reader does. "
            "The files don't record it. If it did,"
        )
        yield action(f"{known} clients must do the same. To have the model do it, convert with --dense-log1p.")
    if options.precision == "fp32" and options.target.has_engine and (trained := checkpoint.graph.fast_arithmetic):
        yield f"Training used {trained}, so exact float32 products gain the model little. {TF32_ADVICE}"
    if options.precision == "fp16" and model.inputs.dense_width and not options.dense_log1p:
        yield routine("Products that read the dense values stay float32, since those may be too large for float16.")


def _layer_slot_sizes(checkpoint: Checkpoint) -> tuple[int, ...]:
    layers = checkpoint.graph.embedding_layers
    return layers[0].slot_sizes if len(layers) == 1 else ()


def _slots_follow_one_another(model: TrainedModel) -> bool:
    spans = [[span for _, span in sorted(stored.keys.slots.items())] for stored in model.tables]
    return any(len(own) > 1 and all(a.highest < b.lowest for a, b in pairwise(own)) for own in spans)


def preflight(checkpoint: Checkpoint, options: Options, *, with_advice: bool = True) -> list[str]:
    """Refuse what can't be converted, before anything is written. Return what the user should know."""
    if problems := list(obstacles(checkpoint, options)):
        raise InputError("\n".join(problems))
    doubts = check_slot_sizes(checkpoint, options.slot_sizes)
    return [*checkpoint.notes, *doubts, *(advice(checkpoint, options) if with_advice else ())]

"""The old deployment's settings: those that carry over, and a word on each that doesn't."""

from collections import Counter
from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

from migrate.common.notes import action, routine
from migrate.common.text import commas, listing
from migrate.errors import InputError
from migrate.options import Options, make_options
from migrate.sources.hugectr.checkpoint import Checkpoint
from migrate.sources.hugectr.preflight import TF32_ADVICE
from migrate.sources.old_repository.contents import OldModel
from migrate.sources.old_repository.old_config import key_dtype
from migrate.sources.old_repository.standalone.old_protocol import Layout
from migrate.triton.config import CONFIG_FILE

_CONFIG_FIELDS_USED = {
    *("name", "backend", "platform", "max_batch_size", "input", "output"),
    *("instance_group", "parameters", "version_policy"),
}


def carried_options(model: OldModel, given: Mapping[str, Any], notes: list[str]) -> Options:
    """`given` has the options that the user chose, which win."""
    chosen = make_options(**given)
    per_gpu = _instances_by_gpu(model)
    old: dict[str, Any] = {
        "max_batch_size": model.config.max_batch_size or model.entry.max_batch_size,
        "gpus": list(per_gpu) or None,
        "instances": max(per_gpu.values(), default=None),
        "gpu_cache": _cache_share(model) if chosen.gpu_memory is None and not chosen.target.embeds_tables else None,
    }
    carried = {option: value for option, value in old.items() if value is not None and given.get(option) is None}
    if carried:
        words = (f"--{key.replace('_', '-')} {commas(v) if key == 'gpus' else v}" for key, v in carried.items())
        notes.append(routine(f"Carried over: {' '.join(words)}."))
    if "instances" in carried and len(set(per_gpu.values())) > 1:
        notes.append(f"The GPUs had different numbers of instances. Each now has {carried['instances']}.")
    if chosen.key_bits is None:
        carried["key_bits"] = 32 if key_dtype(model.config) == "uint32" else 64
    try:
        return make_options(**{**given, **carried})
    except InputError as error:
        raise InputError(f"{model.folder / CONFIG_FILE} or its ps.json has a value out of range. {error}") from None


def differences(model: OldModel, checkpoint: Checkpoint, layout: Layout, options: Options) -> Iterator[str]:
    if model.ps is None:
        yield "No ps.json describes it, so its settings come from config.pbtxt alone. To use one, pass --ps."
    yield from _corrected_sizes(model, checkpoint, layout)
    yield from _changed_answers(model, checkpoint, layout, options)
    fields = [field.name for field, _ in model.config.ListFields() if field.name not in _CONFIG_FIELDS_USED]
    unused = {"config.pbtxt": [*fields, *(model.parameters.model_extra or ())], "ps.json": model.entry.model_extra}
    for file, keys in unused.items():
        if keys:
            yield routine(
                f"Dropped from {file}, as the new model needs none or sets its own: {listing(sorted(keys), 30)}."
            )


def _instances_by_gpu(model: OldModel) -> Counter[int]:
    """A group that names no GPU ran on all of them, and ps.json had to list those."""
    devices, counts = model.entry.deployed_device_list, Counter[int]()
    for group in model.config.instance_group:
        counts.update(dict.fromkeys(group.gpus or devices or (0,), max(1, group.count)))
    return counts or Counter(dict.fromkeys(devices, 1))


def _cache_share(model: OldModel) -> float | None:
    if _setting(model, "gpucache") is False:
        return 0.0
    share = _setting(model, "gpucacheper")
    return None if share is None else min(1.0, float(share))


def _setting(model: OldModel, key: str) -> Any:
    value = getattr(model.parameters, key)
    return getattr(model.entry, key) if value is None else value


def _labels(checkpoint: Checkpoint) -> int:
    return sum(prod(checkpoint.model.shapes[tensor]) for tensor in checkpoint.model.outputs.values())


def _corrected_sizes(model: OldModel, checkpoint: Checkpoint, layout: Layout) -> Iterator[str]:
    entry, parameters = model.entry, model.parameters
    widths = tuple(layer.tables[0].width for layer in checkpoint.graph.embedding_layers)
    keys = tuple(sum(table.widths) for table in layout.tables)
    slots = [width for table in layout.tables for width in table.widths]
    # People gave one table's width or the sum, and the old backend used neither.
    width = parameters.embedding_vector_size if parameters.embedding_vector_size in widths else sum(widths)
    in_ps = {
        "embedding_vecsize_per_table": widths,
        "maxnum_catfeature_query_per_table_per_sample": keys,
        "maxnum_des_feature_per_sample": layout.dense_width,
        "slot_num": len(slots),
        "label_dim": _labels(checkpoint),
    }
    in_config = {
        "embedding_vector_size": width,
        "cat_feature_num": sum(keys),
        "max_nnz": max(slots),
        "des_feature_num": layout.dense_width,
        "slots": len(slots),
        "label_dim": _labels(checkpoint),
    }
    for file, old, facts in ("ps.json", entry, in_ps), ("config.pbtxt", parameters, in_config):
        for key, right in facts.items():
            if (found := getattr(old, key)) not in (None, right):
                yield f"Corrected {key}: {file} has {_shown(found)}, and the model has {_shown(right)}."
    if parameters.embeddingkey_long_type not in (None, key_dtype(model.config) == "int64"):
        yield f"Corrected embeddingkey_long_type: clients send {key_dtype(model.config).upper()}, CATCOLUMN's type."
    if entry.max_batch_size and model.config.max_batch_size not in (0, entry.max_batch_size):
        yield routine(
            f"Dropped ps.json's max_batch_size {entry.max_batch_size}, which differs from that of config.pbtxt."
        )


def _shown(value: object) -> object:
    return list(value) if isinstance(value, tuple) else value


def _changed_answers(model: OldModel, checkpoint: Checkpoint, layout: Layout, options: Options) -> Iterator[str]:
    if (threshold := _setting(model, "hit_rate_threshold")) is not None and threshold < 1:
        yield routine(
            f"Dropped hit_rate_threshold {threshold:g}. Below 1, it let the old server answer with the default "
            "vector for a trained key that wasn't cached. Lookups are now exact."
        )
    listed = model.entry.default_value_for_each_table[: len(layout.tables)]
    if defaults := [value for value in (*listed, *_graph_defaults(checkpoint.document)) if value not in (0, "0")]:
        yield (
            f"Dropped the default value {listing(dict.fromkeys(defaults))}. An unknown key now gives zeros, as it did "
            "in training, so answers change for requests that hold one."
        )
    if options.precision == "fp32" and (_setting(model, "mixed_precision") or model.entry.use_mixed_precision):
        yield f"Dropped mixed precision: the model runs in float32. {TF32_ADVICE}"
    if (labels := _labels(checkpoint)) > 1:
        yield action(
            f"The model gives {labels} scores a sample, and the old backend cut each reply down to as many values "
            f"as samples. A reply now has them all, sample after sample, in the order {listing(layout.outputs)}."
        )
    if checkpoint.source.ntp:
        yield "The old backend never loaded BatchNorm's statistics. The new model does, so its answers will differ."
    if layout.mixes_samples:
        yield "Its scores depend on the whole batch, so requests are neither merged nor split."
    names = [table.name for table in layout.tables]
    if names != [sparse.name for sparse in checkpoint.model.inputs.sparse]:
        yield (
            "The graph lists its inputs in another order than its tables, which the old backend mishandled unless "
            f"they were of one size. Requests follow the tables: {listing(names)}."
        )


def _graph_defaults(document: Any) -> list[Any]:
    hparams = [layer.get("sparse_embedding_hparam") for layer in document["layers"]]
    values = [each.get("default_emb_vec_value", 0) for each in hparams if isinstance(each, dict)]
    return [value for value in values if isinstance(value, int | float | str)]

"""Reads an ONNX source: for the first time, as the successor of a version, or again."""

from dataclasses import replace
from pathlib import Path

from migrate.common.text import listing
from migrate.errors import InputError
from migrate.options import Options, make_options
from migrate.repository.interface import ROWS, Extents, TensorSpec, shape_profile
from migrate.repository.versions import Version
from migrate.sources.base import Source
from migrate.sources.onnx.export import Export
from migrate.sources.onnx.given_request import REQUEST_FILE
from migrate.sources.onnx.record import is_unchanged
from migrate.sources.onnx.source_model import OnnxModel


def carried_options(export: Export, options: Options, old: dict[str, object] | None = None) -> Options:
    """The settings of an adopted graph's ps.json, and then those in `old`, where the user chose none."""
    carried: dict[str, object] = {}
    for entry in export.adoption.entries[:1]:
        carried = {"max_batch_size": entry.max_batch_size, "gpus": entry.deployed_device_list or None}
        if not options.target.embeds_tables and options.gpu_memory is None:
            # A static cache holds the whole table, whatever gpucacheper says.
            is_whole = (entry.model_extra or {}).get("embedding_cache_type") == "static" or entry.gpucacheper is None
            carried["gpu_cache"] = (
                0 if entry.gpucache is False else None if is_whole else min(1, entry.gpucacheper or 0)
            )
    chosen = {name: value for each in (carried, old or {}) for name, value in each.items() if value is not None}
    return make_options(**chosen | options.model_dump(exclude_unset=True))


def load_model(source: Source, options: Options) -> OnnxModel:
    export = Export(source)
    return OnnxModel(export, carried_options(export, options))


def reload_model(version: Version) -> OnnxModel | None:
    record = version.manifest.source
    assert record.onnx
    if not is_unchanged(record):
        return None
    source = Source(
        Path(record.folder),
        sparse=tuple(map(Path, record.sparse)) or None,
        sparse_names=record.onnx.sparse_names,
        ps=Path(record.onnx.ps) if record.onnx.ps else None,
    )
    return OnnxModel(Export(_read_as(version, source)), version.manifest.options)


def load_next_model(last: Version, source: Source) -> tuple[OnnxModel, list[str]]:
    manifest = last.manifest
    assert manifest.source.onnx
    if manifest.source.sparse and not source.sparse:
        raise InputError(
            f"{last} took its rows from {listing(manifest.source.sparse)}. Name the new ones with --sparse, or the "
            "stand-in's rows would be served."
        )
    export = Export(_read_as(last, source))
    was = {spec.name: (spec.dtype, len(spec.shape)) for spec in manifest.inputs}
    if was != {name: (each.dtype.name, len(each.shape or ())) for name, each in export.inputs.items()}:
        now = [f"{name} {each.dtype} {list(each.shape or ())}" for name, each in export.inputs.items()]
        raise _differs(last, {"inputs": (_described(manifest.inputs, manifest.extents), ", ".join(sorted(now)))})
    model = OnnxModel(export, manifest.options)
    facts: dict[str, tuple[object, object]] = {
        "inputs": (_described(manifest.inputs, manifest.extents), _described(model.inputs, model.extents)),
        "outputs": (_described(manifest.outputs, {}), _described(model.outputs, {})),
        "batch-dependent scores": (manifest.mixes_samples, model.mixes_samples),
    }
    if changes := {what: pair for what, pair in facts.items() if pair[0] != pair[1]}:
        raise _differs(last, changes)
    for name, (_, _, most) in shape_profile(model.inputs, model.extents, manifest.options.max_batch_size).items():
        if any(now < was for now, was in zip(most, manifest.profile[name][2], strict=True)):
            raise _differs(last, {f"the largest {name!r}": (list(manifest.profile[name][2]), list(most))})
    notes = model.preflight(with_advice=False)
    if (
        (old := {table.default for table in manifest.tables}) != (new := {table.default for table in model.tables})
        and old
        and new
    ):
        notes.append(f"An unknown key gave {listing(sorted(old))} in {last}, and now gives {listing(sorted(new))}.")
    return model, notes


def _read_as(version: Version, source: Source) -> Source:
    """With the version's choices, where the user has made no new one."""
    record, request = version.manifest.source.onnx, version.folder / REQUEST_FILE
    assert record
    return replace(
        source,
        min_table_size=record.min_table_size if source.min_table_size is None else source.min_table_size,
        max_bag_size=source.max_bag_size or record.max_bag_size,
        request=request if source.request is None and request.is_file() else source.request,
    )


def _described(specs: tuple[TensorSpec, ...], extents: Extents) -> str:
    """Without the names of sizes, which differ from one export to the next."""

    def shown(size: int | str) -> str:
        follows_rows = size == ROWS or (isinstance(size, str) and size in extents and extents[size].least is None)
        return str(size) if isinstance(size, int) or follows_rows else "any"

    return ", ".join(sorted(f"{spec.name} {spec.dtype} [{', '.join(map(shown, spec.shape))}]" for spec in specs))


def _differs(last: Version, changes: dict[str, tuple[object, object]]) -> InputError:
    lines = "".join(f"\n  {what}: {was} before, {now} now" for what, (was, now) in changes.items())
    return InputError(
        f"The export can't replace {last}, because its clients would have to change:{lines}\n"
        "Convert it under another --name."
    )

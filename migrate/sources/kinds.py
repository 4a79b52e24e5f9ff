"""Reads a source as the kind that it is."""

from dataclasses import replace

from migrate.errors import InputError
from migrate.options import Options
from migrate.repository.versions import Version
from migrate.sources.base import Source, SourceModel
from migrate.sources.foreign_options import check_for_hugectr, check_for_onnx
from migrate.sources.hugectr.source_model import HugeCtrModel
from migrate.sources.onnx.loading import load_model, load_next_model, reload_model
from migrate.sources.onnx.plugin_repository import find_plugin_repository


def load_source(source: Source, options: Options) -> SourceModel:
    if source.is_onnx:
        check_for_onnx(source, options)
        return load_model(source, options)
    check_for_hugectr(source)
    return HugeCtrModel.load(source, options)


def load_successor(last: Version, source: Source) -> tuple[SourceModel, list[str]]:
    """With the options of `last`, and notes. One that can't stand in for `last` is refused."""
    was_onnx = last.manifest.source.onnx is not None
    if was_onnx and (repository := find_plugin_repository(source.folder)):
        source = replace(source, folder=repository.only(last.name).served_graph)
    if was_onnx != source.is_onnx:
        kind = "an .onnx file" if was_onnx else "a HugeCTR checkpoint"
        raise InputError(
            f"{last} was made from {kind}, and {source.folder} is not one. Convert it under another --name."
        )
    if was_onnx:
        check_for_onnx(source, Options())
        return load_next_model(last, source)
    check_for_hugectr(source)
    if source.ps:
        raise InputError(f"--ps is for a graph that has HPS_TRT nodes, and {source.folder} is a checkpoint.")
    return HugeCtrModel.successor(last, source)


def reload_source(version: Version, *, allow_dynamic_dump: bool = False) -> SourceModel | None:
    """What the version was made from. None if that is gone, overwritten by later training, or in object storage."""
    if version.manifest.source.is_in_storage:
        return None
    if version.manifest.source.onnx:
        return reload_model(version)
    return HugeCtrModel.reload(version, allow_dynamic_dump)

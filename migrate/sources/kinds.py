"""Reads a source as the kind that it is."""

from migrate.options import Options
from migrate.repository.versions import Version
from migrate.sources.base import Source, SourceModel
from migrate.sources.hugectr.source_model import HugeCtrModel


def load_source(source: Source, options: Options) -> SourceModel:
    return HugeCtrModel.load(source, options)


def load_successor(last: Version, source: Source) -> tuple[SourceModel, list[str]]:
    """With the options of `last`, and notes. One that can't stand in for `last` is refused."""
    return HugeCtrModel.successor(last, source)


def reload_source(version: Version, *, allow_dynamic_dump: bool = False) -> SourceModel | None:
    """What the version was made from. None if that is gone, or a later training run has written over it."""
    return HugeCtrModel.reload(version, allow_dynamic_dump)

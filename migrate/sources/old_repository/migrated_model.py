"""One old model: its versions as NAME_direct, and its adapter."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from migrate.common.notes import about, routine
from migrate.common.text import listing
from migrate.errors import InputError, os_errors_as
from migrate.options import Options
from migrate.repository.staging import check_output
from migrate.sources.base import Source
from migrate.sources.hugectr.checkpoint import Checkpoint, load_checkpoint
from migrate.sources.hugectr.preflight import preflight
from migrate.sources.old_repository.adapter import layout_of
from migrate.sources.old_repository.contents import OldModel, find_old_repository, read_old_model
from migrate.sources.old_repository.databases import kafka_notes
from migrate.sources.old_repository.paths import source_of
from migrate.sources.old_repository.settings import carried_options, differences
from migrate.sources.old_repository.standalone.old_protocol import Layout


@dataclass(frozen=True)
class MigratedModel:
    old: OldModel
    options: Options
    layout: Layout
    checkpoints: dict[int, Checkpoint]
    """By version, oldest first."""
    notes: list[str]
    problems: list[str]

    @property
    def current(self) -> Checkpoint:
        return self.checkpoints[self.old.served[-1]]


def load_model(model: OldModel, files: Source, given: Mapping[str, Any], repository: Path) -> MigratedModel:
    """A served version that can't be converted is refused. Any other is left out, and reported as a problem."""
    notes, problems, checkpoints = list[str](), list[str](), dict[int, Checkpoint]()
    options = carried_options(model, given, notes)
    layouts: list[Layout] = []
    for number in sorted(model.versions, key=lambda number: number != model.served[-1]):
        own_notes: list[str] = []
        try:
            checkpoint = _load_version(model, number, files, options, repository, own_notes)
            layouts.append(layout_of(model, checkpoint, options))
            if layouts[-1] != layouts[0]:
                raise InputError(
                    f"It has other inputs or outputs than version {model.served[-1]}, so the same clients can't call "
                    "both. Convert its folder as a checkpoint, under another --name."
                )
        except InputError as error:
            if number in model.served:
                raise InputError(f"{model.name} version {number}: {error}") from error
            problems.append(f"{model.name} version {number}, which was not being served, is left out. {error}")
        else:
            checkpoints[number] = checkpoint
            notes += own_notes

    notes += differences(model, checkpoints[model.served[-1]], layouts[0], options)
    if options.slot_sizes or options.dense_log1p:
        raw = ["per-slot ids"] * bool(options.slot_sizes) + ["raw counts"] * options.dense_log1p
        notes.append(f"{model.direct_name} takes {' and '.join(raw)}. Clients of {model.name} need no change.")
    if len(model.served) > 1:
        notes.append(f"Versions {listing(model.served)} are all served. After an update or a rollback, only one is.")
    named: list[str] = [about(model.name, note) for note in dict.fromkeys(notes)]
    return MigratedModel(model, options, layouts[0], dict(sorted(checkpoints.items())), named, problems)


def _load_version(
    model: OldModel, number: int, files: Source, options: Options, repository: Path, notes: list[str]
) -> Checkpoint:
    with os_errors_as(InputError, "read the source"):
        source = source_of(model, number, files, notes)
    checkpoint = load_checkpoint(source, options)
    found = checkpoint.source
    check_output(repository, *(found.sparse or ()))
    notes += preflight(checkpoint, options, with_advice=False)
    used = [path for path in (found.graph, found.dense, *(found.sparse or ())) if path]
    shown = (path.name if path.parent == source.folder else path for path in used)
    notes.append(routine(f"Version {number} is made from {listing(shown)}."))
    return with_graph_expected(checkpoint, source, files)


def with_graph_expected(checkpoint: Checkpoint, source: Source, given: Source) -> Checkpoint:
    """A graph that lies with its weights is expected to lie with the next ones too, when `update` is given them."""
    beside = (graph := checkpoint.source.graph) is not None and graph.parent == source.folder
    return replace(checkpoint, graph_given=bool(given.graph or given.train_script) or not beside)


def served_checkpoint(
    files: Source, name: str | None, ps: Path | None, given: Mapping[str, Any]
) -> tuple[Checkpoint, Options] | None:
    """One model's newest served version, with the options that `convert` would use. None for any other folder."""
    if not (found := find_old_repository(files.folder, weights_named=files.dense is not None)):
        return None
    if name is None and len(found.old) == 1:
        (name,) = found.old
    if name not in found.old:
        raise InputError(f"Choose one of the old models in {files.folder} with --name: {listing(found.old)}.")
    model, notes = read_old_model(name, *found.old[name], ps), list[str]()
    options = carried_options(model, given, notes)
    with os_errors_as(InputError, "read the source"):
        source = source_of(model, model.served[-1], files, notes)
    checkpoint = load_checkpoint(source, options)
    notes += kafka_notes(model.ps) if model.ps else []
    return replace(checkpoint, default_name=name, notes=(*notes, *checkpoint.notes)), options

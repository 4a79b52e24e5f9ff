"""`update` and `rollback`: changing the version that is served."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from migrate.api.convert import BUILD_THE_ENGINE, ConvertedModel
from migrate.api.urls import takes_urls
from migrate.common.arrays import Arrays
from migrate.common.files import StrPath
from migrate.common.notes import Notes
from migrate.common.paths import check_local, check_utf8
from migrate.common.reports import Block, Command, Report, noted, other_notes, to_do
from migrate.common.text import listing, size
from migrate.deploy.engines import EngineMode
from migrate.deploy.fleet import Urls
from migrate.deploy.launch import serving_command
from migrate.deploy.rollout import rollout_of
from migrate.deploy.successors import Successor
from migrate.errors import InputError
from migrate.options import WorkflowHash
from migrate.repository.versions import served_version
from migrate.sources.base import Source
from migrate.sources.hugectr.slot_sizes import SlotSizes
from migrate.sources.old_repository.ensembles import open_model
from migrate.tables.redis.push import PushedTable
from migrate.verification.data_score import DataScore, DataSet
from migrate.verification.traffic import Traffic


class Update(Report):
    repository: Path
    model: ConvertedModel
    data: DataScore | None
    pushed: tuple[PushedTable, ...]
    """The tables that went into Redis."""
    served_version: int
    """What the repository now serves, which is still the old version while the new one lacks an engine."""
    loaded: bool
    """Whether every Triton at `url` has taken up the change."""
    removed_versions: tuple[int, ...]
    overlap_bytes: int
    """The tables of both versions, which a running Triton holds together while it changes over."""
    notes: Notes
    next_commands: tuple[str, ...]
    changed: bool = True
    """False where the source is what was being served already."""
    replicas: tuple[str, ...] = ()
    """The servers that have taken it up, in the order in which they did."""

    def blocks(self) -> Iterator[Block]:
        if not self.changed:
            yield f"Nothing has changed: {self.model.name} version {self.model.version} is the same, and is served."
            yield from self.data.blocks() if self.data else ()
            yield from noted(self.notes)
            return
        yield f"Added {self.model.name} version {self.model.version} to {self.repository}"
        yield from to_do(self.notes)
        if self.model.servable:
            yield _now_serving(self.served_version, self.replicas)
        else:
            yield f"Version {self.served_version} stays in service for now. Next, {BUILD_THE_ENGINE}"
            yield from map(Command, self.next_commands)
        yield from other_notes(self.notes)
        yield from self.model.blocks()
        yield from self.data.blocks() if self.data else ()
        if self.pushed:
            yield f"Pushed into Redis: {listing(table.tag for table in self.pushed)}."
        if self.removed_versions:
            yield f"Removed version {listing(self.removed_versions)}."
        yield from _overlap(self.overlap_bytes, in_redis=bool(self.pushed))


class Rollback(Report):
    name: str
    changed: bool = True
    withdrawn_version: int | None
    """None where the version that was asked for was being served already."""
    served_version: int
    loaded: bool
    overlap_bytes: int
    notes: Notes
    replicas: tuple[str, ...] = ()

    def blocks(self) -> Iterator[Block]:
        if not self.changed:
            yield f"Nothing has changed: {self.name} version {self.served_version} is served already."
            yield from noted(self.notes)
            return
        yield f"Withdrew {self.name} version {self.withdrawn_version}. Its files stay."
        yield from to_do(self.notes)
        yield _now_serving(self.served_version, self.replicas)
        yield from other_notes(self.notes)
        yield from _overlap(self.overlap_bytes)


@takes_urls(changes="repository")
def update(
    repository: StrPath,
    source: StrPath,
    *,
    name: str | None = None,
    iteration: int | None = None,
    graph: StrPath | None = None,
    dense: StrPath | None = None,
    sparse: StrPath | Sequence[StrPath] | None = None,
    ntp: StrPath | None = None,
    train_script: StrPath | None = None,
    train_model: int | str | None = None,
    allow_dynamic_dump: bool = False,
    slot_sizes: SlotSizes | None = None,
    workflow_hash: WorkflowHash | None = None,
    data: StrPath | None = None,
    min_auc: float | None = None,
    max_regression: float | None = None,
    label_columns: Sequence[str] | None = None,
    dense_columns: Sequence[str] | None = None,
    key_columns: Sequence[str] | None = None,
    gpu_memory: int | str | None = None,
    hot_keys: StrPath | None = None,
    keep: int | None = None,
    engine: EngineMode = "auto",
    plugin_library: StrPath | None = None,
    url: Urls = None,
    timeout: float = 300,
    ps: StrPath | None = None,
    min_table_size: int | str | None = None,
    max_bag_size: int | None = None,
    inputs: Arrays | None = None,
) -> Update:
    """Add a retrained checkpoint, or the next ONNX export, as a model's next version, with the options of the last.

    For a migrated model, `source` may be a newly exported repository, whose workflow goes in with its weights.
    It is served only once it is verified, has passed its gates, has any Redis tables pushed in full and, for
    TensorRT, has its engine. A failed gate raises CheckError. The checkpoint that is being served changes nothing.

    `url` may list replicas. They are switched one at a time, and all are put back if one fails.
    """
    check_local(hot_keys, plugin_library)
    files, (model, _) = Source.of(locals()), open_model(repository, name)
    files.check_recordable()
    check_utf8(model.folder, "a model's settings")
    traffic = Traffic.of(hot_keys, key_columns)
    columns = label_columns, dense_columns, key_columns if data or not traffic else None
    data_set = DataSet.of(data, min_auc, *columns, max_regression=max_regression)
    if keep is not None and keep < 1:
        raise InputError(f"--keep should be 1 or more, not {keep}.")
    with rollout_of(model, "update", url, timeout) as rollout:
        successor = Successor.read(rollout.old, files, slot_sizes, workflow_hash)
        written = rollout.add(successor, data_set, engine, plugin_library, gpu_memory, traffic)
        rollout.serve(new := written.version)
        overlap = rollout.overlap_bytes(new)
        removed = tuple(rollout.remove_surplus(keep)) if keep else ()
    return Update(
        repository=model.repository,
        model=ConvertedModel.of(written),
        data=rollout.scored,
        pushed=tuple(rollout.pushed),
        served_version=served_version(model.repository, model.name).number,
        loaded=rollout.loaded,
        replicas=rollout.fleet.urls if rollout.loaded else (),
        removed_versions=removed,
        overlap_bytes=overlap,
        notes=tuple(rollout.notes),
        next_commands=(serving_command(new),) if new.lacks_engine else (),
        changed=rollout.changed,
    )


@takes_urls(changes="repository")
def rollback(
    repository: StrPath, *, name: str | None = None, to: int | None = None, url: Urls = None, timeout: float = 300
) -> Rollback:
    """Serve again the version that was served before the present one, or else version `to`."""
    command = "rollback" if to is None else f"rollback to {to}"
    with rollout_of(open_model(repository, name, to)[0], command, url, timeout) as rollout:
        earlier = rollout.roll_back(to)
    return Rollback(
        name=earlier.name,
        changed=rollout.changed,
        withdrawn_version=rollout.old.number if rollout.changed else None,
        served_version=earlier.number,
        loaded=rollout.loaded,
        replicas=rollout.fleet.urls if rollout.loaded else (),
        overlap_bytes=rollout.overlap_bytes(earlier),
        notes=tuple(rollout.notes),
    )


def _overlap(table_bytes: int, *, in_redis: bool = False) -> Iterator[Block]:
    if in_redis:
        yield f"While the versions are switched, Redis holds the tables of both: at least {size(table_bytes)}."
    elif table_bytes:
        yield f"While it switches versions, Triton holds the tables of both in memory: {size(table_bytes)}."


def _now_serving(number: int, replicas: Sequence[str]) -> str:
    if len(replicas) > 1:
        return f"All {len(replicas)} replicas are now serving version {number}: {listing(replicas)}."
    if replicas:
        return f"Triton is now serving version {number}."
    return (
        f"The repository now serves version {number}. A Triton that is already running needs a restart or a reload. "
        "With --url, this command does the reload."
    )

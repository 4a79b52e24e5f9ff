"""`update` and `rollback`: changing the version that is served."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from migrate.api.convert import ConvertedModel
from migrate.common.files import StrPath
from migrate.common.reports import Block, Command, Report, command_line, noted
from migrate.common.text import listing, size
from migrate.deploy.changeover import RESTART_NOTE, change_over
from migrate.deploy.commands import serving_command
from migrate.deploy.engines import EngineMode
from migrate.deploy.job import Job
from migrate.deploy.rollout import retire
from migrate.errors import CheckError, InputError, MachineError, MigrateError, os_errors_as
from migrate.repository.history import changing, predecessor, promote, put_in_service, surplus_versions
from migrate.repository.staging import check_output, publish_version, staging
from migrate.repository.versions import Version, open_version, served_version, versions_of
from migrate.runners.devices import open_runner
from migrate.sources.hugectr.checkpoint import Source
from migrate.sources.hugectr.successor import load_successor
from migrate.tables.redis.files import check_needed_files
from migrate.tables.redis.push import PushedTable, push_version
from migrate.tables.redis.seals import check_pushed
from migrate.tables.redis.settings import reading_files, redis_tables
from migrate.tables.writer import folder_bytes
from migrate.triton.client import Connection
from migrate.verification.data_score import DataScore, DataSet, score


class Update(Report):
    repository: Path
    model: ConvertedModel
    data: DataScore | None
    pushed: tuple[PushedTable, ...]
    """The tables that went into Redis."""
    served_version: int
    """What the repository now serves, which is still the old version while the new one lacks an engine."""
    loaded: bool
    """Whether the Triton at `url` has taken up the change."""
    removed_versions: tuple[int, ...]
    overlap_bytes: int
    """The tables of both versions, which a running Triton holds together while it changes over."""
    notes: tuple[str, ...]
    next_commands: tuple[str, ...]

    def blocks(self) -> Iterator[Block]:
        yield f"Added {self.model.name} version {self.model.version} to {self.repository}"
        yield from self.model.blocks()
        yield from self.data.blocks() if self.data else ()
        if self.pushed:
            yield f"Pushed into Redis: {listing(table.tag for table in self.pushed)}."
        yield from noted(self.notes)
        if self.removed_versions:
            yield f"Removed version {listing(self.removed_versions)}."
        yield _overlap(self.overlap_bytes, in_redis=bool(self.pushed))
        if self.model.servable:
            yield _now_serving(self.served_version, self.loaded)
        else:
            yield f"Version {self.served_version} stays in service until the new one has an engine. On a GPU, run:"
            yield from map(Command, self.next_commands)


class Rollback(Report):
    name: str
    withdrawn_version: int
    served_version: int
    loaded: bool
    overlap_bytes: int
    notes: tuple[str, ...]

    def blocks(self) -> Iterator[Block]:
        yield f"Withdrew {self.name} version {self.withdrawn_version}. Its files stay."
        yield from noted(self.notes)
        yield _overlap(self.overlap_bytes)
        yield _now_serving(self.served_version, self.loaded)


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
    data: StrPath | None = None,
    min_auc: float | None = None,
    label_columns: Sequence[str] | None = None,
    dense_columns: Sequence[str] | None = None,
    key_columns: Sequence[str] | None = None,
    keep: int | None = None,
    engine: EngineMode = "auto",
    plugin_library: StrPath | None = None,
    url: str | None = None,
    timeout: float = 300,
) -> Update:
    """Add a retrained checkpoint as a model's next version, with the options of the last.

    It is served only once it is verified, has passed `min_auc`, has any Redis tables pushed in full and, for
    TensorRT, has its engine.
    """
    model = open_version(repository, name)
    root = model.repository
    files = Source.of(source, iteration, sparse, graph=graph, dense=dense, ntp=ntp, train_script=train_script)
    data_set = DataSet.of(data, min_auc, label_columns, dense_columns, key_columns)
    check_output(root, files.folder)
    if keep is not None and keep < 1:
        raise InputError(f"--keep should be 1 or more, not {keep}.")

    with os_errors_as(MachineError, f"write {root}"), changing(model), ExitStack() as resources:
        connection = resources.enter_context(closing(Connection(url, timeout))) if url else None
        old, last = served_version(root, model.name), versions_of(root, model.name)[-1]
        checkpoint, notes = load_successor(last, files)
        with staging(root) as stage:
            job = Job(stage, root, last.serve_root if last.manifest.serve_root_given else None, engine, plugin_library)
            staged = job.write(model.name, _next_number(last), checkpoint, last.manifest.options)
            scored = _gate(staged, data_set) if data_set else None
            publish_version(staged, root)
            (written,) = job.finish()

        new = written.version
        pushed = _push(new, old)
        if not new.lacks_engine:
            promote(new)
        elif new.manifest.options.runs_merlins_plugin:
            notes.append(RESTART_NOTE)
        loaded = not new.lacks_engine and change_over(connection, old, new, notes)
        overlap = _table_bytes(old) + _table_bytes(new)
        surplus = surplus_versions(root, model.name, keep) if keep else []
        # A Triton that couldn't be told still serves the old version.
        removable = [version for version in surplus if version != old or loaded or not connection]
        removed = retire(removable, old, notes, loaded=loaded)
    return Update(
        repository=root,
        model=ConvertedModel.of(written),
        data=scored,
        pushed=tuple(pushed),
        served_version=served_version(root, model.name).number,
        loaded=loaded,
        removed_versions=tuple(version.number for version in removed),
        overlap_bytes=overlap,
        notes=(*notes, *job.notes),
        next_commands=(serving_command(new),) if new.lacks_engine else (),
    )


def rollback(repository: StrPath, *, name: str | None = None, url: str | None = None, timeout: float = 300) -> Rollback:
    """Serve again the version that was served before the present one."""
    model, notes = open_version(repository, name), list[str]()
    with os_errors_as(MachineError, f"write {model.config_path}"), changing(model), ExitStack() as resources:
        current = served_version(model.repository, model.name)
        if (earlier := predecessor(current)) is None:
            raise InputError(f"{current} is being served, and the repository has no version that was served before it.")
        _check_engine(earlier, current)
        check_needed_files(earlier)
        check_pushed(earlier)
        connection = resources.enter_context(closing(Connection(url, timeout))) if url else None
        put_in_service(earlier)
        loaded = change_over(connection, current, earlier, notes)
    return Rollback(
        name=model.name,
        withdrawn_version=current.number,
        served_version=earlier.number,
        loaded=loaded,
        overlap_bytes=_table_bytes(current) + _table_bytes(earlier),
        notes=tuple(notes),
    )


def _check_engine(earlier: Version, current: Version) -> None:
    builders = [each.manifest.engine for each in (earlier, current) if each.manifest.engine]
    outdated = len({(engine.tensorrt, engine.compute_capability) for engine in builders}) > 1
    if earlier.lacks_engine or outdated:
        command = command_line("hps-migrate", "build", earlier.serve_root, "--name", earlier.name)
        raise InputError(
            f"{earlier} has no engine for this TensorRT and GPU, so Triton could not load it. "
            f"Run this first: {command} --model-version {earlier.number}"
        )


def _next_number(last: Version) -> int:
    """Past every numbered folder, ours or not."""
    names = (path.name for path in last.folder.parent.iterdir())
    return 1 + max(int(name) for name in names if name.isascii() and name.isdigit())


def _gate(staged: Version, data_set: DataSet) -> DataScore:
    with reading_files(), open_runner(staged) as runner:
        scored = score(staged, runner, data_set)
    if not scored.passed:
        raise CheckError(f"{staged} failed on the data and was not published.\n\n{scored}")
    return scored


def _push(new: Version, old: Version) -> list[PushedTable]:
    try:
        return push_version(tables) if (tables := redis_tables(new)) else []
    except MigrateError as error:
        raise MachineError(
            f"{error}\n{new} is converted, but version {old.number} stays in service until its tables are pushed. "
            f"To go on, run: {command_line('hps-migrate', 'tables', 'push', new.repository, '--name', new.name)}"
        ) from error


def _table_bytes(version: Version) -> int:
    return sum(folder_bytes(table.rows, table.width) for table in version.manifest.tables)


def _overlap(table_bytes: int, *, in_redis: bool = False) -> str:
    if in_redis:
        return f"During a changeover, Redis holds the tables of both versions: at least {size(table_bytes)}."
    return f"During a changeover, Triton holds the tables of both versions in memory: {size(table_bytes)}."


def _now_serving(number: int, loaded: bool) -> str:
    if loaded:
        return f"Triton is now serving version {number}."
    return f"The repository now serves version {number}. A running Triton follows on a reload (--url) or a restart."

"""`tables push`: loading tables into the Redis Cluster that ps.json names."""

from collections.abc import Iterator
from pathlib import Path

from migrate.common.files import StrPath, absolute
from migrate.common.reports import Block, Command, Grid, Report, noted
from migrate.common.text import listing
from migrate.deploy.commands import serving_command
from migrate.errors import InputError, MachineError, os_errors_as
from migrate.repository.history import changing, promote, unfinished_update
from migrate.repository.versions import PS_FILE, model_names, open_version, served_version, served_versions
from migrate.tables.redis.push import PushedTable, push_version
from migrate.tables.redis.settings import redis_tables


class Push(Report):
    repository: Path
    addresses: tuple[str, ...]
    tables: tuple[PushedTable, ...]
    served_versions: dict[str, int]
    notes: tuple[str, ...]
    next_commands: tuple[str, ...]

    def blocks(self) -> Iterator[Block]:
        yield f"These tables are whole in the Redis Cluster at {listing(self.addresses)}."
        yield Grid(("table", "rows", "sent now"), [(t.tag, f"{t.rows:,}", f"{t.sent_rows:,}") for t in self.tables])
        yield from noted(self.notes)
        yield "Next, unless Triton is already serving them:"
        yield from map(Command, self.next_commands)


def push_tables(repository: StrPath, *, name: str | None = None, model_version: int | None = None) -> Push:
    """Load the tables of every model, or of `name`, into Redis. It goes on where an earlier push stopped.

    By default it takes the versions being served, and one that `update` could not finish, which is then served.
    """
    root = absolute(repository)
    names = model_names(root) if name is None and model_version is None else []
    models = [served_version(root, each) for each in names] or [open_version(root, name, model_version)]
    in_redis = [tables for model in models if (tables := redis_tables(model))]
    if not in_redis:
        raise InputError(
            f"{root / PS_FILE} names no Redis Cluster for {listing(model.name for model in models)}. "
            "Convert with --redis HOST:PORT."
        )

    pushed, notes, commands, served = list[PushedTable](), list[str](), list[str](), dict[str, int]()
    for model in (tables.version for tables in in_redis):
        with os_errors_as(MachineError, f"write {root}"), changing(model):
            unfinished = unfinished_update(root, model.name)
            versions = [model] if model_version else [*served_versions(root, model.name), *filter(None, [unfinished])]
            for tables in filter(None, map(redis_tables, versions)):
                pushed += push_version(tables)
            if unfinished and unfinished in versions and not unfinished.lacks_engine:
                promote(unfinished)
                notes.append(f"The repository now serves {unfinished}. A running Triton follows on a reload.")
            served[model.name] = served_version(root, model.name).number
            commands.append(serving_command(versions[-1]))
    return Push(
        repository=root,
        addresses=tuple(map(str, in_redis[0].settings.seeds)),
        tables=tuple(pushed),
        served_versions=served,
        notes=tuple(notes),
        next_commands=tuple(dict.fromkeys(commands)),
    )

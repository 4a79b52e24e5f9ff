"""`tables push`: loading tables into the Redis Cluster that ps.json names."""

from collections.abc import Iterator
from pathlib import Path

from migrate.api.urls import takes_urls
from migrate.common.files import StrPath, absolute
from migrate.common.notes import Notes
from migrate.common.reports import Block, Command, Grid, Report, noted
from migrate.common.text import listing
from migrate.deploy.launch import serving_command
from migrate.deploy.rollout import rollout_of
from migrate.errors import InputError
from migrate.repository.versions import PS_FILE, model_names, open_version, served_version
from migrate.tables.redis.push import PushedTable
from migrate.tables.store import open_store


class Push(Report):
    repository: Path
    addresses: tuple[str, ...]
    tables: tuple[PushedTable, ...]
    served_versions: dict[str, int]
    notes: Notes
    next_commands: tuple[str, ...]

    def blocks(self) -> Iterator[Block]:
        yield f"These tables are whole in the Redis Cluster at {listing(self.addresses)}."
        yield Grid(("table", "rows", "sent now"), [(t.tag, f"{t.rows:,}", f"{t.sent_rows:,}") for t in self.tables])
        yield from noted(self.notes)
        yield "Next, unless Triton is already serving them:"
        yield from map(Command, self.next_commands)


@takes_urls(changes="repository")
def push_tables(repository: StrPath, *, name: str | None = None, model_version: int | None = None) -> Push:
    """Load the tables of every model, or of `name`, into Redis. It goes on where an earlier push stopped.

    By default it takes the versions being served, and one that `update` could not finish, which is then served.
    """
    root = absolute(repository)
    names = model_names(root) if name is None and model_version is None else []
    models = [served_version(root, each) for each in names] or [open_version(root, name, model_version)]
    in_redis = [store for store in map(open_store, models) if store.addresses]
    if not in_redis:
        raise InputError(
            f"{root / PS_FILE} names no Redis Cluster for {listing(model.name for model in models)}. "
            "Convert with --redis HOST:PORT."
        )

    pushed, notes, commands, served = list[PushedTable](), list[str](), list[str](), dict[str, int]()
    for model in (store.version for store in in_redis):
        with rollout_of(model, "push") as rollout:
            commands.append(serving_command(rollout.push(model if model_version else None)))
            served[model.name] = served_version(root, model.name).number
        pushed += rollout.pushed
        notes += rollout.notes
    return Push(
        repository=root,
        addresses=in_redis[0].addresses,
        tables=tuple(pushed),
        served_versions=served,
        notes=tuple(notes),
        next_commands=tuple(dict.fromkeys(commands)),
    )

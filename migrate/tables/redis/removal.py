"""Takes a version's tables out of Redis."""

import time
from collections.abc import Iterable
from contextlib import closing

from migrate.tables.redis.cluster import Cluster, SlotCommands
from migrate.tables.redis.layout import KeyLayout, partitions_in
from migrate.tables.redis.protocol import command
from migrate.tables.redis.settings import RedisTables


def remove_tables(tables: RedisTables) -> None:
    with closing(Cluster(tables.settings)) as cluster:
        for layout in tables.layouts:
            remove_table(cluster, layout)


def remove_table(cluster: Cluster, layout: KeyLayout) -> None:
    """In however many partitions it was pushed. Another checkpoint's table of the same name stays."""
    keys = [(layout.seal_key(n), layout.cursor_key(n)) for n in range(layout.partitions)]
    results = cluster.run([SlotCommands(own[0], [command("GET", key) for key in own]) for own in keys])
    marks = [mark for replies in results for mark in replies]
    if any(map(layout.is_foreign, marks)):
        return
    partitions = range(max(layout.partitions, *map(partitions_in, marks)))
    # The first go last, so that their marks still give the number of partitions after a kill.
    for some in partitions[layout.partitions :], partitions[: layout.partitions]:
        remove_partitions(cluster, layout, some)


def remove_partitions(cluster: Cluster, layout: KeyLayout, partitions: Iterable[int]) -> None:
    cluster.run(
        [SlotCommands(layout.values_key(n), [command("UNLINK", k) for k in layout.all_keys(n)]) for n in partitions]
    )


def has_readers(tables: RedisTables, patience: float = 0) -> bool | None:
    """Whether the CPU runner or the bundled plugin has them open, even after `patience` seconds. None if unknown."""
    deadline, names = time.monotonic() + patience, {f"name={layout.tag}".encode() for layout in tables.layouts}
    with closing(Cluster(tables.settings)) as cluster:
        while (clients := cluster.ask_primaries("CLIENT", "LIST")) is not None:
            if names.isdisjoint(b" ".join(clients.values()).split()):
                return False
            if time.monotonic() >= deadline:
                return True
            time.sleep(0.1)
    return None

"""Takes a version's tables out of Redis."""

import time
from contextlib import closing

from migrate.tables.redis.cluster import Cluster, Transaction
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
    results = cluster.run([Transaction(own[0], [command("GET", key) for key in own]) for own in keys])
    marks = [mark for replies in results for mark in replies]
    if any(map(layout.is_foreign, marks)):
        return
    partitions = range(max(layout.partitions, *map(partitions_in, marks)))
    # The first go last, so that their marks still give the number of partitions after a kill.
    for some in partitions[layout.partitions :], partitions[: layout.partitions]:
        cluster.run([Transaction(layout.values_key(n), [command("UNLINK", *layout.all_keys(n))]) for n in some])


def has_readers(tables: RedisTables, patience: float = 0) -> bool | None:
    """Whether the CPU runner or the bundled plugin has them open, even after `patience` seconds. None if unknown."""
    deadline, tags = time.monotonic() + patience, {layout.tag for layout in tables.layouts}
    with closing(Cluster(tables.settings)) as cluster:
        while (names := cluster.client_names()) is not None and names & tags:
            if time.monotonic() >= deadline:
                return True
            time.sleep(0.1)
    return None if names is None else False

"""Whether a table in Redis is whole, and is the one that is meant."""

from contextlib import closing

from migrate.common.reports import command_line
from migrate.errors import CheckError
from migrate.repository.versions import Version
from migrate.tables.redis.cluster import Cluster, SlotCommands
from migrate.tables.redis.layout import KeyLayout
from migrate.tables.redis.protocol import command
from migrate.tables.redis.settings import RedisTables


def inspecting(layout: KeyLayout, partition: int, *more: bytes) -> SlotCommands:
    """Reads the seal and the number of rows, and then runs `more`."""
    key = layout.values_key(partition)
    return SlotCommands(key, [command("GET", layout.seal_key(partition)), command("HLEN", key), *more])


def require_whole(version: Version, layout: KeyLayout, partition: int, seal: bytes | None, rows: int) -> None:
    if seal == layout.mark(rows):
        return
    if seal is None:
        fault = "has not been pushed in full, or has been removed"
    elif layout.is_foreign(seal):
        fault = "belongs to another checkpoint"
    elif (sealed := layout.count_in(seal)) is None:
        fault = "was pushed with another num_partitions or row_format"
    else:
        fault = f"had {sealed:,} rows when it was pushed, and now has {rows:,}"
    choice = ["--name", version.name, "--model-version", version.number]
    raise CheckError(
        f"The tables of {version} are not whole in Redis: {layout.values_key(partition)} {fault}. "
        f"Run: {command_line('hps-migrate', 'tables', 'push', version.repository, *choice)}"
    )


def check_table(cluster: Cluster, version: Version, layout: KeyLayout) -> None:
    for partition, replies in enumerate(cluster.run([inspecting(layout, n) for n in range(layout.partitions)])):
        require_whole(version, layout, partition, *replies)


def check_pushed(tables: RedisTables) -> None:
    with closing(Cluster(tables.settings)) as cluster:
        for layout in tables.layouts:
            check_table(cluster, tables.version, layout)

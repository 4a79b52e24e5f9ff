"""What Redis lacks of a table: where a push goes on, the memory that will take, and what it may remove if it fails."""

from migrate.errors import InputError, MachineError, MigrateError
from migrate.repository.history import unfinished_update
from migrate.tables.redis.cluster import Cluster
from migrate.tables.redis.protocol import command
from migrate.tables.redis.removal import has_readers, remove_partitions, remove_table
from migrate.tables.redis.room import hash_bytes
from migrate.tables.redis.seals import inspecting
from migrate.tables.redis.settings import RedisTables

_MARK_BYTES = 512


class Remainder:
    """The partitions that weren't whole when a push began."""

    def __init__(self, cluster: Cluster, tables: RedisTables, number: int) -> None:
        self._cluster, self._tables, self._rows = cluster, tables, tables.version.manifest.tables[number].rows
        self._layout = layout = tables.layouts[number]
        partitions = range(layout.partitions)
        states = cluster.run([inspecting(layout, n, command("GET", layout.cursor_key(n))) for n in partitions])
        marks = [mark for seal, _, cursor in states for mark in (seal, cursor) if mark is not None]
        if any(map(layout.is_foreign, marks)):
            raise InputError(
                f"Redis has another checkpoint's table under the name {layout.tag}, which may be in use. Give this "
                f"one another name, in the embedding_table_names of {tables.settings.ps_file}."
            )
        self._has_other_layout = any(layout.count_in(mark) is None for mark in marks)
        if self._has_other_layout:
            states = [[None, 0, None]] * layout.partitions
        lacking = {n: state for n, state in enumerate(states) if state[0] != layout.mark(state[1])}
        self.starts = {n: (layout.count_in(cursor) or 0) if rows else 0 for n, (_, rows, cursor) in lacking.items()}
        """The row of the file at which each goes on."""
        self.is_begun = False
        self._held: dict[int, int] = {n: rows for n, (_, rows, _) in lacking.items()}
        # Rows with no seal are a killed push's, unless Merlin's plugin could have written them.
        shared = tables.version.target.writes_for_hps
        self._own = [n for n, (seal, rows, _) in lacking.items() if not rows or not (seal or shared)]

    def growth(self) -> dict[str, int]:
        """The bytes that each will gain. Nothing yet for rows that only change partitions."""
        if self._has_other_layout:
            return {}
        whole, key = self._bytes(-(-self._rows // self._layout.partitions)), self._layout.values_key
        return {key(n): max(0, whole - self._bytes(rows)) + _MARK_BYTES for n, rows in self._held.items()}

    def clear_other_layout(self) -> None:
        if not self._has_other_layout:
            return
        if has_readers(self._tables):
            raise MachineError(
                f"{self._layout.tag} was pushed with another num_partitions, and a running server reads it that way. "
                f"Stop the server and push again, or restore num_partitions in {self._tables.settings.ps_file}."
            )
        remove_table(self._cluster, self._layout)
        self._has_other_layout = False

    def advance(self, partitions: list[int], cursor: int) -> None:
        """Call once their rows are in, so that no cursor passes rows that Redis has refused."""
        layout, mark = self._layout, self._layout.mark(cursor)
        batches = [inspecting(layout, n, command("SET", layout.cursor_key(n), mark)) for n in partitions]
        self._held.update((n, rows) for n, (_, rows, _) in zip(partitions, self._cluster.run(batches), strict=True))

    def take_out(self, *, in_use: bool) -> bool:
        """Return whether all went. Our readers use only partitions that are whole."""
        layout, doomed = self._layout, self._own
        if in_use:
            states = self._cluster.run([inspecting(layout, n) for n in doomed])
            doomed = [n for n, (seal, rows) in zip(doomed, states, strict=True) if seal != layout.mark(rows)]
        remove_partitions(self._cluster, layout, doomed)
        return len(doomed) == len(self.starts)

    def _bytes(self, rows: int) -> int:
        key_bytes, policy = self._layout.key_bytes, self._tables.settings.database.overflow_policy
        usage = 0 if policy.endswith("random") else hash_bytes(rows, key_bytes, 8)
        return hash_bytes(rows, key_bytes, self._layout.row_bytes) + usage


def undo(tables: RedisTables, begun: list[Remainder]) -> str:
    """Remove what a failed push wrote, and return what the user should know of that."""
    version = tables.version
    try:
        is_new = unfinished_update(version.repository, version.name) == version
        # Merlin's plugin gives no sign of itself, and would answer with zeros for the rows that went.
        if version.target.writes_for_hps and not is_new:
            return "The rows that were sent stay in Redis, where Merlin's plugin may be reading them."
        read = has_readers(tables)
        gone = [remainder.take_out(in_use=not is_new if read is None else read) for remainder in begun]
    except MigrateError as error:
        return f"The rows that were sent could not be removed. {error}"
    exceptions = "" if all(gone) else ", except where a server may be reading them or rows were there before"
    return f"The rows that were sent have been removed{exceptions}."

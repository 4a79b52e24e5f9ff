"""Runs transactions on the primaries that own their keys, with all nodes at work together and a bounded retry.

redis-py's cluster client can pipeline across nodes or run a transaction, but not both.
"""

import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from migrate.common.addresses import Address
from migrate.common.text import listing
from migrate.errors import MachineError
from migrate.tables.redis.connection import Connection, connect, import_redis, login_error, tls_context
from migrate.tables.redis.protocol import command
from migrate.tables.redis.settings import Settings

Result = TypeVar("Result")


class Transaction(NamedTuple):
    key: str
    """Any of its keys, which all share a slot."""
    commands: Sequence[bytes]


class Cluster:
    """For one thread at a time. A command may run twice, so it must be safe to repeat."""

    def __init__(self, settings: Settings, client_name: str | None = None) -> None:
        self._redis, self._settings, self._client_name = import_redis(), settings, client_name
        self._tls = tls_context(settings)
        self._known = list(settings.seeds)
        self._current = self._known[0]
        self._ranges: list[tuple[int, int, Address]] = []
        self._connections: dict[Address, Connection] = {}

    def run(self, transactions: Sequence[Transaction]) -> list[list[Any]]:
        """The replies of each transaction's commands."""
        return self._retrying(lambda: self._exchange(transactions))

    def client_names(self) -> set[str] | None:
        """Of all who are connected to a primary. None if this user may not ask."""
        return self._retrying(self._list_clients)

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].disconnect()

    def _retrying(self, attempt: Callable[[], Result]) -> Result:
        redis, seconds = self._redis, self._settings.database.timeout_ms / 1000
        deadline, pause = time.monotonic() + seconds, 0.0
        while True:
            try:
                if not self._ranges:
                    self._find_primaries()
                return attempt()
            except BaseException as error:
                # Replies that are still on their way must not be taken for the next request's.
                self.close()
                if not isinstance(error, redis.RedisError):
                    raise
                self._ranges = []
                self._known.sort(key=lambda address: address == self._current)
                self._refuse_if_final(error)
                if time.monotonic() + pause >= deadline:
                    raise MachineError(
                        f"The Redis Cluster at {listing(self._settings.seeds)} did not answer within {seconds:g} "
                        f"seconds. Node {self._current}: {str(error).rstrip('.')}. Check that every node is up, and "
                        f"the address and TLS settings in {self._settings.ps_file}."
                    ) from None
            time.sleep(pause)
            pause = min(0.25, 2 * pause + 0.005)

    def _refuse_if_final(self, error: Exception) -> None:
        kinds, node = self._redis.exceptions, self._current
        if isinstance(error, kinds.AuthenticationError):
            raise login_error(node, self._settings) from None
        if isinstance(error, kinds.OutOfMemoryError):
            raise MachineError(f"Redis at {node} is full. Raise its maxmemory, or remove old versions.") from None
        if isinstance(error, kinds.NoPermissionError) or "WRONGTYPE" in str(error):
            raise MachineError(f"Redis at {node} refused a command: {str(error).rstrip('.')}.") from None
        if "cluster support disabled" in str(error):
            raise MachineError(f"Redis at {node} is not a cluster. Start it with cluster-enabled yes.") from None

    def _node(self, address: Address) -> Connection:
        self._current = address
        if address not in self._connections:
            self._connections[address] = connect(address, self._settings, self._tls, self._client_name)
        return self._connections[address]

    def _ask(self, address: Address, *words: str) -> Any:
        node = self._node(address)
        node.send_command(*words)
        return node.read_response()

    def _find_primaries(self) -> None:
        asked = self._known[0]
        self._ranges = sorted(
            # A node that doesn't know its own address leaves it empty.
            (first, last, Address((primary[0] or b"").decode() or asked.host, primary[1]))
            for first, last, primary, *_ in self._ask(asked, "CLUSTER", "SLOTS")
        )
        self._known = list(dict.fromkeys([*self._known, *(address for _, _, address in self._ranges)]))

    def _owner(self, key: str) -> Address:
        slot = self._redis.crc.key_slot(key.encode())
        at = bisect_right(self._ranges, slot, key=lambda span: span[0]) - 1
        if at < 0 or self._ranges[at][1] < slot:
            raise self._redis.ConnectionError(f"No node serves slot {slot}")
        return self._ranges[at][2]

    def _exchange(self, transactions: Sequence[Transaction]) -> list[list[Any]]:
        owners = [self._owner(transaction.key) for transaction in transactions]
        for owner, transaction in zip(owners, transactions, strict=True):
            packed = b"".join([command("MULTI"), *transaction.commands, command("EXEC")])
            self._node(owner).send_packed_command([packed])
        results = []
        for owner, transaction in zip(owners, transactions, strict=True):
            node = self._node(owner)
            *_, replies = [node.read_response() for _ in range(len(transaction.commands) + 2)]
            if failure := next((reply for reply in replies if isinstance(reply, Exception)), None):
                raise failure
            results.append(replies)
        return results

    def _list_clients(self) -> set[str] | None:
        try:
            lists = [self._ask(address, "CLIENT", "LIST") for address in {address for _, _, address in self._ranges}]
        except self._redis.ResponseError:
            return None
        words = b" ".join(lists).decode(errors="replace").split()
        return {word.removeprefix("name=") for word in words if word.startswith("name=")}

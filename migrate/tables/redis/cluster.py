"""Runs commands on the primaries that have their keys, with all nodes at work together and a bounded retry.

It uses no transactions. A node that is over its maxmemory refuses them, even to read or delete, and so does one whose
slot is moving while the keys are on two nodes.
"""

import os
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from migrate.common.addresses import Address
from migrate.common.text import listing
from migrate.errors import MachineError
from migrate.tables.redis.connection import Connection, connect, import_redis, login_error, tls_context
from migrate.tables.redis.protocol import command
from migrate.tables.redis.settings import Settings

Result = TypeVar("Result")


class SlotCommands(NamedTuple):
    key: str
    """Any of its keys, which all share a slot."""
    commands: Sequence[bytes]
    """Each has one key. Those with the same key run in order, and one may run though an earlier one failed."""


class OutageError(MachineError):
    """The cluster did not answer in time."""


class Cluster:
    """For one thread at a time. A command may run twice, so it must be safe to repeat."""

    def __init__(self, settings: Settings, client_name: str | None = None) -> None:
        self._redis, self._settings, self._client_name = import_redis(), settings, client_name
        self._tls = tls_context(settings)
        self._known = list(settings.seeds)
        self._current = self._known[0]
        self._ranges: list[tuple[int, int, Address]] = []
        self._connections: dict[Address, Connection] = {}
        self._process = os.getpid()

    def run(self, batches: Sequence[SlotCommands]) -> list[list[Any]]:
        """The replies to each batch's commands."""
        return self._retrying(lambda: self._exchange(batches))

    def owners(self, keys: Sequence[str]) -> list[Address]:
        return self._retrying(lambda: [self._owner(key) for key in keys])

    def ask_primaries(self, *words: str) -> dict[Address, bytes] | None:
        """None if this user may not ask."""
        return self._retrying(lambda: self._ask_primaries(words))

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].disconnect()

    def _retrying(self, attempt: Callable[[], Result]) -> Result:
        if self._process != os.getpid():
            # A fork would read its parent's replies. redis-py closes only this process's copy of a socket.
            self.close()
            self._process = os.getpid()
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
                    raise OutageError(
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
        # A user who may not follow a slot that is moving can still wait for it to arrive.
        if (isinstance(error, kinds.NoPermissionError) and "'asking'" not in str(error)) or "WRONGTYPE" in str(error):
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

    def _exchange(self, batches: Sequence[SlotCommands]) -> list[list[Any]]:
        owners = [self._owner(batch.key) for batch in batches]
        sent = [(owner, packed) for owner, batch in zip(owners, batches, strict=True) for packed in batch.commands]
        self._send(sent)
        replies = [self._reply_or_redirection(owner) for owner, _ in sent]
        moved = {at: reply for at, reply in enumerate(replies) if isinstance(reply, Address)}
        self._send((target, command("ASKING") + sent[at][1]) for at, target in moved.items())
        for at, target in moved.items():
            _, replies[at] = (self._node(target).read_response() for _ in range(2))
        remaining = iter(replies)
        return [[next(remaining) for _ in batch.commands] for batch in batches]

    def _send(self, commands: Iterable[tuple[Address, bytes]]) -> None:
        queues = defaultdict(list)
        for address, packed in commands:
            queues[address].append(packed)
        for address, queue in queues.items():
            self._node(address).send_packed_command([b"".join(queue)])

    def _reply_or_redirection(self, address: Address) -> Any:
        try:
            return self._node(address).read_response()
        except self._redis.ResponseError as error:
            # From version 6, redis-py takes the code off the message.
            if type(error) is not self._redis.exceptions.AskError and not str(error).startswith("ASK "):
                raise
            host, _, port = str(error).rpartition(" ")[2].rpartition(":")
            return Address(host or address.host, int(port))

    def _ask_primaries(self, words: Sequence[str]) -> dict[Address, bytes] | None:
        try:
            return {address: self._ask(address, *words) for address in {address for _, _, address in self._ranges}}
        except self._redis.ResponseError:
            return None

"""One writer at a time. It needs only what S3, GCS and HDFS all give: a listing shows every finished write.

A writer puts an object with a name of its own, and then lists. Of two that start together, at least one sees the
other. It rewrites the object while it lives, so no clocks are compared.
"""

import json
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from migrate.common.object_paths import ObjectPath
from migrate.common.object_store import StoredObject
from migrate.common.progress import progress
from migrate.errors import MachineError, MigrateError

LOCK_PREFIX = ".hps-migrate-lock-"
LEASE_SECONDS = 60.0
"""A lock that hasn't been rewritten for this long is a killed writer's."""
_BEATS = 20
"""In that time."""
_TRIES = 5


class Lease:
    def __init__(self, repository: ObjectPath) -> None:
        self._repository, self._store = repository, repository.store
        self._name = LOCK_PREFIX + uuid.uuid4().hex
        self._renewed, self._is_lost, self._turn = 0.0, False, threading.Lock()

    def check(self) -> None:
        """Call before each write."""
        if self._is_late():
            self.renew()
        if self._is_lost:
            raise MachineError(
                f"This command lost its lock on {self._repository}, after a stall or because the lock was removed, "
                "and has stopped writing. Run it again."
            )

    def acquire(self) -> None:
        for _ in range(_TRIES):
            dead = self._outwait(self._locks())
            self._renewed = self._put()
            if self._locks().items() <= dead.items():
                for name in dead:
                    self._store.remove((self._repository / name).key)
                return
            self.release()
            time.sleep(random.uniform(0, LEASE_SECONDS / _BEATS / 2))
        raise self._busy()

    def renew(self) -> None:
        with self._turn:
            if self._is_lost or self._store.info((self._repository / self._name).key) is None:
                self._is_lost = True
                return
            began = self._put()
            self._is_lost = self._is_late() and bool(self._locks())
            self._renewed = began

    def release(self) -> None:
        self._store.remove((self._repository / self._name).key)

    def _is_late(self) -> bool:
        return _now() - self._renewed > LEASE_SECONDS / 2

    def _put(self) -> float:
        holder = {"host": socket.gethostname(), "process": os.getpid(), "beat": (began := _now())}
        self._store.write((self._repository / self._name).key, json.dumps(holder).encode())
        return began

    def _locks(self) -> dict[str, StoredObject]:
        """Other writers'."""
        found = self._store.children(self._repository.key)
        return {name: each for name, each in found.items() if name.startswith(LOCK_PREFIX) and name != self._name}

    def _outwait(self, locks: dict[str, StoredObject]) -> dict[str, StoredObject]:
        """Return those that stayed as they were for a whole lease."""
        deadline = _now() + LEASE_SECONDS
        with progress("Waiting for another writer's lock"):
            while locks and _now() < deadline:
                time.sleep(LEASE_SECONDS / _BEATS / 2)
                if not (now := self._locks()).items() <= locks.items():
                    raise self._busy()
                locks = now
        return locks

    def _busy(self) -> MachineError:
        return MachineError(f"Another command is changing {self._repository}. Try again when it has ended.")


@contextmanager
def leased(repository: ObjectPath) -> Iterator[Lease]:
    lease, ended = Lease(repository), threading.Event()

    def keep() -> None:
        while not ended.wait(LEASE_SECONDS / _BEATS):
            with suppress(MigrateError):  # `check` notices if this goes on.
                lease.renew()

    lease.acquire()
    (keeper := threading.Thread(target=keep, daemon=True)).start()
    try:
        yield lease
    finally:
        ended.set()
        keeper.join()
        with suppress(MigrateError):  # It then runs out.
            lease.release()


def _now() -> float:
    """Unlike the monotonic clock, this goes on while the machine sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)

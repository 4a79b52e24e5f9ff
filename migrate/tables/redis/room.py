"""Whether a cluster has the memory for more rows. A full node refuses writes, or evicts rows that are being served."""

import re
import time
from collections import Counter
from collections.abc import Mapping

from migrate.common.addresses import Address
from migrate.common.text import size
from migrate.errors import MachineError
from migrate.tables.redis.cluster import Cluster

_ENTRY_BYTES = 32
_COMMAND_BYTES = 4 << 20
_FREEING_SECONDS = 60


def hash_bytes(rows: int, field_bytes: int, value_bytes: int) -> int:
    """What Redis 7.0 takes for a large hash: an entry and two strings for each row, and a power of two of buckets."""
    buckets = 1 << (rows - 1).bit_length() if rows else 0
    return rows * (_ENTRY_BYTES + _string_bytes(field_bytes) + _string_bytes(value_bytes)) + 8 * buckets


def _string_bytes(length: int) -> int:
    """With its header and terminator, rounded up to one of jemalloc's four sizes in each doubling."""
    whole = length + (2 if length < 32 else 4 if length < 256 else 6)
    step = max(16, 1 << (whole - 1).bit_length() >> 3)
    return -(-whole // step) * step


def require_room(cluster: Cluster, growth: Mapping[str, int]) -> None:
    """`growth` has the bytes that each key will gain. Nothing is checked for a user who may not run INFO."""
    needs = Counter[Address]()
    for owner, count in zip(cluster.owners(list(growth)), growth.values(), strict=True):
        needs[owner] += count
    deadline = time.monotonic() + _FREEING_SECONDS
    for address, report in (cluster.ask_primaries("INFO", "memory") or {}).items():
        # The command that is being read counts against the limit too.
        needed = needs[address] + min(needs[address], _COMMAND_BYTES)
        memory = _numbers(report)
        # What was just removed is freed in the background.
        while needed > _free(memory) and memory["lazyfree_pending_objects"] and time.monotonic() < deadline:
            time.sleep(0.1)
            memory = _numbers((cluster.ask_primaries("INFO", "memory") or {}).get(address, b""))
        if needed > (free := _free(memory)):
            limit = "its maxmemory" if memory["maxmemory"] else "its machine's memory"
            raise MachineError(
                f"Redis at {address} is too full: its share of the rows still to be pushed needs about {size(needed)}, "
                f"and {size(free)} of {limit} is free. Give it more memory, add nodes, or remove old versions."
            )


def _numbers(report: bytes) -> Counter[str]:
    return Counter({name.decode(): int(value) for name, value in re.findall(rb"(?m)^(\w+):(\d+)\r?$", report)})


def _free(memory: Counter[str]) -> float:
    limit = memory["maxmemory"] or memory["total_system_memory"] or float("inf")
    return max(0, limit - memory["used_memory"] + memory["mem_not_counted_for_evict"])

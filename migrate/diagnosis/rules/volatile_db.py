"""The Redis Cluster in ps.json, against what NVIDIA's HPS and Redis itself can take."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from migrate.common.text import listing, size
from migrate.diagnosis.advice import SET_NODE_CONNECTIONS, WRITE_TLS_KEYS
from migrate.diagnosis.case import Case
from migrate.diagnosis.findings import Problem
from migrate.diagnosis.ps_entries import PsUse
from migrate.diagnosis.rules.base import Rules
from migrate.errors import InputError
from migrate.repository import volatile_db
from migrate.repository.volatile_db import HPS_TLS_DEFAULTS, HPS_TLS_FILES, Block
from migrate.tables.redis.settings import redis_tables

rules = Rules()

_TYPES = {
    **dict.fromkeys(("address", "user_name", "password", *HPS_TLS_DEFAULTS), (str, "a string")),
    **dict.fromkeys(("num_partitions", "num_node_connections"), (int, "a whole number with no quotes")),
    "enable_tls": (bool, "true or false with no quotes"),
}


@rules.add("ps-redis-settings", "error")
def ps_redis_settings(case: Case) -> Iterator[Problem]:
    lookup, block = case.lookups.first_with_hps, volatile_db.redis_block(case.lookups.document)
    if lookup and block:
        # No value is quoted, as one is the password.
        wrong = {key: words for key, (kind, words) in _TYPES.items() if key in block and type(block[key]) is not kind}
        for key, words in wrong.items():
            cause = f"HPS can't read volatile_db.{key} in {lookup.path.name}, and doesn't start."
            yield Problem(lookup.name, cause, f"Write it as {words}.")
        if not wrong:
            yield from _partition_problems(lookup, block)
            yield from _tls_problems(lookup, block) if block.get("enable_tls") else ()


@rules.add("redis-hash-size", "warning")
def redis_hash_size(case: Case) -> Iterator[Problem]:
    for lookup in case.lookups.usable:
        tables = None
        # Another rule reports what is wrong with the settings.
        with suppress(InputError):
            tables = redis_tables(lookup.version) if lookup.version else None
        for layout, table in zip(tables.layouts, tables.version.manifest.tables, strict=True) if tables else ():
            if volatile_db.outgrows(table.rows, layout.row_bytes, layout.partitions):
                each = size(volatile_db.moved_bytes(table.rows, layout.row_bytes) / layout.partitions)
                cause = (
                    f"{layout.tag} has about {each} in each of its hashes. Redis can't move one of over 512 MB to "
                    "another node, so resharding the cluster would fail."
                )
                needed = volatile_db.partitions_for(table.rows, layout.row_bytes)
                fix = f"Stop Triton, set num_partitions to {needed} in ps.json, and run hps-migrate tables push."
                yield Problem(lookup.name, cause, fix)


def _partition_problems(lookup: PsUse, block: Block) -> Iterator[Problem]:
    try:
        volatile_db.check_connections(block, lookup.path)
    except InputError as error:
        yield Problem(lookup.name, str(error), SET_NODE_CONNECTIONS)
    if "num_partitions" not in block:
        cause = (
            f"{lookup.path.name} has no num_partitions. On a server with under 16 cores HPS then uses one partition "
            "for each, and aborts if that is fewer than num_node_connections."
        )
        yield Problem(lookup.name, cause, "Set num_partitions in volatile_db.", mild=True)


def _tls_problems(lookup: PsUse, block: Block) -> Iterator[Problem]:
    place, settings = lookup.path.name, HPS_TLS_DEFAULTS | block
    if absent := [key for key in HPS_TLS_DEFAULTS if key not in block]:
        names = listing(HPS_TLS_DEFAULTS[key] for key in absent)
        cause = f"{place} enables TLS and leaves out {listing(absent)}, so HPS takes names of its own: {names}."
        # Somebody else's server may have files of those names.
        yield Problem(
            lookup.name, cause, WRITE_TLS_KEYS, mild=not lookup.version or HPS_TLS_FILES.keys().isdisjoint(absent)
        )
    elif bool(settings["tls_client_certificate"]) != bool(settings["tls_client_key"]):
        cause = f"{place} has only one of tls_client_certificate and tls_client_key, and HPS needs both or neither."
        yield Problem(lookup.name, cause, "Name both, with the same file twice if it holds the key too.")
    if relative := [key for key in HPS_TLS_FILES if block.get(key) and not Path(block[key]).is_absolute()]:
        cause = f"HPS looks for the {listing(relative)} of {place} in the server's working directory."
        yield Problem(lookup.name, cause, "Use absolute paths, as the server sees them.", mild=True)

"""The database blocks of an old ps.json. Only those that leave every answer exact carry over."""

import re
from dataclasses import dataclass, field
from typing import Any

from migrate.common.addresses import TLS_SCHEME, parse_addresses, split_scheme
from migrate.common.notes import action, routine
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.options import Options
from migrate.repository.volatile_db import HPS_TLS_DEFAULTS, node_connections, shared_partitions
from migrate.sources.old_repository.old_ps import OldPs

Block = dict[str, Any]

_REDIS = ("redis_cluster", "redis")
_HASH_MAPS = ("hash_map", "hashmap", "parallel_hash_map", "parallel_hashmap", "multi_process_hash_map")
_OFF = ("disabled", "disable", "none", "null", "")
_TEXT_KEYS = re.compile(r"type|address|user_name|password|path|shared_memory_name|overflow_policy|tls_.*")
_FORGETTING_KEYS = ("overflow_margin", "overflow_policy", "overflow_resolution_target", "initial_cache_rate")
_KEYS_READ = {
    *("supportlonglong", "volatile_db", "cpu_memory_db", "distributed_db", "persistent_db", "update_source"),
    *("db_type", "redis_ip"),
}


@dataclass
class Databases:
    redis: tuple[str, ...] | None = None
    blocks: dict[str, Block] = field(default_factory=dict)
    """For the new ps.json. They may hold a password."""
    notes: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"Databases({listing(self.blocks)})"


def carried_databases(ps: OldPs, options: Options) -> Databases:
    """`options.redis`, if the user gave it, wins."""
    result = Databases()
    volatile, persistent = _volatile_block(ps), _block(ps, "persistent_db")
    uses_hps = options.target.writes_for_hps

    if _type(persistent) not in _OFF:
        if uses_hps and _type(persistent) in ("rocksdb", "rocks_db") and not persistent.get("read_only"):
            result.blocks["persistent_db"] = persistent
            result.notes.append("Kept persistent_db. HPS writes the new tables into it when Triton starts.")
        else:
            result.notes.append("Dropped persistent_db: the tables come from their files.")

    if _type(volatile) in _REDIS:
        _carry_redis(result, ps, volatile, options)
    elif uses_hps and _type(volatile) in _HASH_MAPS and not options.redis:
        result.blocks["volatile_db"] = volatile
    elif _type(volatile) not in _OFF:
        result.notes.append(routine("Dropped volatile_db: the tables come from their files."))

    if uses_hps and "volatile_db" in result.blocks and "persistent_db" not in result.blocks:
        kept = result.blocks["volatile_db"]
        if forgetting := [key for key in _FORGETTING_KEYS if kept.pop(key, None) is not None]:
            result.notes.append(
                f"Dropped {listing(forgetting)} from volatile_db. With nothing behind it, a key that HPS evicted or "
                "never loaded would get zeros."
            )
    result.notes += kafka_notes(ps)
    if unused := sorted(set(ps.settings) - _KEYS_READ):
        result.notes.append(routine(f"Dropped from {ps.path}: {listing(unused)}."))
    return result


def kafka_notes(ps: OldPs) -> list[str]:
    if _type(_block(ps, "update_source")) in _OFF:
        return []
    return [
        action(
            "The old server took updates from Kafka. Those went to its databases and never to the table files, so the "
            "databases may hold newer vectors, and keys, that the files lack. The new models have only the files' "
            "rows. Keep the old databases until you have compared answers, or convert the trainer's own tables (the "
            "folders given to CreateETC) with --sparse, and its last dense file with --dense."
        ),
        action(
            "Dropped update_source: Kafka updates no longer reach the tables. Publish them with hps-migrate update."
        ),
    ]


def _carry_redis(result: Databases, ps: OldPs, block: Block, options: Options) -> None:
    if options.target.embeds_tables:
        result.notes.append("Dropped the Redis Cluster: --lookup embedded keeps the tables inside the model.")
        return
    addresses = parse_addresses(block.get("address", "127.0.0.1:7000"))
    listed, given_tls = split_scheme(options.redis) if options.redis else ("", False)
    given = parse_addresses(listed)
    if given and set(given).isdisjoint(addresses):
        # Its password must not go to another cluster.
        result.notes.append("Dropped the old Redis Cluster and its settings, since --redis names another.")
        return
    if not addresses:
        raise InputError(f"{ps.path}: the Redis address should be HOST:PORT,HOST:PORT. Correct it, or pass --redis.")
    nodes, tls = list(map(str, given or addresses)), bool(block.get("enable_tls")) or given_tls
    result.redis = tuple(TLS_SCHEME * tls + node for node in nodes)
    result.blocks["volatile_db"] = block | {"type": "redis_cluster", "address": ",".join(nodes), "enable_tls": tls}
    result.notes.append(
        action(
            f"Kept the Redis Cluster at {listing(result.redis)}. The new models' tables have other names there: "
            "load them with hps-migrate tables push."
        )
    )
    if options.target.writes_for_hps:
        _suit_hps(result, had_tls=bool(block.get("enable_tls")))


def _suit_hps(result: Databases, *, had_tls: bool) -> None:
    block = result.blocks["volatile_db"]
    partitions = shared_partitions(block)
    if not 0 < node_connections(block) <= partitions:
        block["num_node_connections"] = connections = max(1, min(node_connections(block), partitions))
        result.notes.append(
            routine(f"Set num_node_connections to {connections}: HPS aborts unless it is between 1 and num_partitions.")
        )
    if had_tls and (implied := {key: name for key, name in HPS_TLS_DEFAULTS.items() if key not in block}):
        block |= implied
        settings = listing(f"{key} {name}" for key, name in implied.items())
        result.notes.append(
            action(f"Wrote out the TLS settings that HPS took by default: {settings}. Check them in ps.json.")
        )


def _volatile_block(ps: OldPs) -> Block:
    """Releases 3.2 and 3.3 had other names for it."""
    if "volatile_db" in ps.settings:
        return _block(ps, "volatile_db")
    if ps.settings.get("db_type") in ("redis", "hierarchy"):
        return {"type": "redis_cluster", "address": ps.settings.get("redis_ip", "127.0.0.1:7000")}
    distributed = _block(ps, "distributed_db")
    return distributed if _type(distributed) not in _OFF else _block(ps, "cpu_memory_db")


def _block(ps: OldPs, name: str) -> Block:
    block = ps.settings.get(name) or {}
    if not isinstance(block, dict):
        raise InputError(f"{ps.path}: {name} should be an object.")
    return {key: value if _TEXT_KEYS.fullmatch(key) else _unquoted(value) for key, value in block.items()}


def _unquoted(value: Any) -> Any:
    """The old backend took numbers and booleans in quotes, and HPS doesn't."""
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"-?[0-9]{1,20}(\.[0-9]+)?", value):
        return float(value) if "." in value else int(value)
    return {"true": True, "false": False}.get(value.lower(), value)


def _type(block: Block) -> str:
    return str(block.get("type") or "").lower().replace(" ", "_").replace("-", "_")

"""The Redis Cluster in ps.json: how many partitions its tables need, and what NVIDIA's HPS needs written out."""

import re
from pathlib import Path
from typing import Any

from migrate.common.addresses import split_scheme
from migrate.common.row_formats import ROW_FORMATS
from migrate.errors import InputError

Block = dict[str, Any]

REDIS_PARTITIONS = 16
"""Always written out: HPS's own default is the smaller of this and the number of cores."""
MOST_PARTITIONS = 16384
MOVABLE_BYTES = 500_000_000
"""Redis moves a hash as one string, of at most 512 MiB. The rest allows for partitions that aren't quite equal."""
HPS_CONNECTIONS = 5
HPS_TLS_FILES = {
    "tls_ca_certificate": "cacertbundle.crt",
    "tls_client_certificate": "client_cert.pem",
    "tls_client_key": "client_key.pem",
}
HPS_TLS_DEFAULTS = HPS_TLS_FILES | {"tls_server_name_identification": "redis.localhost"}
"""What HPS takes for a key that is left out. An empty one means no file or name."""

_OWN_PARTITIONS = re.compile(r"(.*)-p([1-9][0-9]{0,4})")


def redis_block(document: Block) -> Block | None:
    block = document.get("volatile_db")
    return block if isinstance(block, dict) and block.get("type") in ("redis_cluster", "redis") else None


def new_block(option: tuple[str, ...], *, for_hps: bool) -> Block:
    address, tls = split_scheme(option)
    block = {"type": "redis_cluster", "address": address, "num_partitions": REDIS_PARTITIONS, "enable_tls": tls}
    return block | dict.fromkeys(HPS_TLS_DEFAULTS if tls and for_hps else (), "")


def shared_partitions(block: Block) -> int:
    return _count(block, "num_partitions", REDIS_PARTITIONS)


def node_connections(block: Block) -> int:
    return _count(block, "num_node_connections", HPS_CONNECTIONS)


def _count(block: Block, key: str, default: int) -> int:
    """A value that is no number is reported by whatever connects."""
    text = str(block.get(key))
    return int(text) if re.fullmatch(r"-?[0-9]{1,10}", text) else default


def check_connections(block: Block, path: Path) -> None:
    partitions, connections = shared_partitions(block), node_connections(block)
    if not 0 < connections <= partitions:
        default = "" if "num_node_connections" in block else " by default"
        raise InputError(
            f"{path} has a num_partitions of {partitions} and a num_node_connections of {connections}{default}, with "
            "which Merlin's plugin aborts. Set num_node_connections to between 1 and num_partitions."
        )


def moved_bytes(rows: int, row_bytes: int) -> int:
    """Of a table's hashes together, each key and vector with its length."""
    return rows * (9 + 5 + row_bytes)


def partitions_for(rows: int, row_bytes: int) -> int:
    """A power of two that leaves the table room to double."""
    least = -(-2 * moved_bytes(rows, row_bytes) // MOVABLE_BYTES)
    return min(MOST_PARTITIONS, 1 << (least - 1).bit_length())


def outgrows(rows: int, row_bytes: int, partitions: int) -> bool:
    return moved_bytes(rows, row_bytes) > partitions * MOVABLE_BYTES and partitions < MOST_PARTITIONS


def with_enough_partitions(document: Block) -> Block:
    """For a ps.json that isn't published yet, so that nothing has been pushed by its num_partitions."""
    if (block := redis_block(document)) is None:
        return document
    needs = [partitions_for(*shape) for entry in document["models"] for shape in _shapes(entry)]
    if max(needs, default=0) <= shared_partitions(block):
        return document
    return document | {"volatile_db": block | {"num_partitions": max(needs)}}


def with_own_partitions(entry: Block, block: Block, path: Path, *, for_hps: bool) -> Block:
    """For an entry that joins tables which are being read by the block's num_partitions.

    The number goes into the table's id. A release that doesn't know of it then refuses the entry, where it would
    have passed over a new key, and pushed the table again in other partitions.
    """
    shared = shared_partitions(block)
    needs = {n: partitions_for(*shape) for n, shape in enumerate(_shapes(entry)) if outgrows(*shape, shared)}
    if not needs:
        return entry
    if for_hps:
        raise InputError(
            f"In the {shared} partitions that {path} gives every table, a hash of {entry['model']} would pass the "
            f"512 MB that Redis can move between nodes. Stop Triton, set num_partitions to {max(needs.values())}, "
            "run hps-migrate tables push, and then run this again."
        )
    ids = enumerate(entry["redis_table_ids"])
    return entry | {"redis_table_ids": [f"{digest}-p{needs[n]}" if n in needs else digest for n, digest in ids]}


def split_table_id(table_id: str) -> tuple[str, int | None]:
    """Its digest, and its own number of partitions if it has one."""
    found = _OWN_PARTITIONS.fullmatch(table_id)
    return (found[1], int(found[2])) if found and int(found[2]) <= MOST_PARTITIONS else (table_id, None)


def _shapes(entry: Block) -> list[tuple[int, int]]:
    """Each table's number of rows, and the bytes of one."""
    sizes = map(ROW_FORMATS[entry.get("row_format", "fp32")].row_bytes, entry.get("embedding_vecsize_per_table", ()))
    return list(zip(entry.get("redis_table_rows", ()), sizes, strict=False))

"""What ps.json and the environment say about a version's tables in Redis."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, SecretStr

from migrate.common.addresses import Address, parse_addresses
from migrate.common.schema import Schema, Size, parse
from migrate.errors import InputError
from migrate.repository.ps_config import PsDocument, find_entry, read_ps, table_ids
from migrate.repository.versions import PS_FILE, Version
from migrate.repository.volatile_db import MOST_PARTITIONS, REDIS_PARTITIONS, redis_block, split_table_id
from migrate.tables.redis.layout import KeyLayout

USER_VARIABLE = "HPS_REDIS_USER"
PASSWORD_VARIABLE = "HPS_REDIS_PASSWORD"


class VolatileDb(Schema):
    address: str = "127.0.0.1:7000"
    user_name: str = "default"
    password: SecretStr = SecretStr("")
    num_partitions: Annotated[Size, Field(le=MOST_PARTITIONS)] = REDIS_PARTITIONS
    overflow_policy: Literal["evict_random", "random", "evict_least_used", "least_used", "evict_oldest", "oldest"] = (
        "evict_random"
    )
    enable_tls: bool = False
    tls_ca_certificate: str = ""
    tls_client_certificate: str = ""
    tls_client_key: str = ""
    tls_server_name_identification: str = ""
    timeout_ms: Size = 5000


@dataclass(frozen=True)
class Settings:
    ps_file: Path
    database: VolatileDb
    seeds: tuple[Address, ...]

    @property
    def user(self) -> str:
        return os.environ.get(USER_VARIABLE) or self.database.user_name or "default"

    @property
    def password(self) -> str:
        return os.environ.get(PASSWORD_VARIABLE) or self.database.password.get_secret_value()

    def path(self, written: str) -> Path:
        """Beside ps.json, or else in the working directory, as the plugin has it."""
        beside = self.ps_file.parent / written
        return beside if beside.exists() or not Path(written).exists() else Path(written)


@dataclass(frozen=True)
class RedisTables:
    version: Version
    settings: Settings
    layouts: tuple[KeyLayout, ...]


def redis_tables(version: Version) -> RedisTables | None:
    """None for a version whose tables are not in Redis."""
    manifest, path = version.manifest, version.repository / PS_FILE
    document = read_ps(version.repository) if version.needs_ps_entry else None
    if document is None or (block := redis_block(document)) is None:
        return None
    entry, settings = find_entry(version.repository, version.ps_name), _settings(block, path)
    if not entry.redis_table_ids:
        raise InputError(
            f"{path} names a Redis Cluster, but {version} was not converted for one. Convert it with --redis, or "
            "remove volatile_db to serve the tables from their files."
        )
    ids = [split_table_id(table_id) for table_id in entry.redis_table_ids]
    if [digest for digest, _ in ids] != table_ids(manifest) or len(entry.embedding_table_names) != len(ids):
        raise InputError(f"{path} lists other tables for {version.ps_name!r} than its manifest does. Restore the file.")
    key_bytes = 4 if manifest.options.target.key_dtype == "int32" else 8
    shared = settings.database.num_partitions
    layouts = (
        KeyLayout(
            f"hps_et.{version.ps_name}.{name}",
            digest,
            table.width,
            key_bytes,
            own or shared,
            manifest.options.row_format,
        )
        for name, (digest, own), table in zip(entry.embedding_table_names, ids, manifest.tables, strict=True)
    )
    return RedisTables(version, settings, tuple(layouts))


def _settings(block: PsDocument, path: Path) -> Settings:
    # Checked here, since the usual complaint would quote the value.
    for key in "address", "user_name", "password":
        if not isinstance(block.get(key), str | None):
            raise InputError(f"{path}: volatile_db.{key} should be a string.")
    database = parse(VolatileDb, {k: v for k, v in block.items() if v is not None}, f"{path}, volatile_db")
    if not (seeds := parse_addresses(database.address)):
        raise InputError(f"{path}: volatile_db.address should be HOST:PORT,HOST:PORT, with no user or password.")
    return Settings(path, database, seeds)

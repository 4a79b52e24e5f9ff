"""ps.json, in the schema of HPS 24.06."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import xxhash

from migrate.common.addresses import parse_addresses
from migrate.common.files import followed
from migrate.common.json_files import read_json
from migrate.common.row_formats import Rows
from migrate.common.schema import Index, OneOrMany, Real, Schema, Size, parse
from migrate.errors import InputError
from migrate.options import Options
from migrate.repository.manifest import Manifest, TableRecord, hot_key_files
from migrate.repository.new_files import write_text
from migrate.repository.versions import PS_FILE, Version, model_names, parse_ps_name, versions_of
from migrate.repository.volatile_db import (
    check_connections,
    new_block,
    redis_block,
    with_enough_partitions,
    with_own_partitions,
)
from migrate.targets import PLUGINS, WHOLE_REPOSITORY, plugin_for

PsDocument = dict[str, Any]

MOST_BUFFERS = 256
"""HPS keeps a pool's buffers in an array of this length, and doesn't check. Further instances wait for a buffer."""


class PsEntry(Schema):
    """What a lookup needs of one of the `models`."""

    sparse_files: OneOrMany[str]
    embedding_vecsize_per_table: OneOrMany[Size]
    default_value_for_each_table: OneOrMany[Real]
    embedding_table_names: OneOrMany[str] = ()
    redis_table_ids: OneOrMany[str] = ()
    row_format: Rows = "fp32"
    table_identities: OneOrMany[str] = ()
    gpucache: bool = True
    gpucacheper: Real = 0.2
    gpu_rows_per_table: OneOrMany[Index | None] = ()

    def gpu_rows(self, table: int, rows: int) -> int:
        """How many of the table's `rows` the plugin keeps on the GPU."""
        if not self.gpucache:
            return 0
        listed = self.gpu_rows_per_table[table] if table < len(self.gpu_rows_per_table) else None
        return round(min(1.0, max(0.0, self.gpucacheper)) * rows) if listed is None else min(rows, listed)

    def default(self, table: int) -> float:
        return self.default_value_for_each_table[table] if table < len(self.default_value_for_each_table) else 0.0


def ps_document(version: Version) -> PsDocument:
    """A ps.json for this version alone."""
    manifest = version.manifest
    options, tables = manifest.options, manifest.tables
    keys_per_sample = [sum(slot.width for slot in manifest.slots if n in slot.tables) for n in range(len(tables))]
    share = _gpu_share(manifest)
    entry = {
        "model": version.ps_name,
        "sparse_files": table_paths(version, manifest.serve_root),
        "embedding_table_names": [f"table{number}" for number in range(len(tables))],
        "embedding_vecsize_per_table": [table.width for table in tables],
        "maxnum_catfeature_query_per_table_per_sample": [
            max(1, count, table.keys_per_row) for count, table in zip(keys_per_sample, tables, strict=True)
        ],
        "default_value_for_each_table": [table.default for table in tables],
        "max_batch_size": options.max_batch_size,
        "deployed_device_list": list(options.gpus),
        "num_of_worker_buffer_in_pool": min(options.instances, MOST_BUFFERS),
        "num_of_refresher_buffer_in_pool": 1,
        "gpucache": share > 0,
        "gpucacheper": share,
        "embedding_cache_type": "dynamic",
        "cache_refresh_percentage_per_iteration": 0.2,
        # Below 1, HPS answers a trained key with the default value whenever enough of the batch was cached.
        "hit_rate_threshold": 1.0,
        # With no GPU cache, HPS would read keys that the engine hasn't finished computing.
        "use_context_stream": share > 0,
        "table_identities": table_identities(manifest),
    }
    if options.gpu_memory is not None and not options.target.writes_for_hps:
        entry["gpu_rows_per_table"] = [table.gpu_rows for table in tables]
    if manifest.has_hot_keys:
        entry["hot_key_files"] = [f"{version.name}/{version.number}/{hot_key_files(n)[0]}" for n in range(len(tables))]
    if options.row_format.rounds:
        entry["row_format"] = options.rows
    if any(table.stamps for table in tables):
        entry["sparse_file_stamps"] = [table.model_dump()["stamps"] for table in tables]
    document: PsDocument = {"supportlonglong": options.target.key_dtype == "int64", "fuse_embedding_table": False}
    if options.redis:
        entry["redis_table_ids"] = ids = table_ids(manifest)
        # Two checkpoints then never share a name in a cluster, which Merlin's plugin would not notice.
        entry["embedding_table_names"] = [f"table{number}-{table_id[:12]}" for number, table_id in enumerate(ids)]
        entry["redis_table_rows"] = [table.rows for table in tables]
        document["volatile_db"] = _wanted_block(options)
    return with_enough_partitions(document | {"models": [entry]})


def _gpu_share(manifest: Manifest) -> float:
    """Under a budget, the one share that takes as much room. Merlin's plugin and our first know no other."""
    if manifest.options.gpu_memory is None:
        return manifest.options.gpu_cache
    sized = [(table, manifest.options.row_format.row_bytes(table.width)) for table in manifest.tables]
    return sum((table.gpu_rows or 0) * n for table, n in sized) / max(1, sum(table.rows * n for table, n in sized))


def table_identities(manifest: Manifest) -> list[str]:
    return [table_identity(manifest, table) for table in manifest.tables]


def table_identity(manifest: Manifest, table: TableRecord) -> str:
    """DIGEST:FINGERPRINT, by which our plugin knows a table. Only the second can be checked against the files."""
    fingerprints = (table.fingerprints.get(name, "") for name in ("key", manifest.options.row_format.file))
    return f"{_table_id(manifest, table)}:{''.join(fingerprints)}"


def table_ids(manifest: Manifest) -> list[str]:
    return [_table_id(manifest, table) for table in manifest.tables]


def _table_id(manifest: Manifest, table: TableRecord) -> str:
    """A digest of a table's content; for one left in the checkpoint, of what tells whether it has changed."""
    copied = sorted(item for item in manifest.checksums.items() if item[0].startswith(f"{table.folder}/"))
    stamps = sorted((name, stamp.bytes, stamp.mtime_ns) for name, stamp in (table.stamps or {}).items())
    facts = [table.rows, table.width, manifest.options.target.key_dtype, copied, stamps, table.spot_checksum]
    return xxhash.xxh3_128_hexdigest(json.dumps(facts).encode())


def _wanted_block(options: Options) -> PsDocument | None:
    return new_block(options.redis, for_hps=options.target.writes_for_hps) if options.redis else None


def table_paths(version: Version, serve_root: str) -> list[str]:
    """Merlin's plugin resolves a relative path against its working directory, so it gets absolute ones."""
    root = Path(serve_root if version.target.writes_for_hps else "")
    return [str(root / version.name / str(version.number) / table.folder) for table in version.manifest.tables]


def read_ps(repository: Path) -> PsDocument | None:
    return read_ps_file(repository / PS_FILE) if (repository / PS_FILE).exists() else None


def read_ps_file(path: Path) -> PsDocument:
    """Ours, or anybody's."""
    document = read_json(path)
    models = document.get("models") if isinstance(document, dict) else None
    if not isinstance(models, list) or not all(isinstance(entry, dict) for entry in models):
        raise InputError(f'{path} is not a parameter server file: expected an object with a list of "models".')
    return dict(document)


def write_ps(repository: Path, document: PsDocument) -> None:
    """HPS refuses a file with no models, so there is then no file."""
    if document["models"]:
        write_text(repository / PS_FILE, json.dumps(document, indent=2) + "\n")
    else:
        followed(repository / PS_FILE).unlink(missing_ok=True)


def write_staged_entry(version: Version) -> None:
    stage = version.repository
    write_ps(stage, merged(read_ps(stage), ps_document(version), stage, staged=True))


def merged(existing: PsDocument | None, added: PsDocument, repository: Path, *, staged: bool = False) -> PsDocument:
    """`staged` says that `existing` isn't published yet."""
    if existing is None:
        return added
    _check_plugin(existing, key_dtype(added), repository)
    for entry in added["models"]:
        _check_cluster(existing, redis_block(added), parse_ps_name(entry["model"])[0], repository)
    kept = without(existing, [entry["model"] for entry in added["models"]])
    entries = added["models"]
    if staged:
        return with_enough_partitions(kept | {"models": kept["models"] + entries})
    if block := redis_block(existing):
        path, for_hps = repository / PS_FILE, _is_for_hps(existing)
        entries = [with_own_partitions(entry, block, path, for_hps=for_hps) for entry in entries]
    return kept | {"models": kept["models"] + entries}


def _is_for_hps(document: PsDocument) -> bool:
    return PLUGINS[plugin_for(key_dtype(document))].writes_for_hps


def check_room(repository: Path, name: str, options: Options, *, has_tables: bool) -> None:
    """Whether ps.json can take the model, for asking before the work of a conversion."""
    if not options.target.embeds_tables and (existing := read_ps(repository)):
        _check_plugin(existing, options.target.key_dtype, repository)
        if has_tables:
            _check_cluster(existing, _wanted_block(options), name, repository)
        if options.target.runs_hps and (block := redis_block(existing)):
            check_connections(block, repository / PS_FILE)


def key_dtype(document: PsDocument) -> str:
    return "int64" if document["supportlonglong"] else "int32"


def _check_cluster(existing: PsDocument, wanted: PsDocument | None, name: str, repository: Path) -> None:
    """All models share one volatile_db. It stays as the user has left it, password included."""
    present, path = redis_block(existing), repository / PS_FILE
    if (present is None) != (wanted is None):
        place, advice = ("Redis", "Pass --redis with its address") if present else ("files", "Leave out --redis")
        raise InputError(
            f"{path} keeps its models' tables in {place}, and has one volatile_db for them all. "
            f"{advice}, or convert into another folder."
        )
    # A model's next version follows it, wherever the cluster has moved since.
    is_update = any(parse_ps_name(entry.get("model"))[0] == name for entry in existing["models"])
    if present is None or wanted is None or is_update:
        return
    known, given = (set(parse_addresses(block.get("address"))) for block in (present, wanted))
    if known.isdisjoint(given) or (wanted.get("enable_tls") and not present.get("enable_tls")):
        raise InputError(
            f"{path} names another Redis Cluster than --redis does, or one without TLS, and has one volatile_db "
            "for all its models. Pass an address from that file, or convert into another folder."
        )


def _check_plugin(existing: PsDocument, wanted_keys: str, repository: Path) -> None:
    if not isinstance(existing.get("supportlonglong"), bool) or existing.get("fuse_embedding_table"):
        raise InputError(
            f"{repository / PS_FILE} is not one that an HPS_TRT plugin can use: it needs a boolean supportlonglong "
            "and no fuse_embedding_table. Convert into another folder."
        )
    if key_dtype(existing) != wanted_keys:
        present = plugin_for(key_dtype(existing))
        raise InputError(
            f"{repository} uses the {present} plugin, and one repository can't use both. "
            f"Pass --plugin {present}, or convert into another folder."
        )


def without(document: PsDocument, names: Collection[str]) -> PsDocument:
    return document | {"models": [entry for entry in document["models"] if entry.get("model") not in names]}


def find_entry(repository: Path, name: str) -> PsEntry:
    path, document = repository / PS_FILE, read_ps(repository)
    if document is None:
        raise InputError(f"{path} is missing. It says where the tables are. {WHOLE_REPOSITORY}")
    for entry in document["models"]:
        if entry.get("model") == name:
            return parse(PsEntry, entry, f"{path}, model {name!r}")
    raise InputError(f"{path} has no entry for {name!r}. Restore it, or convert the model again.")


def check_row_format(version: Version, entry: PsEntry) -> None:
    if entry.row_format != (rows := version.manifest.options.rows):
        raise InputError(
            f"{version.repository / PS_FILE} says that {version} has {entry.row_format} rows, but it was converted "
            f'with --rows {rows}. Set "row_format" to "{rows}" in its entry.'
        )


def local_folder(version: Version, listed: str) -> Path:
    """Where a path in ps.json is on this machine, which may not see the repository at its serve root."""
    own = Path(version.manifest.serve_root, version.name, str(version.number))
    path = Path(listed)
    return version.folder / path.relative_to(own) if path.is_relative_to(own) else version.repository / path


def move_serve_root(repository: Path, serve_root: Path) -> None:
    """Point every entry's absolute paths at `serve_root`. Merlin's plugin loads all entries, or none."""
    if (document := read_ps(repository)) is None:
        return
    versions = {each.ps_name: each for name in model_names(repository) for each in versions_of(repository, name)}
    for entry in document["models"]:
        if version := versions.get(entry.get("model")):
            entry["sparse_files"] = table_paths(version, str(serve_root))
            version.amend(serve_root=str(serve_root), serve_root_given=True)
    write_ps(repository, document)

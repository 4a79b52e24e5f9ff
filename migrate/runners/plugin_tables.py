"""Opens the table behind an HPS_TRT node from ps.json, as the plugin does."""

from migrate.errors import InputError
from migrate.graph.plugin_nodes import PluginCall
from migrate.repository.ps_config import find_entry, local_folder
from migrate.repository.versions import ONNX_FILE, PS_FILE, Version
from migrate.tables.host_table import HostTable
from migrate.tables.redis.settings import is_reading_files, redis_tables
from migrate.tables.redis.table import RedisTable


def open_table(version: Version, call: PluginCall) -> HostTable | RedisTable:
    entry = find_entry(version.repository, call.model_name)
    widths = entry.embedding_vecsize_per_table
    if call.table_id >= min(len(entry.sparse_files), len(widths)) or widths[call.table_id] != call.width:
        raise InputError(
            f"{version.repository / PS_FILE} gives {call.model_name!r} {len(entry.sparse_files)} tables of widths "
            f"{list(widths)}, but {ONNX_FILE} looks up {call.width} floats in table {call.table_id}."
        )
    defaults = entry.default_value_for_each_table
    default = defaults[call.table_id] if call.table_id < len(defaults) else 0.0
    if not is_reading_files() and (tables := redis_tables(version)):
        share = min(1.0, max(0.0, entry.gpucacheper)) if entry.gpucache else 0.0
        return RedisTable(tables, call.table_id, default, share)
    return HostTable(local_folder(version, entry.sparse_files[call.table_id]), call.width, default)

"""Removes old versions, with their keys in Redis."""

from migrate.errors import MigrateError
from migrate.repository.staging import remove_version
from migrate.repository.versions import Version
from migrate.tables.redis.removal import has_readers, remove_tables
from migrate.tables.redis.settings import redis_tables

_UNLOAD_SECONDS = 10


def retire(versions: list[Version], last_served: Version, notes: list[str], *, loaded: bool) -> list[Version]:
    """Return those that went. `loaded` says that Triton has been seen to take up the new version."""
    removed = []
    for version in versions:
        if reason := _leave_redis(version, was_served=version == last_served, loaded=loaded):
            notes.append(f"Version {version.number} stays until a later --keep. {reason}")
        else:
            remove_version(version)
            removed.append(version)
    return removed


def _leave_redis(version: Version, *, was_served: bool, loaded: bool) -> str | None:
    """Remove its keys, or say why not. Unlike tables in memory, they would be missed by a Triton that still has it."""
    try:
        if not (tables := redis_tables(version)):
            return None
        # After a changeover, the old version is still finishing its requests.
        if read := has_readers(tables, _UNLOAD_SECONDS if loaded else 0):
            return "A running server still reads its tables from Redis."
        if (read is None or version.manifest.options.runs_merlins_plugin) and was_served and not loaded:
            return "A running Triton may still read its tables from Redis."
        remove_tables(tables)
    except MigrateError as error:
        return f"Its tables could not be removed from Redis. {error}"
    return None

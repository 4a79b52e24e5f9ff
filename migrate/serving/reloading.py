"""Asks a running Triton to take up a change of version."""

import time

from migrate.errors import MachineError
from migrate.repository.history import adapter_folder
from migrate.repository.versions import Version
from migrate.runners.triton import Connection, TritonError


def load_version(connection: Connection, version: Version) -> None:
    """Return once the version answers and no other does. Triton keeps the old one serving until then."""
    deadline = time.monotonic() + connection.deadline
    try:
        connection.call("load_model", version.name)
        if adapter := adapter_folder(version):
            connection.call("load_model", adapter.name)
    except TritonError as error:
        # The same words come from a server that polls its repository and one that never looks again.
        if "explicit model load / unload is not allowed" not in str(error):
            raise
    while (ready := _ready_versions(connection, version.name)) != {str(version.number)}:
        if time.monotonic() > deadline:
            raise MachineError(
                f"Triton at {connection.url} was serving version {', '.join(sorted(ready)) or 'none'} of "
                f"{version.name} after {connection.deadline:g} seconds, not {version.number}. It must see this "
                "repository, and run with --model-control-mode=explicit or poll; otherwise restart it."
            )
        time.sleep(0.1)


def _ready_versions(connection: Connection, name: str) -> set[str]:
    index = connection.call("get_model_repository_index")
    entries = index.get("models", []) if isinstance(index, dict) else index
    return {entry["version"] for entry in entries if entry["name"] == name and entry.get("state") == "READY"}

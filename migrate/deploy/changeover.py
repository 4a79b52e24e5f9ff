"""Asks a running Triton to take up a change of version."""

import time
from contextlib import closing, suppress

from migrate.errors import CheckError, MachineError, MigrateError
from migrate.repository.followers import adapter_folder
from migrate.repository.history import put_in_service
from migrate.repository.versions import PROBE_FILE, Version, served_versions
from migrate.runners.triton import TritonRunner
from migrate.triton.client import Connection, TritonError
from migrate.verification.comparison import compare
from migrate.verification.probe import read_probe

RESTART_NOTE = (
    "Merlin's plugin reads ps.json once, so Triton must be restarted to serve this change. It then loads the tables "
    "of every version that the repository keeps."
)


def change_over(connection: Connection | None, old: Version, new: Version, notes: list[str]) -> bool:
    """Have Triton load `new`, which config.pbtxt already names. If it can't, name `old` again."""
    if not new.target.can_reload:
        notes.append(RESTART_NOTE)
        return False
    if connection is None:
        return False
    try:
        load_version(connection, new)
        check_answers(new, connection.url)
    except MigrateError as error:
        if old == new:
            raise
        put_in_service(old)
        with suppress(MigrateError):
            load_version(connection, old)
        raise MachineError(f"{error}\nThe repository goes on serving version {old.number}.") from error
    return True


def check_answers(version: Version, url: str) -> None:
    """Send the probe's smaller requests, whose right answers are known."""
    with closing(TritonRunner(version, url)) as runner:
        comparison = compare(version, runner, read_probe(version.folder / PROBE_FILE)[-2:], "the checkpoint's answers")
    if not comparison.passed:
        raise CheckError(f"Triton loaded {version}, but answers wrongly.\n{comparison}")


def load_version(connection: Connection, version: Version) -> None:
    """Return once the version answers and no other does. Triton keeps the old one serving until then."""
    wanted = {str(each.number) for each in served_versions(version.repository, version.name)}
    deadline = time.monotonic() + connection.deadline
    try:
        connection.call("load_model", version.name)
        if adapter := adapter_folder(version):
            connection.call("load_model", adapter.name)
    except TritonError as error:
        # The same words come from a server that polls its repository and one that never looks again.
        if "explicit model load / unload is not allowed" not in str(error):
            raise
    while (ready := _ready_versions(connection, version.name)) != wanted:
        if time.monotonic() > deadline:
            raise MachineError(
                f"Triton at {connection.url} was serving version {', '.join(sorted(ready)) or 'none'} of "
                f"{version.name} after {connection.deadline:g} seconds, not {version.number}. It must see this "
                "repository, and run with --model-control-mode=explicit or poll; otherwise restart it."
            )
        time.sleep(0.1)


def _ready_versions(connection: Connection, name: str) -> set[str]:
    return {entry["version"] for entry in connection.index() if entry["name"] == name and entry.get("state") == "READY"}

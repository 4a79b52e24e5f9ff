"""Asks a running Triton to take up a change of version."""

import time
from collections.abc import Callable, Collection, Iterable
from contextlib import closing, suppress
from pathlib import Path

from migrate.common.text import listing
from migrate.errors import CheckError, MachineError, MigrateError
from migrate.repository.followers import adapter_folder, announce, follower_folders, serve_steps
from migrate.repository.history import put_in_service
from migrate.repository.versions import PROBE_FILE, Version, served_versions
from migrate.runners.triton import TritonRunner
from migrate.sources.old_repository.ensembles import could_mix_days, ensembles_of
from migrate.triton.client import Connection, TritonError
from migrate.triton.models import TritonModel, read_folders
from migrate.verification.comparison import compare
from migrate.verification.ensemble_check import compare_sampled, workflow_of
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
        check_ensembles(new, connection)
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


def check_ensembles(version: Version, connection: Connection) -> list[str]:
    """Send raw columns to each of the version's ensembles that Triton has loaded, and name those that answered."""
    answered = []
    for ensemble in (each for each in ensembles_of(version) if _ready_versions(connection, each.name)):
        with closing(TritonRunner(version, connection.url)) as runner:
            comparison = compare_sampled(workflow_of(version, ensemble), ensemble, runner, connection.url)
        if comparison and not comparison.passed:
            raise CheckError(f"Triton loaded {ensemble.name}, but it answers wrongly.\n{comparison}")
        answered += [ensemble.name] if comparison else []
    return answered


def untried_notes(repository: Path, answered: Collection[str]) -> list[str]:
    """For the ensembles that `check_ensembles` could send nothing to."""
    untried = [name for name, model in read_folders(repository).items() if model.steps and name not in answered]
    cause = "It is more than a workflow and a converted model, or no made-up request suits its workflow"
    return [f"The ensemble {name} is loaded, but no answer of it was checked. {cause}." for name in untried]


def offer_workflow(connection: Connection | None, old: Version, new: Version) -> None:
    """Have Triton load the step of `new` before the switch, so that one which can't be loaded costs no request."""
    announce(new)
    record = new.manifest.workflow
    if not (connection and record and new.target.can_reload and _ready_versions(connection, record.step)):
        return
    served = served_versions(old.repository, old.name)
    serve_steps([*served, new])
    try:
        _load(connection, [record.step])
        _await_versions(connection, TritonModel.read(new.repository / record.step))
    except MigrateError as error:
        serve_steps(served)
        raise MachineError(f"{error}\nThe repository goes on serving version {old.number}.") from error


def load_pairing(connection: Connection, version: Version, step: str) -> None:
    """Return once no ensemble that Triton has loaded lets the step and the adapter each choose a version."""
    adapter = adapter_folder(version)
    assert adapter
    ensembles = [name for name, model in read_folders(version.repository).items() if step in model.steps]
    loaded = [name for name in (adapter.name, step, *ensembles) if _ready_versions(connection, name)]
    _load(connection, loaded)
    for name in loaded:
        _await_versions(connection, TritonModel.read(version.repository / name))
        _wait(
            connection,
            lambda name=name: could_mix_days(connection.model_config(name), step, adapter.name) and f"the old {name}",
        )


def load_version(connection: Connection, version: Version) -> None:
    """Return once the version answers and no other does. Triton keeps the old one serving until then."""
    adapter, followers = adapter_folder(version), follower_folders(version)
    names = [
        version.name,
        *(each.name for each in followers if each == adapter or _ready_versions(connection, each.name)),
    ]
    _load(connection, names)
    for name in names:
        _await_versions(connection, TritonModel.read(version.repository / name))


def _load(connection: Connection, names: Iterable[str]) -> None:
    try:
        for name in names:
            connection.call("load_model", name)
    except TritonError as error:
        # The same words come from a server that polls its repository and one that never looks again.
        if "explicit model load / unload is not allowed" not in str(error):
            raise


def _await_versions(connection: Connection, model: TritonModel) -> None:
    def others() -> str | bool:
        ready = _ready_versions(connection, model.name)
        found = f"version {listing(sorted(ready)) or 'none'} of {model.name}, not {listing(model.served)},"
        return ready != set(map(str, model.served)) and found

    _wait(connection, others)


def _wait(connection: Connection, still_serving: Callable[..., str | bool]) -> None:
    deadline = time.monotonic() + connection.deadline
    while what := still_serving():
        if time.monotonic() > deadline:
            raise MachineError(
                f"Triton at {connection.url} was serving {what} after {connection.deadline:g} seconds. It must see "
                "this repository, and run with --model-control-mode=explicit or poll; otherwise restart it."
            )
        time.sleep(0.1)


def _ready_versions(connection: Connection, name: str) -> set[str]:
    return {entry["version"] for entry in connection.index() if entry["name"] == name and entry.get("state") == "READY"}

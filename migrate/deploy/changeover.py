"""Asks a running Triton to take up a change of version."""

import re
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import closing, suppress
from pathlib import Path

from migrate.common.text import listing
from migrate.errors import CheckError, MachineError
from migrate.repository.followers import adapter_folder, follower_folders
from migrate.repository.versions import PROBE_FILE, Version
from migrate.runners.triton import TritonRunner
from migrate.sources.old_repository.ensembles import could_mix_days, ensembles_of
from migrate.triton.client import Connection, TritonError
from migrate.triton.models import TritonModel, read_folders
from migrate.verification.comparison import compare
from migrate.verification.ensemble_check import compare_sampled, workflow_of
from migrate.verification.probe import read_probe

_ASK_AGAIN_SECONDS = 2
_UNLOAD_SECONDS = 30


def switch_to(connection: Connection, version: Version) -> None:
    """Have Triton load the version, which config.pbtxt already names, and check what it then answers."""
    load_version(connection, version)
    check_answers(version, connection.url)
    check_ensembles(version, connection)


def check_answers(version: Version, url: str) -> None:
    """Send the probe's smaller requests, whose right answers are known."""
    with closing(TritonRunner(version, url)) as runner:
        comparison = compare(version, runner, read_probe(version.folder / PROBE_FILE)[-2:], "the checkpoint's answers")
    if not comparison.passed:
        raise CheckError(f"Triton loaded {version}, but answers wrongly.\n{comparison}", comparison=comparison)


def check_ensembles(version: Version, connection: Connection) -> list[str]:
    """Send raw columns to each of the version's ensembles that Triton has loaded, and name those that answered."""
    answered = []
    for ensemble in (each for each in ensembles_of(version) if ready_versions(connection, each.name)):
        with closing(TritonRunner(version, connection.url)) as runner:
            comparison = compare_sampled(workflow_of(version, ensemble), ensemble, runner, connection.url)
        if comparison and not comparison.passed:
            message = f"Triton loaded {ensemble.name}, but it answers wrongly.\n{comparison}"
            raise CheckError(message, comparison=comparison)
        answered += [ensemble.name] if comparison else []
    return answered


def untried_notes(repository: Path, answered: Collection[str]) -> list[str]:
    """For the ensembles that `check_ensembles` could send nothing to."""
    untried = [name for name, model in read_folders(repository).items() if model.steps and name not in answered]
    cause = "It is more than a workflow and a converted model, or no made-up request suits its workflow"
    return [f"The ensemble {name} is loaded, but no answer of it was checked. {cause}." for name in untried]


def load_step(connection: Connection, version: Version) -> None:
    """Return once the workflow step has the versions that its config.pbtxt names."""
    assert version.manifest.workflow
    _load_all(connection, version.repository, [version.manifest.workflow.step])


def load_pairing(connection: Connection, version: Version, step: str) -> None:
    """Return once no ensemble that Triton has loaded lets the step and the adapter each choose a version."""
    adapter = adapter_folder(version)
    assert adapter
    ensembles = [name for name, model in read_folders(version.repository).items() if step in model.steps]
    loaded = [name for name in (adapter.name, step, *ensembles) if ready_versions(connection, name)]
    _load_all(connection, version.repository, loaded)
    for name in loaded:
        _wait(
            connection,
            TritonModel.read(version.repository / name),
            lambda name=name: could_mix_days(connection.model_config(name), step, adapter.name) and f"the old {name}",
        )


def load_version(connection: Connection, version: Version) -> None:
    """Return once the version answers and no other does. Triton keeps the old one serving until then."""
    adapter, followers = adapter_folder(version), follower_folders(version)
    names = [
        version.name,
        *(each.name for each in followers if each == adapter or ready_versions(connection, each.name)),
    ]
    _load_all(connection, version.repository, names)


def await_unloading(connection: Connection, name: str) -> None:
    """Give Triton a while to finish the old version's requests and let go of its files."""
    deadline = time.monotonic() + _UNLOAD_SECONDS
    with suppress(TritonError):
        while time.monotonic() < deadline:
            if not any(each["name"] == name and each.get("state") == "UNLOADING" for each in connection.index()):
                return
            time.sleep(0.1)


def _load(connection: Connection, model: TritonModel) -> None:
    try:
        connection.call("load_model", model.name)
    except TritonError as error:
        # These words come from a server that polls its repository, and from one that never looks again.
        loads_by_itself = "explicit model load / unload is not allowed" in str(error)
        # One whose view of the repository lags tries the version that has just been withdrawn.
        failed = set(map(int, re.findall(r"version (\d+) is at UNAVAILABLE", str(error))))
        if not (loads_by_itself or (failed and failed.isdisjoint(model.served))):
            raise


def _load_all(connection: Connection, repository: Path, names: Iterable[str]) -> None:
    """In order, since each may need the one before."""
    for model in (TritonModel.read(repository / name) for name in names):
        _load(connection, model)
        _await_versions(connection, model)


def _await_versions(connection: Connection, model: TritonModel) -> None:
    def others() -> str | bool:
        ready = ready_versions(connection, model.name)
        found = f"version {listing(sorted(ready)) or 'none'} of {model.name}, not {listing(model.served)},"
        return ready != set(map(str, model.served)) and found

    _wait(connection, model, others)


def _wait(connection: Connection, model: TritonModel, still_serving: Callable[..., str | bool]) -> None:
    asked = time.monotonic()
    deadline = asked + connection.deadline
    while what := still_serving():
        if time.monotonic() > deadline:
            raise MachineError(
                f"Triton at {connection.url} was serving {what} after {connection.deadline:g} seconds. It must see "
                "this repository, and run with --model-control-mode=explicit or poll; otherwise restart it."
            )
        time.sleep(0.1)
        # On a network volume, the server may have seen the old config.pbtxt, and found nothing to do.
        if time.monotonic() > asked + _ASK_AGAIN_SECONDS:
            _load(connection, model)
            asked = time.monotonic()


def ready_versions(connection: Connection, name: str) -> set[str]:
    return {entry["version"] for entry in connection.index() if entry["name"] == name and entry.get("state") == "READY"}

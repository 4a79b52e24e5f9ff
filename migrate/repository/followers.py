"""The models that stand in front of a migrated one, and follow its versions: the adapter and the workflow step.

The converted model's version_policy is the only switch. The highest version of each of these asks Triton which
version is loaded, and finds that one's offsets and workflow in pairs.json, which is written before any switch.
"""

import errno
import json
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from migrate.common.checksums import checksum
from migrate.common.json_files import read_json
from migrate.common.text import listing
from migrate.errors import CheckError, InputError
from migrate.repository.new_files import install, write_text
from migrate.repository.versions import DIRECT_SUFFIX, Version, versions_of
from migrate.triton.config import CONFIG_FILE, read_config, serve_versions
from migrate.triton.models import version_folders

ADAPTER_FILE = "adapter.json"
PAIRS_FILE = "pairs.json"
CARRIED_STEP = "step"
"""A new version of the step is published inside the model's version, so that neither is ever there alone."""
PARTIAL_VERSION = ".new-version"


def adapter_folder(version: Version, repository: Path | None = None) -> Path | None:
    """The model that answers the old protocol for this one."""
    folder = (repository or version.repository) / version.name.removesuffix(DIRECT_SUFFIX)
    return folder if version.name.endswith(DIRECT_SUFFIX) and (folder / ADAPTER_FILE).is_file() else None


def step_folder(version: Version) -> Path | None:
    """The workflow step that is paired with this model, unless the user has removed it."""
    record = version.manifest.workflow
    return folder if record and (folder := version.repository / record.step).is_dir() else None


def workflow_folder(version: Version, repository: Path | None = None) -> Path:
    """The version of that step which belongs to this version. One that is staged needs its `repository`."""
    record = version.manifest.workflow
    assert record
    own, carried = (repository or version.repository) / record.step / str(record.version), version.folder / CARRIED_STEP
    return carried if carried.is_dir() and not own.is_dir() else own


def changed_workflow_files(version: Version) -> list[Path]:
    if (record := version.manifest.workflow) is None or step_folder(version) is None:
        return []
    files = {workflow_folder(version) / name: digest for name, digest in record.checksums.items()}
    return [path for path, digest in files.items() if not path.is_file() or checksum(path) != digest]


def check_workflow_files(version: Version) -> None:
    if changed := changed_workflow_files(version):
        raise CheckError(f"The workflow of {version} is damaged. Missing or changed: {listing(changed)}.")


def follower_folders(version: Version) -> list[Path]:
    return [folder for folder in (adapter_folder(version), step_folder(version)) if folder]


def slot_offsets(version: Version) -> dict[str, list[int]]:
    """Those that it adds, for each sparse input."""
    offsets: dict[str, list[int]] = {}
    for slot in version.manifest.slots:
        offsets.setdefault(slot.input, []).append(slot.offset)
    return offsets


def announce(version: Version) -> None:
    """Give the followers all that they need for this version, which changes no answer."""
    if (record := version.manifest.workflow) is None:
        return
    if (step := step_folder(version)) and (carried := version.folder / CARRIED_STEP).is_dir():
        if not (step / str(record.version)).is_dir():
            _move_version(carried, step / str(record.version))
        shutil.rmtree(carried, ignore_errors=True)
    for folder in follower_folders(version):
        _write_pairs(folder, _read_pairs(folder) | _pair(version))


def follow(served: Sequence[Version]) -> None:
    """Clients that name a version need its namesake in the adapter, and its own version of the step."""
    if adapter := adapter_folder(served[-1]):
        follower = max(version_folders(adapter))
        for own in (adapter / str(version.number) for version in served):
            if not own.exists():
                copy_version(adapter / str(follower), own)
        _serve(adapter, [*(version.number for version in served), follower])
    serve_steps(served)


def serve_steps(versions: Sequence[Version]) -> None:
    if step := _following_step(versions[-1]):
        _serve(step, [*_step_numbers(versions), max(version_folders(step))])


def forget_removed(served: Version, spared: Collection[int] = ()) -> None:
    """Remove what only versions that are gone needed. A running Triton may still serve those that are `spared`."""
    kept = {*spared, *(version.number for version in versions_of(served.repository, served.name))}
    if adapter := adapter_folder(served):
        for number, folder in list(version_folders(adapter).items())[:-1]:
            if number not in kept:
                shutil.rmtree(folder)
    for folder in follower_folders(served):
        pairs = _read_pairs(folder)
        left = {number: pair for number, pair in pairs.items() if int(number) in kept}
        for number in {pair["step"] for pair in pairs.values()} - {pair["step"] for pair in left.values()}:
            if folder != adapter and (folder / str(number)).is_dir():
                shutil.rmtree(folder / str(number))
        _write_pairs(folder, left)


def disagreements(served: Sequence[Version]) -> Iterator[str]:
    """What `announce` and `follow` would put right."""
    newest = served[-1]
    for version in served:
        for follower in follower_folders(version) if version.manifest.workflow else ():
            if not _pair(version).items() <= _read_pairs(follower).items():
                yield f"{follower / PAIRS_FILE} doesn't describe {version}."
    wanted = (
        (adapter_folder(newest), [each.number for each in served]),
        (_following_step(newest), _step_numbers(served)),
    )
    for folder, numbers in wanted:
        if folder and not set(numbers) <= set(listed := _policy(folder) or version_folders(folder)):
            yield f"{newest} is served, and needs version {listing(numbers)} of {folder.name}, not {listing(listed)}."


def _following_step(version: Version) -> Path | None:
    """Its adapter.json comes once it has the version that follows."""
    step = step_folder(version)
    return step if step and (step / ADAPTER_FILE).is_file() else None


def _step_numbers(versions: Sequence[Version]) -> list[int]:
    return sorted({record.version for version in versions if (record := version.manifest.workflow)})


def _pair(version: Version) -> dict[str, Any]:
    record = version.manifest.workflow
    return {str(version.number): {"step": record.version, "offsets": slot_offsets(version)}} if record else {}


def _read_pairs(folder: Path) -> dict[str, Any]:
    path = folder / PAIRS_FILE
    pairs = read_json(path) if path.exists() else {}
    if not isinstance(pairs, dict) or not all(
        number.isdecimal() and isinstance(pair, dict) and isinstance(pair.get("step"), int)
        for number, pair in pairs.items()
    ):
        raise InputError(f"{path} is damaged. Remove it, and the next update, rollback or serve writes it again.")
    return pairs


def _write_pairs(folder: Path, pairs: dict[str, Any]) -> None:
    if pairs != _read_pairs(folder):
        write_text(folder / PAIRS_FILE, json.dumps(pairs) + "\n")


def _policy(folder: Path) -> list[int]:
    return list(read_config(folder / CONFIG_FILE).version_policy.specific.versions)


def _serve(folder: Path, numbers: list[int]) -> None:
    """Any write makes a Triton that polls look at the model again."""
    if _policy(folder) != numbers:
        serve_versions(folder / CONFIG_FILE, numbers)


def copy_version(source: Path, target: Path) -> None:
    partial = target.with_name(PARTIAL_VERSION)
    shutil.rmtree(partial, ignore_errors=True)
    shutil.copytree(source, partial, ignore=shutil.ignore_patterns("__pycache__"))
    install(partial, target)


def _move_version(source: Path, target: Path) -> None:
    try:
        install(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        copy_version(source, target)

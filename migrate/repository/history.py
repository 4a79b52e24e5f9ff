"""Which of a model's versions is served, which came before it, and which can go."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from migrate.common.files import locked
from migrate.errors import MachineError
from migrate.repository.new_files import install
from migrate.repository.versions import DIRECT_SUFFIX, Version, served_version, served_versions, versions_of
from migrate.triton.config import CONFIG_FILE, read_config, serve_versions
from migrate.triton.models import version_folders

ADAPTER_FILE = "adapter.json"


@contextmanager
def changing(version: Version) -> Iterator[None]:
    """Keep any other update, rollback or build away from this model."""
    with ExitStack() as held:
        try:
            held.enter_context(locked(version.folder.parent, wait=False))
        except BlockingIOError:
            raise MachineError(f"Another command is changing {version.name}. Try again when it has ended.") from None
        yield


def unfinished_update(repository: Path, name: str) -> Version | None:
    """The newest version, if it has never been served."""
    newest = versions_of(repository, name)[-1]
    return newest if newest != served_version(repository, name) and newest.manifest.replaces is None else None


def waiting_version(repository: Path, name: str) -> Version | None:
    """An unfinished update that `build` will put in service."""
    version = unfinished_update(repository, name)
    return version if version and version.target.has_engine else None


def pin_served_versions(repository: Path, name: str) -> bool:
    """Under the policies `latest` and `all`, a new folder would be served at once. True if the policy was one."""
    served = served_versions(repository, name)
    if floating := not read_config(served[0].config_path).version_policy.HasField("specific"):
        loadable = [version for version in served if not version.lacks_engine] or _last_loadable(repository, name)
        serve_versions(served[0].config_path, [version.number for version in loadable or served])
    return floating


def next_number(repository: Path, name: str) -> int:
    """Past every version folder, ours or not."""
    numbers = count(max(version_folders(repository / name)) + 1)
    return next(number for number in numbers if not os.path.lexists(repository / name / str(number)))


def promote(version: Version) -> None:
    version.amend(replaces=served_version(version.repository, version.name).number)
    put_in_service(version)


def put_in_service(version: Version) -> None:
    """Make it the version that is served, under a migrated model's old name too."""
    serve_versions(version.config_path, [version.number])
    if adapter := adapter_folder(version):
        _serve_through(adapter, version)


def adapter_folder(version: Version) -> Path | None:
    """The model that answers the old protocol for this one."""
    folder = version.repository / version.name.removesuffix(DIRECT_SUFFIX)
    return folder if version.name.endswith(DIRECT_SUFFIX) and (folder / ADAPTER_FILE).is_file() else None


def _serve_through(adapter: Path, version: Version) -> None:
    """An adapter's highest version follows whichever is served. Clients that name a version need its namesake."""
    numbers = version_folders(adapter)
    follower, own = max(numbers), adapter / str(version.number)
    if not own.exists():
        partial = adapter / ".new-version"
        shutil.rmtree(partial, ignore_errors=True)
        shutil.copytree(adapter / str(follower), partial, ignore=shutil.ignore_patterns("__pycache__"))
        install(partial, own)
    serve_versions(adapter / CONFIG_FILE, [version.number, follower])
    for number in set(numbers) - {follower, *(each.number for each in versions_of(version.repository, version.name))}:
        shutil.rmtree(adapter / str(number))


def predecessor(version: Version) -> Version | None:
    """What was served before it, which skips any version that was rolled back or never served."""
    earlier = Version(version.repository, version.name, version.manifest.replaces or 0)
    return (
        earlier
        if earlier.number < version.number and earlier in versions_of(version.repository, version.name)
        else None
    )


def surplus_versions(repository: Path, name: str, keep: int) -> list[Version]:
    """All but `keep`. Those served, one waiting and the last with an engine always stay, then those rollbacks reach."""
    served = served_versions(repository, name)
    needed = [*served, *filter(None, [waiting_version(repository, name)])]
    if all(version.lacks_engine for version in needed):
        needed += _last_loadable(repository, name)
    ranked, current = list(needed), served[-1]
    while earlier := predecessor(current):
        current = earlier
        ranked += [] if earlier in ranked else [earlier]
    ranked += [version for version in reversed(versions_of(repository, name)) if version not in ranked]
    return sorted(ranked[max(keep, len(needed)) :], key=lambda version: version.number)


def _last_loadable(repository: Path, name: str) -> list[Version]:
    return [version for version in versions_of(repository, name) if not version.lacks_engine][-1:]

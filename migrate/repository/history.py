"""Which of a model's versions is served, which came before it, and which can go."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from migrate.common.files import locked
from migrate.errors import InputError, MachineError, MigrateError
from migrate.repository.followers import announce, follow
from migrate.repository.recovery import is_unsettled, settle
from migrate.repository.staging import clear_abandoned
from migrate.repository.versions import Version, model_names, open_version, served_version, served_versions, versions_of
from migrate.triton.config import read_config, serve_versions
from migrate.triton.models import version_folders


@contextmanager
def changing(version: Version) -> Iterator[list[str]]:
    """Keep any other update, rollback or build away from this model, and first settle what a killed one left.

    Yields what the killed commands meant to do.
    """
    interrupted = clear_abandoned(version.repository)
    open_version(version.repository, version.name)  # It may have been part of a conversion that is now undone.
    with exclusive(version.folder.parent):
        settle(version.repository, version.name)
        yield interrupted


@contextmanager
def exclusive(model: Path) -> Iterator[None]:
    with ExitStack() as held:
        try:
            held.enter_context(locked(model, wait=False))
        except BlockingIOError:
            raise MachineError(f"Another command is changing {model.name}. Try again when it has ended.") from None
        yield


def settle_if_possible(repository: Path) -> None:
    """For a command that only reads, and so may have no right to write, or run beside one that does."""
    with suppress(OSError, MigrateError):
        clear_abandoned(repository)
        for name in model_names(repository):
            if is_unsettled(served := served_versions(repository, name)):
                with changing(served[-1]):
                    pass


def is_being_changed(version: Version) -> bool:
    return _is_locked(version.folder.parent)


@contextmanager
def loaded_here(version: Version) -> Iterator[None]:
    """A server holds this while it has the version, so that `in_use` sees it."""
    with ExitStack() as held:
        with suppress(OSError):  # A volume without locks can still be served from.
            held.enter_context(locked(version.folder, shared=True))
        yield


def is_loaded(version: Version) -> bool:
    """As far as a lock tells. A TensorRT model holds none."""
    return _is_locked(version.folder)


def in_use(old: Version) -> list[Version]:
    """After a switch from `old`, those that a running server has, or may be starting to load as it catches up."""
    versions, served = versions_of(old.repository, old.name), served_versions(old.repository, old.name)
    behind = [version.number for version in versions if version not in served and is_loaded(version)]
    return [version for version in versions if behind and (version == old or version.number >= min(behind))]


def unfinished_update(repository: Path, name: str) -> Version | None:
    """The newest version, if it has never been served."""
    newest = versions_of(repository, name)[-1]
    return newest if newest != served_version(repository, name) and newest.manifest.replaces is None else None


def waiting_version(repository: Path, name: str) -> Version | None:
    """An unfinished update that `build` will put in service."""
    version = unfinished_update(repository, name)
    return version if version and version.target.has_engine else None


def versions_with_weights(model: Version, dense_checksum: str | None) -> list[Version]:
    """Those of the model's versions that were made from this dense file, oldest first."""
    found = []
    for version in versions_of(model.repository, model.name):
        with suppress(InputError):  # A damaged version that isn't served mustn't stop an update.
            if version.manifest.source.checksums.get("dense") == dense_checksum:
                found.append(version)
    return found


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
    announce(version)
    serve_versions(version.config_path, [version.number])
    follow([version])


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


def _is_locked(folder: Path) -> bool:
    try:
        with locked(folder, wait=False):
            return False
    except BlockingIOError:
        return True

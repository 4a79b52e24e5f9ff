"""Output is written as a repository of its own, out of Triton's sight, and then published by renaming."""

import errno
import glob
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from migrate.common.files import locked
from migrate.errors import InputError, MachineError, MigrateError, os_errors_as
from migrate.repository.ps_config import merged, read_ps, without, write_ps
from migrate.repository.versions import PS_FILE, Version

_INSIDE = ".staging"


def check_output(repository: Path, *sources: Path) -> None:
    """The source is only ever read, and Triton would take a checkpoint inside a repository for a model."""
    target = repository.resolve()
    for source in sources:
        if target.is_relative_to(source.resolve()):
            raise InputError(f"The output {repository} is inside the source {source}. Choose a folder outside it.")
        if source.resolve().is_relative_to(target):
            raise InputError(f"The source {source} is inside the output {repository}. Choose another output folder.")
    existing = next(path for path in (target, *target.parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"{existing} is a file, so {repository} can't be a repository. Choose another output folder.")


def check_name_is_free(repository: Path, name: str) -> None:
    if os.path.lexists(repository / name):
        raise InputError(
            f"{repository} already has a model named {name!r}. Choose another --name, or add the checkpoint as "
            "its next version with hps-migrate update."
        )


@contextmanager
def staging(repository: Path) -> Iterator[Path]:
    """Yield an empty folder on the repository's file system. It is locked for as long as its owner lives."""
    repository = repository.resolve()
    new_parents = [path for path in repository.parents if not path.exists()]
    with os_errors_as(MachineError, f"write {repository}"), ExitStack() as cleanup:
        cleanup.callback(_remove_if_empty, new_parents)
        repository.parent.mkdir(parents=True, exist_ok=True)
        with locked(repository.parent):
            _clear_abandoned(repository)
            home = _staging_home(repository)
            if home.name == _INSIDE:
                home.mkdir(exist_ok=True)
                cleanup.callback(_remove_if_empty, [home])
            holder = home / f"{_prefix(repository)}{uuid.uuid4().hex[:8]}"
            holder.mkdir()
            cleanup.enter_context(locked(holder))
            cleanup.callback(shutil.rmtree, holder, ignore_errors=True)
        (stage := holder / "repository").mkdir()
        yield stage


def publish_models(stage: Path, repository: Path, order: list[str] | None = None) -> None:
    """Move every staged model into the repository, those in `order` first."""
    repository = repository.resolve()
    if not repository.exists():
        try:
            stage.rename(repository)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
    names = list(dict.fromkeys([*(order or ()), *sorted(path.name for path in stage.iterdir() if path.is_dir())]))
    with locked(repository):
        for name in names:
            check_name_is_free(repository, name)
        _move_in(stage, repository, [Path(name) for name in names])


def publish_version(staged: Version, repository: Path) -> None:
    with locked(repository):
        _move_in(staged.repository, repository, [staged.folder.relative_to(staged.repository)])


def remove_version(version: Version) -> None:
    """The folder goes into a stage, whose own ps.json lets the next run finish the job after a kill."""
    with staging(version.repository) as stage, locked(version.repository):
        write_ps(stage, {"models": [{"model": version.ps_name}]})
        version.folder.rename(stage / "removed")
        if document := read_ps(version.repository):
            write_ps(version.repository, without(document, [version.ps_name]))


def _move_in(stage: Path, repository: Path, folders: list[Path]) -> None:
    """ps.json goes first: an entry with no model harms nothing, but a model with no entry can't load."""
    ps_path, added = repository / PS_FILE, read_ps(stage)
    loose_files = [Path(path.name) for path in stage.iterdir() if not path.is_dir() and path.name != PS_FILE]
    with ExitStack() as undo:
        if added:
            document = merged(read_ps(repository), added, repository)
            if ps_path.exists():
                undo.callback(Path(shutil.copy2(ps_path, stage.parent / PS_FILE)).replace, ps_path)
            else:
                undo.callback(ps_path.unlink, missing_ok=True)
            write_ps(repository, document)
        for path in (*(file for file in loose_files if not (repository / file).exists()), *folders):
            (stage / path).rename(repository / path)
            undo.callback((repository / path).rename, stage / path)
        undo.pop_all()


def _prefix(repository: Path) -> str:
    return f".{repository.name[:40]}.staging-"


def _staging_home(repository: Path) -> Path:
    if not repository.exists() or (os.access(repository.parent, os.W_OK) and _same_mount(repository)):
        return repository.parent
    models = sorted(path for path in repository.iterdir() if path.is_dir() and path.name != _INSIDE)
    return (models[0] if models else repository) / _INSIDE


def _same_mount(folder: Path) -> bool:
    # A bind mount has its parent's device number, but rename tells, even of a file that isn't there.
    name = uuid.uuid4().hex
    try:
        (folder.parent / name).rename(folder / name)
    except OSError as error:
        return error.errno == errno.ENOENT
    return True


def _clear_abandoned(repository: Path) -> None:
    pattern = glob.escape(_prefix(repository)) + "?" * 8
    homes = [repository.parent, repository / _INSIDE, *repository.glob(f"*/{_INSIDE}")]
    for holder in [holder for home in homes for holder in home.glob(pattern)]:
        with suppress(BlockingIOError, FileNotFoundError, PermissionError), locked(holder, wait=False):
            _drop_unpublished_entries(holder / "repository", repository)
            shutil.rmtree(holder)
    _remove_if_empty(homes[1:])


def _drop_unpublished_entries(stage: Path, repository: Path) -> None:
    if not repository.is_dir():
        return
    with locked(repository), suppress(MigrateError):
        for leftover in [*repository.glob(f".{PS_FILE}.*.tmp")]:
            leftover.unlink()
        staged, document = read_ps(stage), read_ps(repository)
        if staged and document:
            names = [entry["model"] for entry in staged["models"]]
            kept = without(document, [name for name in names if not Path(repository, *name.rsplit("-v", 1)).exists()])
            if kept != document:
                write_ps(repository, kept)


def _remove_if_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()

"""Output is written as a repository of its own, out of Triton's sight, and then published by renaming."""

import errno
import glob
import json
import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from migrate.common.files import followed, locked, replace_text, restored_on_error
from migrate.errors import InputError, MachineError, MigrateError, os_errors_as
from migrate.repository.new_files import install, match_repository
from migrate.repository.ps_config import PsDocument, key_dtype, merged, read_ps, without, write_ps
from migrate.repository.versions import MANIFEST_FILE, PLUGIN_FILE, PS_FILE, Version, parse_ps_name, versions_of
from migrate.targets import PLUGINS, plugin_for

_INSIDE = ".staging"
_STAGE = "repository"
_INTENT = "intent"
_MOVES = "moves.json"
"""The inode of each model that is being published with others, by name."""
_REPLACED = "replaced"
"""Has the models that staged ones take the places of. They go back unless all of those have come in."""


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
            f"{repository} already has a model named {name!r}. Choose another --name, add the checkpoint as "
            "its next version with hps-migrate update, or start afresh with --replace."
        )


@contextmanager
def staging(
    repository: Path, model: str | None = None, intent: str | None = None, *, outside: Collection[str] = ()
) -> Iterator[Path]:
    """Yield an empty folder on the volume of the repository, or of its `model`. It is locked while its owner lives.

    If that is killed, `clear_abandoned` gives the next command the `intent`. `outside` names models that will move,
    and so can't hold the folder.
    """
    repository = repository.resolve()
    new_parents = [path for path in repository.parents if not path.exists()]
    with os_errors_as(MachineError, f"write {repository}"), ExitStack() as cleanup:
        cleanup.callback(_remove_if_empty, new_parents)
        repository.parent.mkdir(parents=True, exist_ok=True)
        with locked(repository.parent):
            _clear_abandoned(repository)
            home = _staging_home(repository, model, outside)
            if home.name == _INSIDE:
                cleanup.callback(_remove_if_empty, [home])
                with suppress(FileExistsError):
                    home.mkdir()
                    match_repository(home, home)
            holder = home / f"{_prefix(repository)}{uuid.uuid4().hex[:8]}"
            holder.mkdir()
            cleanup.enter_context(locked(holder))
            cleanup.callback(_discard, holder)
        if intent:
            (holder / _INTENT).write_text(intent, encoding="utf-8")
        (stage := holder / _STAGE).mkdir()
        yield stage


def clear_abandoned(repository: Path) -> list[str]:
    """Finish or undo the publishing that killed commands had begun, and return their intents."""
    repository = repository.resolve()
    if not _holders(repository):
        return []
    with os_errors_as(MachineError, f"write {repository}"), locked(repository.parent):
        return _clear_abandoned(repository)


def intents_in(repository: Path) -> list[str]:
    """Of the commands that are changing it, or were killed."""
    files = (holder / _INTENT for holder in _holders(repository))
    return sorted({file.read_text(encoding="utf-8") for file in files if file.is_file()})


def leave_intent(repository: Path, intent: str) -> None:
    """As a command that was killed on another machine would have left it here."""
    (holder := repository.with_name(f"{_prefix(repository)}{uuid.uuid4().hex[:8]}")).mkdir()
    (holder / _INTENT).write_text(intent, encoding="utf-8")


def abandoned_stages(repository: Path) -> dict[Path, list[str]]:
    """Each with the models that it published, if others that belong with them are still missing."""
    found = {}
    for holder in _holders(repository.resolve()):
        with suppress(BlockingIOError, FileNotFoundError, PermissionError), locked(holder, wait=False):
            found[holder] = _half_published(holder, repository)
    return found


def displaced_models(repository: Path) -> dict[str, Path]:
    """Those that `convert --replace` has moved out with nothing yet to take their place, and where each is."""
    return {
        name: holder / _REPLACED / name for holder in _holders(repository.resolve()) for name in _to_put_back(holder)
    }


def publish_models(
    stage: Path, repository: Path, order: list[str] | None = None, replaced: Collection[str] = ()
) -> None:
    """Move every staged model into the repository, those in `order` first, in place of those that are `replaced`."""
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
        for name in (name for name in names if name not in replaced):
            check_name_is_free(repository, name)
        replace_text(stage.with_name(_MOVES), json.dumps({name: (stage / name).stat().st_ino for name in names}))
        _move_in(stage, repository, [Path(name) for name in names], replaced)


def publish_version(staged: Version, repository: Path) -> None:
    with locked(repository):
        _move_in(staged.repository, repository, [staged.folder.relative_to(staged.repository)])


def remove_version(version: Version) -> None:
    """With its manifest gone it is no longer a version, and the stage's ps.json lets the next run finish the job."""
    with staging(version.repository, version.name) as stage, locked(version.repository):
        write_ps(stage, {"models": [{"model": version.ps_name}]})
        (version.folder / MANIFEST_FILE).unlink()
        _settle_entries(stage, version.repository)


def _move_in(stage: Path, repository: Path, folders: list[Path], replaced: Collection[str] = ()) -> None:
    added, document = read_ps(stage), None
    if added or replaced:
        document = read_ps(repository)
        document = document and without(document, [each.ps_name for each in _listed(document, repository, replaced)])
        document = merged(document, added, repository) if added else document
    files = [Path(path.name) for path in stage.iterdir() if not path.is_dir() and path.name != PS_FILE]
    with ExitStack() as copies, ExitStack() as undo:

        def write_entries() -> None:
            if document:
                copies.enter_context(restored_on_error(repository / PS_FILE))
                write_ps(repository, document)

        for file in files:
            copies.enter_context(restored_on_error(repository / file))
            install(stage / file, repository / file)
        # Ours needs a model's entry and reads no other. Merlin's plugin loads every entry, and fails with any one.
        # A replaced model needs its own until it is certain to go.
        entries_first = added and not replaced and not PLUGINS[plugin_for(key_dtype(added))].writes_for_hps
        if entries_first:
            write_entries()
        for folder in (folder for folder in reversed(folders) if folder.name in replaced):
            (aside := stage.with_name(_REPLACED)).mkdir(exist_ok=True)
            undo.callback((repository / folder).rename(aside / folder).rename, repository / folder)
        for folder in folders:
            install(stage / folder, repository / folder)
            undo.callback((repository / folder).rename, stage / folder)
        if not entries_first:
            write_entries()
        undo.pop_all()


def _listed(document: PsDocument, repository: Path, models: Collection[str]) -> list[Version]:
    """The versions of those `models` that have an entry."""
    parsed = (parse_ps_name(entry.get("model")) for entry in document["models"])
    return [Version(repository, name, number) for name, number in parsed if name in models and number is not None]


def _replaced(holder: Path) -> list[str]:
    return sorted(path.name for path in (holder / _REPLACED).glob("*"))


def _to_put_back(holder: Path) -> list[str]:
    return _replaced(holder) if _replaced(holder) and _unfinished_moves(holder) else []


def _discard(holder: Path) -> None:
    """Unless it has the only copy of a model, which the next command then puts back."""
    with suppress(OSError):
        if not _to_put_back(holder):
            _remove(holder, ignore_errors=True)


def _remove(holder: Path, *, ignore_errors: bool = False) -> None:
    # Entries whose staged folder had gone would be taken for published, and overwrite those of a model of that name.
    (holder / _STAGE / PS_FILE).unlink(missing_ok=True)
    shutil.rmtree(holder, ignore_errors=ignore_errors)


def _prefix(repository: Path) -> str:
    return f".{repository.name[:40]}.staging-"


def _staging_home(repository: Path, model: str | None, outside: Collection[str]) -> Path:
    target = repository / model if model and (repository / model).is_dir() else repository
    if not repository.exists() or (os.access(repository.parent, os.W_OK) and _same_mount(repository.parent, target)):
        return repository.parent
    if target != repository:
        return target / _INSIDE
    models = sorted(path for path in repository.iterdir() if path.is_dir() and path.name not in (_INSIDE, *outside))
    usable = (path for path in models if os.access(path, os.W_OK) and _same_mount(path, repository))
    return next(usable, repository) / _INSIDE


def _same_mount(source: Path, target: Path) -> bool:
    # A bind mount has its parent's device number, but rename tells, even of a file that isn't there.
    name = uuid.uuid4().hex
    try:
        (source / name).rename(target / name)
    except OSError as error:
        return error.errno == errno.ENOENT
    return True


def _inner_homes(repository: Path) -> list[Path]:
    return [repository / _INSIDE, *repository.glob(f"*/{_INSIDE}")]


def _holders(repository: Path) -> list[Path]:
    pattern = glob.escape(_prefix(repository)) + "?" * 8
    return [holder for home in (repository.parent, *_inner_homes(repository)) for holder in home.glob(pattern)]


def _clear_abandoned(repository: Path) -> list[str]:
    intents = []
    for holder in _holders(repository):
        with suppress(BlockingIOError, FileNotFoundError, PermissionError), locked(holder, wait=False):
            if repository.is_dir():
                with locked(repository), suppress(MigrateError):
                    for file in followed(repository / PS_FILE), repository / PLUGIN_FILE:
                        for leftover in [*file.parent.glob(f".{glob.escape(file.name)}.*.tmp")]:
                            leftover.unlink()
                    for name in reversed(_half_published(holder, repository)):
                        (repository / name).rename(holder / _STAGE / name)
                    for name in _to_put_back(holder):
                        (holder / _REPLACED / name).rename(repository / name)
                    _settle_entries(holder / _STAGE, repository)
                    _forget_replaced(holder, repository)
            if (holder / _INTENT).is_file():
                intents.append((holder / _INTENT).read_text(encoding="utf-8"))
            _remove(holder)
    _remove_if_empty(_inner_homes(repository))
    return intents


def _unfinished_moves(holder: Path) -> dict[str, int]:
    moves = json.loads((holder / _MOVES).read_text(encoding="utf-8")) if (holder / _MOVES).is_file() else {}
    return moves if any((holder / _STAGE / name).exists() for name in moves) else {}


def _half_published(holder: Path, repository: Path) -> list[str]:
    moves = _unfinished_moves(holder).items()
    return [name for name, inode in moves if (path := repository / name).is_dir() and path.stat().st_ino == inode]


def _forget_replaced(holder: Path, repository: Path) -> None:
    """Drop the entries that only a replaced model needed."""
    if (names := _replaced(holder)) and (document := read_ps(repository)):
        listed = _listed(document, repository, names)
        needed = [each for name in names for each in versions_of(repository, name) if each.needs_ps_entry]
        if stale := [each.ps_name for each in listed if each not in needed]:
            write_ps(repository, without(document, stale))


def _settle_entries(stage: Path, repository: Path) -> None:
    """Make ps.json agree with the folders, for each version that the stage was adding or removing."""
    if not (staged := read_ps(stage)):
        return
    document = before = read_ps(repository)
    half_removed = []
    for entry in staged["models"]:
        place = Path(*map(str, parse_ps_name(entry["model"])))
        if not (repository / place / MANIFEST_FILE).exists():
            document = document and without(document, [entry["model"]])
            half_removed += [] if "sparse_files" in entry else [repository / place]
        elif "sparse_files" in entry and not (stage / place).exists():
            document = merged(document, staged | {"models": [entry]}, repository)
    if document and document != before:
        write_ps(repository, document)
    for folder in half_removed:
        with suppress(FileNotFoundError):
            folder.rename(stage / "removed")


def _remove_if_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()

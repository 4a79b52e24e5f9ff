"""Keeps a server's folder the same as a bucket's repository, and servable at every moment."""

import json
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from migrate.common.files import locked, replace_text
from migrate.common.json_files import read_json
from migrate.common.object_paths import ObjectPath
from migrate.common.schema import Schema, parse
from migrate.errors import InputError, MachineError, os_errors_as
from migrate.repository.bucket.contents import (
    Contents,
    consistently,
    download,
    folders_of,
    in_publishing_order,
    is_config,
    outermost,
)
from migrate.repository.bucket.wholeness import not_whole, served_files
from migrate.repository.new_files import install
from migrate.repository.ps_config import read_ps, write_ps
from migrate.repository.staging import staging
from migrate.repository.versions import PS_FILE

STATE_FILE = ".hps-migrate-sync.json"


class ReplicaState(Schema):
    origin: str
    files: dict[str, str]
    """The identity of the object that each was copied from. No other file is ever removed."""


@dataclass(frozen=True)
class Transfer:
    fetched: dict[str, int]
    removed: list[str]


def synchronize(origin: ObjectPath, folder: Path) -> Transfer:
    def copy(contents: Contents) -> Transfer:
        if not any(map(is_config, contents.files)):
            raise InputError(f"{origin} holds no published model, so {folder} stays as it is.")
        folder.mkdir(parents=True, exist_ok=True)
        return _copy(origin, contents, folder)

    with os_errors_as(MachineError, f"write {folder}"):
        return consistently(origin, copy)


def check_not_a_copy(repository: Path) -> None:
    """No other replica would follow a change, and `sync` would undo it at some later time."""
    if (path := repository / STATE_FILE).is_file():
        raise InputError(
            f"{repository} is sync's copy of {parse(ReplicaState, read_json(path), str(path)).origin}. Give this "
            f"command that URL, or make the folder a repository of its own by removing {path}."
        )


def _copy(origin: ObjectPath, contents: Contents, folder: Path) -> Transfer:
    """All is downloaded and checked before anything changes."""
    have = _read_state(origin, folder)
    identities = {name: found.identity for name, found in contents.files.items()}
    if contents.leftovers and PS_FILE in identities:
        identities[PS_FILE] += " without leftovers"
    wanted = {name: new for name, new in identities.items() if have.get(name) != new or not (folder / name).is_file()}
    gone = sorted(have.keys() - contents.files)
    if not (wanted or gone) and all((folder / name).is_dir() for name in contents.folders):
        return Transfer({}, [])  # A stage may lie in a model's folder, and a Triton that polls would reload that.
    recorded = served_files(origin, contents, have, folder)
    with staging(folder, outside=folders_of(have) - folders_of(contents.files)) as stage:
        fetched, incoming = {name: contents.files[name] for name in wanted}, stage / "incoming"
        for name, checksum in download(origin, fetched, incoming).items():
            if recorded.get(name, checksum) != checksum:
                raise not_whole(f"{origin / name} is not the file that its manifest records", folder)
        if contents.leftovers and (document := read_ps(incoming)) and contents.published(document)["models"]:
            write_ps(incoming, contents.published(document))
        removed = _move_in(origin, contents, have, wanted, incoming, folder)
    return Transfer({name: found.size for name, found in fetched.items()}, removed)


def _move_in(
    origin: ObjectPath, contents: Contents, have: dict[str, str], wanted: dict[str, str], incoming: Path, folder: Path
) -> list[str]:
    """A new folder appears by a rename. Returns the files that went."""
    with locked(folder):
        if _read_state(origin, folder) != have:
            raise MachineError(f"Another command is changing {folder}. Try again when it has ended.")
        if wanted:
            _write_state(origin, folder, have | dict.fromkeys(wanted, ""))
        present = {name for name in folders_of(wanted) if (folder / name).is_dir()}
        moves = [outermost(name, present) or name for name in in_publishing_order(wanted, incoming)]
        # A new model goes when its config.pbtxt would, and a new version when its manifest would.
        for name in reversed(dict.fromkeys(reversed(moves))):
            install(incoming / name, folder / name)
        for name in contents.folders:
            (folder / name).mkdir(parents=True, exist_ok=True)
        removed = _remove(sorted(have.keys() - contents.files), contents, folder, incoming)
        now = {name: identity for name, identity in have.items() if name not in removed}
        if wanted or removed:
            _write_state(origin, folder, now | wanted)
    return removed


def _remove(names: list[str], contents: Contents, folder: Path, bin_folder: Path) -> list[str]:
    """A version that a server on this machine still has loaded waits for a later pass."""
    kept, removed = folders_of(contents.files).union(contents.folders), []
    for name in names:
        with suppress(BlockingIOError):
            if (gone := outermost(name, kept)) and (folder / gone).is_dir():
                with locked(folder / gone, wait=False):
                    shutil.rmtree((folder / gone).rename(bin_folder.with_name("removed")))
            (folder / name).unlink(missing_ok=True)
            removed.append(name)
    return removed


def _read_state(origin: ObjectPath, folder: Path) -> dict[str, str]:
    if not (path := folder / STATE_FILE).exists():
        if any(not each.name.startswith(".") and each.name != "lost+found" for each in folder.iterdir()):
            raise InputError(f"{folder} holds files that sync didn't put there. Give it an empty folder.")
        return {}
    state = parse(ReplicaState, read_json(path), str(path))
    if state.origin != str(origin):
        raise InputError(f"{folder} is a copy of {state.origin}, and not of {origin}. Give sync an empty folder.")
    return state.files


def _write_state(origin: ObjectPath, folder: Path, files: dict[str, str]) -> None:
    replace_text(folder / STATE_FILE, json.dumps({"origin": str(origin), "files": files}))

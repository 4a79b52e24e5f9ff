"""A folder's snapshots, and which of them is the newest."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from migrate.common.files import visible_entries
from migrate.common.object_paths import ObjectPath
from migrate.common.text import listing
from migrate.errors import InputError

_DENSE_NAME = re.compile(r"(?P<prefix>.*)_dense_(?P<iteration>\d+)\.model", re.DOTALL | re.ASCII)
_COPY_SECONDS = 1.0
"""Files this close in time may have been copied together, in any order."""
FLUSH_SECONDS = 60
"""A snapshot flushes the tables before it writes the dense file, so they are later only by a copy or a clock."""


@dataclass(frozen=True)
class Snapshot:
    dense: Path
    prefix: str | None
    iteration: int | None
    """Both are None for a dense file that has been renamed."""

    def table_name(self, number: int) -> str:
        return f"{self.prefix}{number}_sparse_{self.iteration}.model"


def find_snapshot(folder: Path, dense: Path | None, iteration: int | None) -> Snapshot:
    if dense is not None:
        snapshot = _named(dense)
        if snapshot.prefix is not None and snapshot.prefix.endswith("_opt"):
            raise InputError(f"{dense} is optimizer state, by its name. The weights are in the file without _opt.")
        if iteration is not None and snapshot.iteration not in (None, iteration):
            raise InputError(f"--dense is from iteration {snapshot.iteration}, but --iteration is {iteration}.")
        return snapshot if snapshot.iteration is not None else Snapshot(dense, None, iteration)

    snapshots = _snapshots(folder)
    if not snapshots:
        nested = sorted(
            {
                path.relative_to(folder).parts[0]
                for depth in (1, 2, 3)
                for path in folder.glob("*/" * depth + "*_dense_*.model")
            }
        )
        advice = f"Its subfolders have some: {listing(nested)}." if nested else "Name the weights with --dense."
        raise InputError(f"{folder} has no dense weight file (PREFIX_dense_ITERATION.model). {advice}")
    chosen = [snapshot for snapshot in snapshots if iteration in (None, snapshot.iteration)]
    if not chosen:
        present = listing(sorted({snapshot.iteration or 0 for snapshot in snapshots}))
        raise InputError(f"{folder} has no snapshot of iteration {iteration}. It has: {present}.")
    if len({snapshot.prefix for snapshot in chosen}) > 1:
        raise InputError(
            f"{folder} is ambiguous: it holds the weights of several models "
            f"({listing(snapshot.dense.name for snapshot in chosen)}). Choose one with --dense."
        )
    highest = max(chosen, key=lambda snapshot: snapshot.iteration or 0)
    if later := [other for other in chosen if _is_newer(other.dense, other.iteration or 0, highest)]:
        last = max(later, key=lambda snapshot: _written(snapshot.dense))
        raise InputError(
            f"{folder} is ambiguous: {highest.dense.name} has the highest number ({_time(highest.dense)}), but "
            f"{last.dense.name} was written later ({_time(last.dense)}). save_params_to_files writes iteration 0, "
            "each fit counts from 0 again, and copying can change the times. "
            f"Choose with --iteration {last.iteration} or --iteration {highest.iteration}."
        )
    return highest


def newer_snapshots(folder: Path, taken: Snapshot) -> list[Snapshot]:
    if taken.iteration is None:
        return []
    return [other for other in _snapshots(folder) if _is_newer(other.dense, other.iteration or 0, taken)]


def snapshot_notes(taken: Snapshot, *, chosen_by_user: bool) -> Iterator[str]:
    """What lies beside `taken` that the user may have expected to be converted."""
    if taken.prefix is None or not (isinstance(taken.dense, ObjectPath) or os.access(taken.dense.parent, os.R_OK)):
        return
    part = re.compile(rf"{re.escape(taken.prefix)}(\d*(?:_opt)?_(?:dense|sparse))_(\d+)\.model", re.ASCII)
    parts: defaultdict[int, dict[str, Path]] = defaultdict(dict)
    for path in visible_entries(taken.dense.parent):
        if found := part.fullmatch(path.name):
            parts[int(found[2])][found[1]] = path
    own = {role: path for role, path in parts.pop(taken.iteration or 0, {}).items() if "_opt" not in role}
    vectors = [path / "emb_vector" if path.is_dir() else path for role, path in own.items() if role != "_dense"]
    if late := [path for path in vectors if path.exists() and _written(path) > _written(taken.dense) + FLUSH_SECONDS]:
        yield (
            f"{late[0].relative_to(taken.dense.parent)} was written later ({_time(late[0])}) than {taken.dense.name} "
            f"({_time(taken.dense)}), though HugeCTR saves the tables first. Copying explains that. Otherwise a later "
            "run was stopped while it saved over this snapshot, and the tables don't belong with the dense weights."
        )
    for iteration, files in sorted(parts.items()):
        if iteration > (taken.iteration or 0) > 0 or any(_is_newer(path, iteration, taken) for path in files.values()):
            if gaps := list(_gaps(own, files, taken.prefix, iteration)):
                yield (
                    f"Snapshot {iteration} is newer than {taken.dense.name}, which was taken, but it is incomplete: "
                    f"{listing(gaps, 3)}. It may still be being written or copied."
                )
        elif iteration == 0 and "_dense" in files and not chosen_by_user:
            yield (
                f"Took {taken.dense.name}, since {files['_dense'].name} is no newer by its time. A copy can lose the "
                "times: if the script ends with save_params_to_files, which writes iteration 0, pass --iteration 0."
            )


def _gaps(whole: dict[str, Path], files: dict[str, Path], prefix: str, iteration: int) -> Iterator[str]:
    for role, model in whole.items():
        path = files.get(role)
        if path is None or not path.exists():
            yield f"{prefix}{role}_{iteration}.model is missing"
        elif role == "_dense" and path.stat().st_size < model.stat().st_size:
            yield f"{path.name} is too short"
        elif model.is_dir() and _row_bytes(path) != _row_bytes(model):
            yield f"{path.name} lacks keys or vectors"


def _row_bytes(table: Path) -> float | None:
    try:
        return 8 * (table / "emb_vector").stat().st_size / (table / "key").stat().st_size
    except (OSError, ZeroDivisionError):
        return None


def _is_newer(path: Path, iteration: int, than: Snapshot) -> bool:
    """By the times where they tell, and else by the numbers."""
    if not path.exists() or not than.dense.exists():
        return iteration > (than.iteration or 0)
    lead = _written(path) - _written(than.dense)
    # Only save_params_to_files writes 0, so that number says nothing, and it may follow a snapshot at once.
    margin = _COPY_SECONDS if iteration and than.iteration else 0
    return lead > 0 if abs(lead) > margin else iteration > (than.iteration or 0)


def _written(path: Path) -> float:
    return path.stat().st_mtime


def _time(path: Path) -> str:
    return datetime.fromtimestamp(_written(path)).astimezone().isoformat(" ", "seconds")


def _named(dense: Path) -> Snapshot:
    match = _DENSE_NAME.fullmatch(dense.name)
    return Snapshot(dense, match["prefix"], int(match["iteration"])) if match else Snapshot(dense, None, None)


def _snapshots(folder: Path) -> list[Snapshot]:
    named = map(_named, visible_entries(folder))
    return [snapshot for snapshot in named if snapshot.prefix is not None and not snapshot.prefix.endswith("_opt")]

"""A command works on a local copy of a bucket's repository, without its tables, and its changes are uploaded.

That happens whenever it writes a config.pbtxt, and at its end. So the bucket goes through the same states as a folder
would, in the same order, and a killed command is put right by the same code.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from migrate.common import working_copies
from migrate.common.object_paths import ObjectPath
from migrate.common.object_store import StoredObject, overtaken
from migrate.common.progress import progress
from migrate.errors import MigrateError
from migrate.repository.bucket.contents import (
    JOURNAL_FILE,
    Contents,
    FileGroup,
    Journal,
    consistently,
    download,
    folders_of,
    in_publishing_order,
    is_config,
    is_manifest,
    is_scratch,
    outermost,
)
from migrate.repository.bucket.lease import Lease, leased
from migrate.repository.followers import ADAPTER_FILE
from migrate.repository.ps_config import read_ps, write_ps
from migrate.repository.staging import intents_in, leave_intent, staging
from migrate.repository.versions import PLUGIN_FILE
from migrate.triton.config import CONFIG_FILE

_FOREIGN_BYTES = 1 << 20
"""Of other people's models, only the settings and the code are ever read."""
_OUR_MARKS = (ADAPTER_FILE, "step.json")
_KEEP_FILE = ".keep"


class WorkingCopy:
    def __init__(self, origin: ObjectPath, root: Path, lease: Lease | None) -> None:
        self.origin: Path = origin
        self.root, self._bucket, self._store, self._lease = root, origin, origin.store, lease
        self._stored: dict[str, StoredObject] = {}
        self._marks: dict[str, tuple[int, int, int]] = {}
        """Of each local file, when it was the same as its object."""
        self._folders: set[str] = set()
        """Those that the bucket has."""
        self._journal = Journal()
        self._is_uploading = False
        """It stays so after an upload has failed, and the journal then says what to take back."""

    def check_out(self, contents: Contents) -> Contents:
        self._stored, self._journal = dict(contents.files), contents.journal
        self._folders = folders_of(contents.files).union(contents.folders)
        for folder in self._folders:
            (self.root / folder).mkdir(parents=True, exist_ok=True)
        ours = {name.split("/")[0] for name in self._stored if is_manifest(name) or name.endswith(_OUR_MARKS)}

        def is_needed(name: str) -> bool:
            parts = name.split("/")
            if parts[0] in ours:
                return parts[2:3] != ["tables"]
            return name == PLUGIN_FILE or name.endswith(".json") or self._stored[name].size <= _FOREIGN_BYTES

        self._download(list(filter(is_needed, self._stored)))
        return contents

    def recover(self, contents: Contents) -> None:
        """Take back what a killed command had half uploaded, or half removed."""
        for intent in contents.journal.intents:
            leave_intent(self.root, intent)
        leftovers = contents.leftovers
        if leftovers and (document := read_ps(self.root)) and (published := contents.published(document)) != document:
            write_ps(self.root, published)
        if self._lease and leftovers:
            self._is_uploading = True
            self._remove([name for name in reversed(leftovers) if is_config(name)])
            self._upload_files(self._changed(local := self._local_files()))
            self._remove([*self._removed(local), *leftovers])
            for name in leftovers:
                self._store.drop_parts((self._bucket / name).key)
            self._note(())
            self._is_uploading = False

    def left_behind(self, path: Path) -> Path | None:
        name = str(path.relative_to(self.root))
        is_left = name in self._stored and name not in self._marks
        return self._object(name) if is_left else None

    def fetch(self, folder: Path) -> None:
        self._download([name for name in self._stored.keys() - self._marks if folder in (self.root / name).parents])

    def saved(self, path: Path) -> None:
        if is_config(str(path.relative_to(self.root))):
            self.upload()

    def finish(self) -> None:
        if not self._is_uploading:
            self.upload()

    def upload(self) -> None:
        if not self._lease:
            return
        if self._is_uploading:
            raise overtaken(self._bucket)
        self._is_uploading = True
        local = self._local_files()
        changed, removed = self._changed(local), self._removed(local)
        groups = [FileGroup(files=tuple(removed), seal=removed[0])] if removed else []
        if new := [name for name in changed if outermost(name, self._folders)]:
            groups.append(FileGroup(files=tuple(new), seal=new[-1], switches=self._switches(new)))
        if changed or removed:
            self._check_nobody_else_wrote([*changed, *removed])
        self._note(tuple(groups), quietly=not (changed or removed))
        self._remove([name for name in removed if is_manifest(name)])
        self._upload_files(changed)
        self._remove(removed)
        self._folders = folders_of(self._stored) | {name for name in self._folders if (self.root / name).is_dir()}
        self._note((), quietly=not (changed or removed))
        self._is_uploading = False

    def _download(self, names: list[str]) -> None:
        download(self._bucket, {name: self._stored[name] for name in names}, self.root)
        self._marks |= {name: _mark(self.root / name) for name in names}

    def _local_files(self) -> set[str]:
        """A bucket has no empty folders, and Triton wants one as an ensemble's version."""
        for path in list(self.root.glob("*/[0-9]*")):
            if path.is_dir() and str(path.relative_to(self.root)) not in self._folders and not any(path.iterdir()):
                (path / _KEEP_FILE).touch()
        names = (str(path.relative_to(self.root)) for path in self.root.rglob("*") if path.is_file())
        return {name for name in names if not is_scratch(name)}

    def _changed(self, local: set[str]) -> list[str]:
        return in_publishing_order(
            (name for name in local if self._marks.get(name) != _mark(self.root / name)), self.root
        )

    def _removed(self, local: set[str]) -> list[str]:
        """Manifests first, since a folder without one is no version."""
        gone = (
            name
            for name in self._stored.keys() - local
            if name in self._marks or not (self.root / name).parent.is_dir()
        )
        return sorted(gone, key=lambda name: (not is_manifest(name), name))

    def _switches(self, new: list[str]) -> dict[str, str]:
        """A manifest that says which version it replaces would otherwise pass for one that has been served."""
        configs = {f"{name.split('/')[0]}/{CONFIG_FILE}" for name in new if is_manifest(name)} & self._stored.keys()
        return {
            name: self._stored[name].identity
            for name in configs
            if self._object(name).read_bytes() != (self.root / name).read_bytes()
        }

    def _object(self, name: str) -> ObjectPath:
        return (self._bucket / name).known_as(self._stored[name])

    def _check_nobody_else_wrote(self, names: list[str]) -> None:
        """Such as a person, who knows of no lock. Other models than those which are changing don't matter."""
        now = consistently(self._bucket, lambda contents: contents.files)
        touched = {name.split("/")[0] for name in names}
        for name in sorted(now.keys() | self._stored.keys()):
            was, found = self._stored.get(name), now.get(name)
            if name.split("/")[0] in touched and (was and was.identity) != (found and found.identity):
                raise overtaken(self._bucket / name)

    def _upload_files(self, names: list[str]) -> None:
        assert self._lease
        with progress(f"Uploading to {self._bucket}", sum((self.root / n).stat().st_size for n in names)) as advance:
            for name in names:
                self._lease.check()
                key, mark = (self._bucket / name).key, _mark(self.root / name)
                self._store.upload(self.root / name, key, advance, **self._store.only_over(self._stored.get(name)))
                if (found := self._store.info(key)) is None or found.size != mark[-1]:
                    raise overtaken(self._bucket / name)
                self._stored[name], self._marks[name] = found, mark

    def _remove(self, names: list[str]) -> None:
        assert self._lease
        for name in names:
            self._lease.check()
            self._store.remove((self._bucket / name).key)
            self._stored.pop(name, None)
            self._marks.pop(name, None)

    def _note(self, groups: tuple[FileGroup, ...], *, quietly: bool = False) -> None:
        """`quietly` starts no journal, for a command that has changed nothing."""
        assert self._lease
        intents = {*intents_in(self.root), *(self._journal.intents if groups else ())}
        journal, key = Journal(groups=groups, intents=tuple(sorted(intents))), (self._bucket / JOURNAL_FILE).key
        if journal == self._journal or (quietly and self._journal == Journal()):
            return
        self._lease.check()
        if journal == Journal():
            self._store.remove(key)
        else:
            (file := self.root.with_name(JOURNAL_FILE)).write_text(journal.model_dump_json(), encoding="utf-8")
            self._store.upload(file, key)
        self._journal = journal


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """In TMPDIR. If its owner is killed, the next command removes it."""
    with staging(Path(tempfile.gettempdir(), f"hps-migrate-{os.getuid()}")) as stage:
        stage.parent.chmod(0o700)
        yield stage


@contextmanager
def working_copy(origin: ObjectPath, root: Path, *, writes: bool) -> Iterator[WorkingCopy]:
    """`root` is an empty folder, with a parent of its own."""
    with ExitStack() as held:
        copy = WorkingCopy(origin, root, held.enter_context(leased(origin)) if writes else None)
        copy.recover(consistently(origin, copy.check_out))
        working_copies.OPEN[root] = copy
        held.callback(working_copies.OPEN.pop, root)
        try:
            yield copy
        except MigrateError:
            copy.finish()  # The message may say that a version is there, and waits for an engine or a push.
            raise
        copy.upload()


def _mark(path: Path) -> tuple[int, int, int]:
    found = path.stat()
    return found.st_ino, found.st_mtime_ns, found.st_size

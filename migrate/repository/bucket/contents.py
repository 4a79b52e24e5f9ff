"""What a bucket's repository holds at one moment, and the order in which its files may appear."""

import re
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from migrate.common.checksums import copy_object
from migrate.common.json_files import read_json
from migrate.common.object_paths import RANGE_BYTES, REQUESTS_AT_ONCE, ChangedObjectError, ObjectPath
from migrate.common.object_store import StoredObject
from migrate.common.progress import progress
from migrate.common.schema import Schema, parse
from migrate.errors import InputError, MachineError, os_errors_as
from migrate.repository.bucket.lease import LOCK_PREFIX
from migrate.repository.ps_config import PsDocument, without
from migrate.repository.versions import MANIFEST_FILE, PS_FILE, Version
from migrate.triton.config import CONFIG_FILE

JOURNAL_FILE = ".hps-migrate-journal.json"
_SCRATCH = re.compile(r"(^|/)(\.staging|\.new-version|__pycache__|\.[^/]*\.[0-9a-f]{8}\.tmp)(/|$)")
_TRIES, _PAUSE_SECONDS = 40, 0.25

T = TypeVar("T")


class FileGroup(Schema):
    """Files that belong together. Without `seal`, which is written last or removed first, they are leftovers."""

    files: tuple[str, ...]
    seal: str
    switches: dict[str, str] = {}  # noqa: RUF012 (pydantic copies it)
    """The former identity of a config.pbtxt that was about to name them. While it has that, they are leftovers too."""

    def is_unfinished(self, listed: Mapping[str, StoredObject]) -> bool:
        unswitched = (name in listed and listed[name].identity == was for name, was in self.switches.items())
        return self.seal not in listed or any(unswitched)


class Journal(Schema):
    """Only a command that is running, or was killed, has one."""

    groups: tuple[FileGroup, ...] = ()
    intents: tuple[str, ...] = ()


@dataclass(frozen=True)
class Contents:
    files: dict[str, StoredObject]
    """Those that are published, by path within the repository."""
    folders: list[str]
    """Those that an object marks."""
    unfinished: tuple[FileGroup, ...]
    journal: Journal

    @property
    def leftovers(self) -> list[str]:
        return [name for group in self.unfinished for name in group.files]

    def published(self, document: PsDocument) -> PsDocument:
        """Its ps.json without the entries of leftovers, any one of which would stop Merlin's plugin."""
        places = (name.split("/") for name in self.leftovers if is_manifest(name))
        versions = (Version(Path(), model, int(number)) for model, number, _ in places if number.isdecimal())
        return without(document, [version.ps_name for version in versions])


def consistently(repository: ObjectPath, use: Callable[[Contents], T]) -> T:
    """Start again if a writer gets in between. A long listing takes several requests, so two must agree."""
    before = _listing(repository)
    for _ in range(_TRIES):
        now = _listing(repository)
        try:
            if now == before:
                return use(_contents(repository, now))
        except ChangedObjectError:
            pass
        before = now
        time.sleep(_PAUSE_SECONDS)
    raise MachineError(f"{repository} kept changing while it was being read. Try again.")


def download(repository: ObjectPath, files: Mapping[str, StoredObject], folder: Path) -> dict[str, str]:
    """Returns each one's checksum."""

    def fetch(name: str) -> str:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        return copy_object((repository / name).known_as(files[name]), folder / name, advance)

    small = [name for name, found in files.items() if found.size <= RANGE_BYTES]
    with (
        os_errors_as(MachineError, f"download {repository}"),
        progress(f"Downloading {repository}", sum(found.size for found in files.values())) as advance,
        ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool,
    ):
        checksums = dict(zip(small, pool.map(fetch, small), strict=True))
        return checksums | {name: fetch(name) for name in files.keys() - small}


def is_scratch(name: str) -> bool:
    return bool(_SCRATCH.search(name))


def is_config(name: str) -> bool:
    return name.partition("/")[2] == CONFIG_FILE


def is_manifest(name: str) -> bool:
    return name.split("/")[2:] == [MANIFEST_FILE]


def in_publishing_order(names: Iterable[str], local: Path) -> list[str]:
    """Whatever names a file comes after it, and a model after those that it calls. `local` holds the files."""

    def rank(name: str) -> tuple[int, bool, bool, str]:
        if is_config(name):
            is_converted = any((local / name).parent.glob(f"*/{MANIFEST_FILE}"))
            return 4, b"ensemble_scheduling" in (local / name).read_bytes(), not is_converted, name
        # Triton can make up a missing config.pbtxt for a model file.
        is_model = name.rpartition("/")[2].startswith("model.")
        return 3 if is_manifest(name) else 2 if name == PS_FILE else int(is_model), False, False, name

    return sorted(names, key=rank)


def folders_of(names: Iterable[str]) -> set[str]:
    return {"/".join(parts[:end]) for parts in (name.split("/") for name in names) for end in range(1, len(parts))}


def outermost(name: str, known: Collection[str]) -> str | None:
    """The first folder on the way to a file that isn't among the `known` ones."""
    return min(folders_of([name]).difference(known), key=len, default=None)


def _listing(repository: ObjectPath) -> dict[str, StoredObject]:
    found = repository.store.files_under(repository.key)
    return {name: each for name, each in found.items() if not name.startswith(LOCK_PREFIX)}


def _contents(repository: ObjectPath, listed: dict[str, StoredObject]) -> Contents:
    journal = Journal()
    if JOURNAL_FILE in listed:
        path = (repository / JOURNAL_FILE).known_as(listed[JOURNAL_FILE])
        journal = parse(Journal, read_json(path), str(path))
    unfinished = tuple(group for group in journal.groups if group.is_unfinished(listed))
    hidden = {JOURNAL_FILE, *(name for group in unfinished for name in group.files)}
    for name in (*listed, *hidden):
        if {"", ".", ".."}.intersection(name.split("/")):
            raise InputError(f"{repository} holds {name!r}, which can't be the name of a file. Remove that object.")
    shown = {name: each for name, each in listed.items() if name not in hidden and not is_scratch(name)}
    files = {name: each for name, each in shown.items() if not each.is_folder}
    return Contents(files, [name for name in shown if name not in files], unfinished, journal)

"""`sync`: a local copy of a repository in object storage, for a server to load."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from migrate.common.files import StrPath, absolute
from migrate.common.paths import check_output_folder, in_storage
from migrate.common.reports import Block, Report
from migrate.common.text import counted, printable, size
from migrate.errors import InputError, MigrateError
from migrate.repository.bucket.replica import synchronize


class Sync(Report):
    repository: str
    output: Path
    fetched_files: int
    fetched_bytes: int
    removed_files: int

    def blocks(self) -> Iterator[Block]:
        yield (
            f"{self.output} is a copy of {self.repository}: fetched {counted(self.fetched_files, 'file')} "
            f"({size(self.fetched_bytes)}), and removed {self.removed_files}."
        )


def sync(repository: StrPath, output: StrPath, *, every: float | None = None) -> Sync:
    """Make the folder `output` the same as a repository in object storage. A running Triton may be serving from it.

    With `every`, look again after so many seconds, until interrupted. Only the first pass can then fail: later
    failures are printed, and leave the folder as it was.
    """
    folder, origin = absolute(output), in_storage(repository)
    check_output_folder(folder, "--output")
    if origin is None:
        raise InputError(f"sync copies from s3://, gs:// or hdfs://, and {absolute(repository)} is a local path.")
    if every is not None and not 0 < every < 1e9:
        raise InputError(f"--every should be a number of seconds above 0, not {every}.")

    def one_pass() -> Sync:
        done = synchronize(origin, folder)
        return Sync(
            repository=str(origin),
            output=folder,
            fetched_files=len(done.fetched),
            fetched_bytes=sum(done.fetched.values()),
            removed_files=len(done.removed),
        )

    last = one_pass()
    with suppress(KeyboardInterrupt):
        while every:
            if last.fetched_files or last.removed_files:
                print(last, file=sys.stderr)
            time.sleep(every)
            try:
                last = one_pass()
            except MigrateError as error:
                last = last.model_copy(update={"fetched_files": 0, "fetched_bytes": 0, "removed_files": 0})
                print(f"Error: {printable(str(error))}", file=sys.stderr)
    return last

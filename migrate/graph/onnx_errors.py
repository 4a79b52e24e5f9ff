"""Tells a model.onnx that is damaged from one that doesn't fit in memory."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from google.protobuf.message import Error as ProtobufError

from migrate.common.checksums import checksum
from migrate.errors import InputError, MachineError, MigrateError
from migrate.repository.versions import ONNX_FILE, Version

_NO_MEMORY = re.compile(
    r"bad_alloc|(?:failed to|cannot|could not) allocate|alloc failed|pthread_create failed", re.IGNORECASE
)


@contextmanager
def onnx_errors(version: Version, failure: str = "is missing or can't be run") -> Iterator[None]:
    path = version.folder / ONNX_FILE
    try:
        yield
    except MigrateError:
        raise
    except Exception as error:  # The errors of protobuf and ONNX Runtime have no other base in common.
        if _is_lack_of_memory(error, version):
            raise MachineError(
                f"Out of memory while loading or running {path}. Give the process more, or convert with a smaller "
                "--max-batch-size, which needs less."
            ) from error
        raise InputError(f"{path} {failure}: {error}") from error


def _is_lack_of_memory(error: Exception, version: Version) -> bool:
    if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
        return True
    # Protobuf has the same words for both, but a file that is as it was written can't be malformed.
    if not (isinstance(error, ProtobufError) or "protobuf parsing failed" in str(error).lower()):
        return False
    try:
        return checksum(version.folder / ONNX_FILE) == version.manifest.checksums.get(ONNX_FILE)
    except (MemoryError, RuntimeError):  # No room even for a buffer or a thread.
        return True

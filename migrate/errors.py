"""The errors that the package raises on purpose, with their kinds and exit statuses."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, Protocol

ErrorKind = Literal["input", "check", "environment"]

_SHORTAGES = (errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.EDQUOT)
_OUTAGES = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.EHOSTDOWN)
"""As a disk or a network volume gives them."""


class _Figures(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


class MigrateError(Exception):
    """Base class. The message is complete, and is shown without a traceback."""

    exit_status = 1
    kind: ErrorKind = "environment"

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {"error": str(self), "exit_status": self.exit_status, "kind": self.kind}


class InputError(MigrateError):
    """A file, option or request can't be used as it is."""

    exit_status = 2
    kind: ErrorKind = "input"


class CheckError(MigrateError):
    """Numbers or files are not what they should be. `figures` has the report that failed, if any, by its JSON name."""

    kind: ErrorKind = "check"

    def __init__(self, *args: object, **figures: _Figures) -> None:
        super().__init__(*args)
        self.figures = figures

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {name: report.to_dict() for name, report in self.figures.items()}


class MachineError(MigrateError):
    """Something outside the input failed, such as a full disk, a missing tool, a builder or a server."""


def with_kind_of(cause: MigrateError, error: MigrateError) -> MigrateError:
    """`error` has the class that callers catch, while its `cause` knows whether a retry can help."""
    if cause.exit_status == error.exit_status:
        error.kind = cause.kind
    return error


def install_extra(name: str) -> str:
    return f"Install the `{name}` extra: pip install '.[{name}]' in hps-migrate's folder."


def describe_os_error(error: OSError) -> str:
    cause = error.strerror or str(error)
    return f"{error.filename}: {cause}" if error.filename else cause


@contextmanager
def os_errors_as(kind: type[MigrateError], doing: str) -> Iterator[None]:
    """Turn an OSError into `kind`, saying what was being done. A shortage or an outage is never the input's fault."""
    try:
        yield
    except OSError as error:
        blamed = MachineError if error.errno in (*_SHORTAGES, *_OUTAGES) else kind
        raise blamed(f"Could not {doing}: {describe_os_error(error)}.") from error

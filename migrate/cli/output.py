"""Prints a public function's result or error, and sets the exit status."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

import typer

from migrate.common.text import printable
from migrate.errors import MachineError, MigrateError, describe_os_error

if TYPE_CHECKING:
    from migrate.common.reports import Report


@contextmanager
def reporting(as_json: bool) -> Iterator[None]:
    try:
        yield
    except MigrateError as error:
        _fail(error, as_json)
    except BrokenPipeError:
        raise
    except OSError as error:
        _fail(MachineError(describe_os_error(error)), as_json)
    except MemoryError:
        _fail(MachineError("Out of memory. A smaller --max-batch-size needs less."), as_json)
    except RuntimeError as error:
        if "can't start new thread" not in str(error):
            raise
        _fail(MachineError("Out of memory, or at the limit on processes: no new thread could start."), as_json)


def show(report: Report, as_json: bool) -> None:
    """Print a result, and exit with 1 if it is a check that failed."""
    print(json.dumps(report.to_dict(), indent=2) if as_json else report, flush=True)
    if not getattr(report, "passed", True):
        raise typer.Exit(1)


def _fail(error: MigrateError, as_json: bool) -> NoReturn:
    print(f"Error: {printable(str(error))}", file=sys.stderr)
    if as_json:
        print(json.dumps(error.to_dict(), indent=2))
    raise typer.Exit(error.exit_status)

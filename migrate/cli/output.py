"""Prints a public function's result or error, and sets the exit status."""

from __future__ import annotations

import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NoReturn

import typer
from typer.core import TyperGroup

from migrate.common.text import printable
from migrate.errors import CheckError, InputError, MachineError, MigrateError, describe_os_error

if TYPE_CHECKING:
    from migrate.common.reports import Report

# Typer doesn't export it, and its releases differ in whether it is Click's or a copy.
_UsageError: Any = typer.BadParameter.__base__
_AS_JSON = "hps-migrate.json"


class Commands(TyperGroup):
    """With --json, also prints the failures that `reporting` doesn't see or can't explain. They go on as they would."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta[_AS_JSON] = "--json" in takewhile(lambda word: word != "--", args) and not ctx.resilient_parsing
        with _also_as_json(ctx.meta[_AS_JSON]):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with _also_as_json(ctx.meta[_AS_JSON]):
            return super().invoke(ctx)


@contextmanager
def _also_as_json(wanted: bool) -> Iterator[None]:
    try:
        yield
    except (typer.Exit, BrokenPipeError):
        raise
    except (Exception, KeyboardInterrupt) as error:
        if wanted:
            _print_json(_described(error))
        raise


def _described(error: BaseException) -> dict[str, Any]:
    if isinstance(error, _UsageError):
        return InputError(error.format_message()).to_dict()
    if isinstance(error, KeyboardInterrupt):
        return MachineError("Stopped by a signal.").to_dict() | {"exit_status": 128 + signal.SIGINT}
    message = f"Unexpected {type(error).__name__}: {error}. The traceback is on standard error."
    return MachineError(message).to_dict() | {"unexpected": True}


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


def show(report: Report, as_json: bool, verbose: bool = False) -> None:
    """Print a result, and exit with 1 if it is a check that failed."""
    passed = getattr(report, "passed", True)
    if as_json:
        _print_json(report.to_dict() | ({} if passed else {"kind": getattr(report, "failure_kind", CheckError.kind)}))
    else:
        print(report.to_text(verbose=verbose), flush=True)
    if not passed:
        raise typer.Exit(1)


def _fail(error: MigrateError, as_json: bool) -> NoReturn:
    print(f"Error: {printable(str(error))}", file=sys.stderr)
    if as_json:
        _print_json(error.to_dict())
    raise typer.Exit(error.exit_status)


def _print_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, indent=2), flush=True)

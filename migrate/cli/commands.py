"""The list of commands, and the entry point."""

import io
import signal
import sys
from typing import Annotated

import typer

import migrate
from migrate.cli import checking, converting, diagnosing, operating, tables

app = typer.Typer(
    name="hps-migrate",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

_SEVERAL_TABLES = {"allow_extra_args": True}
app.command(context_settings=_SEVERAL_TABLES)(converting.inspect)
app.command(context_settings=_SEVERAL_TABLES)(converting.convert)
app.command()(converting.capture)
app.command()(converting.build)
app.command()(converting.build_plugin)
app.command()(checking.predict)
app.command()(checking.verify)
app.command()(operating.serve)
app.command(context_settings=_SEVERAL_TABLES)(operating.update)
app.command()(operating.rollback)
app.add_typer(tables.app, name="tables")
app.command()(diagnosing.doctor)
app.command()(diagnosing.bench)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"hps-migrate {migrate.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Turn a HugeCTR checkpoint into a Triton TensorRT repository, with proof that the numbers match."""


def main() -> None:
    # As with Ctrl-C, staged files are then removed and a server is stopped.
    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="hps-migrate")

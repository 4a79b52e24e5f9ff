"""The list of commands."""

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

"""The list of commands."""

from typing import Annotated

import typer

import migrate
from migrate.cli import answers, conversion, deployment, diagnosis

app = typer.Typer(
    name="hps-migrate",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

_SEVERAL_TABLES = {"allow_extra_args": True}
app.command(context_settings=_SEVERAL_TABLES)(conversion.inspect)
app.command(context_settings=_SEVERAL_TABLES)(conversion.convert)
app.command()(conversion.capture)
app.command()(conversion.build)
app.command()(conversion.build_plugin)
app.command()(answers.predict)
app.command()(answers.verify)
app.command()(deployment.serve)
app.command(context_settings=_SEVERAL_TABLES)(deployment.update)
app.command()(deployment.rollback)
_tables = typer.Typer(help="Manage tables that live in Redis Cluster.", no_args_is_help=True, rich_markup_mode=None)
_tables.command()(deployment.push)
app.add_typer(_tables, name="tables")
app.command()(diagnosis.doctor)
app.command()(diagnosis.bench)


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

"""Commands for tables that live in Redis Cluster."""

import typer

import migrate
from migrate.cli import arguments as arg
from migrate.cli.output import reporting, show

app = typer.Typer(help="Manage tables that live in Redis Cluster.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def push(
    repository: arg.Repository,
    name: arg.Name = None,
    model_version: arg.ModelVersion = None,
    as_json: arg.Json = False,
) -> None:
    """Load tables into the cluster that ps.json names. Run it again to resume."""
    with reporting(as_json):
        show(migrate.push_tables(repository, name=name, model_version=model_version), as_json)

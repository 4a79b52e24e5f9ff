"""Commands that run a repository and keep it current."""

import sys
from contextlib import suppress
from typing import Annotated

import typer

import migrate
from migrate.cli import arguments as arg
from migrate.cli.arguments import option
from migrate.cli.output import reporting, run, show

_Port = Annotated[int, option(metavar="N", help="0 picks a free one.")]


def serve(
    repository: arg.Repository,
    host: Annotated[str, option(metavar="ADDRESS", help="0.0.0.0 opens it, with no authentication.")] = "127.0.0.1",
    http_port: _Port = 8000,
    grpc_port: _Port = 8001,
    metrics_port: _Port = 8002,
    timeout: arg.LoadTimeout = 300,
    as_json: arg.Json = False,
) -> None:
    """Start Triton on a repository. Ctrl-C stops it."""
    with (
        reporting(as_json),
        migrate.serve(
            repository, host=host, http_port=http_port, grpc_port=grpc_port, metrics_port=metrics_port, timeout=timeout
        ) as server,
        suppress(KeyboardInterrupt),
    ):
        show(server, as_json)
        print("\nCtrl-C stops it.", file=sys.stderr)
        server.wait()


def update(
    context: typer.Context,
    repository: arg.Repository,
    source: arg.Checkpoint,
    name: arg.Name = None,
    iteration: arg.Iteration = None,
    graph: arg.Graph = None,
    dense: arg.Dense = None,
    sparse: arg.Sparse = None,
    ntp: arg.Ntp = None,
    train_script: arg.TrainScript = None,
    data: arg.Data = None,
    min_auc: arg.MinAuc = None,
    label_columns: arg.LabelColumns = None,
    dense_columns: arg.DenseColumns = None,
    key_columns: arg.KeyColumns = None,
    keep: Annotated[int | None, option(metavar="N", help="Remove all but N versions, never the one served.")] = None,
    engine: arg.Engine = "auto",
    plugin_library: arg.PluginLibrary = None,
    url: arg.Url = None,
    timeout: arg.LoadTimeout = 300,
    as_json: arg.Json = False,
) -> None:
    """Add a retrained checkpoint as the next version."""
    run(migrate.update, locals())


def rollback(
    repository: arg.Repository,
    name: arg.Name = None,
    url: arg.Url = None,
    timeout: arg.LoadTimeout = 300,
    as_json: arg.Json = False,
) -> None:
    """Serve the version before again."""
    run(migrate.rollback, locals())


def push(
    repository: arg.Repository, name: arg.Name = None, model_version: arg.ModelVersion = None, as_json: arg.Json = False
) -> None:
    """Load tables into the cluster that ps.json names. Run it again to resume."""
    run(migrate.push_tables, locals())

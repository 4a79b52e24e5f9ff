"""Commands that read a checkpoint or build from it."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import migrate
from migrate.cli import arguments as arg
from migrate.cli.arguments import option
from migrate.cli.output import run


def inspect(
    context: typer.Context,
    source: arg.Source,
    name: arg.Name = None,
    iteration: arg.Iteration = None,
    graph: arg.Graph = None,
    dense: arg.Dense = None,
    sparse: arg.Sparse = None,
    ntp: arg.Ntp = None,
    train_script: arg.TrainScript = None,
    ps: arg.Ps = None,
    slot_sizes: arg.SlotSizes = None,
    key_bits: arg.KeyBits = None,
    nnz_per_slot: arg.NnzPerSlot = None,
    as_json: arg.Json = False,
) -> None:
    """Show a checkpoint's layers, tables and open questions."""
    run(migrate.inspect, locals())


def convert(
    context: typer.Context,
    source: arg.Source,
    output: Annotated[Path, option("--output", "-o", metavar="REPO", help="The repository to create or add to.")],
    name: Annotated[
        str | None,
        option(
            "--name", metavar="NAME", help="Default: from the checkpoint. In an old repository, the one to migrate."
        ),
    ] = None,
    iteration: arg.Iteration = None,
    graph: arg.Graph = None,
    dense: arg.Dense = None,
    sparse: arg.Sparse = None,
    ntp: arg.Ntp = None,
    train_script: arg.TrainScript = None,
    ps: arg.Ps = None,
    slot_sizes: arg.SlotSizes = None,
    dense_log1p: Annotated[
        bool, option("--dense-log1p", help="Requests carry raw counts, and the model takes log(x+1).")
    ] = False,
    key_bits: arg.KeyBits = None,
    nnz_per_slot: arg.NnzPerSlot = None,
    padding_key: Annotated[int, option(metavar="KEY", help="What requests pad short slots with.")] = -1,
    backend: Annotated[
        Literal["tensorrt", "cpu"], option(help="cpu serves through Triton's Python backend, with no GPU.")
    ] = "tensorrt",
    lookup: Annotated[
        Literal["hps", "embedded"], option(help="embedded puts the tables in the model, which needs no plugin.")
    ] = "hps",
    plugin: Annotated[
        Literal["bundled", "merlin"], option(help="merlin is NVIDIA's, for TensorRT 8.6 and INT32 keys.")
    ] = "bundled",
    precision: Annotated[Literal["fp32", "fp16"], option(help="fp16 covers the matrix products only.")] = "fp32",
    max_batch_size: Annotated[int | None, option(metavar="N", help="Default: the old one, or 1024.")] = None,
    gpus: Annotated[
        str | None, option(metavar="N[,N...]", help="The devices to serve on. Default: the old ones, or 0.")
    ] = None,
    instances: Annotated[
        int | None, option(metavar="N", help="Triton instances on each. Default: as before, or 1.")
    ] = None,
    gpu_cache: Annotated[
        float | None, option(metavar="SHARE", help="The share of each table in GPU memory. Default: as before, or 1.")
    ] = None,
    tables: Annotated[
        Literal["copy", "reference"], option(help="reference leaves them in the checkpoint, which must not change.")
    ] = "copy",
    redis: Annotated[
        str | None, option(metavar="HOST:PORT,...", help="Serve the tables from this Redis Cluster.")
    ] = None,
    engine: arg.Engine = "auto",
    plugin_library: arg.PluginLibrary = None,
    serve_root: arg.ServeRoot = None,
    as_json: arg.Json = False,
) -> None:
    """Turn a checkpoint or old repository into Triton models."""
    run(migrate.convert, locals())


def capture(
    script: Annotated[Path, typer.Argument(metavar="TRAIN.py", help="The training script. It is run.")],
    output: Annotated[Path, option("--output", "-o", metavar="GRAPH.json", help="The graph to write.")],
    args: Annotated[list[str] | None, typer.Argument(metavar="[-- ARGS]", help="The script's arguments.")] = None,
    nodes: Annotated[int, option(metavar="N", help="How many MPI ranks the script should see.")] = 1,
    timeout: Annotated[float, option(metavar="SECONDS", help="How long the script may run.")] = 120,
    as_json: arg.Json = False,
) -> None:
    """Write a complete graph from a training script."""
    run(migrate.capture, locals())


def build(
    repository: arg.Repository,
    name: arg.Name = None,
    model_version: arg.ModelVersion = None,
    runtime: Annotated[
        Literal["tensorrt", "rtx"], option(help="rtx needs no GPU, and checks that the network builds.")
    ] = "tensorrt",
    serve_root: arg.ServeRoot = None,
    plugin_library: arg.PluginLibrary = None,
    as_json: arg.Json = False,
) -> None:
    """Build and verify the engine, inside the serving image."""
    run(migrate.build, locals())


def build_plugin(
    output: Annotated[Path, option("--output", "-o", metavar="DIR", help="Where to put libhps_plugin.so.")],
    tensorrt_include: Annotated[Path | None, option(metavar="DIR", help="TensorRT's headers.")] = None,
    as_json: arg.Json = False,
) -> None:
    """Compile the bundled HPS_TRT plugin."""
    run(migrate.build_plugin, locals())

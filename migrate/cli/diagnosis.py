"""Commands that say what is wrong with a deployment, and how fast it is."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import migrate
from migrate.cli import arguments as arg
from migrate.cli.arguments import option
from migrate.cli.output import run


def doctor(
    repository: Annotated[Path | None, typer.Argument(metavar="[REPO]", help="Any Triton model repository.")] = None,
    log: Annotated[
        Path | None, option(metavar="FILE", help="From Triton, perf_analyzer or Model Analyzer. - is standard input.")
    ] = None,
    url: arg.Url = None,
    ps: Annotated[Path | None, option(metavar="FILE", help="The ps.json. Default: the one in REPO.")] = None,
    cores: Annotated[int | None, option(metavar="N", help="The server's CPU cores. Default: this machine's.")] = None,
    as_json: arg.Json = False,
) -> None:
    """Find why models won't load, answer wrongly or are slow."""
    run(migrate.doctor, locals())


def bench(
    repository: arg.Repository,
    url: arg.Url = None,
    name: arg.Name = None,
    batch_sizes: Annotated[
        str | None, option(metavar="A,B,...", help="Rows in a request. Default: 1,32,1024, as far as the model allows.")
    ] = None,
    concurrency: Annotated[str | None, option(metavar="A,B,...", help="Requests in flight. Default: 1,4,16.")] = None,
    distribution: Annotated[Literal["power-law", "uniform"], option(help="How keys are drawn.")] = "power-law",
    inputs: Annotated[
        Path | None, option("--input", metavar="IN.npz", help="Rows to draw from. Default: keys from the tables.")
    ] = None,
    shared_memory: Annotated[Literal["none", "system", "cuda"], option(help="cuda needs perf_analyzer.")] = "none",
    generator: Annotated[
        Literal["auto", "perf_analyzer", "tritonclient"], option(help="auto takes perf_analyzer if it is on PATH.")
    ] = "auto",
    seconds: Annotated[float, option("--seconds", metavar="SECONDS", help="How long each measurement lasts.")] = 3,
    timeout: Annotated[float, option(metavar="SECONDS", help="How long a request may take.")] = 30,
    html: Annotated[Path, option(metavar="FILE", help="Where to write the page with the plot.")] = Path("bench.html"),
    export: Annotated[
        Path | None, option(metavar="DIR", help="Write input data and a configuration for NVIDIA's profilers.")
    ] = None,
    as_json: arg.Json = False,
) -> None:
    """Measure latency, throughput and batch size under load."""
    run(migrate.bench, locals())

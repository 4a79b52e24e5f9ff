"""The commands. Each passes its parameters, by name, to the public function of the same name."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

import migrate
from migrate.cli import options as shared
from migrate.cli.output import Commands, reporting, show
from migrate.cli.parameters import REQUIRED, Argument, Option, choice, names, numbers, output, table_paths

app = typer.Typer(
    name="hps-migrate",
    cls=Commands,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
_tables = typer.Typer(help="Manage tables that live in Redis Cluster.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(_tables, name="tables")


def _command(function: str, help: str, *options: Option, then: Callable[[Any, bool, bool], None] = show) -> None:
    """A parameter that wasn't given keeps the function's default."""

    def run(context: typer.Context, as_json: bool, verbose: bool, **given: Any) -> None:
        with reporting(as_json):
            if "sparse" in given:
                given["sparse"] = table_paths(given["sparse"], context.args)
            arguments = {
                each.name: each.parse(value, each.spellings[0]) if each.parse else value
                for each in options
                if (value := given[each.name]) is not None
            }
            then(getattr(migrate, function)(**arguments), as_json, verbose)

    # Typer reads a command's parameters from its signature.
    parameters = [
        inspect.signature(run).parameters["context"],
        *(each.parameter() for each in (*options, shared.VERBOSE, shared.JSON)),
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    group, name = (_tables, "push") if function == "push_tables" else (app, function.replace("_", "-"))
    group.command(name, help=help, context_settings={"allow_extra_args": "sparse" in run.__annotations__})(run)


def _until_stopped(server: "migrate.Server", as_json: bool, verbose: bool) -> None:
    with server, suppress(KeyboardInterrupt):
        show(server, as_json, verbose)
        print("\nCtrl-C stops it.", file=sys.stderr)
        server.wait()


_command(
    "inspect",
    "Show a model's layers, tables and open questions.",
    shared.SOURCE,
    shared.NAME,
    *shared.CHECKPOINT_FILES,
    shared.PS,
    shared.SLOT_SIZES,
    *shared.KEY_LAYOUT,
    shared.ROWS,
    Option("gpu_size", str, "SIZE", "The memory of the GPU that will serve it. Default: this machine's, or 40GB."),
    shared.INSTANCES,
    *shared.ONNX,
)
_command(
    "convert",
    "Turn a checkpoint, ONNX model or old repository into Triton models.",
    shared.SOURCE,
    output("REPO", "The repository to create or add to."),
    Option(
        "name",
        str,
        "NAME",
        "The name to serve the model under. Default: from the source. For an old repository, which model to migrate.",
    ),
    Option("replace", bool, None, "Replace a converted model of the same name, with all its versions.", False),
    *shared.CHECKPOINT_FILES,
    shared.PS,
    shared.SLOT_SIZES,
    Option(
        "dense_log1p",
        bool,
        None,
        "Have the model take log(x+1) of the dense values, as training did, so that clients send raw counts.",
        False,
    ),
    *shared.KEY_LAYOUT,
    Option(
        "padding_key",
        int,
        "KEY",
        "The value that clients fill a slot's unused places with. No table may hold it as a key.",
        -1,
    ),
    *shared.ONNX,
    choice(
        "backend",
        "tensorrt cpu onnxruntime",
        "Which Triton backend serves the model. cpu is the Python backend, and onnxruntime needs --lookup embedded. "
        "Neither needs a GPU.",
    ),
    choice(
        "lookup",
        "hps embedded",
        "Where rows are looked up. hps keeps the tables outside the model. embedded puts them inside, and needs no "
        "plugin.",
    ),
    choice(
        "plugin",
        "bundled merlin",
        "Which HPS_TRT lookup plugin the engine uses. bundled comes with hps-migrate. merlin is NVIDIA's, for TensorRT "
        "8.6 and INT32 keys.",
    ),
    choice(
        "precision",
        "fp32 tf32 fp16",
        "The precision of the matrix products. tf32 suits a model trained with TF32 or mixed precision.",
    ),
    Option("max_batch_size", int, "N", "The most rows in one batch. Default: as in the old repository, or 1024."),
    numbers("gpus", "N[,N...]", "Which GPUs to serve on. Default: as in the old repository, or 0."),
    shared.INSTANCES,
    Option(
        "gpu_cache",
        float,
        "SHARE",
        "The share of each table to keep in GPU memory, from 0 to 1. Default: as in the old repository, or 1.",
    ),
    Option("cuda_graphs", bool, None, "Have Triton replay small batches from CUDA graphs. Not with --redis.", False),
    *shared.PLACEMENT,
    shared.KEY_COLUMNS,
    choice(
        "tables",
        "copy reference",
        "Whether to copy the tables into the repository. reference reads them from the checkpoint, which must then not "
        "change.",
    ),
    shared.ROWS,
    names("redis", "HOST:PORT,...", "Serve the tables from this Redis Cluster."),
    shared.ENGINE,
    shared.PLUGIN_LIBRARY,
    shared.SERVE_ROOT,
    *shared.WORKFLOW,
)
_command(
    "capture",
    "Write a complete graph from a training script or notebook.",
    Argument("script", Path, "TRAIN.py", "The training script or notebook. It is run.", REQUIRED),
    output("GRAPH.json", "The graph to write."),
    Argument("args", list[str], "[-- ARGS]", "The arguments to run the script with."),
    Option("model", str, "MODEL", "Which model to take, by number or name, if it builds several."),
    Option("nodes", int, "N", "How many MPI ranks the script should see.", 1),
    Option("timeout", float, "SECONDS", "How long the script may run.", 120),
)
_command(
    "build",
    "Build and verify the engine, inside the serving image.",
    *shared.VERSION,
    choice(
        "runtime",
        "tensorrt rtx",
        "Which builder to use. rtx, for TensorRT-RTX, needs no GPU and only checks that the network builds.",
    ),
    shared.SERVE_ROOT,
    shared.PLUGIN_LIBRARY,
    Option("unfused", bool, None, "Keep lookups apart from their pooling, as model.onnx has them.", False),
    Option("fused", bool, None, "Undo an earlier --unfused, which builds and updates otherwise keep.", False),
)
_command(
    "build_plugin",
    "Compile the bundled HPS_TRT plugin.",
    output("DIR", "Where to put libhps_plugin.so."),
    Option("tensorrt_include", Path, "DIR", "The folder with TensorRT's headers, to compile against. Default: found."),
)
_command(
    "predict",
    "Score requests or a data set with a converted model.",
    Option(
        "inputs",
        Path,
        "PATH",
        "What to score: Parquet as for --data, CSV, or an .npz file with an array for each input. It needs no labels.",
        REQUIRED,
        flags=("--input",),
    ),
    output("FILE", "Where to save the scores: .parquet, .csv or .npz."),
    *shared.VERSION,
    *shared.RUNNER,
    names("keep_columns", "A,B,...", "Columns to copy beside the scores, such as an id. NEW=OLD renames one."),
    shared.DENSE_COLUMNS,
    shared.KEY_COLUMNS,
    shared.DECIMAL_MARK,
)
_command(
    "verify",
    "Check a model's answers, replay real requests, and score it on labelled data.",
    *shared.VERSION,
    *shared.RUNNER,
    Option(
        "inputs",
        Path,
        "PATH",
        "Requests to replay: an .npz file, a folder of them, Parquet or CSV. Default: sampled requests.",
        flags=("--input",),
    ),
    Option(
        "expected",
        Path,
        "PATH",
        "The recorded replies to --input: .npz, HugeCTR's plain text, a folder of either, Parquet or CSV. "
        "Default: the checkpoint's answers.",
    ),
    names("expected_columns", "A,B,...", "Where --expected has the predictions. Default: under the outputs' names."),
    Option("against", str, "URL", "A second live Triton, such as the old one, whose answers to --input are expected."),
    Option("against_name", str, "NAME", "The model or ensemble to call there. Default: its name here, or its old one."),
    Option("max_differing", float, "SHARE", "The share of rows that may exceed the tolerance, such as 0.001.", 0),
    Option(
        "tolerance",
        float,
        "ERROR",
        "The largest error that still counts as a match. Default: 1e-4, or 1e-2 for fp16 and for tf32 on a GPU.",
    ),
    shared.DYNAMIC_DUMP,
    *shared.LABELLED_DATA,
    shared.DECIMAL_MARK,
)
_command(
    "serve",
    "Start Triton on a repository. Flags after -- go to Triton. Ctrl-C stops it.",
    shared.REPOSITORY,
    Argument("triton_args", list[str], "[-- FLAGS]", "Further flags for tritonserver, such as --log-verbose=1."),
    Option(
        "host",
        str,
        "ADDRESS",
        "The address to listen on. 0.0.0.0 opens Triton to the network, with no authentication.",
        "127.0.0.1",
    ),
    Option("http_port", int, "N", "The port for HTTP requests. 0 picks a free one.", 8000),
    Option("grpc_port", int, "N", "The port for gRPC requests. 0 picks a free one.", 8001),
    Option("metrics_port", int, "N", "The port for Prometheus metrics. 0 picks a free one.", 8002),
    shared.LOAD_TIMEOUT,
    then=_until_stopped,
)
_command(
    "update",
    "Add a retrained checkpoint as the next version.",
    shared.REPOSITORY,
    Argument(
        "source", Path, "SOURCE", "The checkpoint folder, a newly exported repository or the .onnx file.", REQUIRED
    ),
    shared.NAME,
    *shared.CHECKPOINT_FILES,
    shared.PS,
    Option(
        "slot_sizes",
        str,
        "SIZES",
        "The slot_size_array that goes with a newly exported workflow, written as for convert. Default: as before.",
    ),
    shared.WORKFLOW[0],
    *shared.ONNX,
    *shared.LABELLED_DATA,
    Option(
        "max_regression",
        float,
        "SHARE",
        "Fail if the AUC or log loss on --data is worse than the served version's by more than this share, as in 0.02.",
    ),
    *shared.PLACEMENT,
    Option("keep", int, "N", "Free disk space by removing all but N versions. The one being served always stays."),
    shared.ENGINE,
    shared.PLUGIN_LIBRARY,
    shared.REPLICAS,
    shared.LOAD_TIMEOUT,
)
_command(
    "rollback",
    "Go back to the version that was served before.",
    shared.REPOSITORY,
    shared.NAME,
    Option("to", int, "N", "Serve this version instead, if it is not served already."),
    shared.REPLICAS,
    shared.LOAD_TIMEOUT,
)
_command("status", "List every model and version, and which is served.", shared.REPOSITORY)
_command(
    "sync",
    "Copy a repository from object storage into a server's folder.",
    Argument("repository", Path, "URL", "The repository, at s3://, gs:// or hdfs://.", REQUIRED),
    output("DIR", "The folder to fill, or to bring up to date. Triton may be serving from it."),
    Option("every", float, "SECONDS", "Keep running, and look for changes this often."),
)
_command(
    "samples",
    "Copy the small sample models that the manual uses.",
    output("DIR", "The new folder to put them in. The manual calls it sample_models."),
)
_command("push_tables", "Load tables into the cluster that ps.json names. Run it again to resume.", *shared.VERSION)
_command(
    "doctor",
    "Find why models won't load, answer wrongly or are slow.",
    Argument("repository", Path, "[REPO]", "The Triton model repository to examine. It need not be a converted one."),
    Option(
        "log", Path, "FILE", "A log to explain, from Triton, perf_analyzer or Model Analyzer. - reads standard input."
    ),
    shared.URL,
    Option("ps", Path, "FILE", "The ps.json to check the models against. Default: the one in REPO."),
    Option(
        "cores", int, "N", "How many CPU cores the server has, to judge instance counts by. Default: this machine's."
    ),
)
_command(
    "bench",
    "Measure latency, throughput and batch size under load.",
    shared.REPOSITORY,
    shared.URL,
    shared.NAME,
    numbers(
        "batch_sizes",
        "A,B,...",
        "The request sizes to measure, in rows. Default: 1,32,1024, as far as the model allows.",
    ),
    numbers("concurrency", "A,B,...", "The numbers of simultaneous requests to measure. Default: 1,4,16."),
    choice(
        "distribution",
        "power-law uniform",
        "How the requests' keys are drawn. With power-law, a few keys get most lookups.",
    ),
    Option(
        "inputs",
        Path,
        "IN.npz",
        "Real rows to make the requests from. Default: keys drawn from the tables.",
        flags=("--input",),
    ),
    choice(
        "shared_memory",
        "none system cuda",
        "Whether to pass tensors to Triton through shared memory, and which kind. cuda needs perf_analyzer.",
    ),
    choice(
        "generator",
        "auto perf_analyzer tritonclient",
        "Which program sends the load. auto takes perf_analyzer if it is on PATH.",
    ),
    Option("seconds", float, "SECONDS", "How long each measurement lasts.", 3),
    Option("timeout", float, "SECONDS", "How long a request may take.", 30),
    Option("html", str, "FILE", "Where to write the page with the plot.", "bench.html"),
    Option("export", Path, "DIR", "Write input data and a configuration for NVIDIA's profilers."),
)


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
    """Move a HugeCTR or ONNX recommender to Triton and TensorRT, with proof that the numbers match."""

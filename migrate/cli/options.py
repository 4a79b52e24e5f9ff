"""The parameters that several commands share, alone and in groups."""

from pathlib import Path
from typing import Literal

from migrate.cli.parameters import REQUIRED, Argument, Option, choice, names, numbers

JSON = Option("as_json", bool, None, "Print the result as JSON.", False, flags=("--json",))
VERBOSE = Option("verbose", bool, None, "Also print the routine notes and details that are normally held back.", False)
REPOSITORY = Argument("repository", Path, "REPO", "The Triton model repository.", REQUIRED)
SOURCE = Argument(
    "source", Path, "SOURCE", "A checkpoint folder, an .onnx file, or an old Triton repository.", REQUIRED
)
NAME = Option("name", str, "NAME", "Which model to use, where the source or repository has several.")
VERSION = (
    REPOSITORY,
    NAME,
    Option("model_version", int, "N", "Which version of the model to use. Default: the one being served."),
)
URL = Option(
    "url",
    str,
    "URL",
    "The running Triton to send requests to: http://HOST:PORT or grpc://HOST:PORT, or https:// or grpcs:// for TLS.",
)
REPLICAS = Option(
    "url", list[str], "URL", "A live Triton to switch. Repeat it for replicas, which all go back if one fails."
)
RUNNER = (
    choice("device", "cpu gpu", "Where to run the model: cpu runs model.onnx, and gpu runs the TensorRT engine."),
    URL,
)
LOAD_TIMEOUT = Option(
    "timeout",
    float,
    "SECONDS",
    "How long Triton may take to load, besides 20 seconds for each GB of tables.",
    300,
    least=0,
)

DYNAMIC_DUMP = Option(
    "allow_dynamic_dump",
    bool,
    None,
    "Accept dumps of dynamic tables. Use it only if a patched HugeCTR wrote them, with all their keys.",
    False,
)
CHECKPOINT_FILES = (
    Option("iteration", int, "N", "The training iteration whose snapshot to take. Default: the newest."),
    Option(
        "graph", Path, "FILE", "The model's layers, as written by graph_to_json or capture. Default: found in SOURCE."
    ),
    Option("dense", Path, "FILE", "The file of dense weights, such as _dense_1000.model. Default: found in SOURCE."),
    Option(
        "sparse",
        list[str],
        "PATH",
        "Where an embedding table is: a table folder, a collection dump or an .npy file. Repeat it, in the graph's "
        "order. For an ONNX model, it gives the real rows of a stand-in table, also as TABLE=PATH.",
    ),
    Option("ntp", Path, "FILE", "The .ntp.json file with BatchNorm's means and variances. Default: found in SOURCE."),
    Option("train_script", Path, "FILE", "Run this training script or notebook to capture the graph."),
    Option("train_model", str, "MODEL", "Which model to take, by number or name, if --train-script builds several."),
    DYNAMIC_DUMP,
)
PS = Option(
    "ps",
    Path,
    "FILE",
    "The ps.json that describes the tables of an old repository or an HPS_TRT graph. Default: found from SOURCE.",
)
ONNX = (
    Option(
        "min_table_size",
        str,
        "SIZE",
        "For an ONNX model, move tables of this size or more out of the graph, into HPS. Default: 1MB.",
    ),
    Option(
        "max_bag_size",
        int,
        "N",
        "For an ONNX model, the most keys that a request may put in one bag or other list of free length.",
    ),
    Option(
        "inputs",
        Path,
        "IN.npz",
        "For an ONNX model, a real request to check the conversion with, besides sampled ones.",
        flags=("--input",),
    ),
)
SLOT_SIZES = Option(
    "slot_sizes",
    str,
    "SIZES",
    "The data reader's slot_size_array, so that the model adds the slot offsets and clients send per-slot ids. Give "
    "A,B,..., a file that holds it, or the word script to take it from the captured script.",
)
KEY_LAYOUT = (
    Option(
        "key_bits",
        Literal["32", "64"],
        "BITS",
        "How wide the keys of an old single-file table are, 32 or 64 bits, where its size doesn't tell.",
        parse=lambda text, _: int(text),
    ),
    numbers("nnz_per_slot", "N[,N...]", "The most keys that one sample has in each slot. Default: as in the graph."),
)
ROWS = choice("rows", "fp32 fp16 int8", "How table rows are stored. fp16 takes half the room, int8 about a quarter.")
INSTANCES = Option(
    "instances",
    int,
    "N",
    "How many copies of the model Triton runs on each GPU. Default: as in the old repository, or 1.",
)
PLACEMENT = (
    Option(
        "gpu_memory",
        str,
        "SIZE",
        "How much memory the tables may take on each GPU, such as 20GB. Small tables are kept there whole.",
    ),
    Option(
        "hot_keys",
        Path,
        "DATA",
        "Sample requests that decide which rows go on the GPU: the busiest. Parquet, CSV or .npz.",
    ),
)
DENSE_COLUMNS = names(
    "dense_columns",
    "A,B,...",
    "The columns that hold the dense features, in the model's order. Default: from _metadata.json.",
)
KEY_COLUMNS = names(
    "key_columns", "A,B,...", "The columns that hold the keys, one for each slot. Default: from _metadata.json."
)
DECIMAL_MARK = Option(
    "decimal_mark",
    Literal["point", "comma"],
    None,
    "The decimal mark of the numbers in a CSV file. Default: point, if that is clear.",
)

ENGINE = choice(
    "engine",
    "auto required skip",
    "Whether to build the TensorRT engine now. auto builds it if this machine has TensorRT and a GPU, required fails "
    "if it can't, and skip leaves it to the build command.",
)
PLUGIN_LIBRARY = Option(
    "plugin_library",
    Path,
    "FILE",
    "The compiled HPS_TRT lookup plugin to build the engine with. Default: found, or else compiled.",
)
SERVE_ROOT = Option(
    "serve_root", Path, "DIR", "The repository's path as Triton will see it, if that differs, as in a container."
)
WORKFLOW = (
    Option(
        "workflow_hash",
        Literal["cudf", "cudf-signed", "cudf-unsigned"],
        None,
        "Hash as cuDF did, for an NVTabular workflow that was fitted on a GPU but whose files don't show it.",
    ),
    Option(
        "workflow_env",
        Path,
        "PATH",
        "The server's Python environment with NVTabular, which runs a workflow that can't be compiled.",
    ),
)

LABELLED_DATA = (
    Option("data", Path, "PATH", "Labelled Parquet data to score the model on: a file, a folder or a _file_list.txt."),
    Option("min_auc", float, "AUC", "Fail if the AUC on --data is lower."),
    names("label_columns", "A,B,...", "The columns of --data that hold the labels. Default: from _metadata.json."),
    DENSE_COLUMNS,
    KEY_COLUMNS,
)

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
NAME = Option("name", str, "NAME", "The model, where the repository has several.")
VERSION = REPOSITORY, NAME, Option("model_version", int, "N", "A version other than the one being served.")
URL = Option("url", str, "URL", "A live Triton: http://HOST:PORT or grpc://HOST:PORT, or https:// or grpcs:// for TLS.")
REPLICAS = Option(
    "url", list[str], "URL", "A live Triton to switch. Repeat it for replicas, which all go back if one fails."
)
RUNNER = choice("device", "cpu gpu", "cpu runs model.onnx; gpu runs the engine."), URL
LOAD_TIMEOUT = Option(
    "timeout",
    float,
    "SECONDS",
    "How long Triton may take to load, besides 20 seconds for each GB of tables.",
    300,
    least=0,
)

DYNAMIC_DUMP = Option(
    "allow_dynamic_dump", bool, None, "A patched HugeCTR dumped the dynamic tables, with all their keys.", False
)
CHECKPOINT_FILES = (
    Option("iteration", int, "N", "The snapshot to take. Default: the newest."),
    Option("graph", Path, "FILE", "The graph JSON."),
    Option("dense", Path, "FILE", "The dense weight file."),
    Option(
        "sparse",
        list[str],
        "PATH",
        "A table, collection dump or .npy file. Repeat it, in the graph's order. For an ONNX model, the real rows of "
        "a stand-in table, also as TABLE=PATH.",
    ),
    Option("ntp", Path, "FILE", "BatchNorm's .ntp.json file."),
    Option("train_script", Path, "FILE", "Run this training script or notebook to capture the graph."),
    Option("train_model", str, "MODEL", "Which model to take, by number or name, if --train-script builds several."),
    DYNAMIC_DUMP,
)
PS = Option("ps", Path, "FILE", "The ps.json of an old repository or of an HPS_TRT graph. Default: found.")
ONNX = (
    Option("min_table_size", str, "SIZE", "ONNX: a table of this size or more moves to HPS. Default: 1MB."),
    Option("max_bag_size", int, "N", "ONNX: the most keys in one bag, or in one row of a dimension of free length."),
    Option("inputs", Path, "IN.npz", "ONNX: a real request to check with, besides sampled ones.", flags=("--input",)),
)
SLOT_SIZES = Option(
    "slot_sizes",
    str,
    "SIZES",
    "The reader's slot_size_array: A,B,..., a file that holds it, or the word script to take the captured script's. "
    "Requests then carry per-slot ids.",
)
KEY_LAYOUT = (
    Option(
        "key_bits",
        Literal["32", "64"],
        "BITS",
        "32 or 64: the key width of an old single-file table.",
        parse=lambda text, _: int(text),
    ),
    numbers("nnz_per_slot", "N[,N...]", "Keys that each slot holds. Default: the graph's."),
)
ROWS = choice("rows", "fp32 fp16 int8", "How table rows are stored. fp16 takes half the room, int8 about a quarter.")
INSTANCES = Option("instances", int, "N", "Triton instances on each GPU. Default: as before, or 1.")
PLACEMENT = (
    Option("gpu_memory", str, "SIZE", "What the tables may take on each GPU, such as 20GB. Small ones are whole."),
    Option("hot_keys", Path, "DATA", "Sample requests, as Parquet, CSV or .npz. The busiest rows go on the GPU."),
)
KEY_COLUMNS = names("key_columns", "A,B,...", "One for each slot. Default: from _metadata.json.")
DECIMAL_MARK = Option(
    "decimal_mark", Literal["point", "comma"], None, "Of a CSV file's numbers. Default: point, if that is clear."
)

ENGINE = choice("engine", "auto required skip", "auto builds the engine where TensorRT and a GPU exist.")
PLUGIN_LIBRARY = Option("plugin_library", Path, "FILE", "The HPS_TRT library. Default: found or built.")
SERVE_ROOT = Option("serve_root", Path, "DIR", "Where the serving container will see the repository.")
WORKFLOW = (
    Option(
        "workflow_hash",
        Literal["cudf", "cudf-signed", "cudf-unsigned"],
        None,
        "The NVTabular workflow was fitted on a GPU, where its files don't settle that.",
    ),
    Option("workflow_env", Path, "PATH", "The server's NVTabular environment, for a workflow that isn't compiled."),
)

LABELLED_DATA = (
    Option("data", Path, "PATH", "Labelled Parquet: a file, a folder or a _file_list.txt."),
    Option("min_auc", float, "AUC", "Fail if the AUC on --data is lower."),
    names("label_columns", "A,B,...", "Default: from _metadata.json."),
    names("dense_columns", "A,B,...", "Default: from _metadata.json."),
    KEY_COLUMNS,
)

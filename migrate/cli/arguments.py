"""Arguments that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from migrate.errors import InputError


def option(*names: str, help: str, metavar: str | None = None, **more: Any) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, **more)


Json = Annotated[bool, option("--json", help="Print the result as JSON.")]
Repository = Annotated[Path, typer.Argument(metavar="REPO", help="The Triton model repository.")]
Checkpoint = Annotated[Path, typer.Argument(metavar="SOURCE", help="The checkpoint folder.")]
Source = Annotated[
    Path, typer.Argument(metavar="SOURCE", help="A checkpoint folder, or a repository for the hugectr backend.")
]
Name = Annotated[str | None, option(metavar="NAME", help="The model, where the repository has several.")]
ModelVersion = Annotated[int | None, option(metavar="N", help="A version other than the one being served.")]
Device = Annotated[Literal["cpu", "gpu"], option(help="cpu runs model.onnx; gpu runs the engine.")]
Url = Annotated[str | None, option("--url", metavar="URL", help="A live Triton: http://HOST:PORT or grpc://HOST:PORT.")]
LoadTimeout = Annotated[float, option(metavar="SECONDS", min=0, help="How long Triton may take to load.")]

Iteration = Annotated[int | None, option(metavar="N", help="The snapshot to take. Default: the latest.")]
Graph = Annotated[Path | None, option(metavar="FILE", help="The graph JSON.")]
Dense = Annotated[Path | None, option(metavar="FILE", help="The dense weight file.")]
Sparse = Annotated[
    list[str] | None,
    option(metavar="PATH", help="A table, collection dump or .npy file. Repeat it, in the graph's order."),
]
Ntp = Annotated[Path | None, option(metavar="FILE", help="BatchNorm's .ntp.json file.")]
Ps = Annotated[Path | None, option(metavar="FILE", help="An old repository's ps.json. Default: found.")]
TrainScript = Annotated[Path | None, option(metavar="FILE", help="Run this training script to capture the graph.")]

SlotSizes = Annotated[
    str | None,
    option(metavar="A,B,...", help="The reader's slot_size_array. Requests then carry per-slot ids."),
]
KeyBits = Annotated[
    Literal["32", "64"] | None, option(metavar="BITS", help="32 or 64: the key width of an old single-file table.")
]
NnzPerSlot = Annotated[str | None, option(metavar="N[,N...]", help="Keys that each slot holds. Default: the graph's.")]

Engine = Annotated[
    Literal["auto", "required", "skip"], option(help="auto builds the engine where TensorRT and a GPU exist.")
]
PluginLibrary = Annotated[Path | None, option(metavar="FILE", help="The HPS_TRT library. Default: found or built.")]
ServeRoot = Annotated[Path | None, option(metavar="DIR", help="Where the serving container will see the repository.")]

Data = Annotated[Path | None, option(metavar="PATH", help="Labelled Parquet: a file, a folder or a _file_list.txt.")]
MinAuc = Annotated[float | None, option(metavar="AUC", help="Fail if the AUC on --data is lower.")]
LabelColumns = Annotated[str | None, option(metavar="A,B,...", help="Default: from _metadata.json.")]
DenseColumns = Annotated[str | None, option(metavar="A,B,...", help="Default: from _metadata.json.")]
KeyColumns = Annotated[str | None, option(metavar="A,B,...", help="One for each slot. Default: from _metadata.json.")]


def function_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """A command's parameters as its public function takes them. One that wasn't given keeps the function's default."""
    values = {name: value for name, value in given.items() if name not in ("context", "as_json")}
    if "sparse" in values:
        values["sparse"] = table_paths(values["sparse"], given["context"].args)
    return {name: _parsed(name, value) for name, value in values.items() if value is not None}


def _parsed(name: str, value: Any) -> Any:
    if name in ("slot_sizes", "nnz_per_slot", "gpus", "batch_sizes", "concurrency"):
        return integers(value, "--" + name.replace("_", "-"))
    if name == "redis" or name.endswith("_columns"):
        return [word.strip() for word in value.split(",") if word.strip()]
    return int(value) if name == "key_bits" else value


def integers(text: str, flag: str) -> list[int]:
    """Numbers with commas or spaces between, as typed or as pasted from a Python list."""
    try:
        return [int(word) for word in re.split(r"\s*,\s*|\s+", text.strip().strip("[]()").strip().rstrip(","))]
    except ValueError:
        raise InputError(f"{flag} takes whole numbers with commas between, such as 7,20,3; found {text!r}.") from None


def table_paths(given: list[str] | None, extra: list[str]) -> list[str] | None:
    """--sparse may be repeated, or followed by several paths with commas or spaces between."""
    if extra and len(given or ()) != 1:
        raise InputError(f"Unexpected argument {extra[0]!r}. See --help.")
    if not given:
        return None
    paths = [part for text in [*given, *extra] for part in ([text] if Path(text).exists() else text.split(","))]
    by_number = sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path))
    if extra and paths == sorted(paths) != by_number:
        raise InputError(
            "The --sparse paths are in a shell wildcard's order, where 10 comes before 2. "
            "Give them in the graph's order, repeating --sparse if this one is right."
        )
    return paths

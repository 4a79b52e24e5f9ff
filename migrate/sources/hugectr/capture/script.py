"""From a training script to its graph."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from migrate.errors import InputError, os_errors_as
from migrate.sources.hugectr.capture.advice import advice
from migrate.sources.hugectr.capture.process import Run, run_child


@dataclass(frozen=True)
class Recording:
    graph: dict[str, Any]
    warnings: tuple[str, ...]


def record_script(
    script: Path,
    args: Sequence[str] = (),
    *,
    nodes: int = 1,
    timeout: float = 120,
    read_only: Sequence[Path] = (),
) -> Recording:
    """Run `script` with `args` against a stand-in for HugeCTR, as the first of `nodes` MPI processes.

    The script may not write in its own folder or in those of `read_only`.
    """
    if nodes < 1:
        raise InputError(f"Expected 1 or more nodes, found {nodes}.")
    if not 0 < timeout < math.inf:
        raise InputError(f"Expected a time limit of more than 0 seconds, found {timeout}.")
    if script.suffix.lower() == ".json":
        raise InputError(f"{script} is a graph, not a training script. Pass it to convert with --graph.")
    script = _checked(script)
    run = run_child(script, args, nodes, timeout, [script.parent, *read_only])
    models = [model for model in run.models if model["graph"]]
    if not models:
        raise InputError(_why_no_graph(script, run))

    model = _chosen(script, models)
    warnings = [*_ambiguous_paths(script, args), *run.warnings]
    if run.failure:
        warnings.append(f"The graph was kept, though the script stopped after building it. {run.failure}.")
    if any(_layers(other) != _layers(model) for other in models):
        warnings.append(f"The script builds several models. This is the one it saves, from {model['place']}.")
    warnings += advice(model, finished=run.failure is None)
    return Recording(model["graph"], tuple(dict.fromkeys(warnings)))


def _checked(script: Path) -> Path:
    with os_errors_as(InputError, "read the training script"):
        if script.exists() and not script.is_file():
            raise InputError(f"{script}: expected a Python script, and this is not a regular file.")
        script.open("rb").close()
    if script.suffix == ".ipynb":
        raise InputError(
            f"{script}: expected a Python script, found a notebook. Put the cells that build the model in a .py file."
        )
    return script.parent.resolve() / script.name


def _why_no_graph(script: Path, run: Run) -> str:
    if run.failure:
        reason = run.failure
    elif run.models:
        reason = f"{run.models[-1]['place']}: the script creates this model and ends without compile()"
    else:
        reason = f"{script}: it ended without creating a hugectr.Model. Does it need arguments?"
    message = f"No graph came out of the training script. {reason}{'' if reason[-1] in '.?' else '.'}"
    if run.stderr:
        message += "\nIts last messages were:\n" + textwrap.indent(run.stderr, "  ")
    return message


def _layers(model: dict[str, Any]) -> Any:
    return model["graph"]["layers"]


def _chosen(script: Path, models: list[dict[str, Any]]) -> dict[str, Any]:
    candidates = [model for model in models if model["saved_prefixes"] or model["dumps"]] or models
    if any(_layers(model) != _layers(candidates[0]) for model in candidates):
        places = "; ".join(dict.fromkeys(model["place"] for model in candidates))
        raise InputError(
            f"{script} builds {len(candidates)} models that differ ({places}), and nothing says which one "
            "the checkpoint belongs to. Capture a copy of the script that builds only that one."
        )
    chosen = candidates[-1]
    if any(model["saved_prefixes"] != chosen["saved_prefixes"] for model in candidates):
        chosen["graph"]["solver"].pop("snapshot_prefix", None)
    return chosen


def _ambiguous_paths(script: Path, args: Sequence[str]) -> Iterator[str]:
    for argument in args:
        name = argument.split("=")[-1]
        try:
            ambiguous = Path(name).is_file() and not Path(name).samefile(script.parent / name)
        except OSError:
            continue
        if ambiguous:
            yield (
                f"The argument {name!r} was read as {script.parent / name}, beside the script. "
                "For the file in the current directory, give its absolute path."
            )

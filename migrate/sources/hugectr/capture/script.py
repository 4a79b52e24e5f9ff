"""From a training script to its graph."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from migrate.common.reports import command_line
from migrate.common.text import listing
from migrate.errors import InputError, os_errors_as
from migrate.sources.hugectr.capture.advice import advice
from migrate.sources.hugectr.capture.choice import choose
from migrate.sources.hugectr.capture.notebook import Notebook, read_notebook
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
    model: int | str | None = None,
    model_flag: str = "--model",
    earlier: dict[str, Any] | None = None,
) -> Recording:
    """Run a script or notebook with `args` against a stand-in for HugeCTR, as the first of `nodes` MPI processes.

    It may not write in its own folder or in those of `read_only`. Of several models it takes `model`, a number or a
    name, or else the one that the graph `earlier` came from.
    """
    if nodes < 1:
        raise InputError(f"Expected 1 or more nodes, found {nodes}.")
    if not 0 < timeout < math.inf:
        raise InputError(f"Expected a time limit of more than 0 seconds, found {timeout}.")
    if script.suffix.lower() == ".json":
        raise InputError(f"{script} is a graph, not a training script. Pass it to convert with --graph.")
    script = _checked(script)
    notebook = read_notebook(script)
    run = run_child(script, notebook, args, nodes, timeout, [script.parent, *read_only])
    as_script = notebook is None or notebook.is_also_a_script
    models = [found for found in run.models if found["graph"] or found["problem"]]
    if not any(found["graph"] for found in models):
        raise InputError(_why_no_graph(script, run, models[0] if models else None, notebook))

    choice = None if model is None else str(model)
    chosen = choose(script, models, choice, earlier, model_flag, prefer_saved=as_script)
    if not chosen["graph"]:
        raise InputError(_why_no_graph(script, run, chosen, notebook))
    warnings = [*_ambiguous_paths(script, args), *run.warnings]
    if failure := chosen["problem"] or run.failure:
        warnings.append(f"The graph was kept, though the script stopped after building it. {failure}.")
    if choice is None and any(not other["graph"] or _layers(other) != _layers(chosen) for other in models):
        which = "of the last version" if earlier else "it saves"
        warnings.append(f"The script builds several models. This is the one {which}, from {chosen['place']}.")
    if notebook and notebook.ran_out_of_order:
        warnings.append("The notebook's cells were last run in another order. The graph is from top to bottom.")
    if notebook and notebook.never_run:
        warnings.append(
            "These cells are saved as not run, and the graph assumes that training ran them too: "
            f"{listing(map(str, notebook.never_run), 20)}. If it didn't, delete them from a copy of the notebook."
        )
    warnings += advice(chosen, finished=failure is None)
    if run.missing:
        warnings.append(
            f"These packages aren't installed, so calls to them did nothing: {listing(run.missing, 20)}. "
            "The graph uses no value from them."
        )
    return Recording(chosen["graph"], tuple(dict.fromkeys(warnings)))


def _checked(script: Path) -> Path:
    with os_errors_as(InputError, "read the training script"):
        if script.exists() and not script.is_file():
            raise InputError(f"{script}: expected a Python script or a notebook, and this is not a regular file.")
    return script.parent.resolve() / script.name


def _why_no_graph(script: Path, run: Run, lost: dict[str, Any] | None, notebook: Notebook | None) -> str:
    if lost:
        reason = lost["problem"]
    elif run.failure:
        reason = run.failure
    elif run.models:
        reason = f"{run.models[-1]['place']}: the script creates this model and ends without compile()"
    elif notebook:
        reason = f"{script}: no cell creates a hugectr.Model, or writes or starts a script that does"
    else:
        reason = f"{script}: it ended without creating a hugectr.Model. Does it need arguments, as in -- ARGS?"
    kind = "notebook" if notebook else "training script"
    message = f"No graph came out of the {kind}. {reason}{'' if reason[-1] in '.?' else '.'}"
    if not lost and run.skipped:
        message += f"\nThe first statement that was skipped is at {run.skipped[0]}."
    if not lost and run.missing:
        message += "".join(f"\nNo module named {name!r}. Install it if the model needs it." for name in run.missing)
    if run.stderr:
        message += "\nIts last messages were:\n" + textwrap.indent(run.stderr, "  ")
    if run.wants_arguments or (lost and lost.get("wants_arguments")):
        command = command_line("hps-migrate", "capture", script, "-o", "graph.json", "--", "ARGS")
        message += f"\nIf it needs the arguments of the training run, give them after --:\n  {command}"
    return message


def _layers(model: dict[str, Any]) -> Any:
    return model["graph"]["layers"]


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

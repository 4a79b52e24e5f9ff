"""Which of the models that a script or notebook builds is the one to capture."""

from pathlib import Path
from typing import Any

from migrate.common.text import counted
from migrate.errors import InputError

Model = dict[str, Any]
CHOICE_KEY = "captured_model"
"""In a graph that was chosen from several: the model's name. Its number changes as cells are added."""


def choose(
    script: Path, models: list[Model], choice: str | None, earlier: Model | None, flag: str, *, prefer_saved: bool
) -> Model:
    """`earlier` is the graph of the last version, whose choice holds unless the user makes another."""
    differ = not _are_alike(models)
    if choice is not None:
        matches = [model for number, model in enumerate(models, 1) if choice == str(number)]
        matches = matches or [model for model in models if choice in _names(model)]
        problem = f"has {'several models' if matches else 'no model'} called {choice!r}"
    elif earlier and CHOICE_KEY in earlier:
        matches = [model for model in models if _name(model) and _name(model) == earlier[CHOICE_KEY]]
        if not matches or not _are_alike(matches):
            matches = _like(earlier, matches or models)
        problem, differ = "has changed, and it isn't clear which model the last version came from", True
    else:
        saved = [model for model in models if model.get("saved_prefixes") or model.get("dumps")]
        matches = saved if saved and prefer_saved and all(model["graph"] for model in models) else models
        if earlier and not _are_alike(matches):
            matches = _like(earlier, matches)
        problem = f"builds {len(models)} models that differ, and nothing says which one the checkpoint belongs to"
        differ = differ and not (prefer_saved and _are_alike(saved))
    if not matches or not _are_alike(matches):
        lines = "".join(f"\n  {number}. {_described(script, model)}" for number, model in enumerate(models, 1))
        raise InputError(f"{script} {problem}:{lines}\nChoose one with {flag} NUMBER.")

    chosen = matches[-1]
    if graph := chosen["graph"]:
        if any(model["saved_prefixes"] != chosen["saved_prefixes"] for model in matches):
            graph["solver"].pop("snapshot_prefix", None)
        if differ:
            graph[CHOICE_KEY] = _name(chosen)
    return chosen


def _identity(graph: Model) -> Any:
    solver = graph.get("solver", {})
    return graph.get("layers"), solver.get("input_key_type"), solver.get("training_cache_tables")


def _are_alike(models: list[Model]) -> bool:
    """One that couldn't be captured is like no other."""
    graphs = [model["graph"] for model in models]
    return len(graphs) == 1 or all(graph and _identity(graph) == _identity(graphs[0]) for graph in graphs)


def _like(graph: Model, models: list[Model]) -> list[Model]:
    return [model for model in models if model["graph"] and _identity(model["graph"]) == _identity(graph)]


def _names(model: Model) -> list[str]:
    names = [model["command"], model["command"].partition(" ")[0], model.get("name"), *model.get("saved_prefixes", ())]
    return [name for name in names if name]


def _name(model: Model) -> str:
    return " ".join(filter(None, [model["command"], model.get("name")])) or "".join(_names(model)[:1])


def _described(script: Path, model: Model) -> str:
    place = (model["started_at"] or model["place"]).removeprefix(f"{script}, ")
    title = f"{_name(model)} ({place})" if _name(model) else place
    if not model["graph"]:
        return f"{title}: can't be captured. {model['problem']}"
    prefix = model["graph"]["solver"].get("snapshot_prefix")
    saved = f", snapshot prefix {prefix!r}" if prefix else ""
    return f"{title}: {counted(len(model['graph']['layers']), 'layer')}{saved}"

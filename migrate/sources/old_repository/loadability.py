"""Why a copied model or an ensemble won't load, as far as its files show. Nothing is imported or run."""

import ast
from collections.abc import Iterator
from pathlib import Path

from migrate.triton.ensembles import CHECKS, Models
from migrate.triton.models import TritonModel
from migrate.triton.python_imports import find_import, hugectr_import, parsed

_GONE = {
    "hps": "which only Merlin's images have, and its tables were not migrated",
    "nvtabular": "which is gone, and has no saved workflow to make a step from",
}


def ensemble_fault(ensemble: TritonModel, models: Models) -> str | None:
    faults = " ".join(dict.fromkeys(model_faults(ensemble, models)))
    return f"The ensemble {ensemble.name} can't load. {faults}" if faults else None


def model_faults(model: TritonModel, models: Models, callers: tuple[str, ...] = ()) -> Iterator[str]:
    """Its own, and those of every model that it calls."""
    if model.config_error or model.name in callers:
        yield model.config_error or f"{model.name} is a member of itself."
        return
    if not model.served:
        yield f"{model.name} has no version folder that its version_policy serves."
    if model.backend in _GONE:
        yield f"{model.name} is for the `{model.backend}` backend, {_GONE[model.backend]}."
    for folder in model.served.values() if model.backend == "python" else ():
        if fault := _python_fault(model.model_file(folder)):
            yield f"{fault} If it ran an NVTabular workflow, put the saved one in workflow/ there and convert again."
    for check in CHECKS:
        yield from check(model, models)
    for name in filter(models.__contains__, model.steps):
        yield from model_faults(models[name], models, (*callers, model.name))


def _python_fault(path: Path) -> str | None:
    if not path.is_file():
        return f"{path} is missing."
    if (tree := parsed(path)) is None:
        return f"{path} is not valid Python."
    if find_import(path, "nvtabular.inference.workflow.hugectr"):
        return f"{path} imports NVTabular's HugeCTR step, which ended with release 23.05."
    has_model = any(text in ast.unparse(tree) for text in ("TritonPythonModel", "import *"))
    return hugectr_import(path) or (None if has_model else f"{path} has no TritonPythonModel.")

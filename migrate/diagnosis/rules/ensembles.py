"""Ensembles whose steps don't fit together."""

from collections.abc import Callable, Iterator

from migrate.diagnosis.case import Case
from migrate.diagnosis.findings import Problem
from migrate.diagnosis.rules.base import Rules
from migrate.triton.ensembles import Models, batch_size_faults, missing_steps, shape_faults, type_faults, wiring_faults
from migrate.triton.models import TritonModel

rules = Rules()

_IN_ENSEMBLE = r"in ensemble (?P<ensemble>[^,\n]{1,200}),"


@rules.add("ensemble-step-missing", "error")
def ensemble_step_missing(case: Case) -> Iterator[Problem]:
    fix = "Add the model to the repository, or correct the step's model_name and model_version."
    # A server can have several repositories.
    for model in case.models if case.on_disk else ():
        yield from (Problem(model.name, fault, fix) for fault in missing_steps(model, case.live | case.on_disk))
    for hit in case.log.find(
        r"ensemble (?P<ensemble>[\w.-]{1,200}?) contains models that are not available",
        r"ensemble '(?P<ensemble>[^']+)' depends on '[^']+' whose required version",
    ):
        # Triton says the same of a step that is there, but whose configuration it refused.
        if not any(case.has_error(name) for name in hit.rest.replace(",", " ").replace(":", " ").split()):
            cause = "A model or version that it needs is not available."
            yield Problem(hit.word("ensemble"), cause, fix, evidence=hit.quote)


def _add(rule: str, check: Callable[[TritonModel, Models], Iterator[str]], fix: str, logged: str, *logs: str) -> None:
    """A check of the files, and the messages with which Triton reports the same."""

    @rules.add(rule, "error")
    def problems(case: Case) -> Iterator[Problem]:
        known = {model.name: model for model in case.models}
        yield from (Problem(model.name, fault, fix) for model in case.models for fault in check(model, known))
        yield from (Problem(hit.word("ensemble"), logged, fix, evidence=hit.quote) for hit in case.log.find(*logs))


_add(
    "ensemble-wiring",
    wiring_faults,
    "In input_map and output_map, a key is the step's own tensor name, and a value is the ensemble's.",
    "Its steps are not connected properly.",
    _IN_ENSEMBLE + r"[^\n]{1,400}? (?:non-existing (?:in|out)put|is not mapped to any|mapped to (?:multiple|the))",
    r"for ensemble '?(?P<ensemble>[^'\n]{1,200})' is not (?:used|written)",
    r"(?:is unused in|only once for) ensemble '(?P<ensemble>[^']+)'",
)
_add(
    "ensemble-type",
    type_faults,
    "Declare one type at both ends, or add a step that converts. Triton never casts.",
    "Two steps give one tensor different types.",
    _IN_ENSEMBLE + r"[^\n]{1,300}? inconsistent data type",
)
_add(
    "ensemble-shape",
    shape_faults,
    "Make the dims agree. A model with a max_batch_size above 0 leaves the batch dimension out of its dims.",
    "Two steps give one tensor different shapes.",
    _IN_ENSEMBLE + r"[^\n]{1,300}? inconsistent shape",
)
_add(
    "ensemble-batch-size",
    batch_size_faults,
    "Lower the ensemble's max_batch_size to the smallest of its steps', or raise the step's.",
    "It takes larger batches than one of its steps.",
    r"ensemble (?P<ensemble>[\w.-]{1,200}?) allows maximum batch size",
)

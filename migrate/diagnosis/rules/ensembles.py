"""Ensembles whose steps don't fit together."""

from collections.abc import Callable, Iterator

from migrate.diagnosis.case import Case
from migrate.diagnosis.findings import Problem
from migrate.diagnosis.log import Hit
from migrate.diagnosis.rules.base import Rules
from migrate.triton import ensembles
from migrate.triton.models import TritonModel

rules = Rules()

_IN_ENSEMBLE = r"in ensemble (?P<ensemble>[^,\n]{1,200}),"


@rules.add("ensemble-step-missing", "error")
def ensemble_step_missing(case: Case) -> Iterator[Problem]:
    fix = "Add the model to the repository, or correct the step's model_name and model_version."
    # A server can have several repositories.
    yield from _in_files(case, ensembles.missing_steps, fix, case.live | case.on_disk) if case.on_disk else ()
    for hit in case.log.find(
        r"ensemble (?P<ensemble>[\w.-]{1,200}?) contains models that are not available",
        r"ensemble '(?P<ensemble>[^']+)' depends on '[^']+' whose required version",
    ):
        # Triton says the same of a step that is there, but whose configuration it refused.
        if not any(case.has_error(name) for name in hit.rest.replace(",", " ").replace(":", " ").split()):
            cause = "A model or version that it needs is not available."
            yield Problem(_ensemble(hit), cause, fix, evidence=hit.quote)


@rules.add("ensemble-wiring", "error")
def ensemble_wiring(case: Case) -> Iterator[Problem]:
    fix = "In input_map and output_map, a key is the step's own tensor name, and a value is the ensemble's."
    yield from _in_files(case, ensembles.wiring_faults, fix)
    for hit in case.log.find(
        _IN_ENSEMBLE + r"[^\n]{1,400}? (?:non-existing (?:in|out)put|is not mapped to any|mapped to (?:multiple|the))",
        r"for ensemble '?(?P<ensemble>[^'\n]{1,200})' is not (?:used|written)",
        r"(?:is unused in|only once for) ensemble '(?P<ensemble>[^']+)'",
    ):
        yield Problem(_ensemble(hit), "Its steps are not connected properly.", fix, evidence=hit.quote)


@rules.add("ensemble-type", "error")
def ensemble_type(case: Case) -> Iterator[Problem]:
    fix = "Declare one type at both ends, or add a step that converts. Triton never casts."
    yield from _in_files(case, ensembles.type_faults, fix)
    for hit in case.log.find(_IN_ENSEMBLE + r"[^\n]{1,300}? inconsistent data type"):
        yield Problem(_ensemble(hit), "Two steps give one tensor different types.", fix, evidence=hit.quote)


@rules.add("ensemble-shape", "error")
def ensemble_shape(case: Case) -> Iterator[Problem]:
    fix = "Make the dims agree. A model with a max_batch_size above 0 leaves the batch dimension out of its dims."
    yield from _in_files(case, ensembles.shape_faults, fix)
    for hit in case.log.find(_IN_ENSEMBLE + r"[^\n]{1,300}? inconsistent shape"):
        yield Problem(_ensemble(hit), "Two steps give one tensor different shapes.", fix, evidence=hit.quote)


@rules.add("ensemble-batch-size", "error")
def ensemble_batch_size(case: Case) -> Iterator[Problem]:
    fix = "Lower the ensemble's max_batch_size to the smallest of its steps', or raise the step's."
    yield from _in_files(case, ensembles.batch_size_faults, fix)
    for hit in case.log.find(r"ensemble (?P<ensemble>[\w.-]{1,200}?) allows maximum batch size"):
        yield Problem(_ensemble(hit), "It takes larger batches than one of its steps.", fix, evidence=hit.quote)


def _ensemble(hit: Hit) -> str:
    return hit.word("ensemble")


def _in_files(
    case: Case,
    check: Callable[[TritonModel, ensembles.Models], Iterator[str]],
    fix: str,
    known: ensembles.Models | None = None,
) -> Iterator[Problem]:
    known = known or {model.name: model for model in case.models}
    return (Problem(model.name, fault, fix) for model in case.models for fault in check(model, known))

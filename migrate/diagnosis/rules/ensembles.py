"""Ensembles whose steps don't fit together."""

from collections.abc import Callable, Iterator

from migrate.diagnosis import advice
from migrate.diagnosis.case import Case
from migrate.diagnosis.findings import Problem
from migrate.diagnosis.rules.base import Rules
from migrate.triton.ensembles import Models, batch_size_faults, missing_steps, shape_faults, type_faults, wiring_faults
from migrate.triton.models import TritonModel

rules = Rules()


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


def _add(rule: str, check: Callable[[TritonModel, Models], Iterator[str]], fix: str) -> None:
    @rules.add(rule, "error")
    def problems(case: Case) -> Iterator[Problem]:
        known = {model.name: model for model in case.models}
        yield from (Problem(model.name, fault, fix) for model in case.models for fault in check(model, known))


_add("ensemble-wiring", wiring_faults, advice.CORRECT_MAPS)
_add("ensemble-type", type_faults, advice.ALIGN_TYPES)
_add("ensemble-shape", shape_faults, advice.ALIGN_DIMS)
_add("ensemble-batch-size", batch_size_faults, advice.ALIGN_BATCHES)

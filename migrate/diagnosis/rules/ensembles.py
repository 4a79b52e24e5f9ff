"""Ensembles whose steps don't fit together. These repeat Triton's own checks, all at once."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from migrate.common.text import listing
from migrate.diagnosis.case import Case
from migrate.diagnosis.findings import Problem
from migrate.diagnosis.log import Hit
from migrate.diagnosis.models import TritonModel, type_name
from migrate.diagnosis.rules.base import Rules

rules = Rules()

_IN_ENSEMBLE = r"in ensemble (?P<ensemble>[^,\n]{1,200}),"


@dataclass(frozen=True)
class _End:
    """One model's declaration of an ensemble's tensor."""

    model: TritonModel
    tensor: Any
    dims: list[int]

    @property
    def shape(self) -> list[int]:
        return [-1, *self.dims] if self.model.config.max_batch_size > 0 else self.dims

    def __str__(self) -> str:
        return f"{self.tensor.name} of {self.model.name}"


@rules.add("ensemble-step-missing", "error")
def ensemble_step_missing(case: Case) -> Iterator[Problem]:
    fix = "Add the model to the repository, or correct the step's model_name and model_version."
    for ensemble in case.models if case.on_disk else ():
        for step in ensemble.config.ensemble_scheduling.step:
            name, number = step.model_name, step.model_version
            member = case.on_disk.get(name)
            # A server can have several repositories.
            if member is None and name not in case.live:
                yield Problem(ensemble.name, f"Its step {name!r} is not in the repository.", fix)
            elif member and member.served and number > 0 and number not in member.served:
                cause = f"It asks for version {number} of {name}, which serves only {listing(member.served)}."
                yield Problem(ensemble.name, cause, fix)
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
    for ensemble in case.models:
        for fault in (*_mapping_faults(case, ensemble), *_flow_faults(ensemble)):
            yield Problem(ensemble.name, fault, fix)
    for hit in case.log.find(
        _IN_ENSEMBLE + r"[^\n]{1,400}? (?:non-existing (?:in|out)put|is not mapped to any|mapped to (?:multiple|the))",
        r"for ensemble '?(?P<ensemble>[^'\n]{1,200})' is not (?:used|written)",
        r"(?:is unused in|only once for) ensemble '(?P<ensemble>[^']+)'",
    ):
        yield Problem(_ensemble(hit), "Its steps are not connected properly.", fix, evidence=hit.quote)


@rules.add("ensemble-type", "error")
def ensemble_type(case: Case) -> Iterator[Problem]:
    fix = "Declare one type at both ends, or add a step that converts. Triton never casts."
    for ensemble, name, one, other in _joints(case):
        if one.tensor.data_type != other.tensor.data_type:
            first, second = type_name(one.tensor.data_type), type_name(other.tensor.data_type)
            yield Problem(ensemble.name, f"Its tensor {name!r} is {first} as {one}, and {second} as {other}.", fix)
    for hit in case.log.find(_IN_ENSEMBLE + r"[^\n]{1,300}? inconsistent data type"):
        yield Problem(_ensemble(hit), "Two steps give one tensor different types.", fix, evidence=hit.quote)


@rules.add("ensemble-shape", "error")
def ensemble_shape(case: Case) -> Iterator[Problem]:
    fix = "Make the dims agree. A model with a max_batch_size above 0 leaves the batch dimension out of its dims."
    for ensemble, name, one, other in _joints(case):
        if not (_agree(one.dims, other.dims) or _agree(one.shape, other.shape)):
            cause = f"Its tensor {name!r} is {one.shape} as {one}, and {other.shape} as {other}."
            yield Problem(ensemble.name, cause, fix)
    for hit in case.log.find(_IN_ENSEMBLE + r"[^\n]{1,300}? inconsistent shape"):
        yield Problem(_ensemble(hit), "Two steps give one tensor different shapes.", fix, evidence=hit.quote)


@rules.add("ensemble-batch-size", "error")
def ensemble_batch_size(case: Case) -> Iterator[Problem]:
    fix = "Lower the ensemble's max_batch_size to the smallest of its steps', or raise the step's."
    for ensemble in case.models:
        for _, member in _members(case, ensemble):
            if 0 < (own := member.config.max_batch_size) < (allowed := ensemble.config.max_batch_size):
                cause = f"It takes batches of {allowed:,}, and its step {member.name} only {own:,}."
                yield Problem(ensemble.name, cause, fix)
    for hit in case.log.find(r"ensemble (?P<ensemble>[\w.-]{1,200}?) allows maximum batch size"):
        yield Problem(_ensemble(hit), "It takes larger batches than one of its steps.", fix, evidence=hit.quote)


def _ensemble(hit: Hit) -> str:
    return hit.word("ensemble")


def _members(case: Case, ensemble: TritonModel) -> Iterator[tuple[Any, TritonModel]]:
    known = {model.name: model for model in case.models}
    steps = ensemble.config.ensemble_scheduling.step
    return ((step, known[step.model_name]) for step in steps if step.model_name in known)


def _mapping_faults(case: Case, ensemble: TritonModel) -> Iterator[str]:
    for step, member in _members(case, ensemble):
        sides = ("input", step.input_map, member.config.input), ("output", step.output_map, member.config.output)
        for side, mapped, declared in sides:
            # A backend fills in the tensors of a model that declares none.
            names = [tensor.name for tensor in declared]
            for key in sorted(set(mapped) - set(names)) if names else ():
                yield f"It maps the {side} {key!r} of {member.name}, which has only {listing(names)}."
        for tensor in member.config.input:
            if tensor.name not in step.input_map and not tensor.optional:
                yield f"Nothing feeds the input {tensor.name!r} of {member.name}."


def _flow_faults(ensemble: TritonModel) -> Iterator[str]:
    steps = list(ensemble.config.ensemble_scheduling.step)
    if not steps:
        return
    inputs, outputs = ({tensor.name for tensor in side} for side in (ensemble.config.input, ensemble.config.output))
    read = {name for step in steps for name in step.input_map.values()}
    written = Counter(name for step in steps for name in step.output_map.values())
    unwritten = sorted((read | outputs) - inputs - set(written))
    yield from (f"No step writes its tensor {name!r}." for name in unwritten)
    yield from (f"No step reads its tensor {name!r}." for name in sorted((inputs | set(written)) - read - outputs))
    yield from (
        f"Its tensor {name!r} is written {count} times." for name, count in sorted(written.items()) if count > 1
    )

    ready = inputs | set(unwritten)
    while runnable := [step for step in steps if set(step.input_map.values()) <= ready]:
        ready |= {name for step in runnable for name in step.output_map.values()}
        steps = [step for step in steps if step not in runnable]
    if steps:
        yield f"Its steps wait for each other in a circle: {listing(step.model_name for step in steps)}."


def _joints(case: Case) -> Iterator[tuple[TritonModel, str, _End, _End]]:
    """Each later declaration of a tensor, with the first."""
    for ensemble in (model for model in case.models if model.steps):
        first = {
            tensor.name: _End(
                ensemble, tensor, list(tensor.reshape.shape if tensor.HasField("reshape") else tensor.dims)
            )
            for tensor in (*ensemble.config.input, *ensemble.config.output)
        }
        for step, member in _members(case, ensemble):
            for mapped, declared in (step.input_map, member.config.input), (step.output_map, member.config.output):
                for tensor in (tensor for tensor in declared if tensor.name in mapped):
                    end, name = _End(member, tensor, list(tensor.dims)), mapped[tensor.name]
                    if first.setdefault(name, end) is not end and tensor.data_type and tensor.dims:
                        yield ensemble, name, first[name], end


def _agree(one: list[int], other: list[int]) -> bool:
    return len(one) == len(other) and all(-1 in (a, b) or a == b for a, b in zip(one, other, strict=True))

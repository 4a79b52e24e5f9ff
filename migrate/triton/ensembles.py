"""Triton's own checks of an ensemble, all at once. Each takes the repository's usable models by name."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from migrate.common.text import listing
from migrate.triton.models import TritonModel, type_name

Models = Mapping[str, TritonModel]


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


def missing_steps(ensemble: TritonModel, models: Models) -> Iterator[str]:
    for step in ensemble.config.ensemble_scheduling.step:
        name, number = step.model_name, step.model_version
        if (member := models.get(name)) is None:
            yield f"It needs the model {name!r}, which is not in the repository."
        elif member.served and number > 0 and number not in member.served:
            yield f"It asks for version {number} of {name}, which serves only {listing(member.served)}."


def wiring_faults(ensemble: TritonModel, models: Models) -> Iterator[str]:
    for step, member in _members(ensemble, models):
        sides = ("input", step.input_map, member.config.input), ("output", step.output_map, member.config.output)
        for side, mapped, declared in sides:
            # A backend fills in the tensors of a model that declares none.
            names = [tensor.name for tensor in declared]
            for key in sorted(set(mapped) - set(names)) if names else ():
                yield f"It maps the {side} {key!r} of {member.name}, which has only {listing(names)}."
        for tensor in member.config.input:
            if tensor.name not in step.input_map and not tensor.optional:
                yield f"Nothing feeds the input {tensor.name!r} of {member.name}."
    yield from _flow_faults(ensemble)


def type_faults(ensemble: TritonModel, models: Models) -> Iterator[str]:
    for name, one, other in _joints(ensemble, models):
        if (first := type_name(one.tensor.data_type)) != (second := type_name(other.tensor.data_type)):
            yield (
                f"Its tensor {name!r} is {first} in {one.model.name} and {second} in {other.model.name}. "
                f"An ensemble casts nothing, so it can't be {second} as {other}."
            )


def shape_faults(ensemble: TritonModel, models: Models) -> Iterator[str]:
    for name, one, other in _joints(ensemble, models):
        if not (_agree(one.dims, other.dims) or _agree(one.shape, other.shape)):
            yield f"Its tensor {name!r} is {one.shape} as {one}, and {other.shape} as {other}."


def batch_size_faults(ensemble: TritonModel, models: Models) -> Iterator[str]:
    for _, member in _members(ensemble, models):
        if 0 < (own := member.config.max_batch_size) < (allowed := ensemble.config.max_batch_size):
            yield f"It takes batches of {allowed:,}, and its step {member.name} only {own:,}."


CHECKS = (missing_steps, wiring_faults, type_faults, shape_faults, batch_size_faults)


def _members(ensemble: TritonModel, models: Models) -> Iterator[tuple[Any, TritonModel]]:
    steps = ensemble.config.ensemble_scheduling.step
    return ((step, models[step.model_name]) for step in steps if step.model_name in models)


def _joints(ensemble: TritonModel, models: Models) -> Iterator[tuple[str, _End, _End]]:
    """Each later declaration of a tensor, with the first."""
    first = {
        tensor.name: _End(ensemble, tensor, list(tensor.reshape.shape if tensor.HasField("reshape") else tensor.dims))
        for tensor in (*ensemble.config.input, *ensemble.config.output)
    }
    for step, member in _members(ensemble, models):
        for mapped, declared in (step.input_map, member.config.input), (step.output_map, member.config.output):
            for tensor in (tensor for tensor in declared if tensor.name in mapped):
                end, name = _End(member, tensor, list(tensor.dims)), mapped[tensor.name]
                if first.setdefault(name, end) is not end and tensor.data_type and tensor.dims:
                    yield name, first[name], end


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


def _agree(one: list[int], other: list[int]) -> bool:
    return len(one) == len(other) and all(-1 in (a, b) or a == b for a, b in zip(one, other, strict=True))

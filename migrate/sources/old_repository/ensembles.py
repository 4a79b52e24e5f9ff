"""The ensembles that join a workflow step to a migrated model."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from migrate.common.files import StrPath, absolute
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.repository.followers import adapter_folder
from migrate.repository.versions import DIRECT_SUFFIX, Version, converted_names, open_version, versions_of
from migrate.sources.old_repository.standalone.old_protocol import INPUTS, SCORES
from migrate.sources.old_repository.workflow.step_config import fed_models, is_workflow_step
from migrate.triton.config import ModelConfig
from migrate.triton.ensembles import Models
from migrate.triton.models import TritonModel, read_folders


@dataclass(frozen=True)
class Ensemble:
    """One that does no more than run a workflow step and score what that makes."""

    name: str
    config: ModelConfig
    step: str
    columns: dict[str, str]
    """The ensemble's name for each input of the step."""
    output: str


def steps_feeding(model: str, others: Models, *, is_alone: bool) -> list[str]:
    """A step that no ensemble uses is called by clients, which then call the repository's one old model."""
    fed = {name: fed_models(name, others) for name, other in others.items() if is_workflow_step(other)}
    return [name for name, models in fed.items() if model in models or (is_alone and not models)]


def steps_of(version: Version, repository: Path | None = None) -> list[str]:
    """The workflow steps in front of a converted model, whether or not they are paired with it."""
    if (adapter := adapter_folder(version, repository)) is None:
        return []
    models, record = read_folders(adapter.parent), version.manifest.workflow
    adapters = [name for name in models if name + DIRECT_SUFFIX in models]
    found = steps_feeding(adapter.name, models, is_alone=len(adapters) == 1)
    return sorted({*found, *([record.step] if record and record.step in models else ())})


def other_members(version: Version) -> list[str]:
    """The models that share an ensemble with its workflow step, such as those that prepare columns or adjust scores."""
    steps, models = set(steps_of(version)), read_folders(version.repository).values()
    members = {name for model in models if steps.intersection(model.steps) for name in model.steps}
    return sorted(members - steps - {version.name, version.name.removesuffix(DIRECT_SUFFIX)})


def ensembles_of(version: Version) -> list[Ensemble]:
    adapter, steps = adapter_folder(version), steps_of(version)
    if adapter is None or not steps:
        return []
    models = read_folders(version.repository).values()
    return [found for model in models for step in steps if (found := _as_ensemble(model, step, adapter.name))]


def open_model(repository: StrPath, name: str | None, number: int | None = None) -> tuple[Version, Ensemble | None]:
    """As `open_version`, but `name` may also be an ensemble's."""
    root = absolute(repository)
    names = converted_names(root)
    if name is None or Path(name).name != name or name in names or not TritonModel.read(root / name).steps:
        return open_version(root, name, number), None
    for converted in names:
        for ensemble in ensembles_of(versions_of(root, converted)[-1]):
            if ensemble.name == name:
                return open_version(root, converted, number), ensemble
    raise InputError(
        f"The ensemble {name} is not just an NVTabular workflow in front of a converted model, so hps-migrate can't "
        f"tell what it should answer. The converted models are: {listing(names)}."
    )


def routed(config: ModelConfig, step: str, adapter: str) -> ModelConfig:
    """A copy that asks the step for the scores, wherever it passed the step's outputs on to the adapter.

    A call that names a version of the adapter stays, since it gets that version or an error.
    """
    config = copy.deepcopy(config)
    members = config.ensemble_scheduling.step
    for first, second in list(_links(config, step, adapter)):
        if second.model_version <= 0:
            (result,) = second.output_map.values()
            second.CopyFrom(first)
            second.model_version = -1
            second.output_map.clear()
            second.output_map[SCORES] = result
    read = {*(name for each in members for name in each.input_map.values()), *(each.name for each in config.output)}
    for member in [each for each in members if each.model_name == step]:
        for output in [output for output, name in member.output_map.items() if name not in read]:
            del member.output_map[output]
        if not member.output_map:
            members.remove(member)
    return config


def could_mix_days(config: ModelConfig, step: str, adapter: str) -> bool:
    """Whether the step and the adapter each choose a version for themselves, in one request."""
    members = config.ensemble_scheduling.step
    makes_ids = any(each.model_name == step and SCORES not in each.output_map for each in members)
    return makes_ids and any(each.model_name == adapter and each.model_version <= 0 for each in members)


def _links(config: ModelConfig, step: str, adapter: str) -> Iterator[tuple[Any, Any]]:
    members = config.ensemble_scheduling.step
    for first in (each for each in members if each.model_name == step):
        for second in (each for each in members if each.model_name == adapter and len(each.output_map) == 1):
            if all(first.output_map.get(name, "") == second.input_map.get(name) for name in INPUTS):
                yield first, second


def _as_ensemble(model: TritonModel, step: str, adapter: str) -> Ensemble | None:
    config = model.config
    scoring = [
        *((first, *second.output_map.values()) for first, second in _links(config, step, adapter)),
        *((each, each.output_map[SCORES]) for each in config.ensemble_scheduling.step if SCORES in each.output_map),
    ]
    inputs, outputs = ({tensor.name for tensor in side} for side in (config.input, config.output))
    for member, result in scoring:
        if member.model_name == step and result in outputs and set(member.input_map.values()) == inputs:
            return Ensemble(model.name, config, step, dict(member.input_map), result)
    return None

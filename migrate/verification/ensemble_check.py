"""Checks the way that an ensemble's clients take: raw columns, the workflow, the offsets and the model."""

import re
from collections.abc import Mapping

from numpy.typing import ArrayLike

from migrate.common.arrays import Tensors, row_count, take_rows
from migrate.errors import CheckError, InputError
from migrate.repository.followers import adapter_folder
from migrate.repository.versions import Version, served_version
from migrate.runners.base import Runner, predict_in_batches
from migrate.sources.base import SourceModel
from migrate.sources.kinds import reload_source
from migrate.sources.old_repository.ensembles import Ensemble, steps_of
from migrate.sources.old_repository.loadability import ensemble_fault
from migrate.sources.old_repository.old_request import OldRequest, is_old_request
from migrate.sources.old_repository.raw_request import RawRequest, Workflow
from migrate.triton.client import TritonError
from migrate.triton.models import read_folders
from migrate.verification.comparison import Comparison, compare
from migrate.verification.probe import Batch
from migrate.verification.stored_reference import stored_reference

_UNSCORABLE = re.compile("NaN or infinity|dense values, and the model takes|rows of the request's|can't be a key")
"""What a sound workflow may say of made-up values."""


class Replies:
    """A runner that gives out what an ensemble has answered, a batch at a time."""

    def __init__(self, request: RawRequest, url: str) -> None:
        self.description = f"{request.name} on Triton at {url}"
        self._outputs, self._given = request.outputs_of(request.send(url, None)), 0

    def predict(self, inputs: Tensors) -> Tensors:
        start, self._given = self._given, self._given + row_count(inputs)
        return take_rows(self._outputs, start, self._given)

    def close(self) -> None:
        pass


def problems_of(version: Version) -> tuple[str, ...]:
    """Those that `convert` recorded, and the ensembles in front of the model that can't load as their files are now."""
    if (adapter := adapter_folder(version)) is None:
        return version.manifest.problems
    models, members = read_folders(version.repository), {version.name, adapter.name, *steps_of(version)}
    faults = (ensemble_fault(model, models) for model in models.values() if members.intersection(model.steps))
    return (*version.manifest.problems, *filter(None, faults))


def workflow_of(version: Version, ensemble: Ensemble) -> Workflow:
    models = read_folders(version.repository)
    fault = ensemble_fault(models[ensemble.name], models)
    if fault or (workflow := Workflow.of(version, ensemble.step)) is None:
        raise CheckError(fault or f"{ensemble.step} has no version to serve.")
    return workflow


def translated(
    arrays: Mapping[str, ArrayLike], version: Version, ensemble: Ensemble | None, url: str | None
) -> OldRequest | None:
    """None for a request that the converted model takes as it is."""
    if ensemble is None:
        return OldRequest(arrays, version) if is_old_request(arrays, version) else None
    check_served(version, url)
    return RawRequest(arrays, workflow_of(version, ensemble), ensemble, url)


def as_clients_ask(request: OldRequest | None, runner: Runner, url: str | None) -> Runner:
    """With a server, raw columns go to the ensemble, and not to the model behind it."""
    return Replies(request, url) if url and isinstance(request, RawRequest) else runner


def compare_workflow(
    workflow: Workflow, model: SourceModel | None, runner: Runner, notes: list[str], tolerance: float | None = None
) -> Comparison | None:
    """For a compiled workflow, on this machine. `model` is the checkpoint, if that is still there."""
    version, sample = workflow.version, workflow.sample()
    if sample is None:
        notes.append(f"{workflow} wasn't checked, since no sampled request gave values that the model takes.")
        return None
    if model is None:
        notes.append(f"{workflow} runs. With no checkpoint, only the checksums of its files vouch for its answers.")
        return None
    inputs = workflow.request(sample).inputs
    with stored_reference(version, model) as reference:
        batch = Batch(inputs, reference.predict(inputs))
    return through(workflow, compare(version, runner, [batch], reference.description, tolerance=tolerance))


def compare_chain(
    version: Version,
    ensemble: Ensemble | None,
    runner: Runner,
    url: str | None,
    tolerance: float | None,
    notes: list[str],
) -> Comparison | None:
    """With sampled raw columns. What can't be checked is refused if the user named `ensemble`, and else noted."""
    if ensemble and url:
        check_served(version, url)
        return compare_sampled(workflow_of(version, ensemble), ensemble, runner, url, tolerance)
    if (workflow := workflow_of(version, ensemble) if ensemble else Workflow.of(version)) is None:
        return None
    if url:
        notes.append(f"The workflow, {workflow}, wasn't checked on the server. Give its ensemble as --name.")
    elif workflow.compiled is None and not ensemble:
        notes.append(
            f"The workflow, {workflow}, needs NVTabular and wasn't checked. Give --url and its ensemble's --name."
        )
    else:
        return compare_workflow(workflow, reload_source(version, allow_dynamic_dump=True), runner, notes, tolerance)
    return None


def compare_sampled(
    workflow: Workflow, ensemble: Ensemble, runner: Runner, url: str, tolerance: float | None = None
) -> Comparison | None:
    """The ensemble's reply against `runner`, the model alone. None if the request that had to be made up is no good."""
    try:
        request = RawRequest.sampled(workflow, ensemble, url)
    except (InputError, TritonError) as error:
        if workflow.compiled is None and _UNSCORABLE.search(str(error)):
            return None
        raise
    if request is None:
        return None
    version = workflow.version
    expected = predict_in_batches(runner, request.inputs, version.manifest.batch_rows)
    against = f"{workflow} and {version}, each run by itself"
    return compare(version, Replies(request, url), [Batch(request.inputs, expected)], against, tolerance=tolerance)


def through(workflow: Workflow, comparison: Comparison) -> Comparison:
    return comparison.model_copy(update={"runner": f"raw columns through {workflow} and {comparison.runner}"})


def check_served(version: Version, url: str | None) -> None:
    if url and version != served_version(version.repository, version.name):
        raise InputError(f"An ensemble answers with the version being served, so --url can't reach {version}.")

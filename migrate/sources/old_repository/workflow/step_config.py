"""A workflow step among a repository's models, and its config.pbtxt."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from tritonclient.grpc import model_config_pb2 as pb

from migrate.common.files import StrPath, absolute
from migrate.common.paths import check_utf8
from migrate.common.schema import Schema, parse
from migrate.options import WorkflowHash
from migrate.repository.followers import ADAPTER_FILE
from migrate.sources.old_repository.standalone.nvtabular_step import WORKFLOW_FOLDER
from migrate.sources.old_repository.standalone.old_protocol import INPUTS
from migrate.sources.old_repository.workflow.columns import LENGTHS_SUFFIX
from migrate.triton.config import ModelConfig
from migrate.triton.models import TritonModel, version_folders

_ENVIRONMENT = "EXECUTION_ENV_PATH"


class StepOptions(Schema):
    workflow_hash: WorkflowHash | None = None
    workflow_env: str | None = None
    """A path on the server, for a step that needs NVTabular."""


def step_options(workflow_hash: str | None, workflow_env: StrPath | None) -> StepOptions:
    """A relative path is made absolute, unless it starts with Triton's $$TRITON_MODEL_DIRECTORY."""
    check_utf8(workflow_env, "a model's settings")
    if workflow_env is not None and not str(workflow_env).startswith("$$"):
        workflow_env = absolute(workflow_env)
    given = {"workflow_hash": workflow_hash, "workflow_env": workflow_env and str(workflow_env)}
    return parse(StepOptions, given, "Bad options", lambda field: "--" + field.replace("_", "-"))


def workflow_versions(step: Path) -> dict[int, Path]:
    """The version folders that hold a saved workflow."""
    return {
        number: folder
        for number, folder in version_folders(step).items()
        if all((folder / WORKFLOW_FOLDER / name).is_file() for name in ("workflow.pkl", "metadata.json"))
    }


def is_workflow_step(model: TritonModel) -> bool:
    if not set(INPUTS) <= {tensor.name for tensor in model.config.output}:
        return False
    return model.folder is not None and bool(workflow_versions(model.folder))


def fed_models(step: str, others: Mapping[str, TritonModel]) -> set[str]:
    """Those that take its CATCOLUMN in any ensemble, as it is or from a member that passes it on."""
    fed = set()
    for ensemble in others.values():
        steps = ensemble.config.ensemble_scheduling.step
        made = {each.output_map.get("CATCOLUMN") for each in steps if each.model_name == step} - {None}
        between = [each for each in steps if _may_pass_keys_on(others.get(each.model_name))]
        for _ in between:
            takers = [each for each in between if made.intersection(each.input_map.values())]
            made.update(tensor for each in takers for tensor in each.output_map.values())
        fed |= {each.model_name for each in steps if each.input_map.get("CATCOLUMN") in made}
    return fed


def _may_pass_keys_on(model: TritonModel | None) -> bool:
    """A HugeCTR model doesn't, and is either not among the others or an adapter. Another step makes its own."""
    return bool(model and model.folder and not (model.folder / ADAPTER_FILE).is_file() and not is_workflow_step(model))


def adapt_config(config: ModelConfig, *, needs_nvtabular: bool, environment: str | None = None) -> None:
    """Changes an exported step's config for the new step. `environment` is for one that needs NVTabular."""
    config.backend = "python"
    config.ClearField("platform")
    config.ClearField("default_model_filename")
    config.parameters.pop("python_module", None)
    if not config.instance_group:
        config.instance_group.add(kind=pb.ModelInstanceGroup.KIND_CPU)
    if config.max_batch_size and not config.WhichOneof("scheduling_choice"):
        config.dynamic_batching.SetInParent()
    if not needs_nvtabular:
        config.parameters.pop(_ENVIRONMENT, None)
    elif environment:
        config.parameters[_ENVIRONMENT].string_value = environment


def has_environment(config: ModelConfig) -> bool:
    return _ENVIRONMENT in config.parameters


def offer_lengths(config: ModelConfig, names: Iterable[str]) -> None:
    """The exporter declared a column of lists like any other, so only lists of one length could be sent."""
    declared = {tensor.name for tensor in config.input}
    for name in dict.fromkeys(names):
        if name not in declared:
            config.input.add(name=name, data_type=pb.TYPE_INT64, dims=[-1], optional=True)


def pass_lengths_on(ensemble: ModelConfig, step_name: str, step: ModelConfig) -> bool:
    """Gives the ensemble the inputs that offer_lengths gave its step. Returns whether that changed it."""
    added = False
    for member in ensemble.ensemble_scheduling.step:
        for tensor in step.input if member.model_name == step_name else ():
            if tensor.optional and tensor.name.endswith(LENGTHS_SUFFIX) and tensor.name not in member.input_map:
                member.input_map[tensor.name], added = tensor.name, True
                offer_lengths(ensemble, [tensor.name])
    return added

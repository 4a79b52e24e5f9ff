"""Makes a workflow step follow the versions of its model, in a new repository or one that an earlier release wrote.

Each stage changes no answer and can be done again, so a restart or a kill may come anywhere.
"""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tritonclient.grpc import model_config_pb2 as pb

from migrate.common.checksums import checksum
from migrate.common.files import temporary_beside
from migrate.common.json_files import read_json, read_text
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.repository.followers import ADAPTER_FILE, adapter_folder, announce, copy_version
from migrate.repository.manifest import WorkflowRecord
from migrate.repository.new_files import install
from migrate.repository.versions import Version, served_versions, versions_of
from migrate.sources.old_repository.adapter import write_adapter_code
from migrate.sources.old_repository.ensembles import could_mix_days, routed
from migrate.sources.old_repository.standalone.compiled_step import ARRAYS_FOLDER
from migrate.sources.old_repository.standalone.nvtabular_step import WORKFLOW_FOLDER
from migrate.sources.old_repository.standalone.old_protocol import SCORES
from migrate.sources.old_repository.standalone.step_protocol import STEP_FILE
from migrate.sources.old_repository.standalone_files import MODEL_FILE, write_standalone_model
from migrate.sources.old_repository.workflow.columns import COLUMNS_FILE
from migrate.sources.old_repository.workflow.slot_sizes import SIZES_FILE
from migrate.sources.old_repository.workflow.step_config import fed_models, workflow_versions
from migrate.triton.config import CONFIG_FILE, read_config, serve_versions, write_config
from migrate.triton.ensembles import CHECKS
from migrate.triton.models import TritonModel, read_folders, version_folders

UNPAIRABLE_SETTINGS = {
    "response_cache": "it would give the day before's ids after an update",
    "model_warmup": "it would fail whenever Triton loads the step before the weights",
}
"""What a step's config can't keep once the step follows a model, and why."""


def step_settings(folder: Path) -> dict[str, Any]:
    """Of one version of a step. Empty where it has none."""
    settings = read_json(folder / STEP_FILE) if (folder / STEP_FILE).is_file() else {}
    return settings if isinstance(settings, dict) else {}


def fingerprint_in(folder: Path) -> str | None:
    """Of the workflow in one version of a step, old or new. None where it can't be read."""
    from migrate.sources.old_repository.workflow.fingerprint import workflow_fingerprint  # It imports pyarrow.

    try:
        return str(step_settings(folder).get("fingerprint") or workflow_fingerprint(folder / WORKFLOW_FOLDER))
    except InputError:
        return None


def lists_beside(folder: Path) -> dict[str, str]:
    """Checksums of the columns and slot sizes that were saved with a step's workflow, which its fingerprint omits."""
    saved = (folder / WORKFLOW_FOLDER / name for name in (COLUMNS_FILE, SIZES_FILE))
    return {path.name: checksum(path) for path in saved if path.is_file()}


def workflow_record(step: str, number: int, folder: Path, slot_sizes: tuple[int, ...] | None = None) -> WorkflowRecord:
    is_compiled = step_settings(folder).get("kind") == "compiled"
    files = [folder / STEP_FILE, *sorted(folder.glob(f"{ARRAYS_FOLDER}/*"))] if is_compiled else []
    checksums = {str(path.relative_to(folder)): checksum(path) for path in files}
    return WorkflowRecord(
        step=step, version=number, fingerprint=fingerprint_in(folder), slot_sizes=slot_sizes, checksums=checksums
    )


def step_version_for(step: TritonModel, number: int, *, is_current: bool) -> int | None:
    """Which version of an old step went with a version of the old model. None where nothing tells."""
    versions = list(workflow_versions(step.folder)) if step.folder else []
    if is_current:
        return max(step.served, default=None) if max(step.served, default=None) in versions else None
    return number if number in versions else versions[0] if len(versions) == 1 else None


def obstacle(version: Version, steps: list[str]) -> str | None:
    """Why the model, which these `steps` feed, can't change its workflow together with its weights."""
    adapter, (name, *more) = adapter_folder(version), steps
    assert adapter
    models = read_folders(version.repository)
    step, is_paired = models[name], version.manifest.workflow is not None
    if more:
        return f"Several workflow steps feed it: {listing([name, *more])}."
    if others := fed_models(name, models) - {adapter.name}:
        return f"{name} also feeds {listing(sorted(others))}."
    if not is_paired and (current := step_version_for(step, version.number, is_current=True)) is None:
        return f"The version of {name} that is served has no saved workflow."
    if not is_paired and max(step.versions) >= max(version_folders(adapter)):
        return f"{name} has a version above {max(version_folders(adapter)) - 1}."
    for model in models.values():
        named = {each.model_version for each in model.config.ensemble_scheduling.step if each.model_name == name}
        if not is_paired and any(0 < number != current for number in named):
            return f"The ensemble {model.name} names a version of {name} other than the newest."
        if name in model.steps and any(fault for check in CHECKS for fault in check(model, models)):
            return f"The ensemble {model.name} can't load."
        if model.steps and could_mix_days(routed(model.config, name, adapter.name), name, adapter.name):
            return f"The ensemble {model.name} doesn't pass the outputs of {name} straight to {adapter.name}."
    return None


def pair(served: Version, name: str, step_versions: Mapping[int, int] | None = None) -> bool:
    """With the step `name`, for a model that has no `obstacle`. Returns whether anything was left to do.

    `step_versions` gives the step's version for each of the model's. By default, all have the one being served.
    """
    root, adapter = served.repository, adapter_folder(served)
    assert adapter
    step, follower = TritonModel.read(root / name), max(version_folders(adapter))
    assert step.folder
    if not step.config.version_policy.HasField("specific"):
        serve_versions(step.folder / CONFIG_FILE, list(step.served))

    changed = False
    current = served.manifest.workflow.version if served.manifest.workflow else max(step.served)
    for version in sorted(versions_of(root, served.name), key=lambda each: each == served):
        if version.manifest.workflow is None:
            number, changed = (step_versions or {}).get(version.number, current), True
            version.amend(workflow=workflow_record(name, number, step.folder / str(number)))
        announce(version)
    for folder in version_folders(adapter).values():
        if "direct_model" not in read_text(folder / MODEL_FILE):
            changed = True
            _renew_adapter(folder)
    if SCORES not in (tensor.name for tensor in step.config.output):
        changed = True
        _add_follower(step.folder, adapter, follower)
    for model in read_folders(root).values():
        if model.folder and could_mix_days(model.config, name, adapter.name):
            changed = True
            write_config(model.folder / CONFIG_FILE, routed(model.config, name, adapter.name))
    announce(served_versions(root, served.name)[-1])
    return changed


def _renew_adapter(version: Path) -> None:
    """The old model.py works with the new modules, so it goes last."""
    with tempfile.TemporaryDirectory() as scratch:
        write_adapter_code(Path(scratch))
        for file in sorted(Path(scratch).iterdir(), key=lambda file: file.name == MODEL_FILE):
            _copy_file(file, version / file.name)


def _add_follower(step: Path, adapter: Path, number: int) -> None:
    if not (step / str(number)).is_dir():
        with tempfile.TemporaryDirectory() as scratch:
            write_standalone_model(
                code := Path(scratch, "code"), "follower_model.py", "direct_model.py", "load_order.py"
            )
            copy_version(code, step / str(number))
    _copy_file(adapter / ADAPTER_FILE, step / ADAPTER_FILE)
    config = read_config(step / CONFIG_FILE)
    config.output.add(name=SCORES, data_type=pb.TYPE_FP32, dims=read_config(adapter / CONFIG_FILE).output[0].dims)
    for setting in UNPAIRABLE_SETTINGS:
        config.ClearField(setting)
    if number not in config.version_policy.specific.versions:
        config.version_policy.specific.versions.append(number)
    write_config(step / CONFIG_FILE, config)


def _copy_file(source: Path, target: Path) -> None:
    with temporary_beside(target) as temporary:
        install(shutil.copyfile(source, temporary), target)

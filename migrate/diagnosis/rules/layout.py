"""Folders, files and settings that Triton refuses before it runs any backend."""

from collections.abc import Iterator

from migrate.common.text import listing
from migrate.diagnosis import advice
from migrate.diagnosis.case import Case
from migrate.diagnosis.findings import Problem
from migrate.diagnosis.models import ExaminedModel
from migrate.diagnosis.rules.base import Rules
from migrate.triton.config import CONFIG_FILE
from migrate.triton.models import MODEL_FILES

rules = Rules()


@rules.add("stray-folder", "error")
def stray_folder(case: Case) -> Iterator[Problem]:
    for model in case.on_disk.values():
        if model.is_stray:
            yield Problem(model.name, advice.STRAY_FOLDER, advice.MOVE_FOLDER)


@rules.add("config-invalid", "error")
def config_invalid(case: Case) -> Iterator[Problem]:
    for model in case.on_disk.values():
        for fault in [model.config_error] if model.config_error else _config_faults(model):
            yield Problem(model.name, fault, advice.CORRECT_CONFIG)


@rules.add("version-missing", "error")
def version_missing(case: Case) -> Iterator[Problem]:
    for model in case.models:
        if model.folder and not model.served:
            cause = "It has no version folder."
            if model.versions:
                wanted = listing(model.config.version_policy.specific.versions) or "none"
                cause = f"Its version_policy asks for version {wanted}, and there is only {listing(model.versions)}."
            yield Problem(model.name, cause, advice.ADD_VERSION)


@rules.add("model-file-missing", "error")
def model_file_missing(case: Case) -> Iterator[Problem]:
    for model in case.models:
        config = model.config
        # The PyTorch backend has runtimes with other files, and a Python model with a platform has a handler.
        elsewhere = config.cc_model_filenames or config.runtime or (model.backend == "python" and config.platform)
        if model.backend not in MODEL_FILES or model.backend == "tensorrt" or elsewhere:
            continue
        for folder in model.served.values():
            path = model.model_file(folder)
            if not path.exists() and not (model.backend == "openvino" and any(folder.iterdir())):
                hang = " The Python backend can hang on that, with no message." if model.backend == "python" else ""
                yield Problem(model.name, f"{path} is missing.{hang}", advice.ADD_MODEL_FILE)


@rules.add("batch-input-source", "error")
def batch_input_source(case: Case) -> Iterator[Problem]:
    for model in case.models:
        inputs = [tensor.name for tensor in model.config.input]
        for block in (*model.config.batch_input, *model.config.batch_output) if inputs else ():
            for source in block.source_input:
                if source not in inputs:
                    cause = f"The source_input {source!r} of {listing(block.target_name)} is none of its inputs"
                    yield Problem(model.name, f"{cause}: {listing(inputs)}.", advice.NAME_SOURCE_INPUT)


def _config_faults(model: ExaminedModel) -> Iterator[str]:
    config = model.config
    if config.name and config.name != model.name:
        yield f"It is named {config.name!r} in {CONFIG_FILE}, which must be its folder's name."
    if config.max_batch_size < 0:
        yield f"max_batch_size is {config.max_batch_size}, and can't be negative."
    if sizes := [n for n in config.dynamic_batching.preferred_batch_size if not 0 < n <= config.max_batch_size]:
        yield f"preferred_batch_size has {listing(sizes)}, outside 1 to max_batch_size ({config.max_batch_size})."
    if model.backend == "tensorrt" and "KIND_CPU" in model.kinds:
        yield "It has a KIND_CPU instance group, and a TensorRT engine runs only on a GPU."
    if (model.backend == "ensemble") != bool(model.steps):
        yield 'An ensemble needs platform: "ensemble", no backend, and ensemble_scheduling with at least one step.'
    if model.steps:
        present = {field.name for field, _ in config.ListFields()}
        if refused := sorted(present & {"instance_group", "optimization", "model_warmup"}):
            yield f"An ensemble can't have {listing(refused)}, which belongs in its steps."

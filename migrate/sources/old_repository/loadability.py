"""Why a copied model or an ensemble won't load, as far as its files show. Nothing is imported or run."""

import ast
from collections.abc import Iterator
from pathlib import Path

from tritonclient.grpc import model_config_pb2 as pb

from migrate.common.text import listing
from migrate.errors import InputError
from migrate.sources.old_repository.standalone_files import MODEL_FILE
from migrate.triton.config import CONFIG_FILE, ModelConfig, read_config
from migrate.triton.models import version_folders, versions_served

_REMOVED_MODULES = {
    "hugectr": "imports hugectr, so it is probably the training script",
    "nvtabular.inference.workflow.hugectr": "imports NVTabular's HugeCTR step, which ended with release 23.05",
}


def model_faults(folder: Path, depth: int = 0, *, homes: tuple[Path, ...]) -> Iterator[str]:
    """`homes` are the folders in which to look for an ensemble's members."""
    name = folder.name
    if not (folder / CONFIG_FILE).exists():
        return
    try:
        config = read_config(folder / CONFIG_FILE)
    except InputError as error:
        yield str(error).replace(str(folder), name)
        return
    versions = version_folders(folder)
    if not (served := versions_served(config, list(versions))):
        yield f"{name} has no version folder that its version_policy serves."
    if config.backend == "hps":
        yield f"{name} is for the `hps` backend, which only Merlin's images have, and its tables were not migrated."
    elif config.backend == "nvtabular":
        yield f"{name} is for the `nvtabular` backend, which is gone, and has no saved workflow to make a step from."
    elif config.backend == "python":
        for number in served:
            if fault := _python_fault(versions[number] / (config.default_model_filename or MODEL_FILE)):
                yield f"{name}/{number}/{fault}"
    if config.HasField("ensemble_scheduling"):
        yield from _ensemble_faults(name, config, depth, homes)


def _python_fault(path: Path) -> str | None:
    advice = "If it ran an NVTabular workflow, put the saved one in workflow/ beside it and convert again."
    if not path.is_file():
        return f"{path.name} is missing. {advice}"
    try:
        nodes = list(ast.walk(ast.parse(code := path.read_bytes())))
    except (SyntaxError, ValueError, RecursionError) as error:
        return f"{path.name} is not valid Python: {error}"
    imported = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    imported += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    for removed, fault in _REMOVED_MODULES.items():
        if any(module == removed or module.startswith(f"{removed}.") for module in imported):
            return f"{path.name} {fault}. {advice}"
    return None if b"TritonPythonModel" in code or b"import *" in code else f"{path.name} has no TritonPythonModel."


def _ensemble_faults(name: str, config: ModelConfig, depth: int, homes: tuple[Path, ...]) -> Iterator[str]:
    if depth > 16:
        yield f"{name} is a member of itself."
        return
    types = {tensor.name: (tensor.data_type, name) for tensor in (*config.input, *config.output)}
    for step in config.ensemble_scheduling.step:
        folders = (home / step.model_name for home in homes if Path(step.model_name).name == step.model_name != "")
        if (folder := next(filter(Path.is_dir, folders), None)) is None:
            yield f"{name} needs the model {step.model_name!r}, which is not in the repository."
        elif faults := list(model_faults(folder, depth + 1, homes=homes)):
            yield from faults
            if "member of itself" in faults[0]:
                return
        elif (folder / CONFIG_FILE).exists():
            yield from _step_faults(config, step, folder, types)


def _step_faults(
    ensemble: ModelConfig, step: ModelConfig, folder: Path, types: dict[str, tuple[int, str]]
) -> Iterator[str]:
    member, name = read_config(folder / CONFIG_FILE), folder.name
    if step.model_version > 0 and step.model_version not in versions_served(member, list(version_folders(folder))):
        yield f"It asks for version {step.model_version} of {name}, which is not served."
    if 0 < member.max_batch_size < ensemble.max_batch_size:
        yield f"Its max_batch_size is {ensemble.max_batch_size}, and that of {name} only {member.max_batch_size}."
    if unmapped := [each.name for each in member.input if each.name not in step.input_map and not each.optional]:
        yield f"It gives {name} no {listing(unmapped)}."
    for mapping, tensors in (step.input_map, member.input), (step.output_map, member.output):
        declared = {tensor.name: tensor.data_type for tensor in tensors}
        for own, shared in sorted(mapping.items()) if declared else ():
            if own not in declared:
                yield f"It maps {own!r}, which {name} doesn't have."
            elif (first := types.setdefault(shared, (declared[own], name)))[0] != declared[own]:
                kinds = pb.DataType.Name(first[0]), pb.DataType.Name(declared[own])
                yield f"{shared!r} is {kinds[0]} in {first[1]} and {kinds[1]} in {name}, and an ensemble casts nothing."

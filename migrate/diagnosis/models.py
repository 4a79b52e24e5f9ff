"""The models of any Triton repository, read as Triton would read them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tritonclient.grpc import model_config_pb2 as pb

from migrate.errors import InputError, os_errors_as
from migrate.repository.versions import MANIFEST_FILE, PLAN_FILE, Version
from migrate.triton.config import CONFIG_FILE, ModelConfig, read_config
from migrate.triton.models import version_folders, versions_served

LEGACY_TENSORS = frozenset({"DES", "CATCOLUMN", "ROWINDEX"})
MODEL_FILES = {
    "tensorrt": PLAN_FILE,
    "onnxruntime": "model.onnx",
    "openvino": "model.xml",
    "pytorch": "model.pt",
    "python": "model.py",
}
_BACKEND_BY_FILE = {"model.savedmodel": "tensorflow", "model.graphdef": "tensorflow"} | {
    file: backend for backend, file in MODEL_FILES.items()
}
_BACKEND_BY_PLATFORM = {
    "ensemble": "ensemble",
    "onnxruntime_onnx": "onnxruntime",
    "pytorch_libtorch": "pytorch",
    "tensorflow_graphdef": "tensorflow",
    "tensorflow_savedmodel": "tensorflow",
    "tensorrt_plan": "tensorrt",
}


@dataclass(frozen=True, eq=False)
class TritonModel:
    name: str
    config: ModelConfig
    """Empty where there is none, or it can't be read."""
    folder: Path | None = None
    """None for a model known only from a server."""
    config_error: str | None = None

    @cached_property
    def backend(self) -> str:
        """Empty where nothing tells."""
        config = self.config
        files = [config.default_model_filename]
        if not files[0]:
            files = [file for file in _BACKEND_BY_FILE if any((v / file).exists() for v in self.versions.values())]
        by_file = next((_BACKEND_BY_FILE[file] for file in files if file in _BACKEND_BY_FILE), "")
        return str(config.backend or _BACKEND_BY_PLATFORM.get(config.platform, by_file))

    @cached_property
    def versions(self) -> dict[int, Path]:
        """Every folder that Triton takes for a version, oldest first."""
        return version_folders(self.folder) if self.folder else {}

    @cached_property
    def served(self) -> dict[int, Path]:
        return {number: self.versions[number] for number in versions_served(self.config, list(self.versions))}

    @cached_property
    def written(self) -> list[Version]:
        """The served versions that this package wrote, damaged or not."""
        if self.folder is None or self.config_error:
            return []
        own = [number for number, folder in self.served.items() if (folder / MANIFEST_FILE).is_file()]
        versions = [Version(self.folder.parent, self.name, number) for number in own]
        return [version for version in versions if _is_ours(version)]

    @cached_property
    def converted(self) -> list[Version]:
        """Those of them whose manifest can be read."""
        return [version for version in self.written if manifest_error(version) is None]

    @property
    def is_stray(self) -> bool:
        """Whether it is a folder that nothing marks as a model."""
        if self.folder is None or (self.folder / CONFIG_FILE).exists() or (self.folder / "configs").is_dir():
            return False
        # Triton takes the backend of a model with no configuration from a name such as NAME.BACKEND.
        own_file = f"model.{self.name.partition('.')[2]}"
        return not self.backend and not any((folder / own_file).exists() for folder in self.versions.values())

    @property
    def steps(self) -> list[str]:
        return list(dict.fromkeys(step.model_name for step in self.config.ensemble_scheduling.step))

    @property
    def takes_legacy_inputs(self) -> bool:
        return {tensor.name for tensor in self.config.input} >= LEGACY_TENSORS

    @property
    def speaks_legacy_protocol(self) -> bool:
        """Such tensors hold a whole batch in one row, which Triton can't merge with another."""
        return self.takes_legacy_inputs or {tensor.name for tensor in self.config.output} >= LEGACY_TENSORS

    @property
    def kinds(self) -> set[str]:
        return {pb.ModelInstanceGroup.Kind.Name(group.kind) for group in self.config.instance_group}

    @property
    def instances(self) -> int:
        """On each device."""
        return sum(max(1, group.count) for group in self.config.instance_group) or 1

    @property
    def batches_dynamically(self) -> bool:
        return bool(self.config.HasField("dynamic_batching") and self.config.max_batch_size > 0)


def read_models(repository: Path) -> dict[str, TritonModel]:
    """One for every folder, since Triton takes every folder for a model."""
    if (repository / CONFIG_FILE).is_file():
        raise InputError(f"{repository} is one model's folder. Name the repository that holds it: {repository.parent}")
    with os_errors_as(InputError, "open the repository"):
        models = {path.name: _read_model(path) for path in sorted(repository.iterdir()) if path.is_dir()}
        if all(model.is_stray for model in models.values()) and any(repository.glob("*_dense_*.model")):
            raise InputError(f"{repository} is a HugeCTR checkpoint. Use inspect, or name a Triton repository.")
    if not models:
        raise InputError(f"{repository} holds no model. Name the folder that Triton gets as --model-repository.")
    return models


def manifest_error(version: Version) -> str | None:
    try:
        _ = version.manifest
    except InputError as error:
        return str(error)
    return None


def type_name(data_type: int) -> str:
    return str(pb.DataType.Name(data_type)) if data_type in pb.DataType.values() else f"type {data_type}"


def _read_model(folder: Path) -> TritonModel:
    path = folder / CONFIG_FILE
    try:
        return TritonModel(folder.name, read_config(path) if path.exists() else pb.ModelConfig(), folder)
    except InputError as error:
        return TritonModel(folder.name, pb.ModelConfig(), folder, str(error))


def _is_ours(version: Version) -> bool:
    """Other tools write files named manifest.json too."""
    with (version.folder / MANIFEST_FILE).open("rb") as file:
        return b"hps-migrate" in file.read(1 << 20) or (version.folder / "probe.npz").is_file()

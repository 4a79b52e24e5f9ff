"""The models of any Triton repository, read as Triton would read them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tritonclient.grpc import model_config_pb2 as pb

from migrate.errors import InputError
from migrate.triton.config import CONFIG_FILE, ModelConfig, read_config


def version_folders(model: Path) -> dict[int, Path]:
    """Oldest first. Triton passes over a number with a leading zero."""
    folders = [path for path in model.glob("[0-9]*") if path.is_dir() and path.name.isascii() and path.name.isdigit()]
    return dict(sorted((int(path.name), path) for path in folders if path.name == str(int(path.name))))


def versions_served(config: ModelConfig, present: list[int]) -> list[int]:
    policy = config.version_policy
    if policy.HasField("specific"):
        return [number for number in present if number in policy.specific.versions]
    return present if policy.HasField("all") else present[-max(1, policy.latest.num_versions) :]


MODEL_FILES = {
    "tensorrt": "model.plan",
    "onnxruntime": "model.onnx",
    "openvino": "model.xml",
    "pytorch": "model.pt",
    "python": "model.py",
}


_BACKEND_BY_FILE = {"model.savedmodel": "tensorflow", "model.graphdef": "tensorflow"} | {
    file: backend for backend, file in MODEL_FILES.items()
}


BACKEND_BY_PLATFORM = {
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

    @classmethod
    def read(cls, folder: Path) -> "TritonModel":
        path = folder / CONFIG_FILE
        try:
            return cls(folder.name, read_config(path) if path.exists() else pb.ModelConfig(), folder)
        except InputError as error:
            return cls(folder.name, pb.ModelConfig(), folder, str(error))

    @cached_property
    def backend(self) -> str:
        """Empty where nothing tells."""
        config = self.config
        files = [config.default_model_filename]
        if not files[0]:
            files = [file for file in _BACKEND_BY_FILE if any((v / file).exists() for v in self.versions.values())]
        by_file = next((_BACKEND_BY_FILE[file] for file in files if file in _BACKEND_BY_FILE), "")
        return str(config.backend or BACKEND_BY_PLATFORM.get(config.platform, by_file))

    @cached_property
    def versions(self) -> dict[int, Path]:
        """Every folder that Triton takes for a version, oldest first."""
        return version_folders(self.folder) if self.folder else {}

    @cached_property
    def served(self) -> dict[int, Path]:
        return {number: self.versions[number] for number in versions_served(self.config, list(self.versions))}

    def model_file(self, version: Path) -> Path:
        return version / str(self.config.default_model_filename or MODEL_FILES[self.backend])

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
    def kinds(self) -> set[str]:
        return {pb.ModelInstanceGroup.Kind.Name(group.kind) for group in self.config.instance_group}

    @property
    def instances(self) -> int:
        """On each device."""
        return sum(max(1, group.count) for group in self.config.instance_group) or 1

    @property
    def batches_dynamically(self) -> bool:
        return bool(self.config.HasField("dynamic_batching") and self.config.max_batch_size > 0)


def type_name(data_type: int) -> str:
    return str(pb.DataType.Name(data_type)) if data_type in pb.DataType.values() else f"type {data_type}"


def read_source_models(source: Path) -> dict[str, TritonModel]:
    """Those of a whole repository, or the one whose folder `source` is."""
    if (source / CONFIG_FILE).exists():
        return {source.resolve().name: TritonModel.read(source.resolve())}
    return read_folders(source)


def read_folders(repository: Path) -> dict[str, TritonModel]:
    """One for every folder, since Triton takes every folder for a model."""
    return {path.name: TritonModel.read(path) for path in sorted(repository.iterdir()) if path.is_dir()}

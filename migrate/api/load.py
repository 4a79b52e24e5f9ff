"""`load`: a converted model that stays in memory, for serving from a Python process."""

from collections.abc import Mapping
from contextlib import ExitStack
from threading import Lock

from numpy.typing import ArrayLike

from migrate.common.arrays import Tensors
from migrate.common.files import StrPath
from migrate.errors import InputError
from migrate.repository.versions import Version, open_version
from migrate.runners.base import conforming, finite, predict_in_batches
from migrate.runners.cpu import CpuRunner
from migrate.runners.devices import Device, open_runner


class LoadedModel:
    """Use it in a `with` block, or call `close`. Calls from several threads take turns."""

    def __init__(self, version: Version, device: Device) -> None:
        manifest = version.manifest
        self.name, self.version = version.name, version.number
        self.inputs, self.outputs = manifest.inputs, manifest.outputs
        """The name, dtype and shape of each tensor."""
        self.max_batch_size = manifest.options.max_batch_size
        self.mixes_samples = manifest.mixes_samples
        """If so, a score depends on the other rows of its batch, and requests must not be merged."""
        self._manifest, self._turn, self._is_open = manifest, Lock(), True
        with ExitStack() as resources:
            self._runner = resources.enter_context(open_runner(version, device))
            if isinstance(self._runner, CpuRunner):
                self._runner.prepare_to_serve()
            self._resources = resources.pop_all()

    def predict(self, inputs: Mapping[str, ArrayLike]) -> Tensors:
        """An array for each output, of its type and shape."""
        tensors = conforming(inputs, self._manifest)
        with self._turn:
            if not self._is_open:
                raise InputError(f"{self.name} has been closed. Load it again.")
            return finite(predict_in_batches(self._runner, tensors, self._manifest.batch_rows), self._manifest)

    def close(self) -> None:
        with self._turn:
            self._is_open = False
            self._resources.close()

    def __enter__(self) -> "LoadedModel":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def load(
    repository: StrPath, *, name: str | None = None, model_version: int | None = None, device: Device = "cpu"
) -> LoadedModel:
    """Load the version being served: its ONNX on the CPU, or its engine with `device="gpu"`."""
    return LoadedModel(open_version(repository, name, model_version), device)

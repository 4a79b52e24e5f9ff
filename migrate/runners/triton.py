"""Asks a live Triton server for a version's answers."""

from migrate.common.arrays import Tensors
from migrate.repository.versions import Version
from migrate.triton.client import Connection


class TritonRunner:
    def __init__(self, version: Version, url: str) -> None:
        self.description = f"Triton at {url}"
        self._version = version
        self._connection = Connection(url)

    def predict(self, inputs: Tensors) -> Tensors:
        version = self._version
        outputs = [spec.name for spec in version.manifest.outputs]
        return self._connection.infer(version.name, inputs, outputs, version.number)

    def close(self) -> None:
        self._connection.close()

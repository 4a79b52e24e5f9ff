"""`load`: a converted model that stays in memory, for serving from a Python process."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from threading import Lock

from numpy.typing import ArrayLike

from migrate.common.arrays import Tensors, join_rows
from migrate.common.files import StrPath
from migrate.errors import InputError, MigrateError
from migrate.repository.versions import Version
from migrate.runners.base import conforming, finite, predict_in_batches
from migrate.runners.cpu import CpuRunner
from migrate.runners.devices import Device, open_runner
from migrate.sources.old_repository.ensembles import Ensemble, open_model
from migrate.verification.request_batches import BatchReader, placed
from migrate.verification.request_files import DataTable, requests_in_memory


class LoadedModel:
    """Use it in a `with` block, or call `close`. Calls from several threads take turns."""

    def __init__(self, version: Version, device: Device, ensemble: Ensemble | None = None) -> None:
        manifest = version.manifest
        self.name, self.version = (ensemble or version).name, version.number
        self.inputs, self.outputs = manifest.inputs, manifest.outputs
        """The name, dtype and shape of each tensor."""
        self.max_batch_size = manifest.options.max_batch_size
        self.mixes_samples = manifest.mixes_samples
        """If so, a score depends on the other rows of its batch, and requests must not be merged."""
        self._manifest, self._turn, self._is_open = manifest, Lock(), True
        self._reader = BatchReader(version, ensemble)
        # Now, since a later update may remove its files. Only a caller who needs it should hear of a fault.
        with nullcontext() if ensemble else suppress(MigrateError):
            _ = self._reader.workflow and self._reader.workflow.compiled
        with ExitStack() as resources:
            self._runner = resources.enter_context(open_runner(version, device))
            if isinstance(self._runner, CpuRunner):
                self._runner.prepare_to_serve()
            self._resources = resources.pop_all()

    def predict(
        self,
        inputs: Mapping[str, ArrayLike] | DataTable,
        *,
        dense_columns: Sequence[str] | None = None,
        key_columns: Sequence[str] | None = None,
    ) -> Tensors:
        """An array for each output, of its type and shape. A table's columns are found as `migrate.predict` does."""
        if isinstance(inputs, Mapping) and not (self._reader.ensemble or dense_columns or key_columns):
            return self._answer(conforming(inputs, self._manifest))
        batches = self._reader.read(requests_in_memory(inputs), [], dense=dense_columns, keys=key_columns)
        replies = []
        for batch in batches:
            with placed(batch.origin, batch.start):
                replies.append(self._reader.reply(batch, self._answer(batch.inputs)))
        return join_rows(replies)

    def _answer(self, tensors: Tensors) -> Tensors:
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
    """Load the version being served: its ONNX on the CPU, or its engine with `device="gpu"`.

    The `name` of an NVTabular ensemble takes raw columns.
    """
    version, ensemble = open_model(repository, name, model_version)
    return LoadedModel(version, device, ensemble)

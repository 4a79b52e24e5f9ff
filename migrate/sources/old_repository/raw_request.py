"""`predict` and `verify` for raw columns, which go through a model's workflow."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from tritonclient.utils import triton_to_np_dtype

from migrate.common.arrays import Array, Tensors, join_rows, take_rows
from migrate.common.text import listing
from migrate.errors import CheckError, InputError
from migrate.repository.followers import workflow_folder
from migrate.repository.versions import Version
from migrate.sources.old_repository.adapter import Adapter, read_adapter
from migrate.sources.old_repository.ensembles import Ensemble, steps_of
from migrate.sources.old_repository.old_request import OldRequest, cast, check_loaded
from migrate.sources.old_repository.pairing import step_settings
from migrate.sources.old_repository.standalone.compiled_step import CompiledStep
from migrate.sources.old_repository.standalone.old_protocol import INPUTS, RequestError
from migrate.sources.old_repository.workflow.samples import sample_request
from migrate.triton.client import Connection
from migrate.triton.config import ModelConfig
from migrate.triton.models import TritonModel, type_name

_SAMPLES = 64


@dataclass(frozen=True)
class Workflow:
    """The version of a step that stands in front of one version of a model."""

    version: Version
    step: str
    folder: Path
    adapter: Adapter

    @classmethod
    def of(cls, version: Version, step: str | None = None, repository: Path | None = None) -> "Workflow | None":
        """`step` chooses among several. A `version` that is still staged needs the `repository` that it is for."""
        root, record = repository or version.repository, version.manifest.workflow
        if (adapter := read_adapter(version, root)) is None:
            return None
        if record and step in (None, record.step) and (root / record.step).is_dir():
            return cls(version, record.step, workflow_folder(version, root), adapter)
        steps = [step] if step else steps_of(version, root)
        served = TritonModel.read(root / steps[0]).served if len(steps) == 1 else {}
        return cls(version, steps[0], served[max(served)], adapter) if served else None

    def __str__(self) -> str:
        record = self.version.manifest.workflow
        return f"{self.step} version {record.version if record and record.step == self.step else self.folder.name}"

    @cached_property
    def compiled(self) -> CompiledStep | None:
        """None for a step that needs NVTabular. That runs the pickle's code, so only a server runs it."""
        settings = step_settings(self.folder)
        if settings.get("kind") == "refused":
            raise CheckError(" ".join(self.version.manifest.problems) or f"{self} can't be served.")
        if not settings and not (self.folder / "model.py").is_file():
            raise CheckError(f"{self.folder}, the workflow of {self.version}, is missing. Restore it from a copy.")
        try:
            return CompiledStep(self.folder) if settings.get("kind") == "compiled" else None
        except (OSError, ValueError, LookupError, TypeError, EOFError) as error:
            raise CheckError(f"{self.folder} is damaged: {error}. Restore it from a copy, or update again.") from None

    def transform(self, tensors: Mapping[str, Array]) -> Tensors:
        try:
            return self._step.transform(tensors)
        except RequestError as error:
            raise InputError(str(error)) from None

    def request(self, tensors: Mapping[str, Array]) -> OldRequest:
        return OldRequest(self.transform(tensors), self.version, self.adapter)

    def sample(self) -> Tensors | None:
        """In the step's own names. None if made-up values won't do, as where the workflow has no rule for them."""
        step = self._step
        try:
            self.request(tensors := sample_request(step, min(_SAMPLES, self.version.manifest.options.max_batch_size)))
        except (CheckError, InputError):
            return None
        return tensors

    @property
    def _step(self) -> CompiledStep:
        if self.compiled is None:
            raise InputError(f"{self} needs NVTabular, so only a server can run it. Give --url.")
        return self.compiled


class RawRequest(OldRequest):
    def __init__(
        self, arrays: Mapping[str, ArrayLike], workflow: Workflow, ensemble: Ensemble, url: str | None
    ) -> None:
        self.workflow, self._ensemble = workflow, ensemble
        self.columns = _in_declared_types(arrays, ensemble)
        if workflow.compiled is None and url is not None:
            with closing(Connection(url)) as connection:
                parts = [
                    connection.infer(workflow.step, self._for_step(part), list(INPUTS), int(workflow.folder.name))
                    for part in in_batches(self.columns, ensemble.config)
                ]
        else:
            parts = [workflow.transform(self._for_step(self.columns))]
        super().__init__(parts[0], workflow.version, workflow.adapter)
        later = [OldRequest(part, workflow.version, workflow.adapter).inputs for part in parts[1:]]
        self.name, self.output, self.inputs = ensemble.name, ensemble.output, join_rows([self.inputs, *later])

    @classmethod
    def sampled(cls, workflow: Workflow, ensemble: Ensemble, url: str | None) -> "RawRequest | None":
        """Known, unseen and missing values. Of a step that isn't compiled only the types are known, so it gets ones."""
        if (sample := workflow.sample() if workflow.compiled else {}) is None:
            return None
        arrays = {ensemble.columns[name]: array for name, array in sample.items() if name in ensemble.columns}
        shape = next(iter(arrays.values())).shape[:1] if arrays else (1,)
        for tensor in (each for each in ensemble.config.input if each.name not in arrays and not each.optional):
            arrays[tensor.name] = np.full(shape, b"1" if declared_dtype(tensor.data_type) == "object" else 1)
        return cls(arrays, workflow, ensemble, url)

    def send(self, url: str, number: int | None) -> Tensors:
        """To the ensemble, as its clients would."""
        with closing(Connection(url)) as connection:
            parts = in_batches(self.columns, self._ensemble.config)
            replies = [connection.infer(self.name, part, [self.output])[self.output].reshape(-1) for part in parts]
            check_loaded(connection, self.workflow.version, self.name)
        return {self.output: np.concatenate(replies)}

    def _for_step(self, columns: Tensors) -> Tensors:
        return {name: columns[own] for name, own in self._ensemble.columns.items() if own in columns}


def declared_dtype(data_type: int) -> str:
    return np.dtype(triton_to_np_dtype(type_name(data_type).removeprefix("TYPE_").replace("STRING", "BYTES"))).name


def _in_declared_types(arrays: Mapping[str, ArrayLike], ensemble: Ensemble) -> Tensors:
    config, columns = ensemble.config, {}
    if missing := [tensor.name for tensor in config.input if tensor.name not in arrays and not tensor.optional]:
        raise InputError(f"{ensemble.name} takes raw columns, and the inputs lack {listing(missing)}.")
    for tensor in (each for each in config.input if each.name in arrays):
        array = cast(tensor.name, arrays[tensor.name], declared_dtype(tensor.data_type), f"its type in {ensemble.name}")
        rank = len(tensor.dims) + bool(config.max_batch_size)
        if array.ndim == 1 and rank == 2:
            array = array[:, None]
        columns[tensor.name] = array[:, 0] if rank == 1 and array.shape[1:] == (1,) else array
    return columns


def in_batches(columns: Tensors, config: ModelConfig) -> Iterator[Tensors]:
    rows, most = {len(array) for array in columns.values()}, config.max_batch_size
    if not most or len(rows) > 1:
        yield columns
    else:
        yield from (take_rows(columns, start, start + most) for start in range(0, max(*rows, 1), most))

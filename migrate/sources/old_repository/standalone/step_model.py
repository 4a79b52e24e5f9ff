"""Turns raw columns into DES, CATCOLUMN and ROWINDEX, as step.json says. Written by hps-migrate."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import triton_python_backend_utils as triton

from migrate.serving.stub_check import refuse_a_corrupting_stub
from migrate.serving.triton_counters import TritonCounters
from migrate.sources.old_repository.standalone.compiled_step import CompiledStep
from migrate.sources.old_repository.standalone.nvtabular_step import EnvironmentMismatchError, NvtabularStep
from migrate.sources.old_repository.standalone.old_protocol import Array, RequestError
from migrate.sources.old_repository.standalone.step_protocol import read_settings
from migrate.sources.old_repository.standalone.unseen_values import UnseenValues

_COUNTERS = {
    "hps_values_total": "Values that a workflow has looked up in a column's vocabulary",
    "hps_unseen_values_total": "Values that a column's vocabulary does not hold",
}


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        refuse_a_corrupting_stub()
        folder = Path(__file__).parent
        settings = read_settings(folder)
        if settings["kind"] == "refused":
            raise triton.TritonModelException(" ".join(settings["problems"]))
        try:
            self._step = CompiledStep(folder) if settings["kind"] == "compiled" else NvtabularStep(folder)
        except EnvironmentMismatchError as error:
            raise triton.TritonModelException(str(error)) from None
        self._unseen = UnseenValues(settings.get("program", {}).get("encoded", ()))
        self._counters = TritonCounters(args, _COUNTERS, "column", self._unseen.columns, self._unseen.totals)

    def execute(self, requests: list[Any]) -> list[Any]:
        batch = [{tensor.name(): tensor.as_numpy() for tensor in request.inputs()} for request in requests]
        if isinstance(self._step, CompiledStep):
            self._step.unseen = self._unseen if self._counters.counts_next_batch() else None
        return [_response(reply) for reply in self._step.transform_all(batch)]

    def finalize(self) -> None:
        self._counters.close()


def _response(reply: dict[str, Array] | RequestError) -> Any:
    if isinstance(reply, RequestError):
        codes = [triton.TritonError.INVALID_ARG] if hasattr(triton.TritonError, "INVALID_ARG") else []
        return triton.InferenceResponse(output_tensors=[], error=triton.TritonError(str(reply), *codes))
    return triton.InferenceResponse([triton.Tensor(name, array) for name, array in reply.items()])

"""Turns raw columns into DES, CATCOLUMN and ROWINDEX, as step.json says. Written by hps-migrate."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import triton_python_backend_utils as triton

from stub_check import refuse_a_corrupting_stub
from compiled_step import CompiledStep
from nvtabular_step import EnvironmentMismatchError, NvtabularStep
from old_protocol import Array, RequestError
from step_protocol import read_settings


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

    def execute(self, requests: list[Any]) -> list[Any]:
        batch = [{tensor.name(): tensor.as_numpy() for tensor in request.inputs()} for request in requests]
        return [_response(reply) for reply in self._step.transform_all(batch)]


def _response(reply: dict[str, Array] | RequestError) -> Any:
    if isinstance(reply, RequestError):
        codes = [triton.TritonError.INVALID_ARG] if hasattr(triton.TritonError, "INVALID_ARG") else []
        return triton.InferenceResponse(output_tensors=[], error=triton.TritonError(str(reply), *codes))
    return triton.InferenceResponse([triton.Tensor(name, array) for name, array in reply.items()])

"""The model that Triton's Python backend runs for --backend cpu."""

import json
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import triton_python_backend_utils as triton

from migrate.common.arrays import Tensors, join_rows, row_count, take_rows
from migrate.errors import InputError, MigrateError
from migrate.repository.history import loaded_here
from migrate.repository.versions import Version
from migrate.runners.base import conforming, finite
from migrate.runners.cpu import CpuRunner
from migrate.serving.stub_check import refuse_a_corrupting_stub
from migrate.tables.native_library import numpy_notes
from migrate.tables.store import store_to_read


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        refuse_a_corrupting_stub()
        folder = Path(args["model_repository"])
        version = Version(folder.parent, folder.name, int(args["model_version"]))
        self._held = ExitStack()
        self._held.enter_context(loaded_here(version))
        instances = sum(group["count"] for group in json.loads(args["model_config"])["instance_group"])
        threads = max(1, len(os.sched_getaffinity(0)) // instances)
        try:
            self._manifest = version.manifest
            self._runner = CpuRunner(version, store_to_read(version), threads=threads)
            self._runner.prepare_to_serve()
        except MigrateError as error:
            raise triton.TritonModelException(str(error)) from None
        for note in numpy_notes([version]):
            triton.Logger.log_warn(note)

    def execute(self, requests: list[Any]) -> list[Any]:
        responses, accepted = {}, {}
        for number, request in enumerate(requests):
            try:
                given = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
                accepted[number] = conforming(given, self._manifest)
            except MigrateError as error:
                responses[number] = _failure(error, triton.TritonError.INVALID_ARG)
        batches = [list(accepted)] if self._manifest.is_batched else [[number] for number in accepted]
        for batch in filter(None, batches):
            responses.update(zip(batch, self._answer([accepted[number] for number in batch]), strict=True))
        return [responses[number] for number in range(len(requests))]

    def finalize(self) -> None:
        self._runner.close()
        self._held.close()

    def _answer(self, requests: list[Tensors]) -> list[Any]:
        try:
            outputs = self._runner.predict(join_rows(requests))
        except MigrateError as error:
            if not isinstance(error, InputError):
                return [_failure(error, triton.TritonError.INTERNAL) for _ in requests]
            if len(requests) == 1:
                return [_failure(error, triton.TritonError.INVALID_ARG)]
            # One request's fault, such as a key past the end of a table in the graph, mustn't fail its neighbours.
            return [response for request in requests for response in self._answer([request])]
        if len(requests) == 1:
            return [self._response(outputs)]
        responses, start = [], 0
        for request in requests:
            own = take_rows(outputs, start, start := start + row_count(request))
            responses.append(self._response(own))
        return responses

    def _response(self, outputs: Tensors) -> Any:
        try:
            finite(outputs, self._manifest)
        except MigrateError as error:
            return _failure(error, triton.TritonError.INVALID_ARG)
        return triton.InferenceResponse([triton.Tensor(name, array) for name, array in outputs.items()])


def _failure(error: MigrateError, code: Any) -> Any:
    return triton.InferenceResponse(error=triton.TritonError(str(error), code))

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
from migrate.repository.versions import PS_FILE, Version
from migrate.runners.base import conforming, finite
from migrate.runners.cpu import CpuRunner
from migrate.serving.stub_check import refuse_a_corrupting_stub
from migrate.serving.triton_counters import TritonCounters
from migrate.tables.native_library import numpy_notes
from migrate.tables.store import store_to_read
from migrate.tables.tally import KeyTally
from migrate.targets import WHOLE_REPOSITORY

_COUNTERS = {
    "hps_keys_total": "Keys looked up in an embedding table, without padding",
    "hps_unknown_keys_total": "Keys that an embedding table does not store",
}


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
            self._runner.prepare_to_serve(counting=True)
        except MigrateError as error:
            raise triton.TritonModelException(str(error)) from None
        for note in numpy_notes([version]):
            triton.Logger.log_warn(note)
        if version.needs_push and not (version.repository / PS_FILE).exists():
            triton.Logger.log_warn(f"With no {PS_FILE}, {version} reads its own files, not Redis. {WHOLE_REPOSITORY}")
        tables = list(map(str, range(len(self._manifest.tables)))) if self._runner.counts_keys else []
        self._totals = [0] * (len(tables) * len(_COUNTERS))
        self._tally: KeyTally | None = None
        self._counters = TritonCounters(args, _COUNTERS, "table", tables, lambda: self._totals)

    def execute(self, requests: list[Any]) -> list[Any]:
        responses, accepted, counting = {}, {}, self._counters.counts_next_batch()
        for number, request in enumerate(requests):
            try:
                given = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
                accepted[number] = conforming(given, self._manifest)
            except MigrateError as error:
                responses[number] = _failure(error, triton.TritonError.INVALID_ARG)
        batches = [list(accepted)] if self._manifest.is_batched else [[number] for number in accepted]
        for batch in filter(None, batches):
            responses.update(zip(batch, self._answer([accepted[number] for number in batch], counting), strict=True))
        return [responses[number] for number in range(len(requests))]

    def finalize(self) -> None:
        self._counters.close()
        self._runner.close()
        self._held.close()

    def _answer(self, requests: list[Tensors], counting: bool) -> list[Any]:
        try:
            outputs = self._predict(join_rows(requests), counting)
        except MigrateError as error:
            if not isinstance(error, InputError):
                return [_failure(error, triton.TritonError.INTERNAL) for _ in requests]
            if len(requests) == 1:
                return [_failure(error, triton.TritonError.INVALID_ARG)]
            # One request's fault, such as a value that overflows, mustn't fail its neighbours.
            half = len(requests) // 2
            return self._answer(requests[:half], counting) + self._answer(requests[half:], counting)
        if len(requests) == 1:
            return [_response(outputs)]
        responses, start = [], 0
        for request in requests:
            responses.append(_response(take_rows(outputs, start, start := start + row_count(request))))
        return responses

    def _predict(self, inputs: Tensors, counting: bool) -> Tensors:
        """A failure drops the tally, so that only answered requests count, and each of them once."""
        tally, self._tally = self._tally, None
        if counting and not tally:
            tally = KeyTally(self._totals, self._manifest.options.padding_key)
        outputs = finite(self._runner.predict(inputs, tally), self._manifest)
        if tally:
            self._tally, self._totals = tally, tally.totals()
        return outputs


def _response(outputs: Tensors) -> Any:
    return triton.InferenceResponse([triton.Tensor(name, array) for name, array in outputs.items()])


def _failure(error: MigrateError, code: Any) -> Any:
    return triton.InferenceResponse(error=triton.TritonError(str(error), code))

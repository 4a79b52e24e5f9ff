"""Answers the `hugectr` backend's protocol by calling the converted model. Written by hps-migrate; needs only NumPy."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from old_protocol import INPUTS, Array, Layout, RequestError, Translator, scores
from stub_check import refuse_a_corrupting_stub

_LATEST = -1


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        refuse_a_corrupting_stub()
        settings = json.loads((Path(__file__).parent.parent / "adapter.json").read_text(encoding="utf-8"))
        number = int(args["model_version"])
        self._model, self._output = settings["model"], settings["output"]
        self._version = _LATEST if number == settings["follower"] else number
        self._layout = Layout.from_json(settings["layout"])
        self._translator = Translator(self._layout)

    def execute(self, requests: list[Any]) -> list[Any]:
        responses, accepted = {}, {}
        for number, request in enumerate(requests):
            try:
                arrays = [triton.get_input_tensor_by_name(request, name).as_numpy() for name in INPUTS]
                accepted[number] = self._translator.inputs(*arrays)
            except RequestError as error:
                responses[number] = _failure(str(error), "INVALID_ARG")
        for batch in self._batches(accepted):
            responses.update(zip(batch, self._answer([accepted[number] for number in batch]), strict=True))
        return [responses[number] for number in range(len(requests))]

    def _batches(self, accepted: dict[int, dict[str, Array]]) -> list[list[int]]:
        """Whole requests share a call, so that each is answered by one version."""
        batches: list[list[int]] = []
        room = 0
        for number, inputs in accepted.items():
            if _rows(inputs) > room or self._layout.mixes_samples:
                batches.append([])
                room = self._layout.max_batch_size
            batches[-1].append(number)
            room -= _rows(inputs)
        return batches

    def _answer(self, requests: list[dict[str, Array]]) -> list[Any]:
        joined = {name: np.concatenate([inputs[name] for inputs in requests]) for name in requests[0]}
        most = self._layout.max_batch_size
        try:
            parts = [
                self._call({name: array[start : start + most] for name, array in joined.items()})
                for start in range(0, _rows(joined), most)
            ]
        except triton.TritonModelException as error:
            return [_failure(f"{self._model} did not answer: {error}", "UNAVAILABLE") for _ in requests]
        own = np.split(np.concatenate(parts), np.cumsum([_rows(inputs) for inputs in requests[:-1]], dtype=int))
        return [triton.InferenceResponse([triton.Tensor(self._output, each.reshape(-1))]) for each in own]

    def _call(self, inputs: dict[str, Array]) -> Array:
        reply = self._request(inputs).exec()
        if reply.has_error() and self._version == _LATEST:
            # The version that Triton chose may have been unloaded by an update before the request reached it.
            reply = self._request(inputs).exec()
        if reply.has_error():
            raise triton.TritonModelException(reply.error().message())
        return scores([triton.get_output_tensor_by_name(reply, name).as_numpy() for name in self._layout.outputs])

    def _request(self, inputs: dict[str, Array]) -> Any:
        return triton.InferenceRequest(
            model_name=self._model,
            model_version=self._version,
            inputs=[triton.Tensor(name, np.ascontiguousarray(array)) for name, array in inputs.items()],
            requested_output_names=self._layout.outputs,
            # A TensorRT model would otherwise answer in GPU memory, which NumPy can't read.
            preferred_memory=triton.PreferredMemory(triton.TRITONSERVER_MEMORY_CPU, 0),
        )


def _rows(inputs: dict[str, Array]) -> int:
    return len(next(iter(inputs.values())))


def _failure(message: str, code: str) -> Any:
    """The Triton of Merlin's 23.x images has no error codes."""
    codes = [getattr(triton.TritonError, code)] if hasattr(triton.TritonError, code) else []
    return triton.InferenceResponse(output_tensors=[], error=triton.TritonError(message, *codes))

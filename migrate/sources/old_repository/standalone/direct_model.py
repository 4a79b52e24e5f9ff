"""Calls the converted model for requests in the old protocol. Runs on Python 3.8, which servers up to 23.04 have."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from migrate.sources.old_repository.standalone.old_protocol import (
    NOT_FINITE,
    Array,
    Layout,
    RequestError,
    Translator,
    check_scores,
    scores,
)

_LATEST = -1


class _RejectedError(Exception):
    """Known by its words, since the Triton of Merlin's 23.x images has no error codes."""


class DirectModel:
    """As seen from one version of the adapter or the workflow step, whose model is in `folder`."""

    def __init__(self, folder: Path, number: int) -> None:
        self.settings = json.loads((folder / "adapter.json").read_text(encoding="utf-8"))
        self.name, self._layout = self.settings["model"], Layout.from_json(self.settings["layout"])
        self._own_version = None if number == self.settings["follower"] else number
        self._followed: int | None = None
        self._pairs_file = folder / "pairs.json"
        self._pairs_stamp: tuple[int, int] | None = None
        self._pairs: dict[int, dict[str, Any]] = {}
        self._translators: dict[int, Translator] = {}

    def pairs(self) -> dict[int, dict[str, Any]]:
        """Each version's offsets and step. None is forgotten, since a removed version may still be loaded."""
        try:
            status = self._pairs_file.stat()
        except FileNotFoundError:
            return self._pairs
        if (status.st_ino, status.st_mtime_ns) != self._pairs_stamp:
            listed = json.loads(self._pairs_file.read_text(encoding="utf-8"))
            self._pairs.update({int(number): pair for number, pair in listed.items()})
            self._pairs_stamp = status.st_ino, status.st_mtime_ns
            self._translators.clear()  # A version that was deleted by hand may have given its number to another.
        return self._pairs

    def serve(self, requests: list[Any], respond: Callable[[list[Any], int], list[Any]]) -> list[Any]:
        """`respond` does all its work for one version. If an update has unloaded that, all is done again."""
        try:
            try:
                return respond(requests, self._version())
            except triton.TritonModelException:
                self._followed = None
                return respond(requests, self._version())
        except triton.TritonModelException as error:
            advice = "That is a model of its own, which this server must have loaded too."
            return [_failure(f"{self.name} did not answer: {error}\n{advice}", "UNAVAILABLE") for _ in requests]

    def is_ready(self, version: int) -> bool:
        """Told by the words with which an empty request is refused. load_order.py says why Triton isn't asked."""
        return not re.search("is not ready|not at ready state|is not found", self._refusal(version))

    def answer(self, requests: Sequence[Sequence[Array]], version: int, output: str) -> list[Any]:
        """A response for each DES, CATCOLUMN and ROWINDEX."""
        translator, responses, accepted = self._translator(version), {}, {}
        for number, arrays in enumerate(requests):
            try:
                accepted[number] = translator.inputs(*arrays)
            except RequestError as error:
                responses[number] = _failure(str(error), "INVALID_ARG")
        for batch in self._batches(accepted):
            answers = self._answer([accepted[number] for number in batch], version, output)
            responses.update({number: answers[place] for place, number in enumerate(batch)})
        return [responses[number] for number in range(len(requests))]

    def _version(self) -> int:
        pairs = self.pairs()
        if self._own_version is not None or not pairs:
            return _LATEST if self._own_version is None else self._own_version
        if self._followed is None:
            # Twice, since the switch may come between two of the questions.
            self._followed = next(filter(self.is_ready, sorted(pairs, reverse=True) * 2), None)
        if self._followed is None:
            raise triton.TritonModelException(f"None of its versions {sorted(pairs)} is loaded.")
        return self._followed

    def _refusal(self, version: int) -> str:
        try:
            return str(self._request({}, version).exec().error().message())
        except triton.TritonModelException as error:
            return str(error)

    def _translator(self, version: int) -> Translator:
        if version not in self._translators:
            pair = self._pairs.get(version)
            self._translators[version] = Translator(
                self._layout.with_offsets(pair["offsets"]) if pair else self._layout
            )
        return self._translators[version]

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

    def _answer(self, requests: list[dict[str, Array]], version: int, output: str) -> list[Any]:
        joined = {name: np.concatenate([inputs[name] for inputs in requests]) for name in requests[0]}
        most, parts = self._layout.max_batch_size, []
        try:
            for start in range(0, _rows(joined), most):
                parts.append(self._call({name: array[start : start + most] for name, array in joined.items()}, version))
        except _RejectedError as error:
            if len(requests) > 1:
                # It refuses a call as a whole, and only some of these requests are at fault.
                return [response for inputs in requests for response in self._answer([inputs], version, output)]
            refused = f"the samples from {start} on" if parts else "the request"
            return [_failure(f"{self.name} refused {refused}: {error}", "INVALID_ARG")]
        own = np.split(np.concatenate(parts), np.cumsum([_rows(inputs) for inputs in requests[:-1]], dtype=int))
        return [_response(output, each) for each in own]

    def _call(self, inputs: dict[str, Array], version: int) -> Array:
        reply = self._request(inputs, version).exec()
        if reply.has_error():
            message = reply.error().message()
            raise _RejectedError(message) if NOT_FINITE in message else triton.TritonModelException(message)
        return scores([_on_host(triton.get_output_tensor_by_name(reply, name)) for name in self._layout.outputs])

    def _request(self, inputs: dict[str, Array], version: int) -> Any:
        # A TensorRT model would otherwise answer in GPU memory. Servers before 23.04 can't be told.
        memory = {}
        if hasattr(triton, "PreferredMemory"):
            memory["preferred_memory"] = triton.PreferredMemory(triton.TRITONSERVER_MEMORY_CPU, 0)
        return triton.InferenceRequest(
            model_name=self.name,
            model_version=version,
            inputs=[triton.Tensor(name, np.ascontiguousarray(array)) for name, array in inputs.items()],
            requested_output_names=self._layout.outputs,
            **memory,
        )


def _on_host(tensor: Any) -> Array:
    if tensor.is_cpu():
        return np.asarray(tensor.as_numpy())
    try:
        import cupy  # type: ignore[import-not-found]
    except ImportError:
        raise triton.TritonModelException(
            "Its reply is in GPU memory. A Triton before 23.04 needs CuPy to read that, as in Merlin's images."
        ) from None
    return np.asarray(cupy.fromDlpack(tensor.to_dlpack()).get())


def _rows(inputs: dict[str, Array]) -> int:
    return len(next(iter(inputs.values())))


def _response(output: str, answers: Array) -> Any:
    """A TensorRT model passes NaN on as a success."""
    try:
        check_scores(answers)
    except RequestError as error:
        return _failure(str(error), "INVALID_ARG")
    return triton.InferenceResponse([triton.Tensor(output, answers.reshape(-1))])


def _failure(message: str, code: str) -> Any:
    """The Triton of Merlin's 23.x images has no error codes."""
    codes = [getattr(triton.TritonError, code)] if hasattr(triton.TritonError, code) else []
    return triton.InferenceResponse(output_tensors=[], error=triton.TritonError(message, *codes))

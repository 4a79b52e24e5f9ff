"""A model on a live server, asked in whichever protocol its configuration there shows."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from migrate.common.arrays import Tensors, join_rows, take_rows
from migrate.common.text import counted, listing
from migrate.errors import CheckError, InputError
from migrate.repository.versions import Version
from migrate.sources.old_repository.old_config import key_dtype
from migrate.sources.old_repository.old_request import cast, in_old_protocol, split_scores
from migrate.sources.old_repository.raw_request import RawRequest, in_batches
from migrate.sources.old_repository.standalone.old_protocol import INPUTS
from migrate.triton.client import Connection, TritonError
from migrate.verification.replay.requests import Replayed


class LiveModel:
    def __init__(self, connection: Connection, names: Sequence[str], version: Version) -> None:
        """It is the first of `names` that the server has ready."""
        name = next((each for each in names if connection.call("is_model_ready", each)), None)
        if name is None:
            raise TritonError(f"Triton at {connection.url} has no model ready that is named {' or '.join(names)}.")
        self.name, self.description = name, f"{name} on Triton at {connection.url}"
        self._connection, self._config, self._manifest = connection, connection.model_config(name), version.manifest
        taken = {tensor.name for tensor in self._config.input}
        is_new = taken == {spec.name for spec in self._manifest.inputs}
        self.protocol: Literal["new", "old", "raw"] = "new" if is_new else "old" if taken == set(INPUTS) else "raw"

    def answer(self, request: Replayed) -> Tensors:
        client, specs = request.client, self._manifest.outputs
        if isinstance(client, RawRequest) and set(client.columns) <= {tensor.name for tensor in self._config.input}:
            parts, output = in_batches(client.columns, self._config), client.output
        elif self.protocol == "new":
            return join_rows([self._infer(part, [spec.name for spec in specs]) for part in self._pieces(request)])
        elif self.protocol == "old":
            parts, output = self._old_requests(request), self._config.output[0].name
        else:
            raise InputError(
                f"{self.description} takes {listing(tensor.name for tensor in self._config.input)}, which can't be "
                f"made from {request.source}. For an ensemble, give its raw columns, and its name here as --name."
            )
        scores = np.concatenate([self._infer(part, [output])[output].reshape(-1) for part in parts])
        if scores.size != (wanted := request.rows * sum(spec.width for spec in specs)):
            raise CheckError(
                f"{self.description} answered {counted(request.rows, 'row')} of {request.source} with "
                f"{counted(scores.size, 'value')}; expected {wanted:,}."
                + (" The hugectr backend cuts short a reply with several labels." * (scores.size == request.rows))
            )
        return split_scores([scores.reshape(request.rows, -1)], specs)

    def finish(self) -> None:
        pass

    def is_at(self, connection: Connection, name: str, request: Replayed) -> bool:
        """One server has several ports and host names. Its count of the nanoseconds spent on a model gives it away."""
        if name != self.name or connection.address == self._connection.address:
            return name == self.name
        self.answer(request)  # So that the count isn't 0.
        try:
            before, own, after = (_busy_time(each, name) for each in (connection, self._connection, connection))
        except TritonError:  # Statistics may be restricted.
            return False
        return 0 < before <= own <= after

    def _infer(self, inputs: Tensors, outputs: list[str]) -> Tensors:
        reply = self._connection.infer(self.name, inputs, outputs)
        if missing := [name for name in outputs if reply[name] is None]:
            raise CheckError(f"{self.description} gave a reply without {listing(missing)}.")
        return reply

    def _pieces(self, request: Replayed) -> list[Tensors]:
        """The hugectr backend held a request's samples to its max_batch_size too."""
        if self._manifest.batch_rows is None:
            return [request.inputs]
        most = self._config.max_batch_size or self._manifest.batch_rows
        return [take_rows(request.inputs, start, start + most) for start in range(0, request.rows, most)]

    def _old_requests(self, request: Replayed) -> Iterator[Tensors]:
        """A recorded one goes as it is, where it fits."""
        client, pieces = request.client, self._pieces(request)
        for piece in pieces:
            arrays = client.arrays if client and len(pieces) == 1 else in_old_protocol(piece, self._manifest)
            keys = cast("CATCOLUMN", arrays["CATCOLUMN"], key_dtype(self._config), f"its type in {self.description}")
            typed = arrays | {"CATCOLUMN": keys}
            yield {name: array[None] for name, array in typed.items()} if self._config.max_batch_size else typed


def _busy_time(connection: Connection, name: str) -> int:
    versions = connection.call("get_inference_statistics", name).get("model_stats", ())
    return sum(int(each.get("inference_stats", {}).get("success", {}).get("ns", 0)) for each in versions)

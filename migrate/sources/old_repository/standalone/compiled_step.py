"""A compiled workflow, which turns raw columns into DES, CATCOLUMN and ROWINDEX. It needs only NumPy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from migrate.sources.old_repository.standalone.old_protocol import Array, RequestError
from migrate.sources.old_repository.standalone.step_operations import OPERATIONS
from migrate.sources.old_repository.standalone.step_protocol import ReplyWriter, RequestReader, Values, read_settings
from migrate.sources.old_repository.standalone.unseen_values import UnseenValues

ARRAYS_FOLDER = "arrays"


class CompiledStep:
    """`folder` is a version of a step whose step.json has the kind "compiled"."""

    def __init__(self, folder: Path) -> None:
        self.settings = settings = read_settings(folder)
        if settings.get("kind") != "compiled":
            raise ValueError(f"{folder} is not a compiled step.")
        self._reader, self._writer = RequestReader(settings), ReplyWriter(settings)
        self.inputs = self._reader.columns
        self.unseen: UnseenValues | None = None
        """Set it to count the values of the requests that are answered."""
        self.instructions: list[dict[str, Any]] = [
            {**each, "with": {key: _mapped(value, folder) for key, value in each["with"].items()}}
            for each in settings["program"]["instructions"]
        ]

        self._calls = [
            (each["to"], partial(OPERATIONS[each["do"]], **each["with"]), each["of"]) for each in self.instructions
        ]

    def transform(self, tensors: Mapping[str, Array]) -> dict[str, Array]:
        """Each array of the reply has shape [1, N]. Raises RequestError."""
        with np.errstate(all="ignore"):
            return self._run([self._reader.read(tensors)])[0]

    def transform_all(self, requests: Sequence[Mapping[str, Array]]) -> list[dict[str, Array] | RequestError]:
        """All the requests, whose tensors have the same types, in one pass. A bad one gets its error for a reply."""
        replies: dict[int, dict[str, Array] | RequestError] = {}
        accepted = {}
        with np.errstate(all="ignore"):
            for number, tensors in enumerate(requests):
                try:
                    accepted[number] = self._reader.read(tensors)
                except RequestError as error:
                    replies[number] = error
            groups = [list(accepted)] if accepted else []
            for group in groups:
                try:
                    replies.update(zip(group, self._run([accepted[number] for number in group])))
                except RequestError as error:
                    if len(group) == 1:
                        replies[group[0]] = error
                    else:
                        groups += [group[: len(group) // 2], group[len(group) // 2 :]]
        return [replies[number] for number in range(len(requests))]

    def _run(self, requests: Sequence[tuple[dict[str, Values], int]]) -> list[dict[str, Array]]:
        held: dict[str | None, Any] = {None: None}
        for column in self.inputs:
            parts = [columns[column.name] for columns, _ in requests]
            held[values_of(column.name)] = _joined([part.flat for part in parts])
            if column.is_list:
                held[lengths_of(column.name)] = _joined([part.lengths for part in parts])
        for target, call, sources in self._calls:
            held[target] = call(*[held[source] for source in sources])
        cats, conts = (
            [Values(held[flat], held[lengths]) for flat, lengths in self.settings["program"][role]]
            for role in ("cats", "conts")
        )
        replies = self._writer.write(cats, conts, [samples for _, samples in requests])
        if self.unseen:
            self.unseen.add(held)
        return replies


def values_of(column: str) -> str:
    """What the instructions call a raw column."""
    return f"values of {column}"


def lengths_of(column: str) -> str:
    return f"lengths of {column}"


def _joined(arrays: list[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _mapped(value: Any, folder: Path) -> Any:
    """Arrays are mapped, so that loading reads none of them and all instances share their pages."""
    if isinstance(value, dict):
        return np.asarray(np.load(folder / ARRAYS_FOLDER / value["array"], mmap_mode="r"))
    return [_mapped(each, folder) for each in value] if isinstance(value, list) else value

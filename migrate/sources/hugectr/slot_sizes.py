"""What --slot-sizes may be: the numbers, a file that has them, or the word that takes the training script's."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from migrate.common.files import StrPath, absolute, is_file
from migrate.common.json_files import read_json, read_text
from migrate.common.paths import in_storage
from migrate.common.schema import Index, Schema, parse
from migrate.common.text import commas, whole_numbers, without_marks
from migrate.errors import InputError, os_errors_as
from migrate.sources.base import Source
from migrate.sources.hugectr.checkpoint import recording_of
from migrate.sources.hugectr.discovery import find_graph
from migrate.sources.hugectr.graph import reader_of

SlotSizes = Sequence[int] | StrPath
FROM_SCRIPT = "script"


class _Sizes(Schema):
    sizes: tuple[Index, ...]


def read_slot_sizes(
    given: SlotSizes | None, files: Source, last_graph: Path | None = None
) -> tuple[Sequence[int] | None, Source]:
    """Also returns `files` with what the script gave, so that it runs once. `last_graph` chooses among its models."""
    if not isinstance(given, str | os.PathLike):
        return given, files
    if given == FROM_SCRIPT:
        return _captured(files, last_graph)
    if isinstance(given, str) and (sizes := whole_numbers(given)):
        return sizes, files
    if not is_file(path := in_storage(given) or absolute(given)):
        raise InputError(
            f"--slot-sizes takes whole numbers with commas between, such as 7,20,3, a file that holds them, or the "
            f"word {FROM_SCRIPT}; found {os.fspath(given)!r}, and there is no such file."
        )
    return _in_file(path), files


def sizes_in_json(path: Path, where: str) -> tuple[int, ...]:
    """A list, alone or as an object's one value."""
    document = read_json(path)
    sizes = next(iter(document.values())) if isinstance(document, Mapping) and len(document) == 1 else document
    return parse(_Sizes, {"sizes": sizes}, where).sizes


def _in_file(path: Path) -> Sequence[int]:
    text = without_marks(read_text(path))
    is_json = text.lstrip().startswith(("{", "[", "/"))
    if sizes := whole_numbers(text) or (is_json and sizes_in_json(path, f"--slot-sizes {path}")):
        return sizes
    raise InputError(
        f"--slot-sizes {path} should hold only whole numbers, with commas, spaces or lines between, or a JSON list "
        f"of them. To take them from a training script, pass it as --train-script, with --slot-sizes {FROM_SCRIPT}."
    )


def _captured(files: Source, last_graph: Path | None) -> tuple[Sequence[int], Source]:
    if files.is_onnx:
        raise InputError("--slot-sizes is for a HugeCTR checkpoint, and can't apply to an ONNX model.")
    with os_errors_as(InputError, "read the checkpoint"):
        origin = files.train_script or files.graph or (find_graph(files.folder) if files.folder.is_dir() else None)
    advice = "Pass the training script with --train-script, or what capture made of it with --graph."
    if origin is None:
        raise InputError(f"--slot-sizes {FROM_SCRIPT} found no graph in {files.folder}. {advice}")
    if files.train_script:
        earlier = read_json(last_graph) if last_graph and last_graph.is_file() else None
        files = replace(files, recording=recording_of(files, earlier))
    document = files.recording.graph if files.recording else read_json(origin)
    reader = reader_of(document, str(origin))
    if not reader.slot_sizes_certain:
        guess = f" If it added {commas(reader.slot_sizes)}, give those numbers." if reader.slot_sizes else ""
        raise InputError(f"{origin} doesn't record which offsets the data reader added. {advice}{guess}")
    if not reader.slot_sizes:
        raise InputError(f"The data reader of {origin} added no offsets. Leave --slot-sizes out.")
    return reader.slot_sizes, files

"""`capture`: a complete graph from a training script or notebook."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from migrate.common.files import StrPath, absolute, file_named, replace_text
from migrate.common.json_files import read_text
from migrate.common.notes import Notes
from migrate.common.paths import check_output_file
from migrate.common.reports import Block, Command, Report, command_line, noted
from migrate.common.text import counted
from migrate.errors import InputError, MachineError, os_errors_as
from migrate.sources.hugectr.capture import Obstacle, dynamic_table_warnings, format_graph, record_script
from migrate.sources.hugectr.dense import dense_bytes
from migrate.sources.hugectr.graph import read_graph


class Capture(Report):
    graph: Path
    layers: int
    dense_bytes: int | None
    """The size that the checkpoint's dense file must have. None where the graph can't be converted."""
    notes: Notes
    convertible: bool = True
    """False where a note says that `convert` can't take the graph, or what the script saves."""

    def blocks(self) -> Iterator[Block]:
        weights = "" if self.dense_bytes is None else f", for a dense file of {self.dense_bytes:,} bytes"
        yield f"Wrote {self.graph}: {counted(self.layers, 'layer')}{weights}."
        yield from noted(self.notes)
        if not self.convertible:
            return
        yield "Next:"
        yield Command(command_line("hps-migrate", "convert", "CHECKPOINT", "-o", "REPO", "--graph", self.graph))


def capture(
    script: StrPath,
    output: StrPath,
    args: Sequence[str] = (),
    *,
    nodes: int = 1,
    timeout: float = 120,
    model: int | str | None = None,
) -> Capture:
    """Run a training script or notebook against a recording stand-in for HugeCTR, and write its graph.

    This runs the script's code, in a child process. It trains nothing and needs no GPU. Where it builds several
    models, `model` is the number or name of the one to take.
    """
    source, target = absolute(script), file_named(output, "--output")
    check_output_file(target, "--output", "JSON", (".json", ".txt"))
    if target.exists() and not _is_replaceable(target):
        raise InputError(f"{target} exists, and capture didn't write it. Remove it, or choose another output.")
    recording = record_script(source, args, nodes=nodes, timeout=timeout, model=model)
    with os_errors_as(MachineError, f"write {target}"):
        replace_text(target, format_graph(recording.graph))

    notes, weights = [*recording.warnings, *dynamic_table_warnings(recording.graph)], None
    try:
        weights = dense_bytes(read_graph(recording.graph, str(target)))
    except InputError as error:
        notes.append(Obstacle(f"convert will refuse it. {error}"))
    return Capture(
        graph=target,
        layers=len(recording.graph["layers"]),
        dense_bytes=weights,
        notes=tuple(notes),
        convertible=not any(isinstance(note, Obstacle) for note in notes),
    )


def _is_replaceable(path: Path) -> bool:
    """An earlier capture is. A graph that HugeCTR or a person wrote is not."""
    try:
        text = read_text(path)
        return not text or format_graph(json.loads(text)) == text
    except (InputError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return False

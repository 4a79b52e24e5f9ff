"""When a retrained checkpoint may be given the graph of an earlier version. Weights don't say which they are for."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from migrate.common.checksums import checksum
from migrate.common.json_files import read_json
from migrate.common.reports import command_line
from migrate.errors import InputError
from migrate.options import Options
from migrate.repository.history import unfinished_update, versions_with_weights
from migrate.repository.versions import GRAPH_FILE, Version, served_version, versions_of
from migrate.sources.base import Source
from migrate.sources.hugectr.capture import CHOICE_KEY, disagreements
from migrate.sources.hugectr.checkpoint import Checkpoint, load_checkpoint
from migrate.sources.hugectr.discovery import find_graph


def load_with_graph_of(last: Version, source: Source, options: Options) -> Checkpoint:
    """Refuses a checkpoint that may have been trained with another."""
    _check_graph_still_holds(last, source.folder)
    checkpoint = load_checkpoint(replace(source, graph=last.folder / GRAPH_FILE), options)
    if rival := _rival(last, checkpoint, options):
        first, second = sorted((rival, last), key=lambda version: version.number)
        raise InputError(
            f"The checkpoint fits the graph of {first} and that of version {second.number}. The two differ, so say "
            f"which it was trained with: --graph {first.folder / GRAPH_FILE} or --graph {second.folder / GRAPH_FILE}"
        )
    return checkpoint


def load_with_choice_of(last: Version, source: Source, options: Options) -> Checkpoint:
    """Of a script's several models, the one that `last` came from, unless the checkpoint may be another's."""
    checkpoint = load_checkpoint(source, options, read_json(last.folder / GRAPH_FILE))
    was_chosen_for_user = source.train_model is None and CHOICE_KEY in checkpoint.document
    if was_chosen_for_user and (rival := _rival(last, checkpoint, options)):
        command = command_line("hps-migrate", "inspect", source.folder, "--train-script", source.train_script)
        raise InputError(
            f"The checkpoint fits the model of {last} and the different one of version {rival.number}. Say which "
            f"model of {source.train_script} it was trained with, by --train-model NUMBER. To list them, run: {command}"
        )
    return checkpoint


def with_script_recorded(checkpoint: Checkpoint, last: Version) -> Checkpoint:
    """If its graph is that of a version made from a script, the next update must still tell if the script changes."""
    source = checkpoint.source
    if source.train_script or not checkpoint.graph_given:
        return checkpoint
    for version in last, *reversed(versions_of(last.repository, last.name)):
        with suppress(InputError):  # A damaged version that isn't served mustn't stop an update.
            if read_json(version.folder / GRAPH_FILE) == checkpoint.document:
                return replace(checkpoint, source=replace(source, train_script=_script_in(source.folder, version)))
    return checkpoint


def _check_graph_still_holds(last: Version, folder: Path) -> None:
    if (script := _script_in(folder, last)) and checksum(script) != _script_checksum(last):
        raise InputError(f"{script} has changed since {last} was made. Pass it with --train-script.")
    saved = find_graph(folder)
    if saved and (differences := disagreements(read_json(last.folder / GRAPH_FILE), read_json(saved))):
        raise InputError(f"{saved} differs from the graph of {last}: {differences[0]} Pass --graph or --train-script.")


def _rival(last: Version, checkpoint: Checkpoint, options: Options) -> Version | None:
    """An unchanged script rules none out: it may build several models, or lie beside the one that was run."""
    source = replace(checkpoint.source, train_script=None, train_model=None, recording=None)
    assert source.dense
    candidates = _as_likely_as(last, checksum(source.dense))
    return next((version for version in candidates if _fits_instead(version, last, source, options)), None)


def _as_likely_as(last: Version, weights: str) -> list[Version]:
    """The other versions whose graph a checkpoint with these dense weights may need."""
    versions, known = versions_of(last.repository, last.name), versions_with_weights(last, weights)
    current = unfinished_update(last.repository, last.name) or served_version(last.repository, last.name)
    if last == current and last in known:
        return []
    # A rollback sets versions aside, and so does an update that goes back to earlier weights.
    first_with_these = [*versions_with_weights(current, current.manifest.source.checksums.get("dense")), current][0]
    recent = [version for version in versions if version.number > first_with_these.number or version == current]
    return [version for version in (*known, *recent) if version != last]


def _fits_instead(rival: Version, last: Version, source: Source, options: Options) -> bool:
    try:
        graph, saved = read_json(rival.folder / GRAPH_FILE), find_graph(source.folder)
        if not disagreements(read_json(last.folder / GRAPH_FILE), graph):
            return False
        # A saved graph may lack what the two differ in, such as an EmbeddingCollection.
        if saved and disagreements(graph, read_json(saved)):
            return False
        load_checkpoint(replace(source, graph=rival.folder / GRAPH_FILE), options)
    except InputError:
        return False
    return True


def _script_in(folder: Path, version: Version) -> Path | None:
    """The folder's copy of the script that `version` was made from."""
    script = folder / Path(version.manifest.source.train_script or "").name
    return script if _script_checksum(version) and script.is_file() else None


def _script_checksum(version: Version) -> str | None:
    return version.manifest.source.checksums.get("train_script")

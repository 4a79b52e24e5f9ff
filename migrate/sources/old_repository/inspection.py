"""`inspect` for an old repository."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from migrate.common.text import listing
from migrate.errors import InputError, os_errors_as
from migrate.options import Options
from migrate.sources.hugectr.checkpoint import Checkpoint, Source, load_checkpoint
from migrate.sources.old_repository.contents import find_old_repository, read_old_model
from migrate.sources.old_repository.paths import source_of
from migrate.sources.old_repository.settings import carried_options


def served_checkpoint(
    files: Source, name: str | None, ps: Path | None, given: Mapping[str, Any]
) -> tuple[Checkpoint, Options] | None:
    """One model's newest served version, with the options that `convert` would use. None for any other folder."""
    if not (found := find_old_repository(files.folder, weights_named=files.dense is not None)):
        return None
    if name is None and len(found.old) == 1:
        (name,) = found.old
    if name not in found.old:
        raise InputError(f"Choose one of the old models in {files.folder} with --name: {listing(found.old)}.")
    model, notes = read_old_model(name, *found.old[name], ps), list[str]()
    options = carried_options(model, given, notes)
    with os_errors_as(InputError, "read the source"):
        source = source_of(model, model.served[-1], files, notes)
    checkpoint = load_checkpoint(source, options)
    return replace(checkpoint, default_name=name, notes=(*notes, *checkpoint.notes)), options

"""Whether an update brings anything new. Names and times say nothing: a retry may fetch the files again."""

from pathlib import Path

from migrate.repository.followers import changed_workflow_files, workflow_folder
from migrate.repository.history import unfinished_update
from migrate.repository.versions import ONNX_FILE, PROBE_FILE, Version
from migrate.sources.old_repository.pairing import lists_beside, step_settings
from migrate.tables.store import changed_files
from migrate.verification.saved_lookups import LOOKUPS_FILE

_DERIVED = ONNX_FILE, PROBE_FILE, LOOKUPS_FILE


def repeated_version(staged: Version, served: Version) -> Version | None:
    """The version that waits, or else the one being served, if `staged` is the same and it is intact.

    While one waits, even the served checkpoint must supersede it, or `build` would put it in service.
    """
    version = unfinished_update(served.repository, served.name) or served
    return version if repeats(staged, version) and not changed_files(version) else None


def repeats(staged: Version, version: Version) -> bool:
    root = version.repository
    return not changed_workflow_files(version) and _contents(version, root) == _contents(staged, root)


def _contents(version: Version, repository: Path) -> list[object]:
    """The ONNX names its version, so the files that it was made from stand for it."""
    manifest, workflow = version.manifest, version.manifest.workflow
    step = workflow and workflow_folder(version, repository)
    return [
        manifest.options,
        sorted(digest for role, digest in manifest.source.checksums.items() if role != "train_script"),
        manifest.source.onnx and manifest.source.onnx.model_dump(exclude={"ps"}),
        {name: digest for name, digest in manifest.checksums.items() if name not in _DERIVED},
        [(table.default, table.stamps and (table.folder, table.stamps)) for table in manifest.tables],
        workflow and (workflow.fingerprint, workflow.slot_sizes),
        step and (lists_beside(step), *map(step_settings(step).get, ("workflow_hash", "cats", "conts"))),
        manifest.problems,
    ]

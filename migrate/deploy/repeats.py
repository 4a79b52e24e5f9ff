"""Whether an update brings anything new. Names and times say nothing: a retry may fetch the files again."""

from migrate.repository.followers import changed_workflow_files
from migrate.repository.history import unfinished_update
from migrate.repository.versions import ONNX_FILE, PROBE_FILE, Version
from migrate.tables.store import changed_files
from migrate.verification.saved_lookups import LOOKUPS_FILE

_DERIVED = ONNX_FILE, PROBE_FILE, LOOKUPS_FILE


def repeated_version(staged: Version, served: Version) -> Version | None:
    """The version being served, or one that an earlier run left unserved, if `staged` is the same and it is intact."""
    for version in filter(None, [served, unfinished_update(served.repository, served.name)]):
        if _contents(version) == _contents(staged) and not (changed_files(version) or changed_workflow_files(version)):
            return version
    return None


def _contents(version: Version) -> list[object]:
    """The ONNX names its version, so the files that it was made from stand for it."""
    manifest, workflow = version.manifest, version.manifest.workflow
    return [
        manifest.options,
        sorted(digest for role, digest in manifest.source.checksums.items() if role != "train_script"),
        manifest.source.onnx and manifest.source.onnx.model_dump(exclude={"ps"}),
        {name: digest for name, digest in manifest.checksums.items() if name not in _DERIVED},
        [(table.default, table.stamps and (table.folder, table.stamps)) for table in manifest.tables],
        workflow and (workflow.fingerprint, workflow.slot_sizes),
        manifest.problems,
    ]

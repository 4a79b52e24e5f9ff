"""What `sync` requires of a bucket, which people and other tools may have half filled, or half emptied."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from migrate.common.object_paths import ObjectPath
from migrate.errors import InputError, MachineError
from migrate.repository.bucket.contents import Contents, is_manifest
from migrate.repository.followers import step_folder, workflow_folder
from migrate.repository.versions import (
    ONNX_FILE,
    PLAN_FILE,
    PS_FILE,
    Version,
    model_names,
    served_versions,
    versions_of,
)
from migrate.triton.config import CONFIG_FILE


def served_files(origin: ObjectPath, contents: Contents, copied: Collection[str], folder: Path) -> dict[str, str]:
    """The checksums of the files of the versions that are served. Raises if `folder` couldn't safely follow."""
    bucket, checksums = origin.as_listed(contents.files), dict[str, str]()
    for name in sorted({each.split("/")[0] for each in (*contents.files, *copied) if is_manifest(each)}):
        if f"{name}/{CONFIG_FILE}" not in contents.files:
            continue
        if not versions_of(bucket, name):
            raise not_whole(f"{origin / name} has a {CONFIG_FILE} and no version", folder)
        for version in served_versions(bucket, name):
            for path, checksum in _files_of(version).items():
                if (file := str(path.relative_to(bucket))) not in contents.files:
                    raise not_whole(f"{version} is served, and {path} is missing", folder)
                checksums |= {file: checksum} if checksum else {}
    _check_none_was_made_anew(bucket, folder)
    return checksums


def not_whole(fault: str, folder: Path) -> MachineError:
    return MachineError(f"{fault}. Is another tool changing the bucket? {folder} stays as it is.")


def _files_of(version: Version) -> dict[Path, str | None]:
    """Those that a server reads, each with its checksum if one was recorded."""
    manifest, target, folder = version.manifest, version.target, version.folder
    files: dict[Path, str | None] = {folder / "model.py": None} if target.runs_our_code else {}
    if not target.has_engine:
        files[folder / ONNX_FILE] = manifest.checksums.get(ONNX_FILE)
    elif manifest.engine:
        files[folder / PLAN_FILE] = manifest.engine.checksum
    if target.writes_for_hps or not (version.needs_push or (target.has_engine and target.embeds_tables)):
        files |= {folder / name: found for name, found in manifest.checksums.items() if name.startswith("tables/")}
    if version.needs_push or (target.needs_plugin and version.needs_ps_entry):
        files[version.repository / PS_FILE] = None
    if target.ships_plugin and version.plugin_library:
        files[version.plugin_library] = None
    if manifest.workflow and step_folder(version):
        files |= {workflow_folder(version) / name: found for name, found in manifest.workflow.checksums.items()}
    return files


def _check_none_was_made_anew(bucket: Path, folder: Path) -> None:
    """Its files could change only one at a time, under a server that may be loading them."""
    for name in model_names(folder):
        served = []
        with suppress(InputError):  # Then no server loads it, and this pass fetches what it lacks.
            served = served_versions(folder, name)
        for own in served:
            theirs = Version(bucket, name, own.number)
            if theirs in versions_of(bucket, name) and theirs.manifest.checksums != own.manifest.checksums:
                raise InputError(
                    f"{theirs.folder} is another model than {own.folder}, which is being served, so {folder} stays as "
                    "it is. Stop the server, and run sync into an empty folder."
                )

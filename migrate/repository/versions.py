"""The layout of a repository, and finding a model version in one."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from migrate.common.files import StrPath, absolute
from migrate.common.object_paths import ObjectPath
from migrate.common.text import listing
from migrate.common.working_copies import origin_of
from migrate.errors import InputError, os_errors_as
from migrate.repository.manifest import Manifest, read_manifest, write_manifest
from migrate.targets import Target
from migrate.triton.config import CONFIG_FILE, read_config
from migrate.triton.models import version_folders, versions_served

PS_FILE = "ps.json"
PLUGIN_FILE = "libhps_plugin.so"
MANIFEST_FILE = "manifest.json"
ONNX_FILE = "model.onnx"
PLAN_FILE = "model.plan"
RTX_FILE = "model.rtx"
GRAPH_FILE = "graph.json"
PROBE_FILE = "probe.npz"
DIRECT_SUFFIX = "_direct"
"""A migrated old model's name belongs to its adapter, and the converted model has this after it."""


@dataclass(frozen=True)
class Version:
    repository: Path
    name: str
    number: int

    def __str__(self) -> str:
        return f"{self.name} version {self.number}"

    @property
    def folder(self) -> Path:
        return self.repository / self.name / str(self.number)

    @property
    def config_path(self) -> Path:
        return self.repository / self.name / CONFIG_FILE

    @property
    def ps_name(self) -> str:
        return f"{self.name}-v{self.number}"

    @cached_property
    def manifest(self) -> Manifest:
        return read_manifest(self.folder / MANIFEST_FILE)

    @property
    def target(self) -> Target:
        return self.manifest.options.target

    @property
    def needs_ps_entry(self) -> bool:
        return bool(self.manifest.tables) and not self.target.embeds_tables

    @property
    def needs_push(self) -> bool:
        """Whether it was converted to be served from Redis."""
        return bool(self.manifest.tables and self.manifest.options.redis)

    @property
    def serve_root(self) -> Path:
        """Where the server will see the repository."""
        return Path(self.manifest.serve_root) if self.manifest.serve_root_given else origin_of(self.repository)

    @property
    def lacks_engine(self) -> bool:
        return self.target.has_engine and not (self.folder / PLAN_FILE).is_file()

    @property
    def plugin_library(self) -> Path | None:
        """The one that its engine needs, on this machine. Ours moves with the repository."""
        engine = self.manifest.engine
        if engine is None or not engine.plugin_library:
            return None
        return self.repository / PLUGIN_FILE if self.target.ships_plugin else Path(engine.plugin_library)

    def amend(self, **fields: object) -> None:
        write_manifest(self.folder / MANIFEST_FILE, self.manifest.model_copy(update=fields))
        del self.__dict__["manifest"]


def check_serve_root(serve_root: Path, target: Target) -> None:
    if isinstance(serve_root, ObjectPath) and (target.writes_for_hps or target.needs_plugin):
        raise InputError(
            f"The HPS plugin reads ps.json and the tables from local files, so it can't be served from {serve_root} "
            "itself. Pass --serve-root with the folder that hps-migrate sync will keep on each server."
        )


def versions_of(repository: Path, name: str) -> list[Version]:
    """The versions that this package wrote, oldest first."""
    folders = version_folders(repository / name).items()
    return [Version(repository, name, number) for number, folder in folders if (folder / MANIFEST_FILE).is_file()]


def parse_ps_name(name: object) -> tuple[str, int | None]:
    """The model and version in the name of a ps.json entry. Others' entries have no version."""
    found = re.fullmatch(r"(.+)-v([0-9]{1,19})", str(name))
    return (found[1], int(found[2])) if found else (str(name), None)


def model_names(repository: Path) -> list[str]:
    with os_errors_as(InputError, "open the repository"):
        return sorted(path.name for path in repository.iterdir() if versions_of(repository, path.name))


def converted_names(repository: Path) -> list[str]:
    """As `model_names`, for a folder that the user says is a repository."""
    if names := model_names(repository):
        return names
    if (repository / MANIFEST_FILE).is_file() or versions_of(repository.parent, repository.name):
        root = repository.parents[1 if (repository / MANIFEST_FILE).is_file() else 0]
        raise InputError(f"{repository} is one model's folder. Name its repository, {root}.")
    if any(repository.glob("*_dense_*.model")):
        raise InputError(f"{repository} is a checkpoint, where a repository is expected. convert makes one from it.")
    raise InputError(f"{repository} holds no converted model. Name the folder that was given to convert with -o.")


def served_version(repository: Path, name: str) -> Version:
    """The version that Triton gives a client who asks for none."""
    return served_versions(repository, name)[-1]


def served_versions(repository: Path, name: str) -> list[Version]:
    """There are several only where an old repository or the user has said so."""
    versions = versions_of(repository, name)
    listed = versions_served(config := read_config(versions[0].config_path), list(version_folders(repository / name)))
    served = [version for version in versions if version.number in listed]
    if not served:
        raise InputError(
            f"{versions[0].config_path} serves version {listing(config.version_policy.specific.versions or listed)}, "
            "but there is only "
            f"{listing(version.number for version in versions)}. Correct its version_policy."
        )
    return served


def open_version(repository: StrPath, name: str | None = None, number: int | None = None) -> Version:
    root = absolute(repository)
    names = converted_names(root)
    if name is None and len(names) > 1:
        raise InputError(f"{root} holds several models: {listing(names)}. Choose one with --name.")
    chosen = names[0] if name is None else name if name in names else name + DIRECT_SUFFIX
    if chosen not in names:
        raise InputError(f"{root} has no converted model named {name!r}. It has: {listing(names)}.")
    if number is None:
        return served_version(root, chosen)
    versions = versions_of(root, chosen)
    if (version := Version(root, chosen, number)) not in versions:
        raise InputError(f"{chosen} has no version {number}. It has: {listing(v.number for v in versions)}.")
    return version

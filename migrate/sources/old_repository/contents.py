"""What an old repository holds."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from migrate.common.json_files import read_text
from migrate.common.text import listing
from migrate.errors import InputError, os_errors_as
from migrate.options import usable_name
from migrate.repository.versions import DIRECT_SUFFIX, model_names
from migrate.sources.old_repository.old_config import OldParameters, is_old, old_parameters, why_not_old
from migrate.sources.old_repository.old_ps import OldEntry, OldPs, find_old_ps
from migrate.triton.config import CONFIG_FILE, ModelConfig
from migrate.triton.models import TritonModel, read_source_models, version_folders, versions_served

_OLD_BACKEND = re.compile(r"""backend\s*:\s*["'](hugectr|hps)["']""")


@dataclass(frozen=True)
class OldModel:
    name: str
    folder: Path
    config: ModelConfig
    parameters: OldParameters
    ps: OldPs | None
    versions: dict[int, Path]
    served: list[int]

    @property
    def direct_name(self) -> str:
        return self.name + DIRECT_SUFFIX

    @property
    def entry(self) -> OldEntry:
        return self.ps.entries[self.name] if self.ps else OldEntry(model=self.name)


@dataclass
class OldRepository:
    old: dict[str, tuple[Path, ModelConfig]] = field(default_factory=dict)
    others: dict[str, TritonModel] = field(default_factory=dict)
    strays: list[str] = field(default_factory=list)
    """Folders that aren't models."""


def find_old_repository(source: Path, *, weights_named: bool = False) -> OldRepository | None:
    """None if `source` may be a checkpoint. It can be a whole repository, or one model's folder."""
    if not source.is_dir():
        return None
    found = OldRepository()
    with os_errors_as(InputError, "read the source"):
        for model in read_source_models(source).values():
            _add(found, model)
        if found.old:
            return found
        if model_names(source) and not weights_named:
            raise InputError(f"{source} is already converted. Check it with verify or doctor, or name the checkpoint.")
        causes = [
            other.config_error or f"{other.folder}/{CONFIG_FILE} {why_not_old(other.config)}."
            for other in found.others.values()
            if other.config.ListFields() or other.config_error
        ]
        if causes and not weights_named and not any(source.glob("*.model")):
            lines = "".join(f"\n  {cause}" for cause in causes[:20])
            raise InputError(f"{source} has no checkpoint, and no model for the hugectr backend:{lines}")
    return None


def read_old_model(name: str, folder: Path, config: ModelConfig, ps: Path | None) -> OldModel:
    path = folder / CONFIG_FILE
    if usable_name(name + DIRECT_SUFFIX) != (name + DIRECT_SUFFIX).lstrip("_") or name.startswith("-"):
        raise InputError(
            f"{path}: HPS takes only letters, digits, _ and - in a name, up to {100 - len(DIRECT_SUFFIX)} of them "
            f"here, so {name!r} can't be kept. Rename the model in a copy of the repository."
        )
    parameters = old_parameters(config, path)
    with os_errors_as(InputError, "read the source"):
        # The old backend never looked into a version folder, so copies often lose the empty one.
        versions = version_folders(folder) or {1: folder}
        found = find_old_ps(name, folder, ps)
    served = versions_served(config, list(versions))
    if not served or not set(config.version_policy.specific.versions) <= set(versions):
        raise InputError(
            f"{path} serves version {listing(config.version_policy.specific.versions) or 'none'}, but there is only "
            f"{listing(versions)}. Correct its version_policy, or restore the folder."
        )
    return OldModel(name, folder, config, parameters, found, versions, served)


def _add(found: OldRepository, model: TritonModel) -> None:
    assert model.folder
    if model.name.startswith(".") or model.is_stray:
        found.strays.append(model.name)
    elif model.config_error and _OLD_BACKEND.search(read_text(model.folder / CONFIG_FILE)):
        raise InputError(model.config_error)
    elif not is_old(model.config):
        found.others[model.name] = model
    elif (name := model.config.name or model.name) in found.old:
        raise InputError(
            f"{found.old[name][0]} and {model.folder} are both named {name!r}. Keep one in the repository."
        )
    else:
        found.old[name] = (model.folder, model.config)

"""A repository's models, with the versions of each that this package wrote."""

from functools import cached_property
from pathlib import Path

from migrate.errors import InputError, os_errors_as
from migrate.repository.staging import displaced_models
from migrate.repository.versions import MANIFEST_FILE, PROBE_FILE, Version
from migrate.sources.old_repository.standalone.old_protocol import INPUTS
from migrate.triton.config import CONFIG_FILE
from migrate.triton.models import TritonModel, read_folders


class ExaminedModel(TritonModel):
    @cached_property
    def written(self) -> list[Version]:
        """The served versions that this package wrote, damaged or not."""
        if self.folder is None or self.config_error:
            return []
        versions = [Version(self.folder.parent, self.name, number) for number in self.served]
        return [version for version in versions if _is_ours(version)]

    @cached_property
    def converted(self) -> list[Version]:
        """Those of them whose manifest can be read."""
        return [version for version in self.written if manifest_error(version) is None]

    @property
    def takes_legacy_inputs(self) -> bool:
        return {tensor.name for tensor in self.config.input}.issuperset(INPUTS)

    @property
    def speaks_legacy_protocol(self) -> bool:
        """Such tensors hold a whole batch in one row, which Triton can't merge with another."""
        return self.takes_legacy_inputs or {tensor.name for tensor in self.config.output}.issuperset(INPUTS)


def read_models(repository: Path) -> dict[str, ExaminedModel]:
    if (repository / CONFIG_FILE).is_file():
        raise InputError(f"{repository} is one model's folder. Name the repository that holds it: {repository.parent}")
    with os_errors_as(InputError, "open the repository"):
        models = {name: ExaminedModel(**vars(model)) for name, model in read_folders(repository).items()}
        if all(model.is_stray for model in models.values()) and any(repository.glob("*_dense_*.model")):
            raise InputError(f"{repository} is a HugeCTR checkpoint. Use inspect, or name a Triton repository.")
    if not models and not displaced_models(repository):
        raise InputError(f"{repository} holds no model. Name the folder that Triton gets as --model-repository.")
    return models


def manifest_error(version: Version) -> str | None:
    try:
        _ = version.manifest
    except InputError as error:
        return str(error)
    return None


def _is_ours(version: Version) -> bool:
    """Other tools write files named manifest.json too."""
    if not (path := version.folder / MANIFEST_FILE).is_file():
        return False
    with path.open("rb") as file:
        return b"hps-migrate" in file.read(1 << 20) or (version.folder / PROBE_FILE).is_file()

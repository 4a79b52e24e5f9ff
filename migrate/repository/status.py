"""What a repository holds and serves, read with no lock and no write, so that it can be asked at any moment."""

from pathlib import Path
from typing import Literal

from migrate.common.paths import as_recorded
from migrate.common.schema import Schema
from migrate.errors import InputError, os_errors_as
from migrate.repository.followers import adapter_folder
from migrate.repository.history import predecessor, unfinished_update
from migrate.repository.manifest import EngineRecord
from migrate.repository.staging import displaced_models
from migrate.repository.versions import Version, converted_names, served_versions, versions_of
from migrate.triton.models import TritonModel, read_folders

State = Literal["served", "waiting", "kept", "unreadable"]


class VersionStatus(Schema):
    version: int
    state: State
    """`waiting` is an update that has never been served."""
    source: Path | None = None
    """The checkpoint folder or the ONNX file."""
    iteration: int | None = None
    engine: EngineRecord | None = None
    lacks_engine: bool = False
    workflow: str | None = None
    workflow_version: int | None = None
    """The step, and its version, whose ids these weights were trained on."""
    problems: tuple[str, ...] = ()


class ModelStatus(Schema):
    name: str
    old_name: str | None
    """The one that answers the old protocol for it."""
    backend: str | None
    """As Triton names it, so `python` for --backend cpu."""
    served_version: int | None
    """For a client that names none. None where config.pbtxt names no version that is there."""
    previous_version: int | None
    """Where `rollback` would go."""
    versions: tuple[VersionStatus, ...]
    problems: tuple[str, ...]


class OtherModel(Schema):
    """One with no converted weights: an adapter, a workflow step, an ensemble, or anybody's model."""

    name: str
    backend: str | None
    versions: tuple[int, ...]
    served_versions: tuple[int, ...]
    problems: tuple[str, ...]


def read_status(repository: Path) -> tuple[list[ModelStatus], list[OtherModel]]:
    with os_errors_as(InputError, "open the repository"):
        folders = [each for name, each in read_folders(repository).items() if not name.startswith(".")]
        own = {each.name: versions for each in folders if (versions := versions_of(repository, each.name))}
        others = [each for each in folders if each.name not in own and not each.is_stray]
        away = [_away(name, place) for name, place in displaced_models(repository).items() if name not in own]
        if not (own or others or away):
            converted_names(repository)  # It says what the folder is instead.
        return [_model(versions) for versions in own.values()], [*map(_other, others), *away]


def _model(versions: list[Version]) -> ModelStatus:
    newest, problems, served = versions[-1], [], []
    try:
        served = served_versions(newest.repository, newest.name)
    except InputError as error:
        problems.append(str(error))
    versions = sorted({*versions, *served}, key=lambda each: each.number)  # One may have been published just now.
    listed = {each: _version(each, served, is_newest=each == versions[-1]) for each in versions}
    current = served[-1] if served else None
    previous = predecessor(current) if current and listed[current].state == "served" else None
    return ModelStatus(
        name=newest.name,
        old_name=adapter.name if (adapter := adapter_folder(newest)) else None,
        backend=TritonModel.read(newest.folder.parent).backend or None,
        served_version=current.number if current else None,
        previous_version=previous.number if previous else None,
        versions=tuple(listed.values()),
        problems=tuple(problems),
    )


def _version(version: Version, served: list[Version], *, is_newest: bool) -> VersionStatus:
    try:
        manifest = version.manifest
    except InputError as error:
        return VersionStatus(version=version.number, state="unreadable", problems=(str(error),))
    is_waiting = served and is_newest and version == unfinished_update(version.repository, version.name)
    return VersionStatus(
        version=version.number,
        state="served" if version in served else "waiting" if is_waiting else "kept",
        source=as_recorded(manifest.source.folder),
        iteration=manifest.source.iteration,
        engine=None if version.lacks_engine else manifest.engine,
        lacks_engine=version.lacks_engine,
        workflow=manifest.workflow.step if manifest.workflow else None,
        workflow_version=manifest.workflow.version if manifest.workflow else None,
        problems=manifest.problems,
    )


def _away(name: str, place: Path) -> OtherModel:
    problem = f"convert --replace has moved {name} to {place}. If that command was killed, run it again."
    return OtherModel(name=name, backend=None, versions=(), served_versions=(), problems=(problem,))


def _other(model: TritonModel) -> OtherModel:
    return OtherModel(
        name=model.name,
        backend=model.backend or None,
        versions=tuple(model.versions),
        served_versions=() if model.config_error else tuple(model.served),
        problems=(model.config_error,) if model.config_error else (),
    )

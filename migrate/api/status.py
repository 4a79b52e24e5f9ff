"""`status`: every model and version of a repository, and which is served."""

from collections.abc import Iterator
from pathlib import Path

from migrate.api.urls import takes_urls
from migrate.common.files import StrPath, absolute
from migrate.common.reports import Block, Grid, Report
from migrate.common.text import listing
from migrate.repository.status import ModelStatus, OtherModel, VersionStatus, read_status


class Status(Report):
    repository: Path
    models: tuple[ModelStatus, ...]
    others: tuple[OtherModel, ...]

    def blocks(self) -> Iterator[Block]:
        for model in self.models:
            yield from _model_blocks(model)
        if not self.models:
            yield f"{self.repository} holds no converted model."
        if self.others:
            yield Grid(
                ("other model", "backend", "versions", "served"),
                [(m.name, m.backend or "-", listing(m.versions), listing(m.served_versions)) for m in self.others],
            )
        yield from (f"Problem: {problem}" for other in self.others for problem in other.problems)


@takes_urls(reads="repository")
def status(repository: StrPath) -> Status:
    """List every model and version: its source, iteration and engine, and which the repository serves.

    It only reads, and checks no file's contents: that is `verify`.
    """
    models, others = read_status(root := absolute(repository))
    return Status(repository=root, models=tuple(models), others=tuple(others))


def _model_blocks(model: ModelStatus) -> Iterator[Block]:
    name = f"{model.name}, which old clients call as {model.old_name}," if model.old_name else model.name
    back = f" rollback would serve version {model.previous_version}." if model.previous_version else ""
    yield f"{name} serves {f'version {model.served_version}' if model.served_version else 'no version'}.{back}"
    rows = [_row(version, model.backend) for version in model.versions]
    columns = [title for title in rows[0] if title != "workflow" or any(each.workflow for each in model.versions)]
    yield Grid(columns, [["-" if row[title] is None else row[title] for title in columns] for row in rows])
    yield from (f"Problem: {problem}" for problem in model.problems)
    yield from (f"Problem with version {each.version}: {text}" for each in model.versions for text in each.problems)


def _row(version: VersionStatus, backend: str | None) -> dict[str, object]:
    built = version.engine and f"TensorRT {version.engine.tensorrt} on {version.engine.gpu}"
    return {
        "version": version.version,
        "state": version.state,
        "iteration": version.iteration,
        "backend": backend,
        "engine": "not built" if version.lacks_engine else built,
        "workflow": version.workflow and f"{version.workflow} version {version.workflow_version}",
        "source": version.source,
    }

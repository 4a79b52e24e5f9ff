"""A whole repository of HPS_TRT graphs: read and checked first, then written into a stage."""

from dataclasses import dataclass
from pathlib import Path

from migrate.common.notes import about
from migrate.common.text import listing
from migrate.deploy.job import Job
from migrate.errors import InputError
from migrate.options import Options
from migrate.repository.staging import check_name_is_free
from migrate.sources.base import Source, SourceModel
from migrate.sources.foreign_options import check_for_onnx
from migrate.sources.old_repository.contents import OldRepository
from migrate.sources.old_repository.other_models import others_to_copy, write_others
from migrate.sources.old_repository.workflow.step_config import StepOptions
from migrate.sources.onnx.plugin_repository import PluginRepository


@dataclass
class PluginMigration:
    found: PluginRepository
    repository: Path
    models: dict[str, dict[int, SourceModel]]
    others: list[str]
    notes: list[str]
    problems: list[str]

    @property
    def order(self) -> list[str]:
        return [*self.models, *self.others]

    @property
    def served(self) -> dict[str, list[int]]:
        return {name: list(self.found.models[name].triton.served) for name in self.models}

    @property
    def options(self) -> dict[str, Options]:
        return {name: models[max(models)].options for name, models in self.models.items()}

    def write(self, job: Job, stage: Path, steps: StepOptions) -> None:
        for name, models in self.models.items():
            job.draft_history(name, models, self.served[name])
        write_others(stage, self.repository, _as_old(self.found), self.others, {}, steps, self.notes, self.problems)


def plan_plugin_migration(
    found: PluginRepository,
    repository: Path,
    name: str | None,
    files: Source,
    options: Options,
    *,
    replace: bool = False,
) -> PluginMigration:
    """Nothing is written."""
    check_for_onnx(files, options)
    chosen = found.chosen(name)
    if (files.sparse or files.request is not None) and len(chosen) > 1:
        raise InputError(f"--sparse and --input are about one model. Choose among {listing(chosen)} with --name.")
    others = others_to_copy(_as_old(found), chosen, repository, again=replace)
    for each in () if replace else (*chosen, *others):
        check_name_is_free(repository, each)
    models: dict[str, dict[int, SourceModel]] = {
        each: {number: model.load(number, files, options) for number in model.graphs} for each, model in chosen.items()
    }
    for each, versions in models.items():
        if len({(str([spec.dims for spec in model.inputs]), model.mixes_samples) for model in versions.values()}) > 1:
            raise InputError(f"The versions of {each} differ in their inputs, and share one config.pbtxt. Keep one.")
    notes = [about(each, note) for each, own in models.items() for model in own.values() for note in model.preflight()]
    return PluginMigration(found, repository, models, others, list(dict.fromkeys(notes)), [])


def _as_old(found: PluginRepository) -> OldRepository:
    graphs = {name: (Path(name), model.triton.config) for name, model in found.models.items()}
    return OldRepository(graphs, found.others)

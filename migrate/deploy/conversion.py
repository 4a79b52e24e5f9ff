"""The steps of `convert`: read and check a source of any kind, write it into a stage, and publish that."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from migrate.common.files import StrPath
from migrate.deploy.engines import EngineMode
from migrate.deploy.job import Job, Written
from migrate.deploy.launch import next_command
from migrate.deploy.migration import Migration, plan_migration
from migrate.deploy.placement import HotKeys
from migrate.deploy.plugin_migration import PluginMigration, plan_plugin_migration
from migrate.deploy.replacement import replacement_of
from migrate.errors import InputError
from migrate.options import check_name, make_options
from migrate.repository.staging import check_name_is_free, publish_models, staging
from migrate.sources.base import Source, SourceModel
from migrate.sources.foreign_options import check_for_hugectr
from migrate.sources.kinds import load_source
from migrate.sources.old_repository.contents import find_old_repository
from migrate.sources.old_repository.workflow.step_config import StepOptions
from migrate.sources.onnx.plugin_repository import find_plugin_repository


@dataclass
class LoneModel:
    """A checkpoint or an ONNX file, with no repository around it."""

    model: SourceModel
    order: list[str]
    served: dict[str, list[int]]
    notes: list[str]
    others: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()

    def write(self, job: Job, stage: Path, steps: StepOptions) -> None:
        job.draft(self.order[0], 1, self.model)


ConversionPlan = LoneModel | Migration | PluginMigration


def plan_conversion(
    files: Source,
    given: Mapping[str, Any],
    repository: Path,
    name: str | None,
    steps: StepOptions,
    hot_keys: HotKeys,
    *,
    replace: bool = False,
) -> ConversionPlan:
    """`given` holds the options that the user chose. Nothing new is written."""
    options = make_options(**given)
    migration: Migration | PluginMigration | None = None
    if graphs := find_plugin_repository(files.folder):
        migration = plan_plugin_migration(graphs, repository, name, files, options, replace=replace)
    elif old := find_old_repository(files.folder, weights_named=files.dense is not None):
        check_for_hugectr(files)
        migration = plan_migration(old, repository, name, files, given, replace=replace)
    if migration:
        migration.notes += hot_keys.migration_notes(migration.options)
        return migration

    for option, value in {"ps": None if files.is_onnx else files.ps, **dict(steps)}.items():
        if value is not None:
            raise InputError(
                f"--{option.replace('_', '-')} is for a repository of the hugectr backend, and {files.folder} has no "
                "such model."
            )
    if name is not None and check_name(name) and not replace:
        check_name_is_free(repository, name)
    model = load_source(files, options)
    name = name or model.name
    if not replace:
        check_name_is_free(repository, name)
    return LoneModel(model, [name], {name: [1]}, model.preflight())


def carry_out(
    plan: ConversionPlan,
    repository: Path,
    steps: StepOptions,
    hot_keys: HotKeys,
    serve_root: Path | None,
    engine: EngineMode,
    plugin_library: StrPath | None,
    *,
    replace: bool = False,
) -> tuple[list[Written], list[str]]:
    """Also returns the models that were replaced. Adds to the plan's notes and problems."""
    with replacement_of(repository, plan.order if replace else ()) as earlier:
        earlier.check(plan.served)
        with staging(repository, outside=earlier.names) as stage:
            job = Job(stage, repository, serve_root, engine, plugin_library, hot_keys)
            plan.write(job, stage, steps)
            job.place_rows()
            job.complete()
            earlier.check(plan.served, stage)
            publish_models(stage, repository, plan.order, earlier.names)
            written = job.finish()
    plan.notes += job.notes
    return written, earlier.names


def next_commands(plan: ConversionPlan, written: list[Written]) -> tuple[str, ...]:
    """For the versions that will be served."""
    commands = []
    for version in (each.version for each in written):
        if version.number in (served := plan.served[version.name]):
            is_other = version.lacks_engine and version.number != served[-1]
            commands.append(next_command(version) + (f" --model-version {version.number}" if is_other else ""))
    return tuple(dict.fromkeys(commands))

"""A whole old repository: read and checked first, then written into a stage."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from migrate.common.notes import about, action
from migrate.common.text import listing
from migrate.deploy.job import Job
from migrate.errors import InputError
from migrate.options import Options, make_options
from migrate.repository.ps_config import read_ps, write_ps
from migrate.repository.staging import clear_abandoned
from migrate.repository.versions import PS_FILE, served_version, versions_of
from migrate.repository.volatile_db import with_enough_partitions
from migrate.sources.base import Source
from migrate.sources.hugectr.source_model import HugeCtrModel
from migrate.sources.old_repository.adapter import write_adapter
from migrate.sources.old_repository.contents import OldModel, OldRepository, read_old_model
from migrate.sources.old_repository.databases import Databases, carried_databases
from migrate.sources.old_repository.ensembles import steps_feeding
from migrate.sources.old_repository.migrated_model import MigratedModel, load_model
from migrate.sources.old_repository.other_models import others_to_copy, write_others
from migrate.sources.old_repository.pairing import UNPAIRABLE_SETTINGS, obstacle, pair, step_settings, step_version_for
from migrate.sources.old_repository.raw_request import Workflow
from migrate.sources.old_repository.workflow.step_config import StepOptions


@dataclass
class Migration:
    found: OldRepository
    repository: Path
    models: dict[str, MigratedModel]
    others: list[str]
    databases: Databases
    notes: list[str]
    problems: list[str]

    @property
    def order(self) -> list[str]:
        """A Triton that polls the repository should meet no model before those that it calls."""
        return [*(model.old.direct_name for model in self.models.values()), *self.models, *self.others]

    @property
    def served(self) -> dict[str, list[int]]:
        return {model.old.direct_name: model.old.served for model in self.models.values()}

    @property
    def options(self) -> dict[str, Options]:
        return {name: model.options for name, model in self.models.items()}

    def write(self, job: Job, stage: Path, steps: StepOptions) -> None:
        for model in self.models.values():
            write_model(job, stage, model)
        write_others(stage, self.repository, self.found, self.others, self.models, steps, self.notes, self.problems)
        for model in self.models.values():
            self._join_workflow(job, stage, model)
        if self.databases.blocks and (document := read_ps(stage)):
            blocks = {name: document.get(name, {}) | block for name, block in self.databases.blocks.items()}
            write_ps(stage, with_enough_partitions(document | blocks))
            self._protect_password(stage / PS_FILE)

    def _join_workflow(self, job: Job, stage: Path, model: MigratedModel) -> None:
        """Pair each version with its step, record what is wrong with that, and verify the two together."""
        name, old = model.old.direct_name, model.old
        steps = steps_feeding(old.name, self.found.others, is_alone=len(self.found.old) == 1)
        if not (steps := [step for step in steps if step in self.others]):
            return
        served, numbers = served_version(stage, name), {}
        if reason := obstacle(served, steps):
            self.notes.append(f"update can't give {old.name} a new workflow. {reason}")
        else:
            step = self.found.others[steps[0]]
            numbers = {n: step_version_for(step, n, is_current=n == served.number) for n in model.checkpoints}
            pair(served, step.name, {number: own for number, own in numbers.items() if own is not None})
            self.notes += [
                about(step.name, f"Dropped {field.name}, since {UNPAIRABLE_SETTINGS[field.name]}.")
                for field, _ in step.config.ListFields()
                if field.name in UNPAIRABLE_SETTINGS
            ]
        for version in versions_of(stage, name):
            workflows = list(filter(None, (Workflow.of(version, step) for step in steps)))
            problems = [problem for each in workflows for problem in step_settings(each.folder).get("problems", ())]
            if numbers and numbers[version.number] is None:
                problems.append(f"No file says which version of {steps[0]} {version} was trained with.")
                self.notes.append(f"{problems[-1]} rollback won't serve it.")
            if problems:
                version.amend(problems=tuple(problems))
            elif version == served:
                for workflow in workflows:
                    job.check_workflow(workflow, HugeCtrModel(model.current, model.options))

    def _protect_password(self, path: Path) -> None:
        """Whoever couldn't read it before still can't."""
        if self.databases.blocks.get("volatile_db", {}).get("password"):
            for ps in filter(None, (model.old.ps for model in self.models.values())):
                path.chmod(path.stat().st_mode & (ps.path.stat().st_mode | 0o600) & 0o777)


def plan_migration(
    found: OldRepository,
    repository: Path,
    name: str | None,
    files: Source,
    given: Mapping[str, Any],
    *,
    replace: bool = False,
) -> Migration:
    """`files` and `given` are the files and options that the user chose. Nothing new is written."""
    clear_abandoned(repository)
    old = [read_old_model(each, *found.old[each], files.ps) for each in _chosen_names(found, name, files, given)]
    others = others_to_copy(found, [model.name for model in old], repository, again=replace)
    _check_names(found, old, others, repository, replace)
    databases = _databases(old, given, repository)
    if databases.redis:
        given = {**given, "redis": databases.redis}
    models = {model.name: load_model(model, files, given, repository) for model in old}

    notes = [*(note for model in models.values() for note in model.notes), *databases.notes]
    if found.strays:
        notes.append(f"Left out, as they aren't models and would stop Triton: {listing(found.strays)}.")
    if later := [each for each in found.old if each not in models and not (repository / each).exists()]:
        notes.append(
            action(f"Not yet migrated, nor are their ensembles: {listing(later)}. Run again with each --name.")
        )
    problems = [problem for model in models.values() for problem in model.problems]
    return Migration(found, repository, models, others, databases, notes, problems)


def _chosen_names(found: OldRepository, name: str | None, files: Source, given: Mapping[str, Any]) -> list[str]:
    if name is not None and name not in found.old:
        raise InputError(
            f"An old model keeps its name, which its clients use, so --name only chooses among: {listing(found.old)}."
        )
    if name is not None:
        return [name]
    general = dict.fromkeys(("folder", "allow_dynamic_dump", "sparse_names", "ps"))
    specific = {**vars(files), **general, "slot_sizes": given.get("slot_sizes")}
    if len(found.old) > 1 and (named := [key for key, value in specific.items() if value is not None]):
        raise InputError(
            f"--{named[0].replace('_', '-')} is about one model, and the repository has several: "
            f"{listing(found.old)}. Migrate them one at a time, with --name and the same output."
        )
    return list(found.old)


def _check_names(found: OldRepository, old: list[OldModel], others: list[str], repository: Path, replace: bool) -> None:
    for model in old:
        for name in model.name, model.direct_name:
            if name in found.others or (name == model.direct_name and name in found.old):
                raise InputError(f"Migrating {model.name} needs the name {name!r}, which another model has. Rename it.")
    wanted = [*(name for model in old for name in (model.name, model.direct_name)), *others]
    if not replace and (taken := [name for name in wanted if os.path.lexists(repository / name)]):
        raise InputError(
            f"{repository} already has {listing(taken)}. Choose another output folder, add a retrained checkpoint "
            "with hps-migrate update, or start afresh with --replace."
        )


def _databases(old: list[OldModel], given: Mapping[str, Any], repository: Path) -> Databases:
    """The new repository has one ps.json, so all its models share their databases."""
    files = {model.ps.path: model.ps for model in old if model.ps}
    carried = [carried_databases(ps, make_options(**given)) for ps in files.values()] or [Databases()]
    if any(each.blocks != carried[0].blocks for each in carried):
        raise InputError(f"{listing(files)} name different databases. Migrate each --name into a folder of its own.")
    if existing := read_ps(repository):
        for name, block in carried[0].blocks.items():
            present = existing.get(name)
            # An earlier model's tables may have needed more partitions than the old file gave.
            kept = {key: value for key, value in block.items() if key != "num_partitions"}
            if not isinstance(present, dict) or present | kept != present:
                raise InputError(f"{repository / PS_FILE} has another {name} than the old one. Choose another output.")
    carried[0].notes = list(dict.fromkeys(note for each in carried for note in each.notes))
    return carried[0]


def write_model(job: Job, stage: Path, model: MigratedModel) -> None:
    versions = {number: HugeCtrModel(checkpoint, model.options) for number, checkpoint in model.checkpoints.items()}
    job.draft_history(model.old.direct_name, versions, model.old.served)
    write_adapter(stage, model.old, model.layout, model.options)

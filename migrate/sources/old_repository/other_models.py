"""The models that aren't HugeCTR's: copied as they are, except for a workflow step."""

import os
import shutil
import stat
from collections.abc import Collection, Mapping
from pathlib import Path

from migrate.common.notes import about, action, routine
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.sources.old_repository.contents import OldRepository
from migrate.sources.old_repository.loadability import model_faults
from migrate.sources.old_repository.migrated_model import MigratedModel
from migrate.sources.old_repository.standalone.nvtabular_step import WORKFLOW_FOLDER
from migrate.sources.old_repository.workflow.consumer import Consumer
from migrate.sources.old_repository.workflow.step_config import (
    StepOptions,
    adapt_config,
    fed_models,
    has_environment,
    is_workflow_step,
    offer_lengths,
    pass_lengths_on,
    workflow_versions,
)
from migrate.triton.config import CONFIG_FILE, read_config, write_config
from migrate.triton.models import TritonModel, read_folders, version_folders


def others_to_copy(
    found: OldRepository, converted: Collection[str], repository: Path, *, again: bool = False
) -> list[str]:
    """Members come before their ensembles.

    Where only one old model is converted, those that an earlier run copied stay, and those that need another wait.
    `again` takes those that belong with the converted model, although they are there.
    """
    names = list(found.others)
    if len(converted) < len(found.old):
        waiting = {name for name in found.old if name not in converted and not (repository / name).exists()}
        for _ in names:
            waiting |= {name for name in names if waiting.intersection(_needs(name, found.others))}
        own = {name for name in names if again and not _needs(name, found.others).isdisjoint(converted)}
        present = {name for name in names if os.path.lexists(repository / name)} - own
        names = [name for name in names if name not in waiting | present]
    return sorted(names, key=lambda name: bool(found.others[name].steps))


def write_others(
    stage: Path,
    repository: Path,
    found: OldRepository,
    names: list[str],
    models: Mapping[str, MigratedModel],
    options: StepOptions,
    notes: list[str],
    problems: list[str],
) -> None:
    for name in names:
        other = found.others[name]
        assert other.folder
        _copy_folder(other.folder, stage / name)
        if other.steps and not version_folders(stage / name):
            (stage / name / "1").mkdir()
            notes.append(routine(f"{name} got the empty version folder that Triton needs."))
        if is_workflow_step(other):
            try:
                if consumer := _consumer(name, found, models):
                    _replace_step(stage / name, consumer, options, notes, problems)
            except InputError as error:
                problems.append(f"{name} could not be replaced. {str(error).replace(f'{stage}/', '')}")
        elif other.steps:
            _connect_steps(stage / name, [step for step in other.steps if step in names])

    written = (read_folders(repository) if repository.is_dir() else {}) | read_folders(stage)
    members = {member for name in names for member in found.others[name].steps}
    for name in names:
        faults = " ".join(dict.fromkeys(model_faults(written[name], written))).replace(f"{stage}/", "")
        if faults and found.others[name].steps:
            problems.append(f"The ensemble {name} can't load. {faults}")
        elif faults and name not in members:
            notes.append(action(f"{name} was copied, but Triton won't start with it. {faults}"))


def _replace_step(
    folder: Path, consumer: Consumer, options: StepOptions, notes: list[str], problems: list[str]
) -> None:
    """`folder` is the staged copy of the step."""
    from migrate.sources.old_repository.workflow.step import write_step  # It imports pyarrow.

    config = read_config(folder / CONFIG_FILE)
    written = [
        write_step(version, version / WORKFLOW_FOLDER, config, consumer, options.workflow_hash)
        for version in workflow_versions(folder).values()
    ]
    notes += [note for each in written for note in each.notes]
    problems += [problem for each in written for problem in each.problems]
    kinds = {each.kind for each in written}
    if "refused" in kinds:
        notes.append(_stops_triton(folder.name, "can't load until its problem is mended"))
    elif "fallback" in kinds and not options.workflow_env and not has_environment(config):
        cause = "has no --workflow-env, so it loads only if Triton's own Python has NVTabular"
        notes.append(action(_stops_triton(folder.name, cause)))
    all_compiled = [each.kind for each in written] == ["compiled"] * len(version_folders(folder))
    adapt_config(config, needs_nvtabular=not all_compiled, environment=options.workflow_env)
    offer_lengths(config, (name for each in written for name in each.length_inputs))
    write_config(folder / CONFIG_FILE, config)


def _stops_triton(step: str, cause: str) -> str:
    rest = (
        f"{cause}. If one model fails to load, Triton won't start at all. To serve the other models meanwhile, "
        "start Triton with --exit-on-error=false --strict-readiness=false."
    )
    return about(step, rest, " ")


def _connect_steps(ensemble: Path, members: list[str]) -> None:
    config, staged = read_config(ensemble / CONFIG_FILE), read_folders(ensemble.parent)
    steps = [staged[name] for name in members if name in staged and is_workflow_step(staged[name])]
    if sum(pass_lengths_on(config, step.name, step.config) for step in steps):
        write_config(ensemble / CONFIG_FILE, config)


def _needs(name: str, others: dict[str, TritonModel]) -> set[str]:
    return fed_models(name, others) if is_workflow_step(others[name]) else set(others[name].steps)


def _consumer(step: str, found: OldRepository, models: Mapping[str, MigratedModel]) -> Consumer | None:
    """A step that no ensemble uses is called by clients, which then call the repository's one old model."""
    fed = fed_models(step, found.others) or (found.old if len(found.old) == 1 else ())
    own = [models[name] for name in sorted(fed) if name in models]
    consumers = [Consumer(each.layout, each.current, each.options.slot_sizes) for each in own]
    shapes = {
        (each.layout.dense_width, tuple(each.slot_columns), *(tuple(table.offsets) for table in each.layout.tables))
        for each in consumers
    }
    if len(shapes) > 1:
        raise InputError(f"It feeds {listing(each.old.name for each in own)}, which have different slots.")
    return consumers[0] if consumers else None


def _copy_folder(source: Path, target: Path) -> None:
    """Links are followed, since they would break in the new place. The copy is the user's to change."""
    target.mkdir()
    for path in source.iterdir():
        if path.is_dir():
            if path.is_symlink() and any(parent.samefile(path) for parent in (*path.parents, *target.parents)):
                raise InputError(f"{path} links to a folder that holds it or the output. Remove the link.")
            _copy_folder(path, target / path.name)
        elif path.is_file() and os.access(path, os.R_OK):
            shutil.copyfile(path, target / path.name)
            (target / path.name).chmod(stat.S_IMODE(path.stat().st_mode) | stat.S_IWUSR)
        else:
            raise InputError(f"{path} can't be copied: it is unreadable, a broken link or no file. Mend or remove it.")

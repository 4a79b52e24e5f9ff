"""What `update` takes for a migrated model: a checkpoint, or a newly exported repository with its own workflow."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from migrate.common.checksums import checksum
from migrate.common.notes import action, routine
from migrate.common.text import commas, listing
from migrate.errors import InputError, os_errors_as
from migrate.options import Options, WorkflowHash, make_options
from migrate.repository.followers import changed_workflow_files
from migrate.repository.history import unfinished_update, versions_with_weights
from migrate.repository.versions import DIRECT_SUFFIX, Version
from migrate.sources.base import Source, SourceModel, check_can_stream
from migrate.sources.foreign_options import check_for_hugectr
from migrate.sources.hugectr.checkpoint import Checkpoint
from migrate.sources.hugectr.preflight import check_slot_sizes
from migrate.sources.hugectr.source_model import HugeCtrModel
from migrate.sources.hugectr.successor import load_successor, successor_options
from migrate.sources.old_repository.contents import OldModel, OldRepository, find_old_repository, read_old_model
from migrate.sources.old_repository.ensembles import other_members, steps_feeding, steps_of
from migrate.sources.old_repository.migrated_model import with_graph_expected
from migrate.sources.old_repository.pairing import (
    fingerprint_in,
    lists_beside,
    obstacle,
    step_settings,
    step_version_for,
)
from migrate.sources.old_repository.paths import source_of
from migrate.sources.old_repository.raw_request import Workflow
from migrate.sources.old_repository.standalone.nvtabular_step import WORKFLOW_FOLDER
from migrate.sources.old_repository.workflow.columns import listed_in
from migrate.triton.config import CONFIG_FILE
from migrate.triton.models import TritonModel

_LEVELS = 4
"""How far above a checkpoint its export may begin: ROOT/MODEL/VERSION, and one more."""


@dataclass(frozen=True)
class ExportedStep:
    model: TritonModel
    folder: Path
    """The version that goes with the weights."""


@dataclass(frozen=True)
class Retraining:
    checkpoint: Checkpoint
    options: Options
    step: ExportedStep | None
    """None where the workflow stays."""
    slot_sizes: tuple[int, ...] | None
    """Training's, for that step. The options have them only if the model has always added the offsets itself."""
    sizes_were_given: bool
    notes: list[str]

    @property
    def model(self) -> SourceModel:
        return HugeCtrModel(self.checkpoint, self.options)


def read_retraining(
    served: Version,
    last: Version,
    files: Source,
    slot_sizes: tuple[int, ...] | None,
    workflow_hash: WorkflowHash | None,
) -> Retraining:
    """`last` is the version whose options it repeats."""
    check_for_hugectr(files)
    notes, own_steps = list[str](), steps_of(served)
    with os_errors_as(InputError, "read the source"):
        source, exported = _read_source(served, files, notes)
    if exported and not own_steps:
        notes.append(f"{served.name} has no workflow step here, so {exported[0].model.name} was not taken.")
    record = served.manifest.workflow
    before = last.manifest.options.slot_sizes or (record.slot_sizes if record else None)
    sizes_are_new = slot_sizes not in (None, before)
    present = Workflow.of(served)
    hash_is_new = workflow_hash not in (None, present and step_settings(present.folder).get("workflow_hash"))
    redo = bool(sizes_are_new or hash_is_new or served.manifest.problems or changed_workflow_files(served))
    step = _step_to_take(served, exported, redo=redo) if own_steps else None
    if sizes_are_new and step is None:
        raise InputError(
            "Other --slot-sizes come only with a newly exported workflow, which gives clients the new keys. "
            "Name the export, or convert the checkpoint under another --name."
        )
    if hash_is_new and step is None:
        raise InputError("Another --workflow-hash needs the workflow that it is for. Name the export that holds it.")
    if own_steps and step is None:
        notes.append(_workflow_stays(served, present or listing(own_steps), is_same=bool(exported)))
    if exported and (others := other_members(served)):
        notes.append(f"update takes only the workflow and the weights. These stay as they are: {listing(others)}.")

    options, sizes = successor_options(last, files), slot_sizes or before
    if sizes_are_new and options.slot_sizes:
        options = make_options(**options.model_dump() | {"slot_sizes": sizes})
    try:
        checkpoint, more = load_successor(last, source, options, resized=sizes_are_new or bool(step and not sizes))
        notes += more + (check_slot_sizes(checkpoint, sizes) if not options.slot_sizes else [])
    except InputError as error:
        if step and sizes and not slot_sizes and re.search("slot.(size|offset)", str(error)):
            raise InputError(
                f"{error}\nAn export needs no other name, though: if its sizes aren't {commas(sizes)}, "
                "give update --slot-sizes."
            ) from None
        raise
    if present and not exported and checkpoint.source.dense:
        _check_not_known_with_another(present, checkpoint.source.dense)
    if source != files:
        checkpoint = with_graph_expected(checkpoint, source, files)
    return Retraining(checkpoint, options, step, sizes, slot_sizes is not None, notes)


def _read_source(served: Version, files: Source, notes: list[str]) -> tuple[Source, list[ExportedStep]]:
    """The checkpoint's files, and the steps that were exported with it."""
    name, weights = (
        served.name.removesuffix(DIRECT_SUFFIX),
        (files.dense.parent if files.dense else files.folder).resolve(),
    )
    model = None
    if named := find_old_repository(files.folder, weights_named=True):
        model = _old_model(named, name, files)
        files = source_of(model, model.served[-1], files, notes)
        weights = model.versions[model.served[-1]].resolve()
    elif files.ps:
        raise InputError(f"--ps is for a repository of the hugectr backend, and {files.folder} is a checkpoint.")
    if (root := _export_around(files.folder if named else weights)) is None:
        return files, []
    check_can_stream(root)
    found = find_old_repository(root, weights_named=True) or OldRepository()
    model = model or _model_holding(found, weights)
    if model is None:
        raise InputError(
            f"{weights} lies in the export {root}, which has a workflow, but in none of its models. Give update that "
            "export, or move the checkpoint out of it if it was trained on the workflow that is being served."
        )
    number = next((n for n, folder in model.versions.items() if weights.is_relative_to(folder.resolve())), 0)
    steps = []
    for step in (found.others[each] for each in steps_feeding(model.name, found.others, is_alone=len(found.old) == 1)):
        if (own := step_version_for(step, number, is_current=number == model.served[-1])) is None:
            raise InputError(f"No file in {root} says which version of {step.name} goes with {weights}.")
        steps.append(ExportedStep(step, step.versions[own]))
    return files, steps


def _export_around(path: Path) -> Path | None:
    places = [*[path.resolve(), *path.resolve().parents][:_LEVELS], *path.parents[: _LEVELS - 1]]
    for root in places:
        # Only models are looked into. A parent may be /tmp, whose other folders can go while they are listed.
        if any(any(config.parent.glob(f"[0-9]*/{WORKFLOW_FOLDER}/*.pkl")) for config in root.glob(f"*/{CONFIG_FILE}")):
            return root
    return None


def _old_model(found: OldRepository, name: str, files: Source) -> OldModel:
    if name not in found.old and len(found.old) > 1:
        raise InputError(
            f"{files.folder} has no model named {name!r}. Name the folder of one of: {listing(found.old)}."
        )
    chosen = name if name in found.old else next(iter(found.old))
    return read_old_model(chosen, *found.old[chosen], files.ps)


def _model_holding(found: OldRepository, weights: Path) -> OldModel | None:
    names = [name for name, (folder, _) in found.old.items() if weights.is_relative_to(folder.resolve())]
    return read_old_model(names[0], *found.old[names[0]], None) if names else None


def _step_to_take(served: Version, exported: list[ExportedStep], *, redo: bool) -> ExportedStep | None:
    steps = steps_of(served)
    folders = [each.folder for name in steps if (each := Workflow.of(served, name))]
    present, offered = set(map(_identity, folders)), {_identity(step.folder) for step in exported}
    redo = redo or not all(any(_has_columns_of(step, folder) for folder in folders) for step in exported)
    if not exported or (offered == present and None not in offered and not redo):
        return None
    if reason := obstacle(served, steps) or (len(exported) > 1 and "The export has several workflow steps for it."):
        raise InputError(
            f"The export has another workflow, and {served.name} can't change that together with its weights. "
            f"{reason} Convert the export into a new repository."
        )
    return exported[0]


def _has_columns_of(exported: ExportedStep, folder: Path) -> bool:
    """The same workflow may feed the new weights in another order."""
    settings = step_settings(folder)
    return all(not names or settings.get(key) == names for key, names in listed_in(exported.model.config).items())


def _identity(folder: Path) -> tuple[object, ...] | None:
    fingerprint = fingerprint_in(folder)
    return (fingerprint, *lists_beside(folder).items()) if fingerprint else None


def _check_not_known_with_another(present: Workflow, dense: Path) -> None:
    """A version that was rolled back or superseded still says which workflow its weights were trained on."""
    known = {}
    for version in versions_with_weights(present.version, checksum(dense)):
        with suppress(InputError):  # Its workflow may be damaged.
            if workflow := Workflow.of(version):
                known[_identity(workflow.folder) or workflow.folder] = version
    if known and (_identity(present.folder) or present.folder) not in known:
        raise InputError(
            f"These are the weights of {known.popitem()[1]}, which has another workflow than the one being served. "
            "Give update the whole export that they came from."
        )


def _workflow_stays(served: Version, workflow: object, *, is_same: bool) -> str:
    if is_same:
        return routine(f"The workflow stays, {workflow}: the export has the same one.")
    waiting = unfinished_update(served.repository, served.name)
    if waiting and waiting.manifest.workflow != served.manifest.workflow:
        raise InputError(
            f"{served} is served, and version {waiting.number}, which isn't yet, has another workflow. A checkpoint "
            "doesn't say which it was trained on. Give update the whole export, or put that version in service first."
        )
    return action(
        f"The workflow stays, {workflow}. If it was fitted again for this checkpoint, the ensemble will answer "
        "wrongly: give update the whole export instead."
    )

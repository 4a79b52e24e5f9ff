"""Writes one version of a workflow step: compiled where that is exact, and otherwise running NVTabular."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from migrate.common.notes import about, action, routine
from migrate.common.text import listing
from migrate.errors import InputError, MachineError, os_errors_as
from migrate.options import WorkflowHash
from migrate.sources.old_repository.old_config import KEY_TYPES
from migrate.sources.old_repository.standalone.compiled_step import ARRAYS_FOLDER
from migrate.sources.old_repository.standalone.nvtabular_step import WORKFLOW_FOLDER
from migrate.sources.old_repository.standalone.step_protocol import STEP_FILE, TEXT
from migrate.sources.old_repository.standalone_files import MODEL_FILE, OLD_MODEL_FILE, write_standalone_model
from migrate.sources.old_repository.workflow.categorify import reserves_ids
from migrate.sources.old_repository.workflow.columns import model_columns, request_columns
from migrate.sources.old_repository.workflow.compiler import Compiler
from migrate.sources.old_repository.workflow.consumer import Consumer
from migrate.sources.old_repository.workflow.fingerprint import fingerprint_of
from migrate.sources.old_repository.workflow.graph import SavedWorkflow, read_workflow, release_of
from migrate.sources.old_repository.workflow.hashing import CudfHash, hashed_columns, training_hash
from migrate.sources.old_repository.workflow.lineage import TracedColumn, ancestry, trace
from migrate.sources.old_repository.workflow.old_answers import old_differences
from migrate.sources.old_repository.workflow.program import Operand, Program
from migrate.sources.old_repository.workflow.refusals import NotCompilableError, NotServableError
from migrate.sources.old_repository.workflow.slot_sizes import choose_slot_sizes
from migrate.triton.config import ModelConfig

_FILES = (
    *("step_protocol", "compiled_step", "step_operations", "vocabulary", "cudf_hash", "nvtabular_step"),
    *("unseen_values", "triton_counters"),
)


@dataclass(frozen=True)
class WrittenStep:
    kind: Literal["compiled", "fallback", "refused"]
    """A refused step has problems, and fails its load with them."""
    notes: list[str]
    problems: list[str]
    length_inputs: list[str]
    """The tensors that give its lists' lengths."""


def write_step(
    version: Path, saved: Path, config: ModelConfig, consumer: Consumer, workflow_hash: WorkflowHash | None = None
) -> WrittenStep:
    """Makes `version`, which is STEP/NUMBER, of the workflow in `saved`. `config` is the one exported with that.

    The folder gets all that the version needs, with a copy of the workflow unless that is where it lies.
    """
    place = f"{version.parent.name} version {version.name}"
    settings: dict[str, Any] = {"format": 2, "kind": "refused", "fingerprint": None, "workflow_hash": workflow_hash}
    notes: list[str] = []
    with os_errors_as(MachineError, f"write {place}"):
        version.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(version / ARRAYS_FOLDER, ignore_errors=True)
        try:
            workflow = read_workflow(saved)
            settings["fingerprint"] = fingerprint_of(workflow)
            settings |= _settings(version, workflow, config, consumer, workflow_hash, notes)
        except (NotServableError, InputError) as error:
            cause = str(error).replace(f"{saved}/", f"{WORKFLOW_FOLDER}/")
            settings["problems"], notes = [f"{place} can't be served. {cause}"], []
        if settings["kind"] != "compiled":
            shutil.rmtree(version / ARRAYS_FOLDER, ignore_errors=True)
        if saved.resolve() != (version / WORKFLOW_FOLDER).resolve():
            shutil.copytree(saved, version / WORKFLOW_FOLDER, copy_function=shutil.copyfile, dirs_exist_ok=True)
        if (version / MODEL_FILE).exists() and not (version / STEP_FILE).exists():
            (version / MODEL_FILE).replace(version / OLD_MODEL_FILE)
        write_step_code(version)
        (version / STEP_FILE).write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")
    named: list[str] = [about(place, note, " ") for note in notes]
    lengths = [column["lengths_tensor"] for column in settings.get("inputs", ()) if column["is_list"]]
    return WrittenStep(settings["kind"], named, settings.get("problems", []), lengths)


def write_step_code(version: Path) -> None:
    write_standalone_model(version, "step_model.py", *(f"{name}.py" for name in _FILES))


def _settings(
    version: Path,
    workflow: SavedWorkflow,
    config: ModelConfig,
    consumer: Consumer,
    workflow_hash: WorkflowHash | None,
    notes: list[str],
) -> dict[str, Any]:
    cats, conts = model_columns(workflow, config, consumer)
    columns = trace(workflow, [*cats, *conts])
    hashed = hashed_columns(columns)
    hashing = training_hash(workflow, hashed, workflow_hash) if hashed else CudfHash(None)
    raw = request_columns(workflow, config, [each.name for each in ancestry(columns) if each.node is None])
    program = Program(version)
    operands, reasons = _compile(Compiler(workflow, program, raw, hashing, hashed), columns)
    if reasons and hashed:
        raise NotServableError(
            f"Its workflow can't be compiled: {reasons}. NVTabular can't serve it either, since on a CPU it would hash "
            f"{listing(dict.fromkeys(each.name for each in hashed))} differently. Move that work into the client."
        )
    if texts := [name for name, each in zip([*cats, *conts], operands, strict=True) if each and each.dtype == TEXT]:
        raise NotServableError(f"Its workflow leaves strings in {listing(texts)}, which the model can't take.")

    if reasons:
        own = _fallback_settings(workflow, config, [each.name for each in raw])
        raw = request_columns(workflow, config, own.pop("inputs"))
        notes.append(
            action(
                f"is not compiled: {reasons}. It needs {own['needs']['description']} on the server; see --workflow-env."
            )
        )
    else:
        results = [[operand.name, operand.lengths] for operand in operands if operand]
        code = {"instructions": program.instructions, "cats": results[: len(cats)], "conts": results[len(cats) :]}
        own = {"kind": "compiled", "program": code | {"encoded": program.encoded}}
        compiled = "is compiled, and needs only NumPy on the server."
        notes.append(f"{compiled} It hashes as cuDF did." if hashed else routine(compiled))
    notes += old_differences(workflow, columns, raw)
    declared = workflow.nodes[-1].outputs
    counts = [
        (n, each.cardinality if each else declared[n].cardinality) for n, each in zip(cats, operands, strict=False)
    ]
    key_type = next(tensor.data_type for tensor in config.output if tensor.name == "CATCOLUMN")
    return {
        "cats": cats,
        "conts": conts,
        "cardinalities": [count for _, count in counts],
        "slot_sizes": choose_slot_sizes(workflow.folder, counts, consumer, notes),
        "slot_columns": consumer.slot_columns,
        "slot_widths": [width for table in consumer.layout.tables for width in table.widths],
        "slots_per_table": [len(table.widths) for table in consumer.layout.tables],
        "dense_width": consumer.layout.dense_width,
        "key_dtype": KEY_TYPES.get(key_type, "int64"),
        "inputs": [asdict(column) for column in raw],
        **own,
    }


def _compile(compiler: Compiler, columns: Sequence[TracedColumn]) -> tuple[list[Operand | None], str]:
    """None for a column that can't be compiled, and all the reasons for that."""
    operands: list[Operand | None] = []
    reasons: dict[str, list[str]] = {}
    for column in columns:
        try:
            operands.append(compiler.compile(column))
        except NotCompilableError as error:
            operands.append(None)
            reasons.setdefault(str(error), []).append(column.name)
    return operands, "; ".join(f"{reason} (for {listing(names)})" for reason, names in reasons.items())


def _fallback_settings(workflow: SavedWorkflow, config: ModelConfig, needed: list[str]) -> dict[str, Any]:
    """NVTabular runs every branch, so a column that feeds only others, such as the label, is made up."""
    sent = {tensor.name for tensor in config.input}
    others = [name for name in workflow.raw if name not in needed]
    unused = {name: workflow.raw[name].dtype or "float32" for name in others if not {name, f"{name}__values"} & sent}
    has_bytecode = any(call.kind == "_function_setstate" for call in workflow.pickle.dropped)
    python = release_of(workflow.versions.get("python")) if has_bytecode else None
    numbering = {reserves_ids(node) for node in workflow.nodes if node.operator == "Categorify"}
    description = f"NVTabular {workflow.versions.get('nvtabular', '')}".strip()
    description += " on Python {}.{}".format(*python) if python else ""
    if workflow.pickle.packages & {"cudf", "dask_cudf", "cupy"}:
        description += " (with cuDF and a GPU, since workflow.pkl holds their objects)"
    needs = {
        "description": description,
        "python": "{}.{}".format(*python) if python else None,
        "reserved_ids": numbering.pop() if numbering else None,
    }
    inputs = [*needed, *(name for name in others if name not in unused)]
    return {"kind": "fallback", "needs": needs, "inputs": inputs, "unused_inputs": unused}

"""Replaces the NVTabular step in front of an old model. The saved workflow is a pickle, so it is only ever copied."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from tritonclient.grpc import model_config_pb2 as pb

from migrate.common.json_files import read_json
from migrate.common.schema import Index, Schema, parse
from migrate.common.text import commas, counted
from migrate.errors import InputError
from migrate.sources.hugectr.checkpoint import Checkpoint
from migrate.sources.hugectr.preflight import check_slot_sizes
from migrate.sources.old_repository.old_config import KEY_TYPES
from migrate.sources.old_repository.standalone.category_files import id_range
from migrate.sources.old_repository.standalone.old_protocol import INPUTS, Layout
from migrate.sources.old_repository.standalone_files import MODEL_FILE, write_standalone_model
from migrate.triton.config import CONFIG_FILE, ModelConfig, read_config, write_config
from migrate.triton.models import TritonModel, version_folders

_WORKFLOW = "workflow"


class _Columns(Schema):
    """None leaves the choice to the workflow's own tags, as the old step did."""

    cats: tuple[str, ...] | None = None
    conts: tuple[str, ...] | None = None


class _Sizes(Schema):
    sizes: tuple[Index, ...]


@dataclass(frozen=True)
class Consumer:
    """The old model that a step feeds."""

    layout: Layout
    checkpoint: Checkpoint
    slot_sizes: tuple[int, ...] | None
    """As given by the user."""

    @property
    def slot_columns(self) -> list[int]:
        """The column for each of the protocol's slots. Columns follow the graph's inputs, as the reader's did."""
        columns = count()
        own = {each.name: [next(columns) for _ in each.nnz_per_slot] for each in self.checkpoint.model.inputs.sparse}
        return [column for table in self.layout.tables for column in own[table.name]]


def is_workflow_step(model: TritonModel) -> bool:
    if not set(INPUTS) <= {tensor.name for tensor in model.config.output}:
        return False
    return any(map(_has_workflow, model.versions.values()))


def fed_models(step: str, others: dict[str, TritonModel]) -> set[str]:
    """Those that take its CATCOLUMN, in any ensemble."""
    fed = set()
    for ensemble in others.values():
        steps = ensemble.config.ensemble_scheduling.step
        made = {each.output_map.get("CATCOLUMN") for each in steps if each.model_name == step} - {None}
        fed |= {each.model_name for each in steps if each.input_map.get("CATCOLUMN") in made}
    return fed


def replace_step(folder: Path, consumer: Consumer, notes: list[str], problems: list[str]) -> None:
    """`folder` is the staged copy of the step."""
    config = read_config(folder / CONFIG_FILE)
    key_type = next(tensor.data_type for tensor in config.output if tensor.name == "CATCOLUMN")
    for version in filter(_has_workflow, version_folders(folder).values()):
        place, workflow = f"{folder.name} version {version.name}", version / _WORKFLOW
        columns = _columns(config, workflow, place)
        sizes = consumer.slot_sizes or _saved_sizes(workflow, place)
        settings = {
            **columns.model_dump(),
            "slot_sizes": _one_for_each_slot(sizes, consumer),
            "slot_columns": consumer.slot_columns,
            "slots_per_table": [len(table.widths) for table in consumer.layout.tables],
            "dense_width": consumer.layout.dense_width,
            "key_dtype": KEY_TYPES.get(key_type, "int64"),
        }
        kept = ""
        if (version / MODEL_FILE).exists():
            (version / MODEL_FILE).replace(version / f"{MODEL_FILE}.old")
            kept = f" The old one is kept as {MODEL_FILE}.old."
        write_standalone_model(version, "workflow_model.py", "category_files.py")
        (version / "step.json").write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")
        notes.append(f"{place} has a new {MODEL_FILE}, which needs {_release(workflow)} on the server.{kept}")
        problems += [f"{place} {problem}" for problem in _misfits(columns, sizes, consumer)]
        _compare_sizes(place, _cardinalities(workflow, columns), sizes, consumer, notes, problems)

    config.backend = "python"
    config.ClearField("platform")
    config.ClearField("default_model_filename")
    config.parameters.pop("python_module", None)
    if not config.instance_group:
        config.instance_group.add(kind=pb.ModelInstanceGroup.KIND_CPU)
    write_config(folder / CONFIG_FILE, config)


def _has_workflow(version: Path) -> bool:
    return all((version / _WORKFLOW / name).is_file() for name in ("workflow.pkl", "metadata.json"))


def _columns(config: ModelConfig, workflow: Path, place: str) -> _Columns:
    """Later releases put them in config.pbtxt, and earlier ones beside the workflow."""
    saved = read_json(workflow / "column_types.json") if (workflow / "column_types.json").exists() else {}
    found = dict(saved) if isinstance(saved, dict) else {}
    for key in "cats", "conts":
        if key in config.parameters and (text := config.parameters[key].string_value):
            try:
                found[key] = json.loads(text) or None
            except ValueError:
                raise InputError(f"{place}: the parameter {key} in {CONFIG_FILE} should be a JSON list.") from None
    return parse(_Columns, found, place)


def _saved_sizes(workflow: Path, place: str) -> tuple[int, ...] | None:
    path = workflow / "slot_size_array.json"
    if not path.exists():
        return None
    document = read_json(path)
    sizes = next(iter(document.values())) if isinstance(document, dict) and len(document) == 1 else document
    return parse(_Sizes, {"sizes": sizes}, f"{place}, {path.name}").sizes


def _one_for_each_slot(sizes: tuple[int, ...] | None, consumer: Consumer) -> list[int] | None:
    """Sizes whose running sum gives the model's own offsets, in the order of the columns."""
    if sizes is None or consumer.slot_sizes is None:
        return None if sizes is None else list(sizes)
    offsets = [offset for own in consumer.checkpoint.model.inputs.slot_offsets(sizes).values() for offset in own]
    return [end - start for start, end in zip(offsets, [*offsets[1:], sum(sizes)], strict=True)]


def _release(workflow: Path) -> str:
    with suppress(InputError, LookupError, TypeError):
        metadata = read_json(workflow / "metadata.json")
        return f"NVTabular {str(metadata['versions']['nvtabular'])[:40]}"
    return "NVTabular"


def _misfits(columns: _Columns, sizes: tuple[int, ...] | None, consumer: Consumer) -> Iterator[str]:
    slots, width = consumer.checkpoint.model.inputs.slot_count, consumer.layout.dense_width
    if columns.cats and len(columns.cats) != slots:
        yield f"has {counted(len(columns.cats), 'categorical column')}, and its model has {counted(slots, 'slot')}."
    if columns.conts and len(columns.conts) != width:
        yield f"has {counted(len(columns.conts), 'continuous column')}, and its model takes {width}."
    if sizes and not consumer.slot_sizes and len(sizes) != slots:
        yield f"has {counted(len(sizes), 'size')} in slot_size_array.json, for {slots} slots. Pass --slot-sizes."


def _cardinalities(workflow: Path, columns: _Columns) -> tuple[int, ...] | None:
    """From Categorify's Parquet files. None where they or pyarrow are missing."""
    paths = [workflow / "categories" / f"unique.{column}.parquet" for column in columns.cats or ()]
    try:
        return tuple(id_range(path).stop for path in paths) or None
    except (ImportError, OSError, ValueError, TypeError, LookupError, NotImplementedError):
        return None


def _compare_sizes(
    place: str,
    found: tuple[int, ...] | None,
    chosen: tuple[int, ...] | None,
    consumer: Consumer,
    notes: list[str],
    problems: list[str],
) -> None:
    origin = "--slot-sizes" if consumer.slot_sizes else "slot_size_array.json"
    if chosen and found is None:
        notes.append(f"{place} takes its offsets from {origin}. Triton's log will say if the workflow's sizes differ.")
    elif chosen and found and found != chosen:
        notes.append(
            f"{place} takes its offsets from {origin}, {commas(chosen)}, and not from the workflow's cardinalities, "
            f"{commas(found)}. Where the old step used those, its answers change."
        )
    elif not chosen:
        notes.append(
            f"{place} takes its offsets from the workflow's cardinalities, as the old step did. If training had "
            "another slot_size_array, pass it as --slot-sizes."
        )
    used = chosen or found
    if used and not consumer.slot_sizes and len(used) == consumer.checkpoint.model.inputs.slot_count:
        try:
            check_slot_sizes(consumer.checkpoint, used)
        except InputError:
            problems.append(
                f"{place} would answer wrongly, as it did before: its slot sizes, {commas(used)}, don't give the "
                "offsets that the model was trained with. Pass the training script's slot_size_array as --slot-sizes."
            )

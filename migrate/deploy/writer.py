"""Writes one model version into a stage, and checks it there."""

import json
import shutil
from contextlib import closing
from itertools import accumulate
from pathlib import Path

from migrate.common.checksums import checksum
from migrate.common.text import size
from migrate.errors import MachineError
from migrate.graph.embedded import EmbeddedLookups
from migrate.graph.network import LookupBuilder
from migrate.graph.plugin_nodes import PluginLookups
from migrate.options import Options
from migrate.release import __version__
from migrate.repository.manifest import Manifest, SlotRecord, SourceRecord, TableRecord, write_manifest
from migrate.repository.model_config import model_config
from migrate.repository.ps_config import merged, ps_document, read_ps, write_ps
from migrate.repository.versions import GRAPH_FILE, MANIFEST_FILE, ONNX_FILE, PROBE_FILE, PS_FILE, Version
from migrate.runners.cpu import CpuRunner
from migrate.sources.hugectr.checkpoint import Checkpoint, Source
from migrate.sources.hugectr.export import export_onnx
from migrate.sources.hugectr.model import TrainedModel, interface
from migrate.sources.hugectr.reference import ReferenceRunner
from migrate.tables.integrity import stamps
from migrate.tables.redis.settings import reading_files
from migrate.tables.survey import SurveyedTable
from migrate.tables.writer import space_needed, spot_check, write_folder
from migrate.triton.config import write_config
from migrate.verification.comparison import Comparison, compare
from migrate.verification.probe import make_probe, write_probe

_PYTHON_MODEL = "from migrate.serving.python_backend import TritonPythonModel  # noqa: F401\n"


def write_version(
    version: Version, checkpoint: Checkpoint, options: Options, serve_root: Path, *, serve_root_given: bool
) -> Comparison:
    """Write everything but the engine, with a config.pbtxt that serves this version. Raise if the numbers differ."""
    model, folder = checkpoint.model, version.folder
    folder.mkdir(parents=True)
    _check_space(model, options, folder)
    source = _source_record(checkpoint)
    tables, checksums = [], dict[str, str]()
    for number, stored in enumerate(model.tables):
        tables.append(_place_table(stored, options, folder, f"tables/{number}", checksums))

    lookups: LookupBuilder = PluginLookups(str(serve_root / PS_FILE), version.ps_name)
    if options.lookup == "embedded":
        lookups = EmbeddedLookups(model.tables, folder, [table.folder for table in tables])
    (folder / ONNX_FILE).write_bytes(export_onnx(model, options, lookups).SerializeToString())
    (folder / GRAPH_FILE).write_text(json.dumps(checkpoint.document, indent=2) + "\n")
    reference = ReferenceRunner(model, options)
    probe = make_probe(model, options, reference)
    write_probe(folder / PROBE_FILE, probe)
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        if (name := str(path.relative_to(folder))) not in checksums:
            checksums[name] = checksum(path)
    if options.backend == "cpu":
        (folder / "model.py").write_text(_PYTHON_MODEL)

    inputs, outputs = interface(model, options)
    manifest = Manifest(
        written_by=f"hps-migrate {__version__}",
        source=source,
        options=options,
        serve_root=str(serve_root),
        serve_root_given=serve_root_given,
        inputs=inputs,
        outputs=outputs,
        slots=_slot_records(model, options),
        mixes_samples=model.mixes_samples,
        tables=tuple(tables),
        checksums=checksums,
    )
    write_manifest(folder / MANIFEST_FILE, manifest)
    write_config(version.config_path, model_config(version.name, version.number, manifest))
    if options.lookup == "hps" and tables:
        write_ps(version.repository, merged(read_ps(version.repository), ps_document(version), version.repository))

    with reading_files(), closing(CpuRunner(version)) as runner:
        comparison = compare(version, runner, probe, reference.description, layers=(model, reference))
    comparison.require(version)
    return comparison


def source_checksums(source: Source) -> dict[str, str]:
    files = {"dense": source.dense, "ntp": source.ntp, "train_script": source.train_script}
    return {role: checksum(path) for role, path in files.items() if path}


def _check_space(model: TrainedModel, options: Options, folder: Path) -> None:
    needed = sum(weight.nbytes for _, weights in model.steps for weight in weights)
    if options.tables == "copy":
        needed += sum(space_needed(stored.table, stored.keys.rows, folder) for stored in model.tables)
    if needed > (free := shutil.disk_usage(folder).free):
        raise MachineError(
            f"The model needs {size(needed)}, and the output's disk has {size(free)} free. Make room, choose "
            "another output folder, or leave the tables where they are with --tables reference."
        )


def _place_table(
    stored: SurveyedTable, options: Options, home: Path, folder: str, checksums: dict[str, str]
) -> TableRecord:
    table, rows = stored.table, max(1, stored.keys.rows)
    if options.tables == "reference":
        return TableRecord(
            folder=str(table.path.resolve()),
            rows=rows,
            width=table.width,
            highest_key=stored.keys.highest,
            stamps=stamps(table.path),
            spot_checksum=spot_check(table),
        )
    for name, digest in write_folder(table, stored.keys.rows, home / folder).items():
        checksums[f"{folder}/{name}"] = digest
    return TableRecord(folder=folder, rows=rows, width=table.width, highest_key=stored.keys.highest)


def _source_record(checkpoint: Checkpoint) -> SourceRecord:
    source = checkpoint.source
    return SourceRecord(
        folder=str(source.folder),
        iteration=source.iteration,
        graph=str(source.graph) if source.graph else None,
        graph_given=checkpoint.graph_given,
        train_script=str(source.train_script) if source.train_script else None,
        dense=str(source.dense),
        sparse=tuple(map(str, source.sparse or ())),
        ntp=str(source.ntp) if source.ntp else None,
        checksums=source_checksums(source),
    )


def _slot_records(model: TrainedModel, options: Options) -> tuple[SlotRecord, ...]:
    offsets = model.inputs.slot_offsets(options.slot_sizes)
    tables: dict[tuple[str, int], list[int]] = {}
    trained = {}
    for lookup in model.lookups:
        for slot, span in model.tables[lookup.table].keys.slots.items():
            trained[lookup.input.name, slot] = (span.lowest, span.highest)
        for slot in lookup.slots:
            tables.setdefault((lookup.input.name, slot), []).append(lookup.table)
    return tuple(
        SlotRecord(
            input=sparse.name,
            start=end - width,
            width=width,
            offset=offsets[sparse.name][slot],
            tables=tuple(tables.get((sparse.name, slot), ())),
            trained_keys=trained.get((sparse.name, slot)),
        )
        for sparse in model.inputs.sparse
        for slot, (width, end) in enumerate(zip(sparse.nnz_per_slot, accumulate(sparse.nnz_per_slot), strict=True))
    )

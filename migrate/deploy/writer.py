"""Writes one model version into a stage, and checks it there."""

import shutil
from contextlib import closing
from pathlib import Path

from migrate.common.checksums import checksum
from migrate.common.text import size
from migrate.errors import MachineError
from migrate.graph.embedded import EmbeddedLookups
from migrate.graph.plugin_nodes import PluginLookups
from migrate.release import __version__
from migrate.repository.manifest import Manifest, write_manifest
from migrate.repository.model_config import add_warmup, check_cuda_graphs, model_config
from migrate.repository.ps_config import write_staged_entry
from migrate.repository.versions import MANIFEST_FILE, PROBE_FILE, PS_FILE, Version
from migrate.runners.cpu import CpuRunner
from migrate.sources.base import SourceModel
from migrate.tables.integrity import fingerprinted
from migrate.tables.store import file_store
from migrate.triton.config import write_config
from migrate.verification.comparison import Comparison, compare, with_rounding
from migrate.verification.probe import Batch, make_probe, write_probe
from migrate.verification.saved_lookups import write_lookups
from migrate.verification.stored_reference import StoredReference, stored_reference

_PYTHON_MODEL = "from migrate.serving.python_backend import TritonPythonModel  # noqa: F401\n"


def write_version(version: Version, model: SourceModel, serve_root: Path, *, serve_root_given: bool) -> Comparison:
    """Write everything but the engine, with a config.pbtxt that serves this version. Raise if the numbers differ."""
    if model.options.cuda_graphs:
        check_cuda_graphs(model.inputs, model.outputs, mixes_samples=model.mixes_samples)
    with stored_reference(version, model) as reference:
        probe = _write_files(version, model, reference, serve_root, serve_root_given)
        with closing(CpuRunner(version, store := file_store(version))) as runner:
            comparison = compare(version, runner, probe, reference.description, layers=reference)
            comparison = with_rounding(comparison, store, runner, probe)
    comparison.require(version)
    return comparison


def _write_files(
    version: Version, model: SourceModel, reference: StoredReference, serve_root: Path, serve_root_given: bool
) -> list[Batch]:
    options, folder, checksums = model.options, version.folder, dict[str, str]()
    folder.mkdir(parents=True)
    store = file_store(version, options)
    _check_space(model.weight_bytes + sum(map(store.space_needed, model.tables)), folder)
    source = model.record()
    tables = [store.place(table, f"tables/{number}", checksums) for number, table in enumerate(model.tables)]
    if options.target.embeds_tables:
        model.write(
            folder, EmbeddedLookups(model.tables, folder, [table.folder for table in tables], options.row_format)
        )
    else:
        model.write(folder, PluginLookups(str(serve_root / PS_FILE), version.ps_name))
    write_probe(folder / PROBE_FILE, probe := make_probe(model, reference))
    modest = probe[max(0, len(probe) - 2)].inputs
    write_lookups(folder, modest, reference.inner_tensors(modest))
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        if (name := str(path.relative_to(folder))) not in checksums:
            checksums[name] = checksum(path)
    if options.target.runs_our_code:
        (folder / "model.py").write_text(_PYTHON_MODEL)

    manifest = Manifest(
        written_by=f"hps-migrate {__version__}",
        source=source,
        options=options,
        serve_root=str(serve_root),
        serve_root_given=serve_root_given,
        inputs=model.inputs,
        outputs=model.outputs,
        slots=model.slots,
        mixes_samples=model.mixes_samples,
        extents=dict(model.extents),
        guard=model.guard,
        tables=tuple(tables),
        checksums=checksums,
    )
    marked = tuple(fingerprinted(manifest, table, folder / table.folder) for table in tables)
    write_manifest(folder / MANIFEST_FILE, manifest.model_copy(update={"tables": marked}))
    config = model_config(version.name, version.number, manifest)
    add_warmup(config, manifest, model.warmup_requests(), folder.parent)
    write_config(version.config_path, config)
    if version.needs_ps_entry:
        write_staged_entry(version)
    return probe


def _check_space(needed: int, folder: Path) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise MachineError(
            f"The model needs {size(needed)}, and the output's disk has {size(free)} free. Make room, choose "
            "another output folder, or leave the tables where they are with --tables reference."
        )

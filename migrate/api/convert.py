"""`convert`: a checkpoint becomes a verified model in a Triton repository."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from migrate.checking.comparison import Comparison
from migrate.checkpoint.loading import Source, load_checkpoint
from migrate.common.files import StrPath, absolute
from migrate.common.reports import Block, Command, Grid, Report, noted
from migrate.common.text import size
from migrate.conversion.engines import EngineMode
from migrate.conversion.job import Job, Written
from migrate.conversion.writer import preflight
from migrate.options import Backend, LookupMode, Plugin, Precision, TableMode, check_name, make_options
from migrate.repository.interface import TensorSpec, interface_grid
from migrate.repository.staging import check_name_is_free, check_output, publish_models, staging
from migrate.repository.versions import PLUGIN_FILE, PS_FILE
from migrate.serving.launcher import next_command


class ConvertedModel(Report):
    name: str
    version: int
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    files: dict[str, int]
    """Bytes, by path within the repository."""
    comparison: Comparison
    engine_comparison: Comparison | None
    servable: bool
    """False until a model for the tensorrt backend has its engine."""

    @classmethod
    def of(cls, written: Written) -> "ConvertedModel":
        version = written.version
        root, tables = version.repository, version.folder / "tables"
        shared = [path for path in (root / PS_FILE, root / PLUGIN_FILE, version.config_path) if path.is_file()]
        own = [path for path in version.folder.iterdir() if path.is_file()]
        files = {str(path.relative_to(root)): path.stat().st_size for path in (*shared, *sorted(own))}
        if tables.exists():
            files[f"{tables.relative_to(root)}/"] = sum(path.stat().st_size for path in tables.glob("*/*"))
        return cls(
            name=version.name,
            version=version.number,
            inputs=version.manifest.inputs,
            outputs=version.manifest.outputs,
            files=files,
            comparison=written.comparison,
            engine_comparison=written.engine_comparison,
            servable=not version.lacks_engine,
        )

    def blocks(self) -> Iterator[Block]:
        yield Grid(("file", "size"), [(path, size(count)) for path, count in self.files.items()])
        yield interface_grid(self.inputs, self.outputs)
        for comparison in filter(None, (self.comparison, self.engine_comparison)):
            yield from comparison.blocks()


class Conversion(Report):
    repository: Path
    models: tuple[ConvertedModel, ...]
    notes: tuple[str, ...]
    next_commands: tuple[str, ...]

    def blocks(self) -> Iterator[Block]:
        for model in self.models:
            yield f"Wrote {model.name} version {model.version} into {self.repository}"
            yield from model.blocks()
        yield from noted(self.notes)
        if all(model.servable for model in self.models):
            yield "Next, start Triton:"
        else:
            yield "The repository can't be served yet: it has no engine. In the serving image, on a GPU, run:"
        yield from map(Command, self.next_commands)


def convert(
    source: StrPath,
    output: StrPath,
    *,
    name: str | None = None,
    iteration: int | None = None,
    graph: StrPath | None = None,
    dense: StrPath | None = None,
    sparse: StrPath | Sequence[StrPath] | None = None,
    ntp: StrPath | None = None,
    train_script: StrPath | None = None,
    slot_sizes: Sequence[int] | None = None,
    dense_log1p: bool = False,
    key_bits: Literal[32, 64] | None = None,
    nnz_per_slot: int | Sequence[int] | None = None,
    padding_key: int = -1,
    backend: Backend = "tensorrt",
    lookup: LookupMode = "hps",
    plugin: Plugin = "bundled",
    precision: Precision = "fp32",
    max_batch_size: int | None = None,
    gpus: int | Sequence[int] | None = None,
    instances: int | None = None,
    gpu_cache: float | None = None,
    tables: TableMode = "copy",
    redis: str | Sequence[str] | None = None,
    engine: EngineMode = "auto",
    plugin_library: StrPath | None = None,
    serve_root: StrPath | None = None,
) -> Conversion:
    """Convert a checkpoint and add it to the repository `output`, which appears whole or not at all.

    The arguments are the command's options. Raises InputError for a checkpoint that can't be converted
    faithfully, CheckError if the numbers don't match, and MachineError if the disk or the builder fails.
    """
    deployment = {"max_batch_size": max_batch_size, "gpus": gpus, "instances": instances, "gpu_cache": gpu_cache}
    options = make_options(
        slot_sizes=slot_sizes,
        dense_log1p=dense_log1p,
        key_bits=key_bits,
        nnz_per_slot=nnz_per_slot,
        padding_key=padding_key,
        backend=backend,
        lookup=lookup,
        plugin=plugin,
        precision=precision,
        tables=tables,
        redis=redis,
        **{option: value for option, value in deployment.items() if value is not None},
    )
    files = Source.of(source, iteration, sparse, graph=graph, dense=dense, ntp=ntp, train_script=train_script)
    repository = absolute(output)
    check_output(repository, files.folder, *(files.sparse or ()))
    if name is not None:
        check_name_is_free(repository, check_name(name))

    checkpoint = load_checkpoint(files, options)
    name = name or checkpoint.default_name
    check_name_is_free(repository, name)
    notes = preflight(checkpoint, options)
    with staging(repository) as stage:
        job = Job(stage, repository, absolute(serve_root) if serve_root else None, engine, plugin_library)
        job.write(name, 1, checkpoint, options)
        publish_models(stage, repository)
        written = job.finish()
    return Conversion(
        repository=repository,
        models=tuple(map(ConvertedModel.of, written)),
        notes=(*notes, *job.notes),
        next_commands=tuple(dict.fromkeys(next_command(each.version) for each in written)),
    )

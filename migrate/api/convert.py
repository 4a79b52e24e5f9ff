"""`convert`: a checkpoint, an ONNX model or an old repository becomes verified models in a Triton repository."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from pydantic import computed_field

from migrate.api.urls import takes_urls
from migrate.common.arrays import Arrays
from migrate.common.files import StrPath, absolute
from migrate.common.notes import Notes
from migrate.common.paths import as_recorded, check_local, check_output_folder, check_utf8
from migrate.common.reports import Block, Command, Grid, Report, Verbose, other_notes, to_do
from migrate.common.row_formats import Rows
from migrate.common.text import listing, size
from migrate.deploy.conversion import carry_out, next_commands, plan_conversion
from migrate.deploy.engines import EngineMode
from migrate.deploy.job import Written
from migrate.deploy.migration import Migration
from migrate.deploy.placement import HotKeys, Placement
from migrate.errors import InputError
from migrate.options import (
    Backend,
    LookupMode,
    Plugin,
    Precision,
    TableMode,
    WorkflowHash,
    given_options,
)
from migrate.repository.interface import TensorSpec, interface_grid
from migrate.repository.staging import check_output
from migrate.repository.versions import PLUGIN_FILE, PS_FILE
from migrate.sources.base import Source
from migrate.sources.hugectr.slot_sizes import SlotSizes, read_slot_sizes
from migrate.sources.old_repository.workflow.step_config import step_options
from migrate.verification.comparison import Comparison
from migrate.verification.traffic import Traffic

BUILD_THE_ENGINE = "build the TensorRT engine. Run this on the GPU host, inside the Triton image that will serve it:"


class ConvertedModel(Report):
    name: str
    version: int
    snapshot: Path
    """The dense weight file that it was made from."""
    iteration: int | None
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    files: dict[str, int]
    """Bytes, by path within the repository."""
    comparison: Comparison
    engine_comparison: Comparison | None
    servable: bool
    """False until a model for the tensorrt backend has its engine."""
    placement: Placement | None = None
    """Which rows are on the GPU, where --gpu-memory or --hot-keys has decided that."""
    workflow_comparison: Comparison | None = None
    """Of the whole chain from raw columns, for a model behind a compiled NVTabular workflow."""

    @classmethod
    def of(cls, written: Written) -> "ConvertedModel":
        version = written.version
        root = version.repository
        shared = [path for path in (root / PS_FILE, root / PLUGIN_FILE, version.config_path) if path.is_file()]
        own = [path for path in version.folder.iterdir() if path.is_file()]
        files = {str(path.relative_to(root)): path.stat().st_size for path in (*shared, *sorted(own))}
        for folder in sorted(path for path in version.folder.iterdir() if path.name in ("tables", "hot_keys")):
            files[f"{folder.relative_to(root)}/"] = sum(
                each.stat().st_size for each in folder.rglob("*") if each.is_file()
            )
        return cls(
            name=version.name,
            version=version.number,
            snapshot=as_recorded(version.manifest.source.dense),
            iteration=version.manifest.source.iteration,
            inputs=version.manifest.inputs,
            outputs=version.manifest.outputs,
            files=files,
            comparison=written.comparison,
            engine_comparison=written.engine_comparison,
            servable=not version.lacks_engine,
            placement=written.placement,
            workflow_comparison=written.workflow_comparison,
        )

    def blocks(self) -> Iterator[Block]:
        yield f"Made from {self.snapshot}{'' if self.iteration is None else f', iteration {self.iteration}'}."
        yield Verbose(Grid(("file", "size"), [(path, size(count)) for path, count in self.files.items()]))
        yield interface_grid(self.inputs, self.outputs)
        for comparison in self._comparisons():
            yield from comparison.blocks()
        yield from self.placement.blocks() if self.placement else ()

    def _comparisons(self) -> list[Comparison]:
        return list(filter(None, (self.comparison, self.workflow_comparison, self.engine_comparison)))


class OldName(Report):
    """A model of an old repository, whose clients go on calling it as they did."""

    name: str
    direct_name: str
    served_versions: tuple[int, ...]

    def blocks(self) -> Iterator[Block]:
        yield (
            f"Existing clients go on calling {self.name}, which serves version {listing(self.served_versions)}. "
            f"New clients can call {self.direct_name} directly."
        )


class Conversion(Report):
    repository: Path
    models: tuple[ConvertedModel, ...]
    """One for each version."""
    old_names: tuple[OldName, ...] = ()
    copied: tuple[str, ...] = ()
    """An old repository's other models."""
    replaced: tuple[str, ...] = ()
    """The models that were there before, and went with all their versions."""
    notes: Notes
    problems: tuple[str, ...] = ()
    """What was written although it won't load or answer rightly, and what was left out."""
    next_commands: tuple[str, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return not self.problems

    def blocks(self) -> Iterator[Block]:
        yield from (f"Problem: {problem}" for problem in self.problems)
        names = listing(f"{model.name} version {model.version}" for model in self.models)
        yield f"{'Converted' if self.passed else 'Apart from that, converted'} {names} into {self.repository}"
        yield from to_do(self.notes)
        yield from self._next_steps()
        yield from other_notes(self.notes)
        if self.replaced:
            yield f"Replaced the earlier {listing(self.replaced, 100)}."
        yield from self.models[0].blocks() if len(self.models) == 1 else self._all_models()
        for old in self.old_names:
            yield from old.blocks()
        if self.copied:
            yield f"Copied from the old repository: {listing(self.copied, 100)}."

    def _next_steps(self) -> Iterator[Block]:
        is_servable = all(model.servable for model in self.models)
        first = "Next," if self.passed else "Next, mend the problem and convert again, with --replace. Then"
        yield f"{first} {'start Triton:' if is_servable else BUILD_THE_ENGINE}"
        yield from map(Command, self.next_commands)
        if self.passed and not is_servable:
            yield "To try it without a GPU, convert into another folder with --backend cpu."

    def _all_models(self) -> Iterator[Block]:
        """A line for each version. One with rounded or placed rows has figures of its own, which are shown in full."""
        errors = [max(each.worst_error for each in model._comparisons()) for model in self.models]
        yield "The numbers match for every version."
        yield Grid(
            ("model", "version", "worst error", "made from"),
            [(m.name, m.version, f"{error:.1e}", m.snapshot) for m, error in zip(self.models, errors, strict=True)],
        )
        for model in self.models:
            own = [f"{model.name} version {model.version}:", *model.blocks()]
            yield from own if model.placement or model.comparison.rounding else map(Verbose, own)


@takes_urls(changes="output")
def convert(
    source: StrPath,
    output: StrPath,
    *,
    name: str | None = None,
    replace: bool = False,
    iteration: int | None = None,
    graph: StrPath | None = None,
    dense: StrPath | None = None,
    sparse: StrPath | Sequence[StrPath] | None = None,
    ntp: StrPath | None = None,
    train_script: StrPath | None = None,
    train_model: int | str | None = None,
    allow_dynamic_dump: bool = False,
    ps: StrPath | None = None,
    slot_sizes: SlotSizes | None = None,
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
    gpu_memory: int | str | None = None,
    hot_keys: StrPath | None = None,
    key_columns: Sequence[str] | None = None,
    cuda_graphs: bool = False,
    tables: TableMode = "copy",
    rows: Rows = "fp32",
    redis: str | Sequence[str] | None = None,
    engine: EngineMode = "auto",
    plugin_library: StrPath | None = None,
    serve_root: StrPath | None = None,
    workflow_hash: WorkflowHash | None = None,
    workflow_env: StrPath | None = None,
    min_table_size: int | str | None = None,
    max_bag_size: int | None = None,
    inputs: Arrays | None = None,
) -> Conversion:
    """Add a checkpoint, an .onnx file or an old repository to `output`, which appears whole or not at all.

    The arguments are the command's options. Raises InputError for a checkpoint that can't be converted
    faithfully, CheckError if the numbers don't match, and MachineError if the disk or the builder fails.
    An old ensemble that won't load raises nothing: read the result's `passed` and `problems`.

    `replace` lets it run twice: a converted model of the same name goes once the new one is verified.
    """
    slot_sizes, files = read_slot_sizes(slot_sizes, Source.of(locals()))
    given = given_options(locals())
    repository, root = absolute(output), absolute(serve_root) if serve_root else None
    check_local(ps, hot_keys, plugin_library)
    check_output_folder(repository, "--output")
    for path in repository, root, plugin_library:
        check_utf8(path, "a model's settings")
    files.check_recordable()
    check_output(repository, files.folder, *(files.sparse or ()))
    if key_columns and hot_keys is None:
        raise InputError("--key-columns needs --hot-keys.")
    ranking = HotKeys(Traffic.of(hot_keys, key_columns))
    steps = step_options(workflow_hash, workflow_env)
    plan = plan_conversion(files, given, repository, name, steps, ranking, replace=replace)
    written, replaced = carry_out(plan, repository, steps, ranking, root, engine, plugin_library, replace=replace)
    return Conversion(
        repository=repository,
        models=tuple(map(ConvertedModel.of, written)),
        old_names=tuple(
            OldName(name=model.old.name, direct_name=model.old.direct_name, served_versions=tuple(model.old.served))
            for model in (plan.models.values() if isinstance(plan, Migration) else ())
        ),
        copied=tuple(plan.others),
        replaced=tuple(replaced),
        notes=tuple(plan.notes),
        problems=tuple(plan.problems),
        next_commands=next_commands(plan, written),
    )

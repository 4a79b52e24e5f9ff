"""What a model version was made from, and how."""

import json
from pathlib import Path
from typing import Literal

from migrate.common.arrays import Array, Tensors
from migrate.common.files import replace_text
from migrate.common.json_files import read_json
from migrate.common.paths import check_utf8, in_storage
from migrate.common.schema import StrictSchema, parse
from migrate.errors import InputError
from migrate.options import Options
from migrate.repository.interface import Extent, Profile, TensorSpec, request_rows, shape_profile

FORMAT_VERSION = 2
"""The newest that this release reads. `lowest_format` says which a manifest is written in."""


class SlotRecord(StrictSchema):
    """One slot of a sparse input: its columns, the offset that the model adds, and the tables that it reads."""

    input: str
    start: int
    width: int
    offset: int
    tables: tuple[int, ...]
    trained_keys: tuple[int, int] | None
    """Its lowest and highest stored key, where the table has a slot_id file."""

    def ids(self, inputs: Tensors) -> Array:
        """Its columns of a request, with their padding and without the offset."""
        return inputs[self.input][:, self.start : self.start + self.width].astype("int64")


class FileStamp(StrictSchema):
    bytes: int
    mtime_ns: int


class TableRecord(StrictSchema):
    folder: str
    """Relative to the version's folder, or absolute for a table left in the checkpoint."""
    rows: int
    width: int
    highest_key: int
    stamps: dict[str, FileStamp] | None = None
    spot_checksum: str | None = None
    """These two tell whether a table left in the checkpoint has changed."""
    fingerprints: dict[str, str] = {}  # noqa: RUF012
    """Of each file in the folder, by name. The first release recorded none."""
    default: float = 0.0
    """Each value in the vector of a key that isn't stored."""
    keys_per_row: int = 0
    """The most that one lookup asks for, for each row of a request. 0 where the slots tell."""
    gpu_rows: int | None = None
    """Its part of --gpu-memory."""


class OnnxRecord(StrictSchema):
    """How an ONNX file was read."""

    min_table_size: int
    max_bag_size: int | None
    ps: str | None
    sparse_names: tuple[str | None, ...]
    """The table that the user named for each of the `sparse` paths."""


class RequestGuard(StrictSchema):
    """A boolean tensor of the graph, which is true for a request that it can't answer. Its answers are then NaN."""

    tensor: str
    message: str


class SourceRecord(StrictSchema):
    folder: str
    iteration: int | None
    graph: str | None
    graph_given: bool
    """Whether the user named the graph or a training script."""
    train_script: str | None
    dense: str
    """The file that holds the network's weights."""
    sparse: tuple[str, ...]
    ntp: str | None
    checksums: dict[str, str]
    """Of the dense file, the ntp file and the training script, by those fields' names. Of an ONNX source, by path."""
    onnx: OnnxRecord | None = None

    @property
    def is_in_storage(self) -> bool:
        """Such a source is never read again: a server's copy of the model mustn't need the network to be checked."""
        return any(map(in_storage, (self.folder, self.dense, self.ntp, *self.sparse)))


class EngineRecord(StrictSchema):
    tensorrt: str
    gpu: str
    compute_capability: str
    checksum: str
    plugin_library: str | None
    """As the server will see it."""
    pooling: Literal["fused", "unfused"] | None = None
    """Whether it has an HPS_POOLED node, or the user asked for none. None if neither."""


class WorkflowRecord(StrictSchema):
    """The version of the workflow step whose ids these weights were trained on."""

    step: str
    version: int
    fingerprint: str | None
    """None where the workflow can't be read."""
    slot_sizes: tuple[int, ...] | None = None
    """Those that the user gave for the step alone, since the model adds no offsets."""
    checksums: dict[str, str]
    """Of a compiled step's settings and arrays, by path within its folder."""


class Manifest(StrictSchema):
    format_version: int = 1
    written_by: str
    source: SourceRecord
    options: Options
    serve_root: str
    serve_root_given: bool
    """False where it is merely where the repository was."""
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    slots: tuple[SlotRecord, ...]
    mixes_samples: bool
    """Whether a request is answered whole and alone: its rows affect each other, or not all tensors have them."""
    extents: dict[str, Extent] = {}  # noqa: RUF012 (pydantic copies it)
    guard: RequestGuard | None = None
    tables: tuple[TableRecord, ...]
    checksums: dict[str, str]
    """By path within the version's folder."""
    engine: EngineRecord | None = None
    replaces: int | None = None
    """The version that was being served before this one, which `rollback` returns to."""
    problems: tuple[str, ...] = ()
    """Why clients of this version would get wrong answers, as found when it was converted."""
    workflow: WorkflowRecord | None = None

    @property
    def batch_rows(self) -> int | None:
        """How many rows of a longer request are answered at once. None where it can't be split."""
        return None if self.mixes_samples else self.options.max_batch_size

    @property
    def is_batched(self) -> bool:
        """Whether Triton may merge requests. It can't where a tensor has no dimension besides its rows."""
        return not self.mixes_samples and all(len(spec.shape) > 1 for spec in (*self.inputs, *self.outputs))

    @property
    def has_hot_keys(self) -> bool:
        return hot_key_files(0)[0] in self.checksums

    @property
    def profile(self) -> Profile:
        return shape_profile(self.inputs, self.extents, self.options.max_batch_size)

    def rows_in(self, inputs: Tensors) -> int:
        return request_rows(self.inputs, self.extents, inputs)


def hot_key_files(table: int) -> tuple[str, str]:
    """Within the version's folder: a table's ranked keys, and how often they were asked for."""
    return f"hot_keys/{table}", f"hot_keys/{table}.counts"


def lowest_format(manifest: Manifest) -> int:
    """1 wherever the release that knows no other would read and amend the version rightly, so that it still can.

    That release ignores any key that it doesn't know, and drops it when it amends a manifest.
    """
    needs_2 = [
        bool(manifest.problems),
        manifest.options.row_format.rounds,
        manifest.options.gpu_memory is not None or manifest.has_hot_keys,
        manifest.options.precision == "tf32",
        manifest.options.cuda_graphs,
        manifest.options.target.triton_backend == "onnxruntime",
        manifest.source.onnx is not None,
        manifest.workflow is not None,
    ]
    return 2 if any(needs_2) else 1


def read_manifest(path: Path) -> Manifest:
    document = read_json(path)
    found = document.get("format_version") if isinstance(document, dict) else None
    if found not in range(1, FORMAT_VERSION + 1):
        advice = "Upgrade hps-migrate." if isinstance(found, int) and found > FORMAT_VERSION else "It is damaged."
        raise InputError(f"{path} has format version {found!r}; this release reads 1 to {FORMAT_VERSION}. {advice}")
    return parse(Manifest, document, str(path))


def write_manifest(path: Path, manifest: Manifest) -> None:
    check_utf8(json.dumps(manifest.model_dump(), indent=0, ensure_ascii=False, default=str), path.name)
    stamped = manifest.model_copy(update={"format_version": lowest_format(manifest)})
    replace_text(path, stamped.model_dump_json(indent=2) + "\n")

"""What every kind of source gives. Writing, verifying and updating a model know no more of it than this."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from migrate.common.arrays import Array, Tensors
from migrate.common.files import StrPath, absolute
from migrate.common.object_paths import ObjectPath
from migrate.common.paths import check_utf8
from migrate.common.text import parse_size
from migrate.errors import InputError
from migrate.options import Options
from migrate.repository.interface import Extents, TensorSpec
from migrate.repository.manifest import RequestGuard, SlotRecord, SourceRecord
from migrate.tables.survey import SurveyedTable

if TYPE_CHECKING:
    from migrate.graph.network import LookupBuilder
    from migrate.sources.hugectr.capture import Recording

_LONGEST_BAG = 1 << 16


@dataclass(frozen=True)
class Source:
    """A checkpoint folder or an ONNX file, the files that the user named with it, and how to read them."""

    folder: Path
    iteration: int | None = None
    graph: Path | None = None
    dense: Path | None = None
    sparse: tuple[Path, ...] | None = None
    ntp: Path | None = None
    train_script: Path | None = None
    allow_dynamic_dump: bool = False
    """For `update`, which takes every other option from the last version."""
    sparse_names: tuple[str | None, ...] = ()
    """The table that each of `sparse` is for, where the user wrote TABLE=PATH."""
    ps: Path | None = None
    min_table_size: int | None = None
    max_bag_size: int | None = None
    request: Path | Mapping[str, Any] | None = None
    """From --input."""
    train_model: int | str | None = None
    recording: "Recording | None" = None
    """What `train_script` gave, where it has been run already."""

    @property
    def is_onnx(self) -> bool:
        return _is_onnx(self.folder)

    @property
    def named_tables(self) -> list[tuple[str | None, Path]]:
        return list(zip(self.sparse_names, self.sparse or (), strict=True))

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Source":
        """From a public function's arguments, or a manifest's record."""
        sparse, roles = arguments["sparse"], ("graph", "dense", "ntp", "train_script", "ps")
        several = sparse if isinstance(sparse, Sequence | None) and not isinstance(sparse, str) else [sparse]
        named: dict[str, Any] = {role: absolute(path) for role in roles if (path := arguments.get(role)) is not None}
        tables, request = [_named_table(each) for each in several or ()], arguments.get("inputs")
        least, most = arguments.get("min_table_size"), arguments.get("max_bag_size")
        if most is not None and not (isinstance(most, Integral) and 0 < int(most) <= _LONGEST_BAG):
            raise InputError(f"--max-bag-size should be a whole number from 1 to {_LONGEST_BAG:,}, not {most}.")
        if arguments.get("train_model") is not None and "train_script" not in named:
            raise InputError("--train-model chooses among the models of --train-script. Pass that too.")
        check_can_stream(source := absolute(arguments["source"]), *(path for _, path in tables))
        return cls(
            source,
            arguments.get("iteration"),
            sparse=tuple(path for _, path in tables) or None,
            allow_dynamic_dump=bool(arguments.get("allow_dynamic_dump")),
            sparse_names=tuple(name for name, _ in tables),
            min_table_size=None if least is None else parse_size(least, "--min-table-size"),
            max_bag_size=None if most is None else int(most),
            request=request if isinstance(request, Mapping | None) else absolute(request),
            train_model=arguments.get("train_model"),
            **named,
        )

    def check_recordable(self) -> None:
        """A manifest records these paths, and is written only after the tables have been copied."""
        for path in self.folder, self.graph, self.dense, *(self.sparse or ()), self.ntp, self.train_script, self.ps:
            check_utf8(path, "a model's manifest")


def check_can_stream(source: Path, *tables: Path) -> None:
    """Only a checkpoint is read from object storage. The other sources are mapped into memory, or copied whole."""
    remote = next((path for path in (source, *tables) if isinstance(path, ObjectPath)), None)
    is_repository = remote is source and any(any(source.glob(f"{place}config.pbtxt")) for place in ("", "*/"))
    if is_repository or (remote and _is_onnx(source)):
        raise InputError(
            f"{remote} is {'a Triton repository' if is_repository else 'part of an ONNX model'}, and only a HugeCTR "
            "checkpoint can be converted straight from object storage. Copy it to a local folder first."
        )


def _is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and not path.is_dir()


def _named_table(given: StrPath) -> tuple[str | None, Path]:
    """A path may have "=" in it too, as those of partitioned data do."""
    if isinstance(given, ObjectPath):
        return None, given
    name, equals, rest = (text := os.fspath(given)).partition("=")
    is_path = not (name and equals) or os.path.lexists(text) or Path(f"{name}={rest.partition('/')[0]}").is_dir()
    return (None, absolute(text)) if is_path else (name, absolute(rest))


class InnerTensor(NamedTuple):
    place: str
    """How to name it in a message."""
    values: Array
    unit: Array | float | None = None
    """What an error is measured against, where values may be so small that any would pass otherwise."""


class Reference(Protocol):
    """The source's own answers, computed without the exported graph."""

    description: str

    def predict(self, inputs: Tensors) -> Tensors: ...

    def inner_tensors(self, inputs: Tensors) -> dict[str, InnerTensor]:
        """By name in the exported graph, in order."""


class SourceModel(Protocol):
    """One model of a source, read with `options`."""

    name: str
    options: Options
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    tables: tuple[SurveyedTable, ...]
    slots: tuple[SlotRecord, ...]
    mixes_samples: bool
    extents: Extents
    guard: RequestGuard | None
    weight_bytes: int
    reference: Reference

    def preflight(self, *, with_advice: bool = True) -> list[str]:
        """Refuse what can't be converted, before anything is written. Return what the user should know."""

    def write(self, folder: Path, lookups: "LookupBuilder") -> None:
        """Write model.onnx around `lookups`, and whatever else must be kept to read the source again."""

    def sample_requests(self, spans: Sequence[tuple[int, int]]) -> list[Tensors]:
        """One for each span of rows. Where spans overlap, the requests share their keys if they can."""

    def warmup_requests(self) -> list[Tensors]:
        """The smallest and the largest that it answers."""

    def record(self) -> SourceRecord: ...

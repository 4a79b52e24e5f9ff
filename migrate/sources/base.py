"""What every kind of source gives. Writing, verifying and updating a model know no more of it than this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from migrate.common.arrays import Array, Tensors
from migrate.common.files import absolute
from migrate.common.paths import check_utf8
from migrate.options import Options
from migrate.repository.interface import Extents, TensorSpec
from migrate.repository.manifest import Guard, SlotRecord, SourceRecord
from migrate.tables.survey import SurveyedTable

if TYPE_CHECKING:
    from migrate.graph.network import LookupBuilder


@dataclass(frozen=True)
class Source:
    """A checkpoint folder, and the files that the user named in place of those found there."""

    folder: Path
    iteration: int | None = None
    graph: Path | None = None
    dense: Path | None = None
    sparse: tuple[Path, ...] | None = None
    ntp: Path | None = None
    train_script: Path | None = None
    allow_dynamic_dump: bool = False
    """For `update`, which takes every other option from the last version."""

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Source":
        """From a public function's arguments, or a manifest's record."""
        sparse, roles = arguments["sparse"], ("graph", "dense", "ntp", "train_script")
        several = sparse if isinstance(sparse, Sequence | None) and not isinstance(sparse, str) else [sparse]
        named = {role: absolute(path) for role in roles if (path := arguments.get(role)) is not None}
        tables = tuple(map(absolute, several)) if several else None
        folder, allowed = absolute(arguments["source"]), bool(arguments.get("allow_dynamic_dump"))
        return cls(folder, arguments.get("iteration"), sparse=tables, allow_dynamic_dump=allowed, **named)

    def check_recordable(self) -> None:
        """A manifest records these paths, and is written only after the tables have been copied."""
        for path in self.folder, self.graph, self.dense, *(self.sparse or ()), self.ntp, self.train_script:
            check_utf8(path, "a model's manifest")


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
    guard: Guard | None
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

"""An ONNX file as a SourceModel."""

from collections.abc import Iterator, Sequence
from math import prod
from pathlib import Path

import onnx

from migrate.common.arrays import Tensors, row_count, take_rows, write_npz
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.graph.network import LookupBuilder
from migrate.options import Options, usable_name
from migrate.release import __version__
from migrate.repository.interface import ROWS, Extents, TensorSpec, request_rows
from migrate.repository.manifest import RequestGuard, SlotRecord, SourceRecord
from migrate.repository.versions import ONNX_FILE
from migrate.sources.base import Reference
from migrate.sources.onnx.export import Export
from migrate.sources.onnx.given_request import REQUEST_FILE, given_request
from migrate.sources.onnx.layout_search import USUAL, LayoutSearch
from migrate.sources.onnx.model_file import graph_errors
from migrate.sources.onnx.preflight import advice, check_convertible, computes_in_half, weight_bytes
from migrate.sources.onnx.record import source_record
from migrate.sources.onnx.reference import OnnxReference
from migrate.sources.onnx.row_independence import why_rows_depend, why_rows_meet
from migrate.sources.onnx.sample_requests import Sampler, unreached_tables
from migrate.tables.survey import SurveyedTable

_MOST_SAMPLED_VALUES = 1 << 22
_TRIAL_ROWS = 32


class OnnxModel:
    """Making one runs the model, and refuses it if it can't be converted."""

    slots: tuple[SlotRecord, ...] = ()

    def __init__(self, export: Export, options: Options) -> None:
        check_convertible(export, options)
        self._export, self.name, self.weight_bytes = export, default_name(export), weight_bytes(export)
        (original := OnnxReference(export)).check_loads()
        self.reference: Reference = original
        self._given = given_request(export)
        self.guard = _guard(export)
        with graph_errors(export.path, "can't be run"):
            if self._given:
                self._check_given(self._given)
            search = LayoutSearch(export, options.max_batch_size, self._given)
            self._layout, self.outputs = search.layout, search.outputs()
            self.inputs = self._layout.inputs
            self.extents: Extents = self._layout.extents
            self.options = self._fitted(options)
            self._sampler = Sampler(export, self._layout, self.reference)
            trial = None if search.failure else self._sampler.request(min(_TRIAL_ROWS, self._most_rows), USUAL, 0)
            self._can_sample, self._failure = trial is not None, search.failure or self._sampler.failure
            trials = [each for each in (trial, self._given) if each]
            self._check_reach(trials)
            self._why_alone = self._why_requests_stay_whole(trials)
            self.mixes_samples = self._why_alone is not None
            self.tables = tuple(self._surveyed(trials[0]))
            if self._given and self.mixes_samples and (rows := self._rows(self._given)) > self.options.max_batch_size:
                raise InputError(f"--input has {rows:,} rows, too many to take whole. Raise --max-batch-size.")

    def preflight(self, *, with_advice: bool = True) -> list[str]:
        notes = [] if self._can_sample else [f"Only --input was checked. No request could be sampled: {self._failure}"]
        return [*advice(self._export, self.options), *self._serving_advice(), *notes] if with_advice else notes

    def write(self, folder: Path, lookups: LookupBuilder) -> None:
        model = self._export.converted(lookups, self.options.target.key_dtype)
        model.producer_name, model.producer_version = "hps-migrate", __version__
        self._declare_shapes(model.graph)
        (folder / ONNX_FILE).write_bytes(model.SerializeToString())
        if self._given:
            write_npz(folder / REQUEST_FILE, self._given)

    def sample_requests(self, spans: Sequence[tuple[int, int]]) -> list[Tensors]:
        sizes = [min(stop - start, self._most_rows) for start, stop in spans] if self._can_sample else []
        sampled: list[Tensors] = []
        for seed, rows in enumerate(sizes, 1):
            if sampled and rows < sizes[0] and not (self.mixes_samples or self.extents):
                sampled.append(take_rows(sampled[0], 0, rows))
            elif request := self._sampler.request(rows, (USUAL, 16, 1)[(seed - 1) % 3], seed):
                sampled.append(request)
        if not (requests := [*sampled, *filter(None, [self._given])]):
            raise _unsampled(self._export, self._sampler.failure)
        return requests

    def warmup_requests(self) -> list[Tensors]:
        """Of zeros or ones if it answers them, since the tables of a later version will have those keys too."""
        for value in (0, 1) if self._can_sample else ():
            skeletons = [self._layout.plain_skeleton(rows) for rows in sorted({1, self._most_rows})]
            requests = {self._rows(each): each for each in (self._layout.filled(one, value) for one in skeletons)}
            if all(map(self._sampler.is_answered, requests.values())):
                return list(requests.values())
        request = self.sample_requests([(0, min(2, self._most_rows))])[0]
        return [request if self.mixes_samples else take_rows(request, 0, 1)]

    def record(self) -> SourceRecord:
        return source_record(self._export)

    @property
    def _most_rows(self) -> int:
        """Of a sampled request. A model that scores every item has answers too large to keep for a full batch."""
        values = sum(prod(size for size in spec.shape if isinstance(size, int)) for spec in self.outputs)
        return min(self.options.max_batch_size, max(2, _MOST_SAMPLED_VALUES // values))

    def _rows(self, request: Tensors) -> int:
        return request_rows(self.inputs, self.extents, request)

    def _fitted(self, options: Options) -> Options:
        single = "tf32" if options.precision == "tf32" else "fp32"
        changes: dict[str, object] = {"precision": "fp16" if computes_in_half(self._export) else single}
        if all(ROWS not in spec.shape for spec in self.inputs):
            smallest = self._layout.filled(self._layout.plain_skeleton(1), 0)
            changes["max_batch_size"] = max(options.max_batch_size, self._rows(smallest))
        return options.model_copy(update=changes)

    def _check_given(self, request: Tensors) -> None:
        self.reference.predict(request)
        if self.guard and self._export.answers(request)[self.guard.tensor]:
            raise InputError(f"--input can't be answered. {self.guard.message}")

    def _check_reach(self, requests: list[Tensors]) -> None:
        if not requests:
            raise _unsampled(self._export, self._failure)
        if self._given and not self._sampler.is_answered(self._given):
            raise InputError(f"--input can't be used to check {self._export.path}: {self._sampler.failure}.")
        if unreached := list(unreached_tables(self._export, requests)):
            raise _unsampled(self._export, f"the keys reach hardly any row of {listing(map(repr, unreached))}")

    def _why_requests_stay_whole(self, requests: list[Tensors]) -> str | None:
        for spec in *self.inputs, *self.outputs:
            if spec.shape[0] != ROWS or ROWS in spec.shape[1:]:
                return f"{spec.name!r} has the shape {spec.shown_shape}, and so not one row for each sample"
        if self.guard:
            return "each request chooses the lengths of its bags"
        tolerance = 1e-2 if self.options.precision == "fp16" else 1e-4
        if self._can_sample and row_count(requests[0]) < 2:
            requests = [self._sampler.request(_TRIAL_ROWS, USUAL, 0) or requests[0]]
        provable = [request for request in requests if row_count(request) > 1] or requests
        shown = next(filter(None, (why_rows_depend(self.reference, each, tolerance) for each in provable)), None)
        return shown or why_rows_meet(self._export, provable[0])

    def _surveyed(self, request: Tensors) -> Iterator[SurveyedTable]:
        traced = self._export.trace_keys(request)
        # The request may be shorter than the longest, in each dimension that doesn't follow from the rows.
        longest = {size: extent.extra for size, extent in self.extents.items() if not extent.per_row}
        shapes = [zip(spec.shape, request[spec.name].shape, strict=True) for spec in self.inputs]
        growth = max(prod(longest.get(str(size), n) / n for size, n in shape if n) for shape in shapes)
        for table in self._export.tables:
            if rows := table.rows:
                most = max(traced[read.keys].size for read in table.lookups) * growth
                yield SurveyedTable(rows.table, rows.keys, rows.default, int(-(-most // self._rows(request))))

    def _serving_advice(self) -> Iterator[str]:
        flat = [repr(spec.name) for spec in (*self.inputs, *self.outputs) if len(spec.shape) == 1]
        if self._why_alone:
            yield f"Triton will not merge requests, because {self._why_alone}."
        elif flat:
            yield (
                "Rows are independent, but Triton can't merge requests while a tensor has the shape [B]: "
                f"{listing(flat)}. "
                "For dynamic batching, export those as [B, 1]."
            )
        for name, extent in self.extents.items():
            if extent.least is not None and not extent.per_row:
                yield f"The engine takes {extent.least} to {extent.extra:,} for the dimension {name!r}."

    def _declare_shapes(self, graph: onnx.GraphProto) -> None:
        """A size keeps the export's name for it, unless that stands for two: TensorRT would hold them equal."""
        declared, meanings = self._export.inputs | self._export.outputs, dict[int | str, int | str]()
        specs: dict[str, TensorSpec] = {spec.name: spec for spec in (*self.outputs, *self.inputs)}
        for value in *graph.input, *graph.output:
            shape, said = value.type.tensor_type.shape, declared[value.name].shape or ()
            del shape.dim[:]
            for axis, size in enumerate(specs[value.name].shape):
                name = said[axis] if axis < len(said) and isinstance(said[axis], str) else ""
                if isinstance(size, int):
                    shape.dim.add(dim_value=size)
                else:
                    is_usable = name and meanings.setdefault(name, size) == size
                    shape.dim.add(dim_param=str(name if is_usable else f"{value.name}_dim_{axis}"))


def default_name(export: Export) -> str:
    path = export.path
    names = [entry.model for entry in export.adoption.entries[:1]]
    names += [
        name
        for name in (path.stem, *(each.name for each in path.parents[:2]))
        if name != "model" and not name.isdigit()
    ]
    return next(filter(None, map(usable_name, names)), "model")


def _guard(export: Export) -> RequestGuard | None:
    message = (
        f"A bag has more than the {export.source.max_bag_size} keys of --max-bag-size, or the offsets or lengths "
        "don't fit the keys."
    )
    return RequestGuard(tensor=export.bags.fault, message=message) if export.bags.fault else None


def _unsampled(export: Export, cause: str) -> InputError:
    return InputError(
        f"The conversion of {export.path} can't be checked, as {cause}\nGive a real request with --input IN.npz, "
        "which has one array for each input."
    )

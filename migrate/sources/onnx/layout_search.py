"""Works out a model's RequestLayout by trying requests on it: the names of an export's dimensions can't be trusted."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from migrate.common.arrays import Tensors, has_shape
from migrate.errors import InputError
from migrate.graph.wiring import producers, upstream
from migrate.repository.interface import ROWS, Extent, TensorSpec, extent_of, request_rows
from migrate.sources.onnx.export import Export
from migrate.sources.onnx.request_layout import BagBounds, RequestLayout

LONGEST = 256
"""The default limit on a dimension such as a history's length."""
USUAL = 5
_MOST_TRIED = 64
_Axis = tuple[str, int]


class LayoutSearch:
    def __init__(self, export: Export, max_batch_size: int, given: Tensors | None) -> None:
        self.failure = ""
        """Why the model answered no made-up request. Empty if it did."""
        self._export, self._most_rows, self._given = export, max_batch_size, given or {}
        self._first_error = ""
        self._key_inputs = {name for table in export.tables for read in table.lookups for name in read.inputs}
        self._bounds = dict(self._find_bounds())
        self.layout = self._search()

    def outputs(self) -> tuple[TensorSpec, ...]:
        """A size is fixed if it is the same for requests that differ in every way they can."""
        export, layout = self._export, self.layout
        if self.failure:
            seen = [(request_rows(layout.inputs, layout.extents, self._given), export.answers(self._given))]
        else:
            trials = (2, 2), (3, USUAL + 2), (5, 2 * _MOST_TRIED)
            seen = [(rows, answers) for rows, free in trials if (answers := self._answers(layout, rows, free))]
        has_rows, specs = any(extent.per_row for extent in _extents(layout)), []
        for name, declared in export.outputs.items():
            shapes = [answers[name].shape for _, answers in seen]
            if not shapes[0] or len({len(shape) for shape in shapes}) > 1:
                raise InputError(
                    f"The output {name!r} of {export.path} is a scalar, or its rank varies, and Triton can serve "
                    "neither. Export it with one rank, such as [1] or [batch, 1]."
                )
            shape: list[int | str] = []
            for axis, sizes in enumerate(zip(*shapes, strict=True)):
                said = declared.shape[axis] if declared.shape and axis < len(declared.shape) else ""
                if has_rows and sizes == tuple(rows for rows, _ in seen) and (len(seen) > 1 or not axis):
                    shape.append(ROWS)
                elif len(set(sizes)) == 1 and (len(seen) > 1 or said == sizes[0]):
                    shape.append(sizes[0])
                else:
                    shape.append(said if isinstance(said, str) and said not in ("", ROWS) else f"{name}_{axis}")
            specs.append(TensorSpec.of(name, declared.dtype.name, *shape))
        return tuple(specs)

    def _search(self) -> RequestLayout:
        free: set[_Axis] = set()
        if self._given:
            first = self._build(set(), 1, None)
            sizes = {axis: self._given[axis[0]].shape[axis[1]] for axis in _axes(first, ROWS)}
            free = {axis for axis, size in sizes.items() if size != max(sizes.values())}
        given_lengths = [size for array in self._given.values() for size in array.shape[1:]]
        tried = dict.fromkeys([USUAL, *given_lengths, *range(1, _MOST_TRIED + 1)])
        has_lengths = any(
            isinstance(size, str) for each in self._export.inputs.values() for size in (each.shape or ())[1:]
        )
        for scale, length in product(
            range(1, _MOST_TRIED + 1) if self._bounds else [1], tried if has_lengths else [USUAL]
        ):
            if scale > 1 and length != USUAL:
                continue
            if self._fits_given(self._build(free, scale, None)) and self._works(
                self._build(free, scale, (length, length))
            ):
                lengths = self._length_range(free, scale, length) if has_lengths else None
                return self._build(free | self._independent(free, scale, lengths), scale, lengths)
        self.failure = self._first_error or "its inputs' sizes follow no known rule"
        layouts = (self._build(free, scale, None) for scale in range(1, _MOST_TRIED + 1))
        if self._given and (layout := next(filter(self._fits_given, layouts), None)):
            return layout
        raise InputError(
            f"{self._export.path} answered no sampled request: {self.failure}\nGive a real request with --input "
            "IN.npz. "
            "If that fails too, the exporter has frozen the sizes of its example: export with dynamo=True."
        )

    def _length_range(self, free: set[_Axis], scale: int, known: int) -> tuple[int, int]:
        """A table of positions, or a layer's weights, may allow fewer lengths than the input declares."""

        def edge(good: int, limit: int) -> int:
            step = 1 if limit > good else -1
            if good == limit or self._works(self._build(free, scale, (limit, limit))):
                return limit
            while abs(limit - good) > 1:
                middle = good + step if good == known else (good + limit) // 2
                works = self._works(self._build(free, scale, (middle, middle)))
                good, limit = (middle, limit) if works else (good, middle)
            return good

        return edge(known, 1), edge(known, max(known, self._longest))

    @property
    def _longest(self) -> int:
        given = [
            found
            for name, array in self._given.items()
            for size, found in zip((self._export.inputs[name].shape or ())[1:], array.shape[1:], strict=True)
            if isinstance(size, str)
        ]
        return max([self._export.source.max_bag_size or LONGEST, *given])

    def _independent(self, free: set[_Axis], scale: int, lengths: tuple[int, int] | None) -> set[_Axis]:
        """First dimensions that need not be the rows, such as the items that every user is scored against."""
        export, groups = self._export, dict[str, set[_Axis]]()
        used = upstream(producers(export.flat.graph), export.outputs)
        for name, axis in _axes(self._build(free, scale, lengths), ROWS):
            if name in used and name not in self._bounds:
                groups.setdefault(str((export.inputs[name].shape or ())[axis] or name), set()).add((name, axis))
        others = list(groups.values())[1:]
        return {axis for group in others if self._works(self._build(free | group, scale, lengths)) for axis in group}

    def _build(self, free: set[_Axis], scale: int, lengths: tuple[int, int] | None) -> RequestLayout:
        """`scale` multiplies the bags in a row. `lengths` bounds each free dimension that isn't a first one."""
        export, extents, specs = self._export, dict[str, Extent](), []
        bounds = {name: replace(each, per_row=each.per_row * scale) for name, each in self._bounds.items()}
        owners = {listed: name for name, each in bounds.items() for listed in each.listed}
        longest_bag, (least, most) = export.source.max_bag_size or 1, lengths or (1, self._longest)
        row_axis = min(
            (
                axis
                for each in export.inputs.values()
                for axis, size in enumerate(each.shape or ())
                if isinstance(size, str)
            ),
            default=0,
        )
        row_names = {
            each.shape[row_axis]
            for name, each in export.inputs.items()
            if name not in owners and each.shape and len(each.shape) > row_axis
        }
        for name, declared in export.inputs.items():
            shape = list(declared.shape or ())
            for axis, size in enumerate(shape):
                if isinstance(size, int):
                    continue
                if name in owners:
                    bags = export.inputs[owners[name]].size()
                    per_row, extra = (0, bags) if bags else (bounds[owners[name]].per_row, 0)
                    extent = Extent(per_row=per_row * longest_bag, extra=extra * longest_bag, least=0)
                    size = f"keys_of_{owners[name]}"
                elif name in bounds and len(shape) == 1:
                    extent = Extent(per_row=bounds[name].per_row, extra=int(bounds[name].kind == "offsets and end"))
                    size = f"{extent.per_row if extent.per_row > 1 else ''}{ROWS}{'+1' if extent.extra else ''}"
                elif (name, axis) in free:
                    extent = Extent(extra=self._most_rows, least=1)
                elif axis == row_axis or (size and size in row_names) or name in bounds:
                    extent = Extent(per_row=1)
                else:
                    extent = Extent(extra=most, least=None if least == most else least)
                if extent == Extent(per_row=1) or (extent.least is None and not extent.per_row):
                    shape[axis] = ROWS if extent.per_row else extent.extra
                    continue
                is_usable = size not in ("", ROWS) and extents.get(size, extent) == extent
                shape[axis] = label = size if is_usable else f"{name}_{axis}"
                extents[label] = extent
            specs.append(
                TensorSpec.of(name, declared.dtype.name, *shape, holds_keys=name in self._key_inputs - set(bounds))
            )
        return RequestLayout(tuple(specs), extents, bounds, longest_bag)

    def _find_bounds(self) -> Iterator[tuple[str, BagBounds]]:
        """The way of filling each input of offsets or lengths that gives its bags the lengths that were meant."""
        export = self._export
        names = dict.fromkeys(name for bag in export.bags.jagged for name in sorted(bag.bound_inputs))
        readers = {name: [bag for bag in export.bags.jagged if name in bag.bound_inputs] for name in names}
        listed = {
            name: tuple(
                sorted(
                    each
                    for each in {n for bag in bags for n in bag.key_inputs} - set(names)
                    if len(export.inputs[each].shape or ()) == 1
                )
            )
            for name, bags in readers.items()
        }
        chosen = {name: BagBounds("offsets", 1, listed[name]) for name in names}
        for name, bags in readers.items():
            shape = export.inputs[name].shape or ()
            fixed = int(np.prod([size for size in shape if isinstance(size, int)]))
            counts = (fixed,) if len(shape) > 1 else (1, len({bag.bag.bounds for bag in bags}))
            for per_row, kind in product(counts, ("offsets", "offsets and end", "lengths")):
                self._bounds = {each: BagBounds(kind, per_row, listed[each]) for each in names}  # type: ignore[arg-type]
                layout = self._build(set(), 1, None)
                skeleton = layout.skeleton(7, USUAL, np.random.default_rng(0), shortest_bag=0)
                try:
                    traced = export.trace_keys(layout.filled(skeleton, 0))
                except Exception:  # ONNX Runtime's errors have no other base.
                    continue
                meant, found = sorted(skeleton.lengths[name]), [traced[bag.lengths] for bag in bags]
                if sorted(found[0]) == meant or sorted(np.concatenate(found)) == meant:
                    chosen[name] = self._bounds[name]
                    break
        yield from chosen.items()

    def _fits_given(self, layout: RequestLayout) -> bool:
        if not self._given:
            return True
        rows = request_rows(layout.inputs, layout.extents, self._given)
        for spec in layout.inputs:
            extents = [extent_of(size, layout.extents) for size in spec.shape]
            if not has_shape(self._given[spec.name], [each.at(rows) if each.least is None else -1 for each in extents]):
                return False
        return True

    def _works(self, layout: RequestLayout) -> bool:
        return all(self._answers(layout, rows, USUAL) for rows in (2, 3))

    def _answers(self, layout: RequestLayout, rows: int, free: int) -> Tensors | None:
        export, skeleton = self._export, layout.skeleton(rows, free, np.random.default_rng(0))
        try:
            answers = export.answers(layout.filled(skeleton, 0))
        except Exception as error:  # ONNX Runtime's errors have no other base.
            self._first_error = self._first_error or str(error)[:400]
            return None
        return None if export.bags.fault and answers[export.bags.fault] else answers


def _extents(layout: RequestLayout) -> list[Extent]:
    return [extent_of(size, layout.extents) for spec in layout.inputs for size in spec.shape]


def _axes(layout: RequestLayout, size: str) -> list[_Axis]:
    return [(spec.name, axis) for spec in layout.inputs for axis, each in enumerate(spec.shape) if each == size]

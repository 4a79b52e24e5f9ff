"""Compiles Categorify. Its ids changed in 23.06, which reserved the first ones for padding, nulls and unseen values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from migrate.sources.old_repository.standalone import step_operations as do
from migrate.sources.old_repository.workflow.category_files import category_file, read_categories
from migrate.sources.old_repository.workflow.graph import SavedWorkflow, WorkflowNode
from migrate.sources.old_repository.workflow.hashing import CudfHash, category_buckets, storage_name
from migrate.sources.old_repository.workflow.indexes import Index
from migrate.sources.old_repository.workflow.lineage import TracedColumn, changes_values
from migrate.sources.old_repository.workflow.operators import cast_to
from migrate.sources.old_repository.workflow.program import Operand, Program
from migrate.sources.old_repository.workflow.refusals import NotCompilableError, NotServableError
from migrate.sources.old_repository.workflow.saved_values import integer

_NULL_ID, _FIRST_UNSEEN_ID = 1, 2


@dataclass(frozen=True)
class _Vocabulary:
    index: Index
    first: int
    end: int
    """One more than its last id."""


def reserves_ids(node: WorkflowNode) -> bool:
    return "split_out" in node.settings


class Categorifier:
    def __init__(self, workflow: SavedWorkflow, program: Program, hashing: CudfHash) -> None:
        self._workflow, self._program, self._hashing = workflow, program, hashing
        self._vocabularies: dict[tuple[Path, int], _Vocabulary] = {}

    def compile(self, node: WorkflowNode, column: TracedColumn, operands: Sequence[Operand]) -> Operand:
        if node.settings.get("search_sorted"):
            raise NotCompilableError("Categorify has search_sorted, which gives an unseen value a neighbour's id")
        if len(operands) > 1 and any(operand.lengths for operand in operands):
            raise NotCompilableError("Categorify combines a column of lists with another")
        encode = self._with_reserved_ids if reserves_ids(node) else self._from_zero
        name, cardinality = encode(node.settings, column, operands, category_buckets(column))
        self._refuse_an_overwritten_file(node, column, cardinality)
        ids = cast_to(self._program, Operand(name, "int64", operands[0].lengths), node.settings.get("dtype"), "int64")
        return replace(ids, cardinality=cardinality)

    def _from_zero(
        self, settings: dict[str, Any], column: TracedColumn, operands: Sequence[Operand], buckets: int
    ) -> tuple[str, int]:
        program, threshold = self._program, settings["freq_threshold"]
        limited = settings.get("max_size") or (threshold[column.name] if isinstance(threshold, dict) else threshold)
        hashes = [self._hashing.buckets(program, operands, buckets)] if buckets else []
        if buckets and not limited:
            ids, count = hashes[0], buckets
        else:
            known = self._vocabulary(settings, column, 0)
            found = known.index.find(operands)
            program.encoded.append((column.name, found))
            # NVTabular began the buckets after the partition's largest id, which is this if it held the last value.
            ids = program.add(do.or_else, found, *hashes, first=known.end if buckets else 0)
            count = known.end + buckets
        start = integer(settings.get("start_index", 0))
        return program.add(do.add, ids, value=start) if start else ids, count + start

    def _with_reserved_ids(
        self, settings: dict[str, Any], column: TracedColumn, operands: Sequence[Operand], buckets: int
    ) -> tuple[str, int]:
        program = self._program
        known = self._vocabulary(settings, column, _FIRST_UNSEEN_ID + (buckets or 1))
        null = known.first if settings.get("single_table") else _NULL_ID
        hashes = [self._hashing.buckets(program, operands, buckets)] if buckets else []
        found = known.index.find(operands)
        # A null inside a list counts as unseen.
        if operands[0].lengths is None:
            nulls = program.add(do.is_null, *(each.name for each in operands))
            found = program.add(do.replace, found, nulls, value=null)
        program.encoded.append((column.name, found))
        return program.add(do.or_else, found, *hashes, first=null + 1), known.end

    def _vocabulary(self, settings: dict[str, Any], column: TracedColumn, lowest: int) -> _Vocabulary:
        storage = storage_name(column)
        path = category_file(self._workflow.folder, settings["categories"][storage])
        if (path, lowest) not in self._vocabularies:
            found = read_categories(path, column.source_names if len(column.sources) > 1 else [storage])
            # cuDF doesn't always save the index, and NVTabular then counts from the first free id.
            ids = found.labels + lowest if len(found.labels) and found.labels[0] < lowest else found.labels
            if ids.min(initial=0) < 0:
                raise ValueError
            index = Index(self._program, found.columns, ids, f"Categorify's {path.name}")
            first, end = int(ids[0]) if len(ids) else lowest, int(ids.max(initial=lowest - 1)) + 1
            self._vocabularies[path, lowest] = _Vocabulary(index, first, end)
        return self._vocabularies[path, lowest]

    def _refuse_an_overwritten_file(self, node: WorkflowNode, column: TracedColumn, cardinality: int) -> None:
        """Saving puts all files into one folder, even those of two operators that were fitted into two."""
        others = (each for each in self._workflow.nodes if each.operator == "Categorify" and each.op is not node.op)
        for other in (each for each in others if storage_name(column) in each.settings["categories"]):
            # Equally many ids don't show that they are the same ids.
            if _fitted_on(other) != _fitted_on(node) or node.outputs[column.name].cardinality not in (
                None,
                cardinality,
            ):
                raise NotServableError(
                    f"Two Categorify operators saved {column.name} into one file, so the ids of one of them may be "
                    "lost. Rename the column before one of them, then refit and retrain."
                )


def _fitted_on(node: WorkflowNode) -> tuple[object, ...]:
    """What decides the file's rows: the operators in front that change values, and the limits."""
    above = list(node.upstream)
    for each in above:
        above += [parent for parent in each.upstream if parent not in above]
    limits = [node.settings.get(name) for name in ("freq_threshold", "max_size", "num_buckets")]
    return {id(each.op) for each in above if changes_values(each)}, limits

"""Turns the columns that a model takes into the program of a compiled step."""

from collections.abc import Sequence

from migrate.sources.old_repository.standalone.compiled_step import lengths_of, values_of
from migrate.sources.old_repository.standalone.step_protocol import RawColumn
from migrate.sources.old_repository.workflow.categorify import Categorifier
from migrate.sources.old_repository.workflow.graph import SavedWorkflow, WorkflowNode
from migrate.sources.old_repository.workflow.hashing import CudfHash
from migrate.sources.old_repository.workflow.joins import Join
from migrate.sources.old_repository.workflow.lineage import TracedColumn, ancestry
from migrate.sources.old_repository.workflow.operators import OPERATORS, Use
from migrate.sources.old_repository.workflow.program import Operand, Program
from migrate.sources.old_repository.workflow.refusals import NotCompilableError, known_form
from migrate.sources.old_repository.workflow.saved_values import integer


class Compiler:
    def __init__(
        self,
        workflow: SavedWorkflow,
        program: Program,
        raw: Sequence[RawColumn],
        hashing: CudfHash,
        hashed: Sequence[TracedColumn],
    ) -> None:
        self._feeding_a_hash = set(ancestry(hashed))
        self._workflow, self._program, self._hashing = workflow, program, hashing
        self._raw = {column.name: column for column in raw}
        self._categorifier = Categorifier(workflow, program, hashing)
        self._joins: dict[WorkflowNode, Join] = {}
        self._done: dict[TracedColumn, Operand] = {}

    def compile(self, column: TracedColumn) -> Operand:
        """Raises NotCompilableError or NotServableError."""
        if column.node is None:
            raw = self._raw[column.name]
            return Operand(values_of(raw.name), raw.trained_dtype, lengths_of(raw.name) if raw.is_list else None)
        if column not in self._done:
            with known_form(column.node.operator):
                self._done[column] = self._operator(column.node, column)
        return self._done[column]

    def _operator(self, node: WorkflowNode, column: TracedColumn) -> Operand:
        operator, settings = node.operator, node.settings
        if operator in ("LambdaOp", "UDF"):
            raise NotCompilableError("LambdaOp runs Python code")
        if operator not in (*OPERATORS, "Categorify", "JoinExternal", "HashBucket", "HashedCross"):
            raise NotCompilableError(f"{operator} has no compiled form")
        operands = [self.compile(source) for source in column.sources]
        if operator == "Categorify":
            return self._categorifier.compile(node, column, operands)
        if operator == "JoinExternal":
            return self._joined(node, column, operands)
        if operator in ("HashBucket", "HashedCross"):
            return self._hashed(node, column, operands)
        (source,), (operand,) = column.source_names, operands
        return OPERATORS[operator](Use(self._workflow, self._program, operator, settings, source, column.name, operand))

    def _joined(self, node: WorkflowNode, column: TracedColumn, operands: list[Operand]) -> Operand:
        if node not in self._joins:
            self._joins[node] = Join(self._program, node.settings)
        operand = self._joins[node].compile(column.name, dict(zip(column.source_names, operands, strict=True)))
        if column in self._feeding_a_hash and self._joins[node].may_retype(column.name, operand):
            raise NotCompilableError("JoinExternal's key has another type in its table, and a hash depends on the type")
        return operand

    def _hashed(self, node: WorkflowNode, column: TracedColumn, operands: list[Operand]) -> Operand:
        crossed = node.operator == "HashedCross"
        if crossed and (column.name != "_X_".join(column.source_names) or any(each.lengths for each in operands)):
            raise NotCompilableError("HashedCross has several crosses, or lists")
        saved = node.settings["num_buckets"]
        count = integer(saved[column.source_names if crossed else column.name] if isinstance(saved, dict) else saved)
        return Operand(self._hashing.buckets(self._program, operands, count), "int32", operands[0].lengths, count)

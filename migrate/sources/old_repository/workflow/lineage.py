"""Which operators made each output column in training. This follows NVTabular's executors, not its schemas."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from migrate.common.text import listing
from migrate.sources.old_repository.workflow.graph import ColumnSchema, Release, SavedWorkflow, WorkflowNode
from migrate.sources.old_repository.workflow.refusals import NotServableError

_SELECTING = {"SelectionOp", "ConcatColumns", "SubsetColumns", "SubtractionOp", "DropLowCardinality"}
_LABELLING = {"AddMetadata", "AddTags", "AddProperties", "Identity", "ValueCount", "GroupingOp"}
_ENCODING = {"HashBucket", "Categorify"}
_IN_PLACE = {"FillMissing", "FillMedian", "LogOp", *_ENCODING}
_INTO_NEW_FRAME = {"Clip", "Normalize", "NormalizeMinMax", "Bucketize", "ListSlice"}
_DEPENDING_ONLY_TO_FIT = {"TargetEncoding", "JoinGroupby"}
_OWN_COLUMNS_ONLY = {"LambdaOp", "UDF", "HashedCross", "DifferenceLag", *_DEPENDING_ONLY_TO_FIT}


@dataclass(frozen=True, eq=False, repr=False)
class TracedColumn:
    """What a node makes of its sources. With no node, it is a raw column."""

    name: str
    node: WorkflowNode | None = None
    sources: tuple["TracedColumn", ...] = ()
    source_names: tuple[str, ...] = ()
    """What the node calls them."""


Frame = dict[str, TracedColumn]


def trace(workflow: SavedWorkflow, names: Sequence[str]) -> list[TracedColumn]:
    """The named outputs. Raises NotServableError where training had something else under one of the names."""
    tracer = _Tracer(workflow)
    frames = [tracer.outputs(release, trimmed=True) for release in workflow.releases]
    frames += [tracer.outputs(release, trimmed=False) for release in workflow.releases if release >= (23, 4)]
    if absent := [name for name in names if name not in frames[0]]:
        raise NotServableError(f"Its workflow doesn't make {listing(absent)}. It makes {listing(frames[0], 50)}.")
    columns = {name: _agreed([frame.get(name) for frame in frames]) for name in names}
    if replaced := [
        name for name, column in columns.items() if column is None or _lost_its_ids(workflow, name, column)
    ]:
        raise NotServableError(
            f"Two branches of its workflow give {listing(replaced)}, and in this release the raw column that one "
            "passes on replaces the other's ids, so the model was trained on raw values. Swap the two branches of the "
            "`+`, or select only the columns that you want from the one that passes it on, then refit and retrain."
        )
    return [column for name in names if (column := columns[name])]


def _lost_its_ids(workflow: SavedWorkflow, name: str, column: TracedColumn) -> bool:
    """A `+` merges the schemas of two columns of one name, and keeps the values of one."""
    if not workflow.nodes[-1].outputs[name].cardinality or workflow.raw.get(name, ColumnSchema()).cardinality:
        return False
    operators = {each.node.operator for each in ancestry([column]) if each.node}
    is_encoded = any(node.operator in _ENCODING and name in node.outputs for node in workflow.nodes)
    return is_encoded and operators <= {"JoinExternal", *_IN_PLACE, *_INTO_NEW_FRAME} - _ENCODING


def _agreed(traced: list[TracedColumn | None]) -> TracedColumn | None:
    """An unknown operator may or may not pass its inputs on. Only running it tells, so the column becomes its work."""
    declared = traced[0]
    others = [column for column in traced if column is not declared]
    if declared is None or not others:
        return declared
    own = set(ancestry([declared]))
    for column in ancestry(filter(None, others)):
        if column not in own and column.node and not _is_known(column.node.operator):
            return TracedColumn(declared.name, column.node, (declared, *filter(None, others)))
    return None


def changes_values(node: WorkflowNode) -> bool:
    return not (node.operator in _SELECTING | _LABELLING or node.operator.startswith("TagAs"))


def _is_known(operator: str) -> bool:
    return operator in {"JoinExternal", *_IN_PLACE, *_INTO_NEW_FRAME, *_OWN_COLUMNS_ONLY}


def ancestry(columns: Iterable[TracedColumn]) -> Iterator[TracedColumn]:
    """The columns and all that they are made of, each once."""
    waiting = list(dict.fromkeys(columns))
    seen = set(waiting)
    for column in waiting:
        yield column
        waiting += (new := [source for source in dict.fromkeys(column.sources) if source not in seen])
        seen.update(new)


class _Tracer:
    def __init__(self, workflow: SavedWorkflow) -> None:
        self._nodes = workflow.nodes
        self._groups = [group for node in workflow.nodes for group in node.groups]
        self._made: dict[tuple[object, ...], TracedColumn] = {}

    def outputs(self, release: Release, *, trimmed: bool) -> Frame:
        """Before 23.04, a node's result was trimmed to its schema. From 23.08, the last of two equal names wins."""
        frames: dict[WorkflowNode, Frame] = {}
        for node in self._nodes:
            given: Frame = {}
            for above in node.upstream:
                given = given | frames[above] if release >= (23, 8) else frames[above] | given
            given |= {name: self._column(name) for name in node.inputs if name not in given}
            made = self._apply(node, given)
            frames[node] = {name: made[name] for name in node.outputs if name in made} if trimmed else made
        return frames[self._nodes[-1]]

    def _column(
        self, name: str, node: WorkflowNode | None = None, frame: Frame | None = None, of: Iterable[str] = ()
    ) -> TracedColumn:
        """One object for one meaning, so that two traces can be compared."""
        sources = {each: frame[each] for each in of if each in frame} if frame else {}
        fields = (name, node, tuple(sources.values()), tuple(sources))
        return self._made.setdefault(fields, TracedColumn(*fields))

    def _apply(self, node: WorkflowNode, given: Frame) -> Frame:
        operator = node.operator
        if operator in _SELECTING:
            return {name: given[name] for name in node.outputs if name in given}
        if not changes_values(node):
            return given
        if operator == "Rename" and (old_names := _renamed(node)):
            return {new: given[old] for new, old in old_names.items()}
        if operator == "JoinExternal":
            return self._join(node, given)
        if operator in _IN_PLACE | _INTO_NEW_FRAME:
            changed = {name: sources for name in node.outputs if (sources := self._sources(node, name))}
            made = {name: self._column(name, node, given, sources) for name, sources in changed.items()}
            return given | made if operator in _IN_PLACE else made
        names = node.outputs if operator in _OWN_COLUMNS_ONLY else [*given, *node.outputs]
        read = [*node.selected, *(() if operator in _DEPENDING_ONLY_TO_FIT else node.dependency_columns)]
        return {name: self._column(name, node, given, read) for name in names}

    def _sources(self, node: WorkflowNode, name: str) -> tuple[str, ...]:
        """Empty for a column that the operator leaves as it is."""
        settings = node.settings
        if node.operator == "HashBucket" and isinstance(buckets := settings.get("num_buckets"), dict):
            return (name,) if name in buckets else ()
        if settings.get("add_binary_cols") and name.endswith("_filled") and name[:-7] in node.selected:
            return (name[:-7],)
        if settings.get("encode_type") == "combo" and isinstance(separator := settings.get("name_sep"), str):
            for group in (*node.groups, *self._groups):
                if separator.join(group) == name and set(group) <= set(node.inputs):
                    return group
        return (name,)

    def _join(self, node: WorkflowNode, given: Frame) -> Frame:
        """A join may drop or repeat rows, so the columns that it passes on go through it too."""
        on = node.settings.get("on")
        keys = [key for key in (on if isinstance(on, list | tuple) else [on]) if isinstance(key, str)]
        return {name: self._column(name, node, given, [*keys, name]) for name in (*given, *node.outputs)}


def _renamed(node: WorkflowNode) -> dict[str, str] | None:
    """The old name for each new one. A function isn't run: its results are in the schema, in the inputs' order."""
    settings = node.settings
    if not settings.get("f") and isinstance(postfix := settings.get("postfix"), str) and postfix:
        return {name + postfix: name for name in node.selected}
    if len(node.selected) != len(node.outputs) or node.selected != [n for n in node.inputs if n in node.selected]:
        return None
    return dict(zip(node.outputs, node.selected, strict=True))

"""A saved workflow's graph of operators, in one form for all releases."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from migrate.common.json_files import read_json
from migrate.errors import InputError
from migrate.sources.old_repository.standalone.step_protocol import TEXT
from migrate.sources.old_repository.workflow.records import Pickle, PickleRecord, read_pickle
from migrate.sources.old_repository.workflow.refusals import NotCompilableError, known_form
from migrate.sources.old_repository.workflow.saved_values import dtype_name, mapping

Release = tuple[int, int]


@dataclass(frozen=True)
class ColumnSchema:
    dtype: str | None = None
    is_list: bool = False
    tags: tuple[str, ...] = ()
    cardinality: int | None = None


@dataclass(eq=False, repr=False)
class WorkflowNode:
    op: PickleRecord | None
    upstream: list["WorkflowNode"]
    inputs: list[str]
    selected: list[str]
    """The inputs that the operator works on, in its order."""
    groups: list[tuple[str, ...]]
    outputs: dict[str, ColumnSchema]
    dependency_columns: list[str] = field(default_factory=list)

    @property
    def settings(self) -> dict[str, Any]:
        return self.op.fields if self.op else {}

    @property
    def operator(self) -> str:
        """Its class. Only NVTabular's own go by a bare name, so a user's Categorify is never taken for theirs."""
        if self.op is None:
            return "SelectionOp"
        if self.op.path.startswith(("nvtabular.", "merlin.dag.")) and "transform" not in self.settings:
            return self.op.kind
        names = [name for name in getattr(self.op.maker, "args", ()) if isinstance(name, str)]
        return f"the custom operator {self.op.path or ''.join(names[:1])[:100]}"


@dataclass(frozen=True)
class SavedWorkflow:
    folder: Path
    versions: dict[str, str]
    """Of nvtabular, python, and cudf or pandas, at the last save."""
    pickle: Pickle
    nodes: list[WorkflowNode]
    """Each after those that feed it, so the last gives the workflow's outputs."""
    raw: dict[str, ColumnSchema]
    releases: tuple[Release, ...]
    """The one that saved it. For a build with no number, one for each way in which it may have behaved."""


def release_of(version: str | None) -> Release | None:
    found = re.match(r"(\d{1,4})\.(\d{1,4})", version or "")
    return (int(found[1]), int(found[2])) if found else None


def read_workflow(folder: Path) -> SavedWorkflow:
    """Raises InputError."""
    pickle, versions = read_pickle(folder / "workflow.pkl"), {}
    with suppress(LookupError, TypeError, AttributeError):
        saved = read_json(folder / "metadata.json")["versions"]
        versions = {name: "".join(str(version).split()[:1])[:40] for name, version in saved.items()}
    root = pickle.root
    try:
        with known_form("it"):
            if root.kind != "Workflow" or not root.path.startswith("nvtabular."):
                raise TypeError
            holder = root.fields.get("graph", root).fields
            last = holder.get("column_group") or holder["output_node"]
            nodes = _nodes(last)
            release = release_of(versions.get("nvtabular"))
            releases = (release,) if release else _possible_releases(last, holder is not root.fields)
            return SavedWorkflow(folder, versions, pickle, nodes, _raw_columns(root, nodes), releases)
    except NotCompilableError:
        raise InputError(
            f"{folder / 'workflow.pkl'} doesn't hold a workflow fitted by NVTabular 0.5 to 23.08."
        ) from None


def _possible_releases(last: PickleRecord, has_graph: bool) -> tuple[Release, ...]:
    if last.kind == "ColumnGroup":
        return ((0, 6),)
    if not last.fields["output_schema"].path.startswith("merlin."):
        return ((0, 9), (0, 10)) if has_graph else ((0, 7),)
    return (23, 2), (23, 4), (23, 8)


def _nodes(last: PickleRecord) -> list[WorkflowNode]:
    upstream, waiting = dict[PickleRecord, list[PickleRecord]](), [last]
    while waiting:
        if (record := waiting.pop()) not in upstream:
            more = [] if record.kind == "ColumnGroup" else record.fields["dependencies"]
            upstream[record] = _flat([*record.fields["parents"], *more])
            waiting += upstream[record]
    nodes: dict[PickleRecord, WorkflowNode] = {}
    for record in TopologicalSorter(upstream).static_order():
        if not isinstance(record.fields["op"], PickleRecord | None):
            raise TypeError
        make = _column_group if record.kind == "ColumnGroup" else _node
        nodes[record] = make(record.fields, [nodes[each] for each in upstream[record]])
    return list(nodes.values())


def _flat(items: list[Any]) -> list[Any]:
    return [each for item in items for each in (item if isinstance(item, list | tuple) else [item])]


def _names(items: Any) -> list[str]:
    names = list(items)
    if not all(isinstance(name, str) for name in names):
        raise TypeError
    return list(dict.fromkeys(names))


def _column_group(fields: dict[str, Any], upstream: list[WorkflowNode]) -> WorkflowNode:
    """To 0.6, which has no schemas."""
    outputs = _names(_flat(fields["columns"]))
    parents = [parent for parent in fields["parents"] if parent not in (fields.get("dependencies") or ())]
    given = [column for parent in parents for column in parent.fields["columns"]] if fields["op"] else fields["columns"]
    groups = [tuple(_names(column)) for column in given if isinstance(column, tuple | list)]
    inputs = _names(_flat(given))
    return WorkflowNode(fields["op"], upstream, inputs, inputs, groups, dict.fromkeys(outputs, ColumnSchema()))


def _node(fields: dict[str, Any], upstream: list[WorkflowNode]) -> WorkflowNode:
    inputs = list(_schema(fields["input_schema"]))
    selector = fields.get("_selector") or fields.get("selector")
    chosen = selector.fields if selector else {}
    groups = [tuple(_names(group.fields["_names"])) for group in chosen.get("subgroups", ())]
    named = _names([*chosen.get("_names", ()), *_flat(groups)])
    by_tag = any(each.fields.get("_tags") for each in filter(None, [selector, *chosen.get("subgroups", ())]))
    known = set(inputs)
    selected = inputs if by_tag or not named or "*" in named else [name for name in named if name in known]
    needed = [name for each in _flat(fields["dependencies"]) for name in _schema(each.fields["output_schema"])]
    return WorkflowNode(fields["op"], upstream, inputs, selected, groups, _schema(fields["output_schema"]), needed)


def _schema(schema: PickleRecord) -> dict[str, ColumnSchema]:
    columns = mapping(schema.fields["column_schemas"])
    return {name: _column_schema(columns[name].fields) for name in _names(columns)}


def _column_schema(fields: dict[str, Any]) -> ColumnSchema:
    tags = fields.get("tags") or ()
    tags = tags.fields["_tags"] if isinstance(tags, PickleRecord) else tags
    words = [tag.args[-1] if isinstance(tag, PickleRecord) else tag for tag in tags]
    sizes = mapping(fields.get("properties") or {}).get("embedding_sizes")
    cardinality = sizes.get("cardinality") if isinstance(sizes, dict) else None
    return ColumnSchema(
        dtype_name(fields.get("dtype")),
        bool(fields.get("is_list") or fields.get("_is_list")),
        tuple(word.lower() for word in words if isinstance(word, str)),
        cardinality if isinstance(cardinality, int) and cardinality > 0 else None,
    )


def _raw_columns(root: PickleRecord, nodes: list[WorkflowNode]) -> dict[str, ColumnSchema]:
    """As they were in training."""
    raw = {name: schema for node in nodes if not node.upstream for name, schema in node.outputs.items()}
    results = mapping(root.fields.get("output_dtypes") or {})
    encoded = {name for node in nodes if node.operator == "Categorify" for name in node.outputs}
    for name, dtype in mapping(root.fields.get("input_dtypes") or {}).items():
        if name in raw and raw[name].dtype is None:
            # Without schemas, lists show only in cuDF's type for them, or in ids that pandas holds as objects.
            in_lists = isinstance(dtype, PickleRecord) and dtype.kind == "ListDtype"
            in_lists |= name in encoded and dtype_name(results.get(name)) == TEXT
            raw[name] = ColumnSchema(dtype_name(dtype), raw[name].is_list or in_lists)
    return raw

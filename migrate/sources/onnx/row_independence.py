"""Whether a row's answer is the same whatever else is in its batch."""

import numpy as np
import onnx

from migrate.common.arrays import Tensors, join_rows, row_count, take_rows
from migrate.errors import InputError
from migrate.graph.constants import small_value
from migrate.graph.vector_steps import SOFTMAXES
from migrate.graph.wiring import attribute, node_label
from migrate.sources.base import Reference
from migrate.sources.onnx.export import Export

_ROWS = 32


def why_rows_depend(reference: Reference, request: Tensors, tolerance: float) -> str | None:
    """`request` has rows in the first dimension of every input."""
    request = take_rows(request, 0, _ROWS)
    if (rows := row_count(request)) < 2:
        return "one row can't show whether a row's answer depends on its neighbours"
    whole, places = reference.predict(request), np.arange(rows)
    try:
        # In the same place of an equally large batch, the arithmetic is the same to the last bit. That shows even
        # the faintest influence, such as that of embeddings near zero.
        others = [np.where(places % 2 == kept, places, (places + 1) % rows) for kept in (0, 1)]
        for picks in *others, *(np.full(rows, only) for only in (0, rows // 2, rows - 1)):
            answers = reference.predict({name: array[picks] for name, array in request.items()})
            for name, array in whole.items():
                if not np.array_equal(answers[name][picks == places], array[picks == places]):
                    return f"a row's {name!r} changes with the other rows of its batch"
        cuts = sorted({0, 1, min(4, rows), rows})
        parts = join_rows([reference.predict(take_rows(request, *cuts[at : at + 2])) for at in range(len(cuts) - 1)])
    except (InputError, ValueError):
        return "the model fails on some sizes of batch, such as one row"
    for name, array in whole.items():
        room = tolerance * float(np.abs(array).max(initial=0)) if array.dtype.kind == "f" else 0
        if parts[name].shape != array.shape or not np.allclose(parts[name], array, rtol=0, atol=room):
            return f"a row's {name!r} changes with the size of its batch or its place in it"
    return None


def why_rows_meet(export: Export, request: Tensors) -> str | None:
    """Finds a step that joins rows even where sampled values leave no trace of it, as with x / max(10, x.max()).

    While rows stay apart, each tensor's size is in proportion to their number, and no step runs along them.
    """
    picks = (np.arange(rows) % row_count(request) for rows in (2, 3))
    nodes, (two, three) = export.steps([{name: array[each] for name, array in request.items()} for each in picks])
    for node in nodes:
        names, axis = filter(None, node.output), _running_axis(export, node)
        is_along = axis is not None and two[node.output[0]].shape[axis] != three[node.output[0]].shape[axis]
        if is_along or any(two[name].size * 3 != three[name].size * 2 for name in names):
            return f"{node_label(node)} works across the rows of a batch"
    return None


def _running_axis(export: Export, node: onnx.NodeProto) -> int | None:
    """Of a step that keeps the shape, but makes each value from the others on one axis."""
    if node.op_type == "CumSum":
        axis = small_value(export.kept, node.input[1])
        return 0 if axis is None else int(axis.item())
    return attribute(node, "axis", -1) if node.op_type in (*SOFTMAXES, "LpNormalization", "TopK") else None

"""A pandas DataFrame's columns, from its records and without pandas."""

from typing import Any

import numpy as np
import pyarrow as pa

from migrate.sources.old_repository.standalone.old_protocol import Array
from migrate.sources.old_repository.workflow.records import PickleRecord
from migrate.sources.old_repository.workflow.saved_values import array, is_array, is_null, mapping, number


def saved_frames(saved: Any) -> list[PickleRecord]:
    """The partitions of a DataFrame, or of a dask collection or Dataset made from one. Empty for anything else."""
    if not isinstance(saved, PickleRecord):
        return []
    if saved.path == "pandas.core.frame.DataFrame":
        return [saved]
    if saved.kind == "Dataset":
        return saved_frames(saved.fields["engine"].fields.get("_ddf"))
    if saved.path != "dask.dataframe.core.DataFrame":
        return []
    graph, name = (saved.state or saved.args)[:2]
    if not name.startswith("from_pandas-"):
        return []
    layer = graph.fields["layers"][name]
    tasks = mapping(layer.fields["mapping"] if layer.fields else layer.args[0])
    frames = [tasks[name, part] for part in range(len(tasks))]
    return frames if all(saved_frames(frame) == [frame] for frame in frames) else []


def column_names(frame: PickleRecord) -> list[str]:
    return list(array(_manager(frame)[1][0].args[1]["data"]).tolist())


def arrow_column(frames: list[PickleRecord], name: str) -> Any:
    """Raises TypeError for a type other than numbers, strings and lists of them."""
    parts = [_column(frame, column_names(frame).index(name)) for frame in frames]
    cells = np.concatenate(parts)
    try:
        return pa.array([_cell(cell) for cell in cells] if cells.dtype == object else cells)
    except pa.ArrowException:
        raise TypeError from None


def _manager(frame: PickleRecord) -> tuple[list[tuple[Any, Any]], list[PickleRecord]]:
    """The blocks, each as its values and the columns that they are, and the axes."""
    manager = frame.fields.get("_mgr") or frame.fields["_data"]
    if manager.args:
        return [block.args[:2] for block in manager.args[0]], manager.args[1]
    before_pandas_1_3 = manager.state[3]["0.14.1"]
    return [(block["values"], block["mgr_locs"]) for block in before_pandas_1_3["blocks"]], before_pandas_1_3["axes"]


def _column(frame: PickleRecord, position: int) -> Array:
    count = len(column_names(frame))
    for values, placement in _manager(frame)[0]:
        places = array(placement).tolist() if is_array(placement) else range(count)[slice(*placement.args)]
        if position in places:
            return np.asarray(array(values)[places.index(position)]) if is_array(values) else _extension(values)
    raise LookupError


def _extension(values: PickleRecord) -> Array:
    """Nullable numbers and categoricals, as objects."""
    if values.kind in ("IntegerArray", "FloatingArray", "BooleanArray"):
        return np.where(array(values.fields["_mask"]), None, array(values.fields["_data"]).astype(object))  # type: ignore[call-overload, no-any-return]
    dtype, codes = values.state[:2]
    if dtype.kind != "CategoricalDtype":
        raise TypeError
    categories = array(dtype.fields["categories"].args[1]["data"]).astype(object)
    return np.asarray(np.append(categories, np.array([None]))[array(codes)])


def _cell(cell: Any, *, in_list: bool = False) -> Any:
    if not in_list and (is_array(cell) or isinstance(cell, list)):
        return [_cell(each, in_list=True) for each in (array(cell).tolist() if is_array(cell) else cell)]
    if is_null(cell):
        return None
    return cell if isinstance(cell, str) else number(cell)

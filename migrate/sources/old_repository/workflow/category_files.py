"""The Parquet files in which Categorify keeps a column's values, one row for each id."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from migrate.sources.old_repository.standalone.old_protocol import Array
from migrate.sources.old_repository.workflow.refusals import NotServableError


@dataclass(frozen=True)
class Categories:
    columns: list[Any]
    labels: Array
    """The table's pandas index, which NVTabular takes for the ids."""


def category_file(workflow: Path, saved_path: str) -> Path:
    """`saved_path` is on the machine that fitted the workflow."""
    name = saved_path.rstrip("/").rpartition("/")[2]
    path = workflow / "categories" / name
    if name in ("", ".", "..") or not path.exists():
        raise NotServableError(
            f"Its workflow has no categories/{name}. Copy {saved_path} there, from the machine that fitted it."
        )
    return path


def read_categories(path: Path, names: Sequence[str]) -> Categories:
    tables, labels, rows = [], [], 0
    with _reading(path):
        for part in _parts(path):
            with pq.ParquetFile(part) as file:
                if absent := set(names) - set(file.schema_arrow.names):
                    raise ValueError(f"it has no column {min(absent)}")
                tables.append(file.read(list(names)))
                labels.append(_labels(file, rows))
            rows += len(labels[-1])
        table = pa.concat_tables(tables)
        return Categories([table[name] for name in names], labels[0] if len(labels) == 1 else np.concatenate(labels))


def written_by_pandas(path: Path) -> bool:
    with _reading(path):
        return str(pq.read_metadata(_parts(path)[0]).created_by).startswith("parquet-cpp")


def _parts(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(path.glob("*.parquet"), key=lambda part: [int(digits) for digits in re.findall(r"\d+", part.name)])


def _labels(file: Any, rows_before: int) -> Array:
    rows = file.metadata.num_rows
    for index in (file.schema_arrow.pandas_metadata or {}).get("index_columns", ()):
        if not isinstance(index, dict):
            return np.asarray(file.read([index])[0]).astype(np.int64, casting="safe")
        if len(range(*(bounds := (index["start"], index["stop"], index.get("step") or 1)))) == rows:
            return np.arange(*bounds, dtype=np.int64)
    return np.arange(rows_before, rows_before + rows, dtype=np.int64)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, pa.ArrowException) as error:
        raise NotServableError(
            f"Its workflow's categories/{path.name} can't be read ({str(error).rstrip('.')}). Restore the file."
        ) from None

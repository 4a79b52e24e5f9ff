"""The Parquet files in which a saved workflow's Categorify keeps each column's values, one row for each id."""

from pathlib import Path


def id_range(path: Path) -> range:
    """Its stop is the cardinality. It starts at 0 in early releases; later ones reserve the first ids."""
    import pyarrow.parquet as parquet

    parts = sorted(path.glob("*.parquet")) if path.is_dir() else [path]
    starts, rows = [], 0
    for part in map(parquet.ParquetFile, parts):
        rows += part.metadata.num_rows
        for index in (part.schema_arrow.pandas_metadata or {}).get("index_columns", ()):
            if isinstance(index, dict):
                starts.append(index["start"])
            elif part.metadata.num_rows:
                starts.append(part.read([index])[0][0].as_py())
    start = min(starts, default=0)
    return range(start, start + rows)

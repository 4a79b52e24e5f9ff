"""What a manifest records of an ONNX source, and finding that source again."""

from pathlib import Path

from migrate.common.checksums import checksum
from migrate.repository.manifest import OnnxRecord, SourceRecord
from migrate.sources.onnx.export import Export
from migrate.sources.onnx.table_files import files_of

_READ_UP_TO = 64 << 20


def source_record(export: Export) -> SourceRecord:
    source, ps = export.source, export.adoption.ps
    tables = [path for rows in export.moved.values() for path in files_of(rows.table)]
    return SourceRecord(
        folder=str(export.path),
        iteration=None,
        graph=str(export.path),
        graph_given=False,
        train_script=None,
        dense=str(export.path),
        sparse=tuple(map(str, source.sparse or ())),
        ntp=None,
        checksums={str(path): _fingerprint(path) for path in (*export.file.files, *tables, *filter(None, [ps]))},
        onnx=OnnxRecord(
            min_table_size=export.min_table_size,
            max_bag_size=source.max_bag_size,
            ps=str(ps) if ps else None,
            sparse_names=source.sparse_names,
        ),
    )


def is_unchanged(record: SourceRecord) -> bool:
    return all(Path(path).is_file() and _fingerprint(Path(path)) == was for path, was in record.checksums.items())


def _fingerprint(path: Path) -> str:
    """Reading a large table a second time would double the time that a conversion takes."""
    status = path.stat()
    return checksum(path) if status.st_size <= _READ_UP_TO else f"{status.st_size} bytes at {status.st_mtime_ns}"

"""Which files --data reads, and the forms in which pandas, Arrow and Spark write the same rows."""

import json
import os
import shutil
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import migrate
from migrate.verification.data_files import find_files
from tests.support import graphs
from tests.support.checkpoints import write_checkpoint
from tests.support.converting import convert

pytestmark = pytest.mark.xdist_group("data_layouts")

DENSE = [[0.5, 0.0, 1.25], [0.0, 0.0, 2.0], [1.0, 0.75, 0.25], [0.0, 0.0, 0.0]]
ROWS = pa.table({"y": [0, 0, 1, 1], "x": DENSE, "a": [1, 2, 3, 4], "b": [11, 12, 13, 14], "c": [21, 22, 23, 24]})
NAMED = {"label_columns": ["y"], "dense_columns": ["x"], "key_columns": ["a", "b", "c"]}


@pytest.fixture(scope="module")
def score(tmp_path_factory):
    root = tmp_path_factory.mktemp("layouts")
    convert(write_checkpoint(root / "checkpoint", graphs.dlrm()), root / "repo")
    return lambda data, named=NAMED: migrate.verify(root / "repo", data=data, **named).data


@pytest.fixture(scope="module")
def right(score, tmp_path_factory):
    return pytest.approx(score(write(tmp_path_factory.mktemp("plain") / "d.parquet")).labels[0].log_loss)


def write(path, table=ROWS, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        pq.write_table(table, file, **options)
    return path


def write_list(path, *names):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in (len(names), *names)))
    return path


def describe(folder, cats="abc"):
    def columns(names, start):
        return [{"col_name": name, "index": index} for index, name in enumerate(names, start)]

    described = {"labels": columns("y", 0), "conts": columns("x", 1), "cats": columns(cats, 2)}
    (folder / "_metadata.json").write_text(json.dumps(described))


def replaced(name, column):
    return ROWS.set_column(ROWS.column_names.index(name), name, column)


def decimals(values, precision, scale):
    return pa.array([Decimal(str(value)) for value in values], pa.decimal128(precision, scale))


def spark_vectors(last_index=2):
    """As VectorAssembler leaves them: type 0 is sparse."""
    whole = [{"type": 1, "size": None, "indices": None, "values": row} for row in DENSE]
    whole[1] = {"type": 0, "size": 3, "indices": [last_index], "values": [2.0]}
    whole[3] = {"type": 0, "size": 3, "indices": [], "values": []}
    fields = {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    return pa.array(whole, pa.struct(fields))


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("x", pa.FixedSizeListArray.from_arrays(decimals(np.ravel(DENSE), 38, 18), 3)),
        ("x", pa.array(DENSE, pa.large_list(pa.float32()))),
        ("x", pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(DENSE))),
        ("x", spark_vectors()),
        ("y", decimals([0, 0, 1, 1], 2, 1)),
        ("y", decimals([0, 0, 1, 1], 38, 11)),
        ("y", pa.array([False, False, True, True])),
        ("a", decimals([1, 2, 3, 4], 20, 0)),
        ("a", decimals([1, 2, 3, 4], 38, 10)),
        ("a", pa.array([1, 2, 3, 4]).dictionary_encode()),
        ("a", pa.array([1.0, 2.0, 3.0, 4.0])),
        ("a", pa.array([1, 2, 3, 4], pa.uint8())),
    ],
    ids=lambda value: str(getattr(value, "type", value))[:30],
)
def test_column_types(name, column, score, right, tmp_path):
    assert score(write(tmp_path / "d.parquet", replaced(name, column))).labels[0].log_loss == right


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (replaced("a", decimals([1.5, 2, 3, 4], 5, 1)), "with a fraction"),
        (replaced("a", decimals([2**63, 2, 3, 4], 20, 0)), "too large"),
        (replaced("a", pa.array([2.0**24, 2, 3, 4], pa.float32())), "too large to be exact"),
        (replaced("a", pa.array([np.nan, 2, 3, 4])), "expected integer ids"),
        (replaced("x", pa.array([[np.nan] * 3] * 4)), "column 'x' has NaN"),
        (replaced("x", pa.array([["1"] * 3] * 4)), "expected numbers"),
        (replaced("x", pa.array([[("k", 1.0)]] * 4, pa.map_(pa.string(), pa.float64()))), "expected numbers"),
        (replaced("x", pa.array([[1.0] * 2] * 4)), "another length"),
        (replaced("x", spark_vectors(last_index=3)), "don't fit"),
        (ROWS.append_column("a", ROWS["b"]), "more than one column named a"),
        (ROWS.drop_columns("c"), "no column c"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(table, message, score, tmp_path):
    write(tmp_path / "1.parquet")
    write(tmp_path / "2.parquet", table)
    with pytest.raises(migrate.InputError, match=rf"2\.parquet.*{message}"):
        score(tmp_path)


def test_a_page_that_fails_its_checksum_is_refused(score, tmp_path):
    path = write(tmp_path / "d.parquet", compression="none", write_page_checksum=True, write_statistics=False)
    path.write_bytes(path.read_bytes().replace(np.float64(1.25).tobytes(), np.float64(7).tobytes()))
    with pytest.raises(migrate.InputError, match="checksum"):
        score(path)


def test_a_byte_order_mark_in_a_column_name(score, right, tmp_path):
    path = write(tmp_path / "d.parquet", ROWS.rename_columns(["\ufeffy", *"xabc"]))
    for label in "y", "\ufeffy":
        assert score(path, NAMED | {"label_columns": [label]}).labels[0].log_loss == right


@pytest.mark.parametrize("labels", [("0", "1"), ("0.0", "1.0"), ("false", "True")])
def test_partition_columns_come_from_folder_names(labels, score, right, tmp_path):
    for row in range(4):
        folder = tmp_path / f"_day=2024-01-01 10%3A00/y={labels[row // 2]}/b={11 + row}"
        write(folder / "part-00000.c000.snappy.parquet", ROWS.slice(row, 1).drop_columns(["y", "b"]))
        (folder / ".part-00000.c000.snappy.parquet.crc").write_text("crc")
    (tmp_path / "_SUCCESS").touch()
    write(tmp_path / "_common_metadata")
    describe(tmp_path)
    for found in score(tmp_path), score(tmp_path, {}):
        assert (found.rows, found.files, found.notes, found.labels[0].log_loss) == (4, 4, (), right)
    assert score(folder).rows == 1


def test_a_null_partition_is_a_null(score, tmp_path):
    write(tmp_path / "a=__HIVE_DEFAULT_PARTITION__/0.parquet", ROWS.drop_columns("a"))
    with pytest.raises(migrate.InputError, match="'a' has nulls"):
        score(tmp_path)


def test_hidden_data_is_named_and_a_linked_file_counts_once(score, tmp_path):
    for name in "day.parquet", "_extra.parquet", "_late/0.parquet":
        write(tmp_path / name)
    (tmp_path / "latest.parquet").symlink_to("day.parquet")
    found = score(tmp_path)
    assert (found.rows, found.files) == (4, 1)
    assert "not Parquet data: _extra.parquet, _late." in str(found)


def test_every_file_of_a_folder_is_read_or_named(score, right, tmp_path):
    for row, name in enumerate(["A.PARQUET", "b.parquet.gzip", "more/000000_0", os.fsdecode(b"more/\xff.pq")]):
        write(tmp_path / name, ROWS.slice(row, 1))
    write(tmp_path / "empty.parquet", pa.table({}))
    write(tmp_path / "categories/unique.a.parquet", ROWS.select(["a"]))
    (tmp_path / "rest.csv").write_text("y,x")
    (tmp_path / "more/loop").symlink_to(tmp_path)
    (tmp_path / "newest").symlink_to("more")
    found = score(tmp_path)
    assert (found.rows, found.labels[0].log_loss) == (4, right)
    assert "1 subfolder: more." in str(found)
    assert "not Parquet data: categories, rest.csv." in str(found)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("_temporary/0/part-1.parquet", "still running"),
        ("_delta_log/00000000000000000001.json", "Delta Lake"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("more/cut-short.PARQUET", "not a readable Parquet"),
    ],
)
def test_a_folder_that_is_not_just_its_rows_is_refused(name, message, score, tmp_path):
    write(tmp_path / "part-0.parquet")
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).touch()
    with pytest.raises(migrate.InputError, match=message):
        score(tmp_path)


def test_subfolders_must_describe_the_same_columns(score, tmp_path):
    for folder, cats in ("one", "abc"), ("two", "bac"):
        write(tmp_path / folder / "d.parquet", ROWS.select(["y", "x", *cats]))
        describe(tmp_path / folder, cats)
    with pytest.raises(migrate.InputError, match="describe different columns"):
        score(tmp_path, {})


def test_a_listed_path_that_exists_comes_before_its_namesake(tmp_path, monkeypatch):
    meant = write(tmp_path / "valid/part_0.parquet")
    write(tmp_path / "train/part_0.parquet", ROWS.slice(1))
    monkeypatch.chdir(tmp_path)
    for name in meant, "./valid/part_0.parquet", "../valid/part_0.parquet":
        found = find_files(write_list(tmp_path / "train/valid.txt", name))
        assert ([path.resolve() for path in found.paths], found.notes()) == ([meant], [])


def test_a_list_from_another_machine(tmp_path):
    files = [write(tmp_path / f"day={day}/part_0.parquet") for day in (1, 2)]
    write(tmp_path / "part_0.parquet")
    write_list(tmp_path / "_file_list.txt", "/gone/day=1/part_0.parquet", "hdfs://gone/day=2/part_0.parquet")
    found = find_files(tmp_path)
    assert found.paths == files
    assert "2 listed paths that this machine lacks" in found.notes()[0]
    assert found.notes()[1].endswith(": part_0.parquet.")
    with pytest.raises(migrate.InputError, match="is there for both"):
        find_files(write_list(tmp_path / "list.txt", "/gone/a/part_0.parquet", "/gone/b/part_0.parquet"))


def test_a_name_that_fits_two_different_files_is_refused(tmp_path, monkeypatch):
    write_list(tmp_path / "first/_file_list.txt", write(tmp_path / "first/part_0.parquet"))
    copy = shutil.copytree(tmp_path / "first", tmp_path / "copy")
    assert len(find_files(copy).paths) == 1
    write(copy / "part_0.parquet", ROWS.slice(1))
    monkeypatch.chdir(tmp_path / "first")
    for path in copy, write_list(copy / "list.txt", "part_0.parquet"):
        with pytest.raises(migrate.InputError, match="they differ"):
            find_files(path)
    write_list(copy / "_file_list.txt", "part_0.parquet")
    assert find_files(copy).paths == [copy / "part_0.parquet"]

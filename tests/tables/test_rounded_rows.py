"""--rows fp16 and --rows int8, through a repository's whole life."""

import json
import shutil
import struct

import numpy as np
import pytest

import migrate
from migrate.benchmark.keys import StoredKeys
from migrate.common.row_formats import ROW_FORMATS
from migrate.repository.versions import open_version
from migrate.tables import host_table, table, writer
from migrate.tables.writer import write_folder
from tests.sources.old_repository.old import add_old_model
from tests.support import graphs
from tests.support.cases import assert_same, cli
from tests.support.checkpoints import write_checkpoint, write_dump, write_table
from tests.support.converting import TABLE, answers, convert, refusal, requests
from tests.support.editing import edit_ps
from tests.support.triton import serving


@pytest.fixture(params=["fp16", "int8"])
def rows(request):
    return request.param


def read_rows(folder, rows, width):
    """By key, from the manual's description of the files alone."""
    data, keys = (folder / f"emb_vector.{rows}").read_bytes(), np.fromfile(folder / "key", "<i8").tolist()
    if rows == "fp16":
        return dict(zip(keys, np.float32(list(struct.iter_unpack(f"<{width}e", data))), strict=True))
    records = np.float32(list(struct.iter_unpack(f"<{width}B2f", data)))
    return dict(zip(keys, records[:, -2:-1] * records[:, :-2] + records[:, -1:], strict=True))


def rounded_copy(checkpoint, rows):
    """A checkpoint that was trained to the very values that `rows` stores."""
    copy = shutil.copytree(checkpoint, checkpoint.with_name(f"{checkpoint.name}-rounded"))
    vectors = np.fromfile(copy / TABLE / "emb_vector", "<f4").reshape(-1, 4)
    ROW_FORMATS[rows].rounded(vectors).tofile(copy / TABLE / "emb_vector")
    return copy


@pytest.mark.parametrize(
    ("lookup", "width", "small_bytes"), [("hps", 5, 0), ("hps", 40, 1 << 20), ("embedded", 5, 0), ("embedded", 8, 0)]
)
def test_lookups_give_the_stored_rows(rows, lookup, width, small_bytes, tmp_path, repo, monkeypatch):
    monkeypatch.setattr(table, "_READ_BYTES", 1000)
    monkeypatch.setattr(writer, "_ENCODED_BYTES", 1000)
    monkeypatch.setattr(host_table, "_SMALL_BYTES", small_bytes)
    rng = np.random.default_rng(0)
    folder = write_checkpoint(tmp_path / "checkpoint", graphs.bare_embedding([1], width=width))
    keys, vectors = rng.integers(0, 2**62, 500), rng.normal(0, 1, (500, width))
    write_table(folder / TABLE, keys, vectors)
    convert(folder, repo, rows=rows, lookup=lookup)

    stored = read_rows(repo / "m/1/tables/0", rows, width)
    expected = np.array([*(stored[key] for key in keys), np.zeros(width)])
    assert 0 < np.abs(expected[:-1] - vectors).max() < (2e-3 if rows == "fp16" else 2e-2)
    asked = {"keys": np.append(keys, 7)[:, None]}
    assert_same(migrate.predict(repo, asked).outputs, {"out": expected}, 0)
    with migrate.load(repo) as model:
        assert_same(model.predict(asked), {"out": expected}, 0)
    assert not (repo / "m/1/tables/0/emb_vector").exists()
    assert migrate.build(repo, runtime="rtx").engine_bytes


def test_a_repositorys_life(rows, checkpoint, repo, tmp_path):
    convert(checkpoint, repo, rows=rows, backend="cpu")
    retrained, inputs = write_checkpoint(tmp_path / "retrained", graphs.dlrm(), seed=1), requests(20)
    first, second = (answers(rounded_copy(each, rows), inputs) for each in (checkpoint, retrained))

    update = migrate.update(repo, retrained)
    assert update.overlap_bytes == 2 * 30 * (8 + {"fp16": 8, "int8": 12}[rows])
    assert [entry["row_format"] for entry in json.loads((repo / "ps.json").read_text())["models"]] == [rows] * 2
    assert json.loads((repo / "m/2/manifest.json").read_text())["format_version"] == 2
    assert migrate.doctor(repo).findings == ()
    with serving(repo) as server:
        assert_same(migrate.predict(repo, inputs, url=server.http_url).outputs, second, 1e-6)
        assert migrate.verify(repo, url=server.http_url).passed
        assert migrate.rollback(repo, url=server.http_url).loaded
        assert_same(migrate.predict(repo, inputs, url=server.http_url).outputs, first, 1e-6)


@pytest.mark.parametrize(("rows", "values"), [("fp16", [0, 7e4]), ("int8", [-3e38, 3e38]), ("int8", [0, np.nan])])
def test_values_that_the_format_cannot_hold(rows, values, checkpoint, repo):
    vectors = np.zeros((30, 4))
    vectors[17, :2] = values
    write_table(checkpoint / TABLE, np.arange(30)[::-1], vectors)
    message = refusal("convert", checkpoint, "-o", repo, "--rows", rows)
    assert "vector of key 12" in message
    assert ("NaN" if np.isnan(values[1]) else f"--rows {rows} can't hold") in message
    assert not repo.exists()


@pytest.mark.parametrize(
    ("flag", "value", "reason"), [("--plugin", "merlin", "only float32"), ("--tables", "reference", "new tables")]
)
def test_options_that_need_float32(flag, value, reason, rows, checkpoint, repo):
    assert reason in refusal("convert", checkpoint, "-o", repo, "--rows", rows, flag, value)


def test_a_changed_row_is_noticed(rows, checkpoint, repo):
    convert(checkpoint, repo, rows=rows)
    path = repo / f"m/1/tables/0/emb_vector.{rows}"
    path.write_bytes(bytes([path.read_bytes()[0] ^ 1]) + path.read_bytes()[1:])
    result = cli("verify", repo)
    assert result.exit_code == 1
    assert f"Missing or changed since the conversion: {path}" in result.stdout


def test_inspect_counts_the_stored_bytes(tmp_path):
    folder = write_checkpoint(tmp_path / "checkpoint", graphs.dlrm(width=128))
    whole, half, quarter = (migrate.inspect(folder, rows=rows) for rows in ROW_FORMATS)
    assert [each.tables[0].bytes // 30 for each in (whole, half, quarter)] == [520, 264, 144]
    assert whole.memory[1].gpu_bytes - quarter.memory[1].gpu_bytes == 30 * (512 - 136)


def test_an_old_repository_is_migrated_with_rounded_rows(rows, tmp_path, repo):
    add_old_model(tmp_path / "old", "m", versions=(1, 2))
    conversion = migrate.convert(tmp_path / "old", repo, rows=rows, backend="cpu")
    assert {model.comparison.rounding.rows for model in conversion.models} == {rows}
    inputs = requests()
    old_request = {"DES": inputs["dense"], "CATCOLUMN": inputs["keys"], "ROWINDEX": range(16)}
    expected = answers(rounded_copy(tmp_path / "old/m/2", rows), inputs)["label"].ravel()
    assert_same(migrate.predict(repo, old_request, name="m").outputs, {"OUTPUT0": expected}, 1e-6)


def test_a_dump_and_an_empty_table_are_rounded(rows, tmp_path, repo):
    folder = write_checkpoint(tmp_path / "checkpoint", graphs.one_table_collection(max_vocabulary_size=10))
    vectors = np.float32([[1, 2, 3, 4.001], [0.1, 0, 0, 0]])
    write_dump(folder / "embeddings/embedding_collection_0", [([3, 5], vectors)])
    found = answers(folder, {"keys": [[3], [5]]}, rows=rows)
    assert_same(found, {"out": ROW_FORMATS[rows].rounded(vectors)}, 0)
    write_folder(table.open_folder(write_table(tmp_path / "t", [3, 5], vectors), 4), 0, repo, ROW_FORMATS[rows])
    assert {key: row.tolist() for key, row in read_rows(repo, rows, 4).items()} == {0: [0] * 4}


def test_bench_asks_for_stored_keys(rows, checkpoint, repo):
    convert(checkpoint, repo, rows=rows)
    asked = StoredKeys(open_version(repo, "m"), "uniform", np.random.default_rng(0)).rows(200)["keys"]
    assert set(asked.ravel()) == set(range(30))


@pytest.mark.parametrize("claimed", ["fp32", "int4", None])
def test_a_wrong_row_format_in_ps_json_is_named(claimed, checkpoint, repo):
    convert(checkpoint, repo, rows="int8")
    edit_ps(repo, row_format=claimed)
    assert "row_format" in refusal("verify", repo)
    assert "row_format" in str(migrate.doctor(repo))

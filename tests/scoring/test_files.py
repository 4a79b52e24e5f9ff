"""predict from files to a file."""

import csv
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import migrate
from tests.scoring.samples import COLUMNS, FLAGS, IDS, INPUTS, NAMED, assert_close, assert_right
from tests.support import graphs
from tests.support.cases import cli
from tests.support.checkpoints import write_checkpoint
from tests.support.converting import SAMPLE, SAMPLE_SLOT_SIZES, convert, refusal

pytestmark = pytest.mark.usefixtures("small_batches")


def written(path):
    if path.suffix == ".csv":
        header, *rows = csv.reader(path.read_text().splitlines())
        return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))
    return pq.read_table(path).to_pydict() if path.suffix == ".parquet" else dict(np.load(path))


def parquet(path, **changes):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(COLUMNS | changes), path)
    return path


@pytest.mark.parametrize("target", ["parquet", "csv", "npz"])
@pytest.mark.parametrize("source", ["parquet", "csv", "npz"])
def test_every_format_gives_every_other(source, target, model, tmp_path):
    codes = ["007", "a,b", 'say "hi"', "é", "a longer one"]
    parquet(tmp_path / "in.parquet", code=codes)
    np.savez(tmp_path / "in.npz", id=IDS, code=codes, **INPUTS)
    with (tmp_path / "in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([[*COLUMNS, "code"], *zip(*COLUMNS.values(), codes, strict=True)])
    files = ["--input", tmp_path / f"in.{source}", "-o", (out := tmp_path / f"out.{target}")]
    result = cli("predict", model, *files, *FLAGS * (source != "npz"), "--keep-columns", "code,row=id", "--json")
    assert json.loads(result.stdout)["rows"] == 5
    found = written(out)
    assert list(found) == ["code", "row", "label"]
    assert (list(found["code"]), list(map(int, found["row"]))) == (codes, IDS)
    assert_right(model, found["label"])


def test_data_with_trainings_description_needs_no_labels(repo, tmp_path, monkeypatch):
    monkeypatch.undo()
    convert(SAMPLE, repo, slot_sizes=SAMPLE_SLOT_SIZES)
    folder = shutil.copytree(SAMPLE / "heldout", tmp_path / "data")
    pq.write_table(pq.read_table(folder / "part_0.parquet").drop(["label"]), folder / "part_0.parquet")
    for given in SAMPLE / "heldout", folder, folder / "_file_list.txt":
        assert_close(migrate.predict(repo, given).outputs["label"], np.load(folder / "expected.npz")["label"])


def test_a_kept_column_has_one_type_in_all_files_and_a_partition_stays_text(model, tmp_path):
    parquet(tmp_path / "data/day=01/a.parquet", id=pa.array(range(5), pa.int32()), note=[None] * 5)
    parquet(tmp_path / "data/day=02/a.parquet", note=pa.array(["a"] * 5).dictionary_encode())
    out = tmp_path / "out.parquet"
    result = migrate.predict(model, tmp_path / "data", out, keep_columns=["id", "day", "note"], **NAMED)
    found = written(out)
    assert (found["id"], found["day"]) == ([*range(5), *IDS], ["01"] * 5 + ["02"] * 5)
    assert found["note"] == [None] * 5 + ["a"] * 5
    assert_right(model, found["label"][5:])
    assert result.outputs == {}
    assert all(part in str(result) for part in ("[10, 1]", f"{np.mean(found['label']):.4g}"))


@pytest.mark.parametrize("name", ["out.parquet", "out.csv", "out.npz"])
def test_a_late_fault_leaves_the_earlier_output_and_nothing_else(name, model, tmp_path):
    parquet(tmp_path / "data/a.parquet")
    parquet(tmp_path / "data/b.parquet", x=[0, 0, 0, 0, float("nan")])
    (tmp_path / name).write_text("yesterday's")
    said = refusal("predict", model, "--input", tmp_path / "data", "-o", tmp_path / name, *FLAGS)
    assert all(part in said for part in ("b.parquet", "'x' has NaN", "from its row 4"))
    assert (tmp_path / name).read_text() == "yesterday's"
    assert {path.name for path in tmp_path.iterdir()} == {"data", name}


@pytest.mark.parametrize(
    ("output", "keep", "words"),
    [
        ("out.csv", "label", "given_label=label"),
        ("out.csv", "absent", "no column absent"),
        ("out.csv", "a=id,a=y", "a name of its own"),
        ("out.csv", "tags", "Write Parquet"),
        ("out.npz", "tags", "Write Parquet"),
        ("out.npz", "gaps", "missing values"),
        ("data/a.parquet", "id", "overwrite the inputs"),
        ("data/scores.parquet", "id", "the next run"),
    ],
)
def test_what_would_be_lost_or_mixed_up_is_refused(output, keep, words, model, tmp_path):
    parquet(tmp_path / "data/a.parquet", label=[0] * 5, gaps=[*IDS[:4], None])
    files = ["--input", tmp_path / "data", "-o", tmp_path / output]
    assert words in refusal("predict", model, *files, *FLAGS, "--keep-columns", keep)
    assert [path.name for path in tmp_path.rglob("*.*")] == ["a.parquet"]


def test_an_output_of_several_values_is_a_list_or_several_columns(repo, tmp_path):
    convert(write_checkpoint(tmp_path / "c", graphs.bare_embedding((1,), width=2)), repo)
    right = migrate.predict(repo, {"keys": [[1], [2], [3]]}).outputs["out"]
    for name in "out.parquet", "out.csv", "out.npz":
        migrate.predict(repo, pa.table({"keys": [1, 2, 3]}), tmp_path / name)
    assert written(tmp_path / "out.parquet") == {"out": right.tolist()}
    np.testing.assert_array_equal(written(tmp_path / "out.npz")["out"], right)
    columns = written(tmp_path / "out.csv")
    np.testing.assert_array_equal(np.array([columns["out[0]"], columns["out[1]"]], np.float32).T, right)


def test_an_archive_of_any_name_still_gives_its_scores_to_python(model, tmp_path):
    with (tmp_path / "requests.csv").open("wb") as file:
        np.savez(file, **INPUTS)
    result = migrate.predict(model, tmp_path / "requests.csv", tmp_path / "out")
    assert result.outputs["label"].shape == np.load(tmp_path / "out")["label"].shape == (5, 1)
    assert_right(model, result.outputs["label"])


def test_a_folder_of_csv_is_read_in_order_unless_rows_could_be_missed(model, tmp_path):
    for name, row in ("b.csv", "1.25,2,[],11"), ("a.csv", '0.5,1,"[1,2]",10'), ("c.csv", ""):
        (tmp_path / name).write_text(f"x,y,tags,user\n{row}")
    (tmp_path / "_SUCCESS").touch()
    right = migrate.predict(model, INPUTS).outputs["label"][:2]
    assert_close(migrate.predict(model, tmp_path, **NAMED).outputs["label"], right)
    (tmp_path / "_temporary/0").mkdir(parents=True)
    with pytest.raises(migrate.InputError, match="rows could be missed"):
        migrate.predict(model, tmp_path, **NAMED)


def test_a_folder_of_requests_gives_one_score_for_every_row_or_none(clicks, tmp_path):
    (folder := tmp_path / "in").mkdir()
    np.savez(folder / "a.npz", dense=[[1, 0.5]], keys=[[2, 3, 4]])
    np.savez(folder / "b.npz", DES=[1, 0.5], CATCOLUMN=[2, 54, 81], ROWINDEX=range(4))
    assert "b.npz: This request is answered with OUTPUT0" in refusal(
        "predict", clicks, "--input", folder, "-o", tmp_path / "out.npz"
    )
    (folder / "later").mkdir()
    (folder / "b.npz").rename(folder / "later/b.npz")
    assert "rows could be missed" in refusal("predict", clicks, "--input", folder, "-o", tmp_path / "out.npz")

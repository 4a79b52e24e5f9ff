"""Replays on this machine, against recorded replies."""

import json
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import migrate
from migrate.verification.replay import text_scores
from tests.sources.onnx import models as onnx_models
from tests.support import graphs
from tests.support.cases import Case, cli
from tests.support.checkpoints import write_checkpoint
from tests.support.converting import convert, refusal, requests
from tests.support.environment import shared

COLUMNS = {"dense_columns": ["a", "b", "c"], "key_columns": ["x", "y", "z"]}
ABSENT = 10**6


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    root = tmp_path_factory.mktemp("replay")
    convert(write_checkpoint(root / "checkpoint", graphs.dlrm()), root / "repo")
    return root / "repo"


def scores(model, inputs):
    return migrate.predict(model, inputs).outputs["label"][:, 0].copy()


def record(folder, inputs, replies, rows=100):
    for name in "in", "out":
        (folder / name).mkdir()
    for number, start in enumerate(range(0, len(replies), rows)):
        np.savez(folder / f"in/{number}.npz", **{name: array[start : start + rows] for name, array in inputs.items()})
        np.savez(folder / f"out/{number}.npz", label=replies[start : start + rows])
    return "--input", folder / "in", "--expected", folder / "out"


def table(inputs, **more):
    return pa.table(dict(zip("abcxyz", [*inputs["dense"].T, *inputs["keys"].T], strict=True)) | more)


def traits(model, inputs, replies):
    found = migrate.verify(model, inputs=inputs, expected={"label": replies}).replay
    return [(each.kind, each.slot, each.key, each.differing) for each in found.in_common]


def test_a_folder_is_counted_and_a_stated_share_may_differ(model, tmp_path):
    replies = scores(model, inputs := requests(1000))
    right = replies[730]
    replies[:1000:100] += np.linspace(0.001, 0.01, 10)
    replies[730] += 0.25
    words = "verify", model, *record(tmp_path, inputs, replies)
    result = cli(*words, "--json")
    report = json.loads(result.stdout)
    found = report["replay"]
    assert (result.exit_code, report["passed"], report["comparison"]["passed"]) == (1, False, False)
    assert [found[key] for key in ("requests", "rows", "differing_rows", "differing_requests")] == [10, 1000, 11, 10]
    assert found["percentiles"]["90"] < 1e-6
    assert [found["percentiles"][p] for p in ("99", "99.9", "100")] == pytest.approx([0.001, 0.01, 0.25], rel=0.013)
    first, second = found["worst_rows"][:2]
    assert (first["source"], first["row"], second["source"], second["row"]) == ("7.npz", 30, "9.npz", 0)
    assert (first["found"], first["expected"]) == pytest.approx((right, right + 0.25), abs=1e-6)
    assert found["in_common"] == []
    assert cli(*words, "--max-differing", 0.0109).exit_code == 1
    allowed = cli(*words, "--max-differing", 0.011)
    assert allowed.exit_code == 0
    assert "11 differ (1.1%), in 10 requests, which is within the 1.1% that may" in allowed.stdout
    assert "DO NOT" not in allowed.stdout


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_no_share_allows_for_nan(value, model):
    replies = scores(model, requests(100))
    replies[3] = value
    report = migrate.verify(model, inputs=requests(100), expected={"label": replies}, max_differing=0.9)
    assert (report.passed, report.replay.not_finite_rows, report.replay.worst_rows[0].row) == (False, 1, 3)
    assert report.to_dict()["replay"]["percentiles"]["100"] is None


def test_one_wild_reply_hides_no_other_row(model):
    replies = scores(model, requests(100)) + 0.1
    replies[0] = 1e30
    assert migrate.verify(model, inputs=requests(100), expected={"label": replies}).replay.differing_rows == 100


def test_one_large_score_hides_no_other_row(repo, tmp_path):
    graph = onnx_models.Graph()
    item = graph.op("Gather", graph.random("items", 300, 4), graph.input("item", "int64", "batch"))
    output = graph.op("Add", item, graph.input("dense", "float32", "batch", 4))
    onnx_models.convert(graph.save(tmp_path / "model.onnx", output), repo)
    inputs = {"item": np.arange(9), "dense": np.zeros((9, 4))}
    inputs["dense"][0] = 1e6
    ((name, replies),) = migrate.predict(repo, inputs).outputs.items()
    replies[:2] += 1
    found = migrate.verify(repo, inputs=inputs, expected={name: replies}).replay
    assert [each.row for each in found.worst_rows] == [1]


def test_missing_replies_and_no_rows_never_pass(model, tmp_path):
    words = "verify", model, "--max-differing", 0.9, *record(tmp_path, requests(300), scores(model, requests(300)))
    assert cli(*words).exit_code == 0
    np.savez(tmp_path / "out/1.npz", label=scores(model, requests(300))[100:199])
    assert "no reply to row 99 of 1.npz" in refusal(*words)
    np.savez(tmp_path / "out/1.npz", label=scores(model, requests(300))[100:201])
    assert "has 101 values" in refusal(*words)
    (tmp_path / "out/1.npz").unlink()
    assert "no reply to 1 of 3 requests: 1.npz" in refusal(*words)

    (tmp_path / "empty").mkdir()
    (tmp_path / "nothing").touch()
    np.savez(tmp_path / "none.npz", **requests(0))
    pq.write_table(table(requests(0)), tmp_path / "none.parquet")
    for name in "empty", "none.npz", "none.parquet":
        with pytest.raises(migrate.InputError):
            migrate.verify(model, inputs=tmp_path / name, expected=tmp_path / "nothing", max_differing=0.9)


def test_a_request_that_the_model_refuses_is_named(model, tmp_path):
    words = record(tmp_path, requests(300), scores(model, requests(300)))
    np.savez(tmp_path / "in/2.npz", **requests(100) | {"keys": np.ones((100, 4), int)})
    assert "2.npz" in refusal("verify", model, *words)


def test_one_run_of_replies_follows_the_files_in_the_order_of_their_names(model, tmp_path):
    replies = scores(model, requests(120))
    record(tmp_path, requests(120), replies, rows=15)
    np.savetxt(tmp_path / "all.txt", replies)
    assert migrate.verify(model, inputs=tmp_path / "in", expected=tmp_path / "all.txt").replay.percentiles["100"] < 1e-6
    against_checkpoint = migrate.verify(model, inputs=tmp_path / "in")
    assert (against_checkpoint.passed, against_checkpoint.replay.rows) == (True, 120)


def test_parquet_with_its_replies_in_a_column(model, tmp_path):
    replies = scores(model, inputs := requests(500))
    logged = table(inputs, score=pa.array(replies, mask=np.arange(500) == 450), label=np.ones(500, int))
    (tmp_path / "log").mkdir()
    pq.write_table(logged[:400], tmp_path / "log/a.parquet")
    given = {"inputs": tmp_path / "log", "expected": tmp_path / "log", "max_differing": 0.5, **COLUMNS}
    assert migrate.verify(model, **given, expected_columns="score").replay.differing_rows == 0
    with pytest.raises(migrate.InputError, match="'label' as int64"):
        migrate.verify(model, **given)
    pq.write_table(logged[400:], tmp_path / "log/b.parquet")
    report = migrate.verify(model, **given, expected_columns="score")
    assert [(each.source, each.row) for each in report.replay.worst_rows] == [("b.parquet", 50)]
    assert not report.passed
    (listed := tmp_path / "log/_file_list.txt").write_text("1\na.parquet\n")
    assert migrate.verify(model, **given | {"inputs": listed, "expected": listed}, expected_columns="score").passed


def test_several_outputs_in_each_form(repo, tmp_path):
    case = Case("two-tasks")
    assert cli("convert", case.checkpoint, "-o", repo, "--engine", "skip", *case.options).exit_code == 0
    click, buy = (case.expected[name][:, 0].copy() for name in ("click", "buy"))
    buy[5] += 0.25
    np.savetxt(tmp_path / "pred", both := np.stack([click, buy], axis=1))
    np.savetxt(tmp_path / "pred.csv", both[:, ::-1], delimiter=",", header="buy,click", comments="")
    forms = [
        (tmp_path / "pred", None),
        (tmp_path / "pred.csv", None),
        (pa.table({"b": buy, "c": click}), ["c", "b"]),
        (pa.table({"scores": both.tolist()}), ["scores"]),
    ]
    for expected, columns in forms:
        found = migrate.verify(repo, inputs=case.inputs, expected=expected, expected_columns=columns).replay
        assert [(each.row, each.output) for each in found.worst_rows] == [(5, "buy")]


@pytest.mark.parametrize("name", ["fixed_batch_ts", "bag_offsets_mean_ts"])
def test_an_onnx_model_whose_tensors_are_not_all_in_rows(name, repo, tmp_path):
    case = shared("onnx-cases", name)
    options = json.loads((case / "case.json").read_text())["options"]
    assert cli("convert", case / "model.onnx", "-o", repo, "--engine", "skip", *options).exit_code == 0
    (log := tmp_path / "log").mkdir()
    inputs, output = dict(np.load(case / "inputs.npz")), np.load(case / "expected.npz")["output"]
    np.savez(log / "a.npz", **inputs, output=output)
    output[4] += 0.25
    np.savez(log / "b.npz", **inputs, output=output)
    found = migrate.verify(repo, inputs=log, expected=log).replay
    assert (found.rows, [(each.source, each.row) for each in found.worst_rows]) == (14, [("b.npz", 4)])


def test_cache_misses_are_recognised(model):
    inputs, missed = requests(1000), requests(1000)
    missed["keys"][::20, 1] = ABSENT
    assert traits(model, inputs, scores(model, missed)) == [("cache_miss", 1, None, 1)]
    missed["keys"][10::20, 2] = ABSENT
    assert traits(model, inputs, scores(model, missed)) == [("cache_miss", None, None, 1)]


@pytest.mark.parametrize(
    ("keys", "trait"),
    [
        (ABSENT + np.arange(50), ("unknown_key", 2, None, 1)),
        (-1, ("empty_slot", 2, None, 1)),
        (3, ("key", 2, 3, 1)),
    ],
)
def test_what_differing_rows_have_in_common(keys, trait, model):
    inputs = requests(1000)
    inputs["keys"][::20, 2] = keys
    inputs["keys"][::3, 0] = ABSENT  # As common among the rows that match.
    replies = scores(model, inputs)
    replies[::20] += 0.3
    found = traits(model, inputs, replies)
    assert found[0] == trait
    assert all(slot != 0 for _, slot, _, _ in found)
    worst = migrate.verify(model, inputs=inputs, expected={"label": replies}).replay.worst_rows
    assert all(each.unknown_slots == (0,) * (each.row % 3 == 0) + (2,) * (trait[0] == "unknown_key") for each in worst)


def test_hugectrs_text_predictions(repo):
    fault = shared("faults", "verify-text-predictions")
    convert(fault / "ckpt", repo, train_script=fault / "train.py")
    assert cli("verify", repo, "--input", fault / "in.npz", "--expected", fault / "pred_10").exit_code == 0


@pytest.mark.parametrize(("between", "encoding"), [(" ", "ascii"), ("\r\n", "utf-8-sig"), ("\t", "utf-16")])
def test_text_is_read_in_parts(between, encoding, tmp_path, monkeypatch):
    monkeypatch.setattr(text_scores, "_CHARACTERS_AT_ONCE", 5)
    (tmp_path / "pred").write_bytes(between.join(["0.408018", "1", "2.5e-07", "-nan", "0.75"]).encode(encoding))
    found = np.concatenate(list(text_scores.read_scores(tmp_path / "pred")))
    np.testing.assert_array_equal(found, [0.408018, 1, 2.5e-7, np.nan, 0.75])


@pytest.mark.parametrize(
    ("text", "message"),
    [("0,4 0,6", "value 1 is '0,4'"), ("0.4 ", "no reply to row 1"), ("0.4 0.6 0.4 0.6 ", "adds to")],
)
def test_text_that_does_not_fit_is_refused(text, message, model, tmp_path):
    (tmp_path / "pred").write_text(text)
    with pytest.raises(migrate.InputError, match=message):
        migrate.verify(model, inputs=requests(2), expected=tmp_path / "pred")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"max_differing": 1}, "under 1"),
        ({"max_differing": np.nan}, "under 1"),
        ({"inputs": None, "max_differing": 0.1}, "as --input"),
        ({"against_name": "m"}, "needs --against"),
        ({"expected_columns": ["score"]}, "needs --expected"),
        ({"against": "", "expected": {}}, "not both"),
        ({"against": ""}, "--against should look like"),
    ],
)
def test_options_that_make_no_sense_are_refused(given, message, model):
    with pytest.raises(migrate.InputError, match=message):
        migrate.verify(model, **{"inputs": requests()} | given)


def test_memory_does_not_follow_the_rows(checkpoint, repo, tmp_path):
    convert(checkpoint, repo, max_batch_size=512)

    def peak(rows):
        np.savez(tmp_path / "in.npz", **requests(rows), label=np.zeros(rows, np.float32))
        tracemalloc.start()
        try:
            report = migrate.verify(repo, inputs=tmp_path / "in.npz", expected=tmp_path / "in.npz")
            assert report.replay.rows == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(132_000) < peak(50_000) + 200_000

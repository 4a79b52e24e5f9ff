"""verify --data."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import migrate
from migrate.verification.metrics import auc, log_loss
from tests.support import graphs
from tests.support.cases import Case, cli
from tests.support.checkpoints import write_checkpoint
from tests.support.converting import SAMPLE, SAMPLE_SLOT_SIZES, convert, refusal

HELD_OUT = SAMPLE / "heldout"


def pairwise_auc(scores, labels):
    differences = scores[labels == 1][:, None] - scores[labels == 0]
    return (differences > 0).mean() + (differences == 0).mean() / 2


@pytest.fixture
def without_slot_ids(tmp_path):
    """The sample as a Distributed table would leave it, with nothing to refute wrong sizes."""
    return shutil.copytree(SAMPLE, tmp_path / "sample", ignore=shutil.ignore_patterns("slot_id"))


def suspects(score):
    return [slot.slot for slot in score.slots if slot.suspicion]


def test_metrics():
    assert auc(np.array([0.5, 0.9]), np.array([0.1, 0.5])) == 0.875
    assert auc(np.array([0.5]), np.array([])) is None
    assert log_loss(np.array([0.5]), np.array([0.75])) == pytest.approx(np.log(8) / 2)
    assert log_loss(np.array([2.0]), np.array([0.5])) is None


@pytest.mark.parametrize("path", ["", "part_0.parquet", "_file_list.txt"])
def test_the_auc_is_the_training_scripts(path, repo):
    convert(SAMPLE, repo, slot_sizes=SAMPLE_SLOT_SIZES)
    score = migrate.verify(repo, data=HELD_OUT / path).data
    labels = pq.read_table(HELD_OUT / "part_0.parquet")["label"].to_numpy()
    assert score.labels[0].auc == pytest.approx(
        pairwise_auc(np.load(HELD_OUT / "expected.npz")["label"][:, 0], labels), abs=1e-5
    )
    assert score.labels[0].auc > 0.8
    assert (score.rows, suspects(score), {slot.found for slot in score.slots}) == (4096, [], {1})
    assert cli("verify", repo, "--data", HELD_OUT, "--min-auc", 0.8).exit_code == 0
    assert cli("verify", repo, "--data", HELD_OUT, "--min-auc", 0.9).exit_code == 1


@pytest.mark.parametrize("has_slot_ids", [True, False])
def test_missing_offsets_are_exposed(has_slot_ids, without_slot_ids, repo):
    convert(SAMPLE if has_slot_ids else without_slot_ids, repo)
    report = migrate.verify(repo, data=HELD_OUT, min_auc=0.75)
    assert report.comparison.passed
    assert not report.passed
    assert suspects(report.data) == list(range(1, 26))
    assert "--slot-sizes" in str(report)
    assert str(report).count("In 25 of 26 slots, most keys") == 1 and "C26" not in str(report)
    assert "C26" in report.to_text(verbose=True)


def test_sizes_in_another_order_are_exposed(without_slot_ids, repo):
    sizes = list(SAMPLE_SLOT_SIZES)
    sizes[1], sizes[18] = sizes[18], sizes[1]
    convert(without_slot_ids, repo, slot_sizes=sizes)
    report = migrate.verify(repo, data=HELD_OUT, min_auc=0.75)
    assert not report.passed
    assert suspects(report.data) == [1]


def test_columns_in_another_order_are_exposed(repo):
    convert(SAMPLE, repo, slot_sizes=SAMPLE_SLOT_SIZES)
    report = migrate.verify(repo, data=HELD_OUT, min_auc=0.75, key_columns=sorted(f"C{n}" for n in range(1, 27)))
    assert not report.passed
    assert {1, 2, 12} <= set(suspects(report.data))


@pytest.fixture
def multi_hot(tmp_path, repo):
    convert(write_checkpoint(tmp_path / "c", graphs.dlrm(nnz=(3, 1), combiner="mean")), repo)

    def write(**changes):
        columns = {"y": [1, 0, 0], "x": [[1.0, 2.0, 3.0]] * 3, "tags": [[1, 2, 99], [], [4]], "user": [10, 11, 12]}
        pq.write_table(pa.table(columns | changes), tmp_path / "data.parquet", row_group_size=2)
        names = ["--label-columns", "y", "--dense-columns", "x", "--key-columns", "tags,user"]
        return "verify", repo, "--data", tmp_path / "data.parquet", *names

    return write


def test_list_columns(multi_hot, repo):
    score = json.loads(cli(*multi_hot(), "--json").stdout)["data"]
    keys = [[1, 2, 99, 10], [-1, -1, -1, 11], [4, -1, -1, 12]]
    p = migrate.predict(repo, {"dense": [[1, 2, 3]] * 3, "keys": keys}).outputs["label"][:, 0]
    assert score["labels"][0]["log_loss"] == pytest.approx(-np.log([p[0], 1 - p[1], 1 - p[2]]).mean())
    assert [slot["found"] for slot in score["slots"]] == [0.75, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tags": [[1, 2, 3, 4], [], []]}, "4 keys in one row"),
        ({"user": ["a", "b", "c"]}, "integer ids"),
        ({"user": [1, None, 2]}, "nulls"),
        ({"y": [0, 1, 5]}, "only 0 and 1"),
        ({"x": [1.0, 2.0, 3.0]}, "expected [rows, 3]"),
    ],
)
def test_bad_data(change, message, multi_hot):
    assert message in refusal(*multi_hot(**change))


def test_columns_must_be_known(multi_hot):
    assert "--label-columns" in refusal(*multi_hot()[:4])
    assert "no column z" in refusal(*multi_hot(), "--label-columns", "z")
    assert cli(*multi_hot(y=[0, 0, 0]), "--min-auc", 0.1).exit_code == 1


def test_label_columns_go_to_labels_in_the_order_of_their_names(repo, tmp_path):
    case = Case("two-tasks")
    case.convert(repo)
    labels = {name: (scores[:, 0] > np.median(scores)).astype(int) for name, scores in sorted(case.expected.items())}
    keys = {f"C{n}": column for n, column in enumerate(case.inputs["keys"].T)}
    pq.write_table(pa.table(labels | keys | {"x": list(case.inputs["dense"])}), tmp_path / "d.parquet")
    score = migrate.verify(
        repo, data=tmp_path / "d.parquet", label_columns=[*labels], dense_columns=["x"], key_columns=[*keys]
    ).data
    assert {label.output: label.auc for label in score.labels} == {"buy": 1, "click": 1}


def test_without_a_gate_nothing_is_said_to_have_passed(repo, tmp_path):
    convert(SAMPLE, repo)
    result = cli("verify", repo, "--data", HELD_OUT)
    assert result.exit_code == 0
    assert "passed" not in result.stdout
    assert result.stdout.endswith("was not judged, and the keys look WRONG in 25 of its 26 slots.\n")
    report = json.loads(cli("verify", repo, "--data", HELD_OUT, "--json").stdout)
    assert (report["passed"], report["data"]["passed"], report["data"]["gated"]) == (True, True, False)
    assert str(migrate.verify(repo, data=HELD_OUT, min_auc=0.5)).endswith(
        "passed, but the keys look wrong in 25 of its 26 slots."
    )

    convert(SAMPLE, right := tmp_path / "right", slot_sizes=SAMPLE_SLOT_SIZES, backend="cpu", iteration=1000)
    assert str(migrate.verify(right, data=HELD_OUT)).endswith("was not judged.")
    assert str(migrate.verify(right, data=HELD_OUT, min_auc=0.5)).endswith("version 1 passed.")
    assert "not held to any limit" in str(migrate.update(right, SAMPLE, data=HELD_OUT))

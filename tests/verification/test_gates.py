"""Calibration, and update --max-regression."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import migrate
from migrate.verification.gates import Figures, LabelScore, failed_gates
from migrate.verification.metrics import is_miscalibrated, log_loss
from migrate.verification.parquet_file import ParquetFile
from tests.support.cases import Case, cli
from tests.support.checkpoints import snapshot, writable_copy
from tests.support.converting import SAMPLE, SAMPLE_SLOT_SIZES, convert, refusal
from tests.support.ensembles import ENSEMBLE, convert_day_1, released_ensemble, update_to

HELD_OUT = SAMPLE / "heldout"
RAW = ENSEMBLE / "day2_heldout.parquet"


def with_last_bias_raised(checkpoint, target):
    path = max(each for each in writable_copy(checkpoint, target).glob("*_dense_*.model") if "_opt_" not in each.name)
    weights = np.fromfile(path, "<f4")
    weights[-1] += 4
    weights.tofile(path)
    return target


@pytest.fixture
def rows_read(monkeypatch):
    """Of batches with the label, since telling raw columns from ids takes a look at the others."""
    counts, batches = [], ParquetFile.batches

    def counting(self, names, *more, **options):
        for batch in batches(self, names, *more, **options):
            counts.extend([len(batch["label"])] if "label" in batch else [])
            yield batch

    monkeypatch.setattr(ParquetFile, "batches", counting)
    return counts


def test_a_raised_bias_keeps_the_auc_and_is_stopped(repo, tmp_path, rows_read):
    convert(SAMPLE, repo, slot_sizes=SAMPLE_SLOT_SIZES, backend="cpu")
    biased, before = with_last_bias_raised(SAMPLE, tmp_path / "biased"), snapshot(repo)
    result = cli("update", repo, biased, "--data", HELD_OUT, "--min-auc", 0.8, "--max-regression", 0.02, "--json")
    failure = json.loads(result.stdout)
    assert (result.exit_code, failure["kind"], sum(rows_read)) == (1, "check", 4096)
    assert snapshot(repo) == before

    trained = np.load(HELD_OUT / "expected.npz")["label"][:, 0].astype(float)
    raised = 1 / (1 + (1 / trained - 1) * np.exp(-4))
    clicks = pq.read_table(HELD_OUT / "part_0.parquet")["label"].to_numpy()
    was, now = (-np.log(np.where(clicks, scores, 1 - scores)).mean() for scores in (trained, raised))
    figures = {"limit": 0.02, "value": now, "served_value": was, "regression": now / was - 1}
    (gate,) = failure["data"]["failed_gates"]
    assert (gate["gate"], gate["output"], gate["metric"]) == ("max_regression", "label", "log_loss")
    assert {name: gate[name] for name in figures} == pytest.approx(figures, rel=1e-3)
    (label,) = failure["data"]["labels"]
    assert (label["positive_rate"], label["mean_score"]) == pytest.approx((clicks.mean(), raised.mean()), rel=1e-4)
    assert label["calibration"] == pytest.approx(raised.mean() / clicks.mean(), rel=1e-4)
    assert label["served"]["calibration"] == pytest.approx(trained.mean() / clicks.mean(), rel=1e-4)
    assert "The AUC reaches" in result.stderr
    assert "times its positive rate" in result.stderr

    same = migrate.update(repo, SAMPLE, data=HELD_OUT, max_regression=0)
    assert (same.changed, same.data.gated, "times its positive rate" in str(same)) == (False, True, False)


def test_it_compares_with_what_is_served_and_not_with_the_newest(repo, tmp_path):
    convert(SAMPLE, repo, slot_sizes=SAMPLE_SLOT_SIZES, backend="cpu")
    migrate.update(repo, biased := with_last_bias_raised(SAMPLE, tmp_path / "biased"))
    migrate.rollback(repo)
    with pytest.raises(migrate.CheckError) as failure:
        migrate.update(repo, biased, data=HELD_OUT, max_regression=0.5)
    assert failure.value.figures["data"].served_version == 1

    (repo / "m/1/model.onnx").write_bytes(b"")
    with pytest.raises(migrate.InputError, match="can't score m version 1, which is being served"):
        migrate.update(repo, SAMPLE, data=HELD_OUT, max_regression=0.5)


def test_in_a_bucket(bucket):
    url, sizes = f"{bucket.url}/repo", bucket.write({"sizes": (SAMPLE / "slot_sizes.txt").read_bytes()}, "day")
    convert(SAMPLE, url, slot_sizes=f"{sizes}/sizes", backend="cpu")
    with pytest.raises(migrate.CheckError) as failure:
        migrate.update(url, SAMPLE, iteration=1000, data=HELD_OUT, max_regression=0.02)
    assert failure.value.to_dict()["data"]["labels"][0]["served"]["auc"] > 0.8
    assert [each.version for each in migrate.status(url).models[0].versions] == [1]


def test_each_output_is_gated(repo, tmp_path):
    case = Case("two-tasks")
    case.convert(repo, "--backend", "cpu")
    labels = {name: (scores[:, 0] > np.median(scores)).astype(int) for name, scores in sorted(case.expected.items())}
    keys = {f"C{n}": column for n, column in enumerate(case.inputs["keys"].T)}
    columns = {"label_columns": [*labels], "dense_columns": ["x"], "key_columns": [*keys]}
    biased = with_last_bias_raised(case.checkpoint, tmp_path / "biased")

    def update(**changes):
        pq.write_table(pa.table(labels | changes | keys | {"x": list(case.inputs["dense"])}), tmp_path / "d.parquet")
        migrate.update(repo, biased, data=tmp_path / "d.parquet", max_regression=0.01, **columns)

    with pytest.raises(migrate.CheckError) as failure:
        update()
    data = failure.value.figures["data"]
    (moved,) = [each.output for each in data.labels if each.mean_score != each.served.mean_score]
    assert [(each.output, each.metric) for each in data.failed_gates] == [(moved, "log_loss")]
    with pytest.raises(migrate.InputError, match="only one class for buy"):
        update(buy=0 * labels["buy"])


def test_each_version_is_scored_behind_its_own_workflow(repo, tmp_path, rows_read):
    convert_day_1(repo)
    alone = migrate.verify(repo, data=RAW).data.labels[0]
    rows_read.clear()
    data = update_to(2, repo, data=RAW, max_regression=0.9).data
    assert sum(rows_read) == data.rows
    (label,) = data.labels
    assert (label.served.auc, label.served.log_loss) == (alone.auc, alone.log_loss)
    assert label.auc == migrate.verify(repo, data=RAW).data.labels[0].auc != alone.auc

    ids = {"user": [1, 2], "item": [1, 2], "site": [1, 2], "age": [0.5, 0.1], "price": [0.5, 0.1], "label": [0, 1]}
    pq.write_table(pa.table(ids), tmp_path / "ids.parquet")
    with pytest.raises(migrate.InputError, match="Transformed ids suit only one"):
        update_to(1, repo, data=tmp_path / "ids.parquet", max_regression=0.9)
    with pytest.raises(migrate.CheckError, match="WORSE"):
        update_to(1, repo, data=RAW, max_regression=0)

    shutil.rmtree(repo)
    with pytest.raises(migrate.InputError, match="needs NVTabular"):
        update_to(2, released_ensemble(repo), data=RAW, max_regression=0.9)


@pytest.mark.parametrize(
    ("served", "new", "failed"),
    [
        ((0.75, 0.5), (0.5625, 0.625), []),
        ((0.75, 0.5), (0.56, 0.63), ["auc", "log_loss"]),
        ((0.75, 0.5), (1, 0), []),
        ((0.75, None), (0.75, None), []),
        ((0.75, 0.5), (0.75, None), ["log_loss"]),
        ((1, 0), (1, 0.001), ["log_loss"]),
    ],
)
def test_a_regression_is_a_share_of_the_served_figure(served, new, failed):
    was, now = ({"auc": a, "log_loss": b, "mean_score": 0.5, "calibration": 1} for a, b in (served, new))
    label = LabelScore(output="y", positives=1, positive_rate=0.5, served=Figures(**was), **now)
    gates = failed_gates([label], None, 0.25)
    assert [gate.metric for gate in gates] == failed
    assert all("of y" in str(gate) for gate in gates)


def test_a_sigmoid_that_overshoots_does_not_turn_the_log_loss_gate_off():
    half, over = np.float32([0.5]), np.nextafter(np.float32([1]), 2)
    assert log_loss(over, half) == log_loss(half, 1 - over) == pytest.approx(np.log(2) / 2)
    assert log_loss(half, over) == log_loss(half, np.float32([1]))
    assert log_loss(np.float32([1.001]), half) is None


def test_calibration_is_doubted_only_beyond_chance():
    assert is_miscalibrated(0.04, 0.02, rows=100_000)
    assert not is_miscalibrated(0.04, 0.02, rows=100)
    assert not is_miscalibrated(0.021, 0.02, rows=10**9)


def test_bad_limits(checkpoint, repo):
    convert(checkpoint, repo)
    assert "needs --data" in refusal("update", repo, checkpoint, "--max-regression", 0.1)
    for share in "-0.1", "5", "nan":
        assert "0.02 for 2%" in refusal("update", repo, checkpoint, "--data", HELD_OUT, "--max-regression", share)

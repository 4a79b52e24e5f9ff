"""What verify and the gates say of fp16 and int8 rows."""

import shutil

import numpy as np
import pytest

import migrate
from migrate.graph import embedded_rows
from migrate.sources.hugectr.layers.activations import ReLU
from migrate.tables.host_table import HostTable
from migrate.verification.probe import read_probe
from tests.support.cases import cli
from tests.support.checkpoints import writable_copy
from tests.support.converting import SAMPLE, SAMPLE_SLOT_SIZES, answers, convert, requests

HELD_OUT = SAMPLE / "heldout"


@pytest.mark.parametrize("lookup", ["hps", "embedded"])
def test_the_shift_is_reported_apart_from_the_error_also_with_the_source_gone(lookup, checkpoint, repo):
    converted = convert(checkpoint, repo, rows="int8", lookup=lookup).models[0].comparison
    shifts = np.concatenate(
        [
            migrate.predict(repo, batch.inputs).outputs["label"] - answers(checkpoint, batch.inputs)["label"]
            for batch in read_probe(repo / "m/1/probe.npz")
        ]
    )
    verified = migrate.verify(repo).comparison
    shutil.rmtree(checkpoint)
    for comparison in converted, verified, migrate.verify(repo).comparison:
        assert (comparison.passed, comparison.tolerance) == (True, 1e-4)
        assert comparison.worst_error < 1e-6 < 1e-5 < comparison.rounding.worst_shift
        assert comparison.rounding.worst_shift == pytest.approx(np.abs(shifts).max(), abs=2e-7)
        assert comparison.rounding.mean_shift == pytest.approx(np.abs(shifts).mean(), abs=2e-7)
        assert (comparison.rounding.lookups_checked, comparison.rounding.lookups_wrong) == (
            30 if lookup == "hps" else 64 * 3,
            0,
        )


@pytest.mark.parametrize("lookup", ["hps", "embedded"])
def test_a_lookup_that_is_off_in_its_last_bit_fails(lookup, checkpoint, repo, monkeypatch):
    exact = HostTable.lookup
    monkeypatch.setattr(HostTable, "lookup", lambda *given: np.nextafter(exact(*given), np.float32(9)))
    monkeypatch.setattr(embedded_rows, "int8_factors", lambda rows: rows[:, -8:] ^ np.uint8([0, 0, 0, 0, 1, 0, 0, 0]))
    with pytest.raises(migrate.CheckError, match=r"(?s)The numbers match.*DO NOT GIVE the stored int8 rows"):
        convert(checkpoint, repo, rows="int8", lookup=lookup)


def test_the_rounding_hides_no_fault_of_the_export(checkpoint, repo, monkeypatch):
    monkeypatch.setattr(ReLU, "export", lambda self, net, inputs, *_: [net.op("Elu", inputs[0], alpha=0.01)])
    with pytest.raises(migrate.CheckError, match=r"(?s)DO NOT MATCH.*ReLU"):
        convert(checkpoint, repo, rows="int8")


def test_recorded_predictions_are_of_the_unrounded_rows(checkpoint, repo):
    convert(checkpoint, repo, rows="int8")
    given = {"inputs": requests(200), "expected": answers(checkpoint, requests(200)), "tolerance": 1e-6}
    assert migrate.verify(repo, **given).passed
    assert not migrate.verify(repo, **given | {"expected": {"label": given["expected"]["label"] + 1e-5}}).passed
    shutil.rmtree(checkpoint)
    report = migrate.verify(repo, **given)
    assert (report.passed, report.comparison.rounding.worst_shift) == (False, None)
    assert "includes the rounding" in str(report)


def test_data_is_scored_before_and_after_and_gates_judge_what_clients_get(tmp_path, repo):
    sample = writable_copy(SAMPLE, tmp_path / "sample")
    convert(sample, tmp_path / "exact", slot_sizes=SAMPLE_SLOT_SIZES)
    exact = migrate.verify(tmp_path / "exact", data=HELD_OUT).data.labels[0]
    convert(sample, repo, slot_sizes=SAMPLE_SLOT_SIZES, rows="int8")
    score = migrate.verify(repo, data=HELD_OUT).data.labels[0]
    assert exact.unrounded_auc is None
    assert (score.unrounded_auc, score.unrounded_log_loss) == pytest.approx((exact.auc, exact.log_loss), abs=1e-7)
    assert 1e-6 < abs(score.auc - exact.auc) < 1e-3

    between = (score.auc + exact.auc) / 2
    assert migrate.verify(repo, data=HELD_OUT, min_auc=between).passed == (score.auc > exact.auc)
    updated = cli("update", repo, sample, "--engine", "skip", "--data", HELD_OUT, "--min-auc", between)
    assert updated.exit_code == (score.auc < exact.auc)
    assert f"took the AUC from {exact.auc:.6f} to {score.auc:.6f}" in " ".join(updated.output.split())
    shutil.rmtree(sample)
    assert migrate.verify(repo, data=HELD_OUT).data.labels[0] == score.model_copy(
        update={"unrounded_auc": None, "unrounded_log_loss": None}
    )

import json

import numpy as np
import onnx
import pytest

import migrate
from migrate.sources.hugectr.layers.activations import ReLU
from migrate.verification.probe import read_probe
from tests.support import graphs
from tests.support.cases import assert_same, cli
from tests.support.checkpoints import write_checkpoint, write_table
from tests.support.converting import DENSE, SAMPLE, SAMPLE_SLOT_SIZES, TABLE, convert, refusal, requests


def change_constant(repo, chosen, change):
    path = repo / "m/1/model.onnx"
    model = onnx.load(path)
    tensor = next(each for each in model.graph.initializer if chosen(each))
    tensor.raw_data = change(onnx.numpy_helper.to_array(tensor).copy()).tobytes()
    onnx.save(model, path)


def failure(repo):
    result = cli("verify", repo, "--json")
    assert result.exit_code == 1
    report = json.loads(result.stdout)
    assert not report["passed"]
    return report


def test_it_states_tolerance_error_and_batch_sizes(checkpoint, repo):
    convert(checkpoint, repo, max_batch_size=200)
    comparison = migrate.verify(repo).comparison
    assert comparison.batch_sizes == (1, 37, 200)
    assert 0 < comparison.worst_error < 1e-6
    assert f"worst error {comparison.worst_error:.1e}, tolerance 1e-04" in cli("verify", repo).stdout


def test_requests_hold_stored_keys_unknown_keys_and_padding(checkpoint, repo):
    convert(checkpoint, repo, max_batch_size=200)
    keys = read_probe(repo / "m/1/probe.npz")[0].inputs["keys"]
    assert set(range(-1, 30)) < set(keys.ravel().tolist())
    assert (keys == -1).all(axis=1).any()


def test_a_corrupted_weight_names_its_layer(checkpoint, repo):
    convert(checkpoint, repo)
    change_constant(repo, lambda t: t.name.startswith("/hidden/") and len(t.dims) == 2, lambda w: w + np.float32(0.01))
    report = failure(repo)
    assert report["comparison"]["worst_error"] > 1e-4
    assert "InnerProduct 'hidden'" in report["comparison"]["first_divergent_layer"]


def test_a_corrupted_table_row_names_the_embedding(checkpoint, repo):
    convert(checkpoint, repo)
    np.memmap(repo / "m/1/tables/0/emb_vector", "<f4", "r+")[20:24] += 0.5
    assert "'emb'" in failure(repo)["comparison"]["first_divergent_layer"]


def test_a_corrupted_offset_names_the_embedding(checkpoint, repo):
    convert(checkpoint, repo, slot_sizes=[10, 10, 10])
    change_constant(
        repo, lambda t: t.name.startswith("/emb/") and list(t.dims) == [3], lambda o: o + np.array([0, 0, 1])
    )
    assert "'emb'" in failure(repo)["comparison"]["first_divergent_layer"]


def test_a_corrupted_row_that_no_sample_reaches_fails_by_its_checksum(checkpoint, repo):
    write_table(checkpoint / TABLE, range(300_000), np.zeros((300_000, 4)))
    convert(checkpoint, repo)
    asked = np.concatenate([batch.inputs["keys"] for batch in read_probe(repo / "m/1/probe.npz")])
    np.memmap(repo / "m/1/tables/0/emb_vector", "<f4", "r+")[4 * np.setdiff1d(range(300_000), asked)[99]] = 1
    report = failure(repo)
    assert report["comparison"]["passed"]
    assert report["changed_files"] == [str(repo / "m/1/tables/0/emb_vector")]


def test_a_wrong_default_value_fails(checkpoint, repo):
    convert(checkpoint, repo)
    document = json.loads((repo / "ps.json").read_text())
    document["models"][0]["default_value_for_each_table"] = [1.0]
    (repo / "ps.json").write_text(json.dumps(document))
    assert not failure(repo)["comparison"]["passed"]


@pytest.mark.parametrize("file", ["model.onnx", "tables/0/key", "graph.json"])
def test_a_truncated_file_fails_and_is_named(file, checkpoint, repo):
    convert(checkpoint, repo)
    (repo / "m/1" / file).write_bytes((repo / "m/1" / file).read_bytes()[:50])
    assert failure(repo)["changed_files"] == [str(repo / "m/1" / file)]


def test_saved_answers_stand_in_for_a_checkpoint_that_has_been_overwritten(checkpoint, repo):
    convert(checkpoint, repo)
    write_checkpoint(checkpoint, graphs.dlrm(), seed=5)
    report = migrate.verify(repo)
    assert report.passed
    assert "overwritten" in report.notes[0]
    np.memmap(repo / "m/1/tables/0/emb_vector", "<f4", "r+")[20:24] += 0.5
    assert not failure(repo)["comparison"]["passed"]


def test_many_rows_are_shared_among_threads_with_the_same_answers(repo):
    convert(SAMPLE, repo, max_batch_size=300)
    found = migrate.predict(repo, SAMPLE / "heldout/inputs.npz").outputs
    assert_same(found, dict(np.load(SAMPLE / "heldout/expected.npz")))


def test_convert_publishes_nothing_that_fails_even_behind_a_saturated_sigmoid(checkpoint, repo, monkeypatch):
    np.memmap(checkpoint / DENSE, "<f4", "r+")[-1] = 1000
    monkeypatch.setattr(ReLU, "export", lambda self, net, inputs, shapes, weights: [net.op("Abs", inputs[0])])
    assert "ReLU 'relu'" in refusal("convert", checkpoint, "-o", repo, status=1)
    assert not repo.exists()


def test_recorded_predictions(repo):
    held_out = SAMPLE / "heldout"
    convert(SAMPLE, repo, slot_sizes=SAMPLE_SLOT_SIZES)
    expected = ["--expected", held_out / "expected.npz"]
    assert cli("verify", repo, "--input", held_out / "slot_ids.npz", *expected).exit_code == 0
    assert cli("verify", repo, "--input", held_out / "inputs.npz", *expected).exit_code == 1
    assert "needs the --input" in refusal("verify", repo, *expected)


def test_nan_in_recorded_predictions_never_passes(checkpoint, repo):
    convert(checkpoint, repo)
    report = migrate.verify(repo, inputs=requests(2), expected={"label": np.float32([np.nan, np.nan])})
    assert not report.passed
    assert report.to_dict()["comparison"]["worst_error"] is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"keys": None}, "lack 'keys'"),
        ({"keys": np.ones((5, 3))}, "expected integer keys"),
        ({"keys": np.ones((5, 4), int)}, r"expected \[rows, 3\]"),
        ({"keys": np.ones((4, 3), int)}, "different numbers of rows"),
        ({"keys": np.full((5, 3), 2**63, np.uint64)}, "don't fit int64"),
        ({"keys": [[1], [1, 2]]}, "different lengths"),
        ({"dense": np.full((5, 3), np.nan)}, "NaN or infinity"),
        ({"dense": np.full((5, 3), -1)}, r"log\(x\+1\)"),
    ],
)
def test_bad_requests_are_refused(change, message, checkpoint, repo):
    convert(checkpoint, repo, dense_log1p=True)
    with pytest.raises(migrate.InputError, match=message):
        migrate.predict(repo, {name: array for name, array in (requests() | change).items() if array is not None})


def test_predict_unpickles_nothing_and_keeps_its_input(checkpoint, repo, tmp_path):
    convert(checkpoint, repo)
    path = tmp_path / "in.npz"
    np.savez(path, dense=np.array([{}]), keys=[1])
    assert "plain numeric arrays" in refusal("predict", repo, "--input", path, "--output", tmp_path / "out.npz")
    np.savez(path, **requests())
    assert "overwrite" in refusal("predict", repo, "--input", path, "--output", path)

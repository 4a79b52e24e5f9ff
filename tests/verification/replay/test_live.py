"""Replays through two real Triton servers, in each protocol. Batch scoring shares the first."""

import shutil
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import migrate
from migrate.repository.versions import open_version
from migrate.sources.old_repository.old_request import OldRequest, in_old_protocol
from migrate.triton.client import Connection
from tests.scoring.samples import ONNX_COLUMNS, ONNX_INPUTS, assert_close, onnx_model
from tests.sources.old_repository.old import Samples, add_model, add_model_out_of_order, add_old_model, old_config
from tests.sources.old_repository.workflow.steps import fitted
from tests.sources.onnx import models
from tests.support.ensembles import CLICKS, ENSEMBLE, convert_day_1, update_to
from tests.support.triton import serving, started_with

pytestmark = pytest.mark.xdist_group("replay")

KEYS = np.arange(30).reshape(3, 10).T
"""Ten rows for the model `ads`."""

# Like the hugectr backend, it takes few samples at once. It misses its cache for the key 13.
OLD_SERVER = """
import numpy as np
import triton_python_backend_utils as triton

class TritonPythonModel:
    def execute(self, requests):
        return [self.answer({tensor.name(): tensor.as_numpy() for tensor in each.inputs()}) for each in requests]

    def answer(self, given):
        keys, dense = given["CATCOLUMN"].astype(np.int64), given["DES"].reshape(-1, 3)
        if len(dense) > 8 or given["ROWINDEX"].tolist() != [list(range(keys.size + 1))]:
            return triton.InferenceResponse([], triton.TritonError("refused by the old server"))
        keys = keys.reshape(-1, 3)
        inputs = [triton.Tensor("dense", dense), triton.Tensor("keys", np.where(keys == 13, 999, keys))]
        reply = triton.InferenceRequest(model_name="ads_direct", requested_output_names=["label"], inputs=inputs).exec()
        scores = reply.output_tensors()[0].as_numpy().reshape(-1)
        return triton.InferenceResponse([triton.Tensor("OUTPUT0", scores[keys[:, 0] != 777])])
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("replay")
    new, other = root / "new", root / "other"
    migrate.convert(add_old_model(root / "old", "ads"), new, backend="cpu")
    shutil.copytree(new, other)
    convert_day_1(new)
    lists = fitted("lists", root)
    migrate.convert(lists.add_to(root / "exports/old"), new, backend="cpu", slot_sizes=lists.slot_sizes)
    models.convert(onnx_model(root / "model.onnx"), new, name="exported", backend="cpu")
    shutil.rmtree(other / "ads")
    migrate.convert(root / "old/ads/1", other, name="rounded", backend="cpu", rows="int8")
    config = old_config("ads", "UINT32", "python", 8, "instance_group { kind: KIND_CPU }").split('"ads"', 1)[1]
    add_model(other, "ads", config, {"model.py": OLD_SERVER})
    with serving(new) as server, started_with(other) as second:
        yield SimpleNamespace(
            root=root, new=new, lists=lists, http=server.http_url, grpc=server.grpc_url, second=second.http_url
        )


def old_request(keys):
    dense = np.random.default_rng(0).random(keys.size, np.float32)
    return {"DES": dense, "CATCOLUMN": keys.ravel(), "ROWINDEX": np.arange(keys.size + 1)}


@pytest.mark.parametrize("side", ["http", "grpc", None])
def test_old_requests_against_an_old_server(side, site, tmp_path):
    for number in range(6):
        np.savez(tmp_path / f"{number}.npz", **old_request(KEYS[: 5 + number]))
    given = {"name": "ads", "inputs": tmp_path, "url": side and getattr(site, side), "against": site.second}
    report = migrate.verify(site.new, **given)
    assert (report.passed, report.replay.rows, report.replay.differing_rows) == (False, 45, 6)
    assert {each.row for each in report.replay.worst_rows} == {3}
    assert (report.replay.in_common[0].kind, report.replay.in_common[0].slot) == ("cache_miss", 1)
    assert report.comparison.runner.startswith("ads on Triton" if side else "model.onnx")
    assert migrate.verify(site.new, **given, max_differing=0.14).passed


def test_parquet_rows_reach_either_protocol(site, tmp_path):
    columns = {name: np.linspace(0, 1, 100) for name in "abc"} | dict(zip("xyz", np.tile(KEYS.T, 10), strict=True))
    pq.write_table(pa.table(columns), tmp_path / "rows.parquet")
    given = {"name": "ads", "inputs": tmp_path / "rows.parquet", "url": site.grpc, "against": site.second}
    given |= {"dense_columns": list("abc"), "key_columns": list("xyz")}
    new, old = migrate.verify(site.new, **given), migrate.verify(site.new, **given, against_name="ads")
    assert (new.passed, new.replay.rows, new.comparison.against) == (
        True,
        100,
        f"ads_direct on Triton at {site.second}",
    )
    assert (old.replay.differing_rows, old.comparison.runner) == (10, f"ads on Triton at {site.grpc}")


def test_a_parquet_log_of_old_requests_and_replies(site, tmp_path):
    recorded = [Samples(site.root / "old/ads/1", count, count) for count in (3, 1, 70)]
    rows = [{name: array[0] for name, array in s.request().items()} | {"OUTPUT0": s.answers()} for s in recorded]
    rows[2]["OUTPUT0"][66] += 0.5
    pq.write_table(pa.Table.from_pylist(rows), log := tmp_path / "log.parquet")
    found = migrate.verify(site.new, name="ads", inputs=log, expected=log, url=site.http).replay
    assert (found.requests, found.rows) == (3, 74)
    assert [(each.source, each.row) for each in found.worst_rows] == [("log.parquet, request 2", 66)]


def test_an_ensemble_against_a_server_and_against_recorded_replies(site):
    raw = pq.read_table(ENSEMBLE / "day1_heldout.parquet")[:150]
    report = migrate.verify(site.new, name="clicks_ens", inputs=raw, against=site.http)
    assert (report.passed, report.replay.rows) == (True, 150)
    assert report.comparison.against == f"clicks_ens on Triton at {site.http}"
    for url in site.grpc, None:
        given = {"name": "clicks_ens", "url": url}
        passed = [migrate.verify(site.new, **given, inputs=CLICKS.request, expected=CLICKS.expected[d]) for d in (1, 2)]
        assert [each.passed for each in passed] == [True, False]


def test_a_server_that_gives_no_whole_reply_never_passes(site):
    def replay(request, **options):
        given = {"name": "ads", "inputs": request, "against": site.second, "max_differing": 0.9}
        migrate.verify(site.new, **given | options)

    with pytest.raises(migrate.CheckError, match=r"answered 2 rows .* with 1 value"):
        replay(old_request(np.array([[1, 11, 21], [777, 11, 21]])))
    with pytest.raises(migrate.MachineError, match=r"stopped at .*refused by the old server"):
        replay(old_request(KEYS[:1]) | {"CATCOLUMN": [1, 11], "ROWINDEX": [0, 1, 2, 2]})
    with pytest.raises(migrate.MachineError, match="no model ready that is named absent"):
        replay(old_request(KEYS), against_name="absent")
    with pytest.raises(migrate.InputError, match="raw columns"):
        replay(old_request(KEYS), against=site.http, against_name="clicks_ens")
    for url, against in (site.second, site.second), (site.grpc, site.http):
        with pytest.raises(migrate.InputError, match="match itself"):
            replay(old_request(KEYS), url=url, against=against)


def test_a_server_must_have_the_old_name_ready_but_for_one_request(site, tmp_path):
    for name in "0.npz", "1.npz":
        np.savez(
            tmp_path / name, **old_request(KEYS), **migrate.predict(site.new, old_request(KEYS), name="ads").outputs
        )
    with closing(Connection(site.http)) as connection:
        connection.call("unload_model", "ads")
        try:
            given = {"name": "ads", "url": site.http, "expected": tmp_path}
            report = migrate.verify(site.new, inputs=tmp_path / "0.npz", **given)
            assert report.passed
            assert "old clients would fail" in str(report)
            with pytest.raises(migrate.MachineError, match="no model ready that is named ads"):
                migrate.verify(site.new, inputs=tmp_path, **given)
        finally:
            connection.call("load_model", "ads")


def test_a_server_scores_tables_for_models_and_ensembles(site, tmp_path):
    repo = site.new
    right = np.tile(migrate.predict(repo, site.lists.reply(), name="m").outputs["OUTPUT0"], 2)
    rows = {name: cells * 2 for name, cells in site.lists.case["request"].items()}
    pq.write_table(pa.table(rows | {"id": range(80)}), raw := tmp_path / "raw.parquet")
    for name, url, output in ("m_ens", site.http, "OUTPUT0"), ("m", site.grpc, "label"):
        result = migrate.predict(repo, raw, tmp_path / "out.parquet", name=name, url=url, keep_columns=["id"])
        found = pq.read_table(result.output)
        assert (found.column_names, found["id"].to_pylist()) == (["id", output], list(range(80)))
        assert_close(found[output], right)
    served = migrate.predict(repo, pa.table(ONNX_COLUMNS), name="exported", url=site.http)
    assert_close(served.outputs["score"], models.original(site.root / "model.onnx", **ONNX_INPUTS))

    gap = pa.table(rows | {"C2": [None, *rows["C2"][1:]]})
    with pytest.raises(migrate.InputError, match=r"C2 has missing values.* With --name m_direct"):
        migrate.predict(repo, gap, name="m_ens", url=site.http)
    advised = migrate.predict(repo, gap, name="m_direct", url=site.http).outputs["label"]
    assert_close(advised, migrate.predict(repo, gap, name="m_ens").outputs["OUTPUT0"])


def test_a_server_that_missed_an_update_gives_no_scores_for_the_new_version(site, repo):
    update_to(2, shutil.copytree(site.new, repo), name="clicks")
    old = {"DES": [1, 0.5], "CATCOLUMN": [2, 54, 81], "ROWINDEX": range(4)}
    for name, request in ("clicks_ens", CLICKS.request), ("clicks", old):
        with pytest.raises(migrate.MachineError, match="doesn't have clicks_direct version 2 ready"):
            migrate.predict(repo, request, name=name, url=site.http)


def test_rounded_rows_match_a_server_with_the_same_rows_or_with_exact_ones(site, repo):
    migrate.convert(site.root / "old", repo, backend="cpu", rows="int8")
    given = {"inputs": old_request(KEYS), "against": site.second, "tolerance": 1e-6}
    for name in "ads_direct", "rounded":
        report = migrate.verify(repo, **given, against_name=name)
        assert report.passed
        assert report.comparison.rounding.worst_shift > 2 * report.comparison.tolerance


def test_rows_become_the_request_that_an_old_client_would_send(tmp_path, repo):
    old = add_model_out_of_order(tmp_path / "old", "m")
    migrate.convert(old, repo, engine="skip", slot_sizes=[10, 10, 10], dense_log1p=True, padding_key=-99)
    version, request = open_version(repo), Samples(old / "m/1", 9).request()
    made = in_old_protocol(OldRequest(request, version).inputs, version.manifest)
    for name, array in request.items():
        np.testing.assert_allclose(made[name], array[0], rtol=1e-6)

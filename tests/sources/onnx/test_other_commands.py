"""The commands that follow `convert`, on models that came from ONNX."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import migrate
from migrate.repository.versions import open_version
from migrate.triton.client import Connection, TritonError
from tests.sources.onnx.models import SAMPLE, Graph, convert, exported, one_table, original, score, with_plugin
from tests.support.converting import refusal
from tests.support.triton import serving
from tests.tables.redis.clusters import Cluster

KEYS = np.array([[1, 2, -3], [299, 0, 7]])


def mean_of_unpadded(path):
    """With [B] tensors, and NaN for the request of zeros that would usually warm it up."""
    graph = Graph()
    keys = graph.input("keys", "int64", "batch")
    vectors = graph.op("Gather", graph.random("items", 300), keys)
    return graph.save(path, graph.op("Div", vectors, graph.op("Cast", keys, to=1)))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repo = (folder := tmp_path_factory.mktemp("served")) / "repo"
    convert(SAMPLE / "clicks.onnx", repo, name="clicks", backend="cpu", min_table_size="10kB")
    convert(exported("jagged_dynamo")[0], repo, name="jagged", backend="cpu", max_bag_size=4)
    convert(mean_of_unpadded(folder / "flat.onnx"), repo, name="flat", backend="cpu")
    with serving(repo) as running:
        yield running


served = pytest.mark.xdist_group("onnx_on_triton")


@served
@pytest.mark.parametrize("name", ["clicks", "jagged", "flat"])
def test_verify_doctor_and_bench_on_triton(name, server):
    assert migrate.verify(server.repository, name=name, url=server.grpc_url).passed
    assert [each.rule for each in migrate.doctor(server.repository).findings if each.model == name] == []
    quick = {"batch_sizes": [1], "concurrency": [1], "seconds": 0.2, "generator": "tritonclient"}
    assert migrate.bench(server.repository, name=name, url=server.http_url, **quick).measurements


@served
def test_a_bad_request_fails_alone(server):
    request, expected = dict(np.load(SAMPLE / "inputs.npz")), np.load(SAMPLE / "expected.npz")["click"]
    request["ids"][::4, 2] = 7  # Past the end of the weekdays, which stay in the graph.

    def ask(row):
        with closing(Connection(server.grpc_url)) as connection:
            try:
                own = {name: array[row : row + 1] for name, array in request.items()}
                return connection.infer("clicks", own, ["click"])["click"].item()
            except TritonError:
                return np.nan

    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(ask, range(32)))
    np.testing.assert_allclose(found, np.where(np.arange(32) % 4, expected[:32, 0], np.nan), atol=1e-6)


@served
def test_a_long_bag_is_an_error_on_triton(server):
    request = {"keys": np.arange(6), "lengths": np.array([5, 1])}
    with pytest.raises(TritonError, match="--max-bag-size"):
        migrate.predict(server.repository, request, name="jagged", url=server.http_url)


def test_load_splits_only_what_has_rows(tmp_path, repo):
    convert(path := one_table(tmp_path / "model.onnx"), repo)
    keys = np.arange(600).reshape(200, 3) % 300
    with migrate.load(repo) as model:
        np.testing.assert_allclose(model.predict({"keys": keys})["score"], original(path, keys=keys), atol=1e-6)
    bags, request, answer = exported("mean_dynamo")
    convert(bags, repo, name="bags", max_bag_size=4, max_batch_size=5)
    with migrate.load(repo, name="bags") as model:
        np.testing.assert_allclose(model.predict(request)["score"], answer, atol=1e-6)
        with pytest.raises(migrate.InputError, match="6 rows"):
            model.predict(request | {"offsets": np.append(0, request["offsets"])})


def test_update_takes_the_next_export_and_rollback_returns(tmp_path, repo):
    convert(path := one_table(tmp_path / "model.onnx"), repo, backend="cpu")
    before = score(repo, keys=KEYS)
    assert migrate.update(repo, one_table(path, rows=400, seed=1)).served_version == 2
    np.testing.assert_allclose(score(repo, keys=KEYS), original(path, keys=KEYS), atol=1e-6)
    assert (repo / "m/2/tables/0/key").stat().st_size == 8 * 400
    assert migrate.rollback(repo).served_version == 1
    np.testing.assert_array_equal(score(repo, keys=KEYS), before)
    verification = migrate.verify(repo)
    assert verification.passed
    assert "overwritten" in verification.notes[0]


def test_update_refuses_another_interface_or_kind(tmp_path, repo, checkpoint):
    convert(path := one_table(tmp_path / "model.onnx"), repo, backend="cpu")
    assert "[B, 3] before, keys int64 [B, 4] now" in refusal("update", repo, one_table(tmp_path / "a.onnx", columns=4))
    assert "int32" in refusal("update", repo, one_table(tmp_path / "b.onnx", keys="int32"))
    assert "was made from an .onnx file" in refusal("update", repo, checkpoint)
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).random((500, 4), np.float32))
    migrate.update(repo, path, sparse=tmp_path / "rows.npy")
    assert "--sparse" in refusal("update", repo, path)


def test_update_may_raise_the_limit_on_bags_but_not_lower_it(repo):
    path, request, _ = exported("max_script")
    convert(path, repo, backend="cpu", max_bag_size=4)
    assert "the largest 'keys': [256] before, [192] now" in refusal("update", repo, path, "--max-bag-size", "3")
    assert migrate.update(repo, path, max_bag_size=9).served_version == 2
    assert score(repo, keys=request["keys"], offsets=[0]).shape == (1, 2)


@pytest.mark.parametrize("rows", ["fp16", "int8"])
def test_rounded_rows(rows, tmp_path, repo):
    bags, request, answer = exported("padded_dynamo")
    convert(bags, repo, rows=rows, max_bag_size=4)
    np.testing.assert_allclose(score(repo, **request), answer, atol=2e-2)
    assert migrate.verify(repo).passed


def test_options_of_the_engine_and_its_memory_apply(tmp_path, repo):
    path, _ = with_plugin(tmp_path / "old", gpucacheper=0.5)
    convert(path, repo, precision="tf32", gpu_memory="1MB", cuda_graphs=True)
    options = open_version(repo).manifest.options
    assert (options.precision, options.gpu_memory, options.cuda_graphs) == ("tf32", 10**6, True)


def test_redis(tmp_path, repo):
    path, rows = with_plugin(tmp_path / "old")
    (tmp_path / "redis").mkdir()
    with Cluster(tmp_path / "redis") as cluster:
        convert(path, repo, backend="cpu", redis=cluster.addresses)
        migrate.push_tables(repo)
        shutil.rmtree(repo / "m/1/tables")
        np.testing.assert_array_equal(score(repo, keys=[[2, 3]])[0], [rows[1], np.ones(4)])
        assert migrate.verify(repo).passed


@pytest.mark.parametrize(
    "words",
    [
        ["--slot-sizes", "3"],
        ["--dense-log1p"],
        ["--padding-key", "0"],
        ["--iteration", "0"],
        ["--precision", "fp16"],
        ["--tables", "reference"],
        ["--plugin", "merlin"],
        ["--ps", "ps.json"],
        ["--min-table-size", "big"],
        ["--max-bag-size", "0"],
    ],
    ids=lambda words: words[0],
)
def test_an_option_that_cannot_apply_is_refused_by_name(words, tmp_path, repo):
    assert words[0] in refusal("convert", one_table(tmp_path / "model.onnx", 70_000), "-o", repo, *words)


@pytest.mark.parametrize("words", [["--min-table-size", "1MB"], ["--max-bag-size", "4"], ["--input", "in.npz"]])
def test_so_is_one_that_cannot_apply_to_a_checkpoint(words, checkpoint, repo):
    assert f"{words[0]} is for an ONNX model" in refusal("convert", checkpoint, "-o", repo, *words)

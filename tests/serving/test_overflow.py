"""Finite inputs that overflow inside the network."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

import migrate
from migrate.triton.client import Connection, TritonError
from migrate.triton.config import read_config, write_config
from tests.sources.old_repository.old import add_old_model
from tests.support import graphs as g
from tests.support.converting import refusal, requests
from tests.support.triton import serving

pytestmark = pytest.mark.xdist_group("overflow")

TOGETHER = 4
# Stands where an engine would: the same model, answering NaN as a success.
UNCHECKED = """
from migrate.serving import python_backend
from migrate.serving.python_backend import TritonPythonModel

python_backend.finite = lambda outputs, rows: outputs
"""


def dcn():
    return g.graph(
        g.data(3, keys=(1, 1, 1)),
        g.embedding(),
        g.layer("Reshape", "emb", "flat", leading_dim=12),
        g.layer("Concat", ["flat", "dense"], "all"),
        g.layer("MultiCross", "all", "crossed", mc_param={"num_layers": 6}),
        g.fc("crossed", "logit", 1),
        g.loss("logit"),
    )


def with_a_timestamp(inputs, row=2):
    inputs["dense"][row, 0] = 1.7e12
    return inputs


def in_old_protocol(inputs):
    pointers = np.arange(inputs["keys"].size + 1, dtype=np.int32)
    arrays = {"DES": inputs["dense"], "CATCOLUMN": inputs["keys"], "ROWINDEX": pointers}
    return {name: array.reshape(1, -1) for name, array in arrays.items()}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("overflow")
    for name in "dcn", "unchecked":
        add_old_model(root / "old", name, dcn())
    migrate.convert(root / "old", root / "new", backend="cpu", max_batch_size=64)
    return root / "new"


@pytest.fixture(scope="module")
def site(repository):
    (repository / "unchecked_direct/1/model.py").write_text(UNCHECKED)
    for name in "dcn", "dcn_direct", "unchecked":
        config = read_config(repository / name / "config.pbtxt")
        config.dynamic_batching.max_queue_delay_microseconds = 300_000
        write_config(repository / name / "config.pbtxt", config)
    with serving(repository) as server:
        yield SimpleNamespace(repository=repository, url=server.grpc_url)


def test_predict_names_the_row_and_saves_nothing(repository, tmp_path):
    inputs = with_a_timestamp(requests(100), row=70)
    for arrays in inputs, in_old_protocol(inputs):
        np.savez(tmp_path / "in.npz", **arrays)
        said = refusal("predict", repository, "--name", "dcn", "--input", tmp_path / "in.npz", "-o", tmp_path / "o.npz")
        assert "NaN or infinity" in said
        assert "row 70" in said
        assert not (tmp_path / "o.npz").exists()


def test_a_loaded_model_refuses_the_request_and_goes_on(repository):
    with migrate.load(repository, name="dcn") as model:
        with pytest.raises(migrate.InputError, match="row 2"):
            model.predict(with_a_timestamp(requests()))
        assert np.isfinite(model.predict(requests())["label"]).all()


@pytest.mark.parametrize("name", ["dcn_direct", "dcn", "unchecked"])
def test_only_the_bad_request_of_a_batch_fails(name, site):
    is_old = name != "dcn_direct"
    output, sent = "OUTPUT0" if is_old else "label", [requests(seed=seed) for seed in range(TOGETHER)]
    with_a_timestamp(sent[1])
    with closing(Connection(site.url)) as connection, ThreadPoolExecutor(TOGETHER) as pool:

        def executions():
            versions = connection.call("get_inference_statistics", name)["model_stats"]
            return sum(int(each.get("execution_count", 0)) for each in versions)

        before = executions()
        calls = [pool.submit(connection.infer, name, in_old_protocol(i) if is_old else i, [output]) for i in sent]
        with pytest.raises(TritonError, match=r"INVALID_ARGUMENT.*NaN or infinity.*(row|sample) 2"):
            calls[1].result()
        for number in 0, 2, 3:
            right = migrate.predict(site.repository, sent[number], name=name).outputs["label"]
            np.testing.assert_allclose(calls[number].result()[output].ravel(), right.ravel(), atol=1e-6)
        assert executions() - before < TOGETHER - 1


def test_the_adapter_says_where_the_rows_of_a_split_request_start(site):
    with closing(Connection(site.url)) as connection, pytest.raises(TritonError, match=r"from 64 on.*row 6"):
        connection.infer("dcn", in_old_protocol(with_a_timestamp(requests(100), row=70)), ["OUTPUT0"])


def test_predict_checks_a_server_that_does_not(site):
    with pytest.raises(migrate.InputError, match="row 2"):
        migrate.predict(site.repository, with_a_timestamp(requests()), name="unchecked_direct", url=site.url)

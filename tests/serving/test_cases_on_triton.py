"""Every case on one real Triton."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import migrate
from migrate.common.arrays import take_rows
from migrate.triton.client import Connection, TritonError
from tests.support.cases import CASE_NAMES, Case, assert_same, cli
from tests.support.converting import SAMPLE, SAMPLE_SLOT_SIZES, convert
from tests.support.triton import serving

pytestmark = pytest.mark.xdist_group("cases_on_triton")
HELD_OUT = SAMPLE / "heldout"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repo = tmp_path_factory.mktemp("served") / "repo"
    for name in CASE_NAMES:
        Case(name).convert(repo, "--backend", "cpu", name=name)
    Case("wdl").convert(repo, "--backend", "cpu", "--lookup", "embedded", name="embedded")
    convert(SAMPLE, repo, name="sample", backend="cpu", slot_sizes=SAMPLE_SLOT_SIZES)
    with serving(repo) as running:
        yield running


def statistics(server, name):
    with closing(Connection(server.http_url)) as connection:
        return connection.call("get_inference_statistics", name)["model_stats"][0]


@pytest.mark.parametrize("name", CASE_NAMES)
def test_case_over_http_and_grpc(name, server):
    for url in server.http_url, server.grpc_url:
        Case(name).check(migrate.predict(server.repository, Case(name).inputs, name=name, url=url).outputs)


def test_embedded_tables(server):
    Case("wdl").check(
        migrate.predict(server.repository, Case("wdl").inputs, name="embedded", url=server.http_url).outputs
    )


def test_verify_with_data_and_a_url_of_either_protocol(server):
    for url in server.http_url, server.grpc_url:
        words = "verify", server.repository, "--name", "sample", "--data", HELD_OUT, "--min-auc", 0.8
        assert cli(*words, "--url", url.split("//")[1]).exit_code == 0


def test_32_clients_get_their_own_answers_from_shared_batches(server):
    inputs, expected = dict(np.load(HELD_OUT / "slot_ids.npz")), dict(np.load(HELD_OUT / "expected.npz"))
    before = statistics(server, "sample")

    def client(number):
        with closing(Connection(server.grpc_url)) as connection:
            for row in range(number * 40, number * 40 + 40):
                request = take_rows(inputs, row, row + 1)
                if number < 4:  # These share batches with the others, and must fail alone.
                    with pytest.raises(TritonError, match="NaN"):
                        connection.infer("sample", request | {"dense": request["dense"] * np.nan}, ["label"])
                assert_same(connection.infer("sample", request, ["label"]), take_rows(expected, row, row + 1))

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(client, range(32)))
    after = statistics(server, "sample")
    assert after["inference_count"] - before["inference_count"] >= 32 * 40
    assert after["execution_count"] - before["execution_count"] < 32 * 40


def test_a_model_that_mixes_samples_never_mixes_clients(server):
    case = Case("din")

    def client(number):
        with closing(Connection(server.grpc_url)) as connection:
            for _ in range(5):
                case.check(connection.infer("din", case.inputs, ["label"]))
                connection.infer("din", take_rows(case.inputs, number, number + 2), ["label"])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(client, range(8)))

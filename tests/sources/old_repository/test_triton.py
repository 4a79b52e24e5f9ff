"""Old clients against migrated repositories on a real Triton."""

import os
import subprocess
import sys
import sysconfig
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import migrate
from migrate.triton.client import Connection, TritonError
from migrate.triton.launcher import find_launcher
from migrate.triton.process import TritonProcess, free_ports
from tests.sources.old_repository.old import Samples, add_ensemble, add_old_model, assert_scores, two_tables
from tests.support import graphs as g
from tests.support.cases import Case
from tests.support.checkpoints import write_checkpoint
from tests.support.environment import require
from tests.support.triton import require_triton, serving

pytestmark = pytest.mark.xdist_group("old_clients")

OWN_STEP = """
import numpy as np
import triton_python_backend_utils as triton

class TritonPythonModel:
    def execute(self, requests):
        return [self.answer({tensor.name(): tensor.as_numpy() for tensor in each.inputs()}) for each in requests]

    def answer(self, given):
        keys = given["ids"] + [0, 10, 20]
        made = {"DES": given["dense"], "CATCOLUMN": keys, "ROWINDEX": np.arange(keys.size + 1, dtype=np.int32)}
        return triton.InferenceResponse([triton.Tensor(name, array.reshape(1, -1)) for name, array in made.items()])
"""


def dice():
    layers = g.dlrm()["layers"]
    layers[-3] = g.layer("PReLU_Dice", "hidden", "relu", prelu_dice_param={"alpha": 0.2, "eps": 1e-8})
    return g.graph(*layers)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("old_clients")
    old, new = root / "old", root / "new"
    add_old_model(old, "narrow", two_tables(dense_dim=0), key_type="UINT32", max_batch_size=0)
    add_old_model(old, "sparse", two_tables(dense_dim=0))
    add_old_model(old, "dice", dice())
    add_old_model(old, "ads", versions=(1, 2), more="version_policy { all {} }")
    add_ensemble(old, "ads", {"dense": "FP32", "ids": "INT64"}, {"model.py": OWN_STEP})
    assert migrate.convert(old, new, backend="cpu", name="ads", slot_sizes=[10, 10, 10], padding_key=-99).passed
    for name in "narrow", "sparse", "dice":
        migrate.convert(old, new, backend="cpu", name=name)
    migrate.convert(Case("legacy-repository").folder / "repository", new, backend="cpu")
    with serving(new) as server:
        yield SimpleNamespace(old=old, new=new, http=server.http_url, grpc=server.grpc_url)


@pytest.fixture(params=["http", "grpc"])
def url(request, site):
    return getattr(site, request.param)


def call(url, model, request, version=None):
    with closing(Connection(url)) as connection:
        return connection.infer(model, request, ["OUTPUT0"], version)["OUTPUT0"]


def batch_counts(url, model):
    with closing(Connection(url)) as connection:
        versions = connection.call("get_inference_statistics", model)["model_stats"]
    return np.array(
        [[int(each.get(key, 0)) for key in ("inference_count", "execution_count")] for each in versions]
    ).sum(0)


def test_the_acceptance_case_answers_in_the_old_protocol(site, url):
    case = Case("legacy-repository")
    case.check({"OUTPUT0": call(url, "wdl", case.inputs)})
    case.check(migrate.predict(site.new, case.inputs, name="wdl", url=url).outputs)


def test_uint32_keys_with_no_dense_values_and_no_batch_dimension(site, url):
    samples = Samples(site.old / "narrow/1", 7)
    flat = {name: array[0] for name, array in samples.request(np.uint32).items()}
    assert_scores(call(url, "narrow", flat), samples.answers())
    assert_scores(migrate.predict(site.new, flat, name="narrow", url=url).outputs["OUTPUT0"], samples.answers())


def test_a_request_may_have_no_dense_values_and_no_keys(site, url):
    samples = Samples(site.old / "sparse/1", 1, keys=[[[[], []], [[], [], []]]])
    assert_scores(call(url, "sparse", samples.request()), samples.answers())


def test_a_request_over_the_batch_limit_is_answered_whole(site):
    samples = Samples(site.old / "ads/2", 150)
    assert_scores(call(site.http, "ads", samples.request()), samples.answers())


def test_an_ensemble_with_its_own_step_gets_offsets_once(site, url):
    ids = np.array([[1, 2, 3], [9, 0, 5]])
    samples = Samples(
        site.old / "ads/2", 2, keys=[[[[key] for key in row]] for row in (ids + np.array([0, 10, 20])).tolist()]
    )
    assert_scores(call(url, "ads_ens", {"dense": samples.dense, "ids": ids}), samples.answers())


def test_32_clients_get_their_own_answers_from_shared_batches(site):
    """One sample a request, so a mean batch over 1 can only come of merging."""
    work = [[Samples(site.old / "ads/2", 1, seed=client * 2 + n) for n in range(2)] for client in range(32)]
    expected = [[samples.answers() for samples in own] for own in work]
    start, before = threading.Barrier(32, timeout=30), batch_counts(site.http, "ads_direct")

    def client(number):
        with closing(Connection(site.grpc if number % 2 else site.http)) as connection:
            start.wait()
            for turn in range(20):
                reply = connection.infer("ads", work[number][turn % 2].request(), ["OUTPUT0"])
                assert_scores(reply["OUTPUT0"], expected[number][turn % 2])

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(client, range(32)))
    rows, batches = batch_counts(site.http, "ads_direct") - before
    assert rows == 32 * 20
    assert rows / batches > 1


@pytest.mark.parametrize("model", ["ads", "dice"])
def test_requests_of_any_size_meet_without_harm_and_only_the_bad_ones_fail(site, model):
    """PReLU_Dice would give other scores if requests were merged."""
    work = [Samples(max((site.old / model).glob("[0-9]")), 2 + number * 2, seed=number) for number in range(24)]
    faults = [{"ROWINDEX": np.array([[0, 2, 2, 3]], np.int32)}, {"DES": np.full((1, 3), np.nan, np.float32)}]
    one = Samples(work[0].folder, 1, keys=[[[[1], [12], [23]]]]).request()
    with closing(Connection(site.grpc)) as connection, ThreadPoolExecutor(32) as pool:
        good, bad = [], []
        for number, request in enumerate([samples.request() for samples in work]):
            good.append(pool.submit(connection.infer, model, request, ["OUTPUT0"]))
            bad.append(pool.submit(connection.infer, model, one | faults[number % 2], ["OUTPUT0"]))
    for number, samples in enumerate(work):
        assert_scores(good[number].result()["OUTPUT0"], samples.answers())
        assert ["2 keys in slot 0", "NaN"][number % 2] in str(bad[number].exception())


def test_old_clients_follow_updates_and_rollbacks_while_named_versions_keep_their_meaning(site, tmp_path):
    samples = Samples(site.old / "ads/2", 3)
    folders = {1: site.old / "ads/1", 2: site.old / "ads/2", 3: write_checkpoint(tmp_path / "run", g.dlrm(), seed=3)}
    answers, request = {number: samples.answers(folder) for number, folder in folders.items()}, samples.request()
    done = threading.Event()

    def version_of(scores):
        (number,) = [number for number, right in answers.items() if np.allclose(scores, right, rtol=0, atol=1e-5)]
        return number

    def keep_calling(url):
        seen = set()
        with closing(Connection(url)) as connection:
            while not done.is_set():
                seen.add(version_of(connection.infer("ads", request, ["OUTPUT0"])["OUTPUT0"]))
                time.sleep(0.002)
        return seen

    assert [version_of(call(site.http, "ads", request, version)) for version in (None, 1, 2)] == [2, 1, 2]
    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(keep_calling, url) for url in (site.http, site.grpc, site.grpc)]
        try:
            assert migrate.update(site.new, folders[3], name="ads", url=site.http).loaded
            assert version_of(call(site.http, "ads", request)) == 3
            with pytest.raises(TritonError):
                call(site.http, "ads", request, 2)
            assert version_of(call(site.http, "ads", request, 3)) == 3
            assert migrate.rollback(site.new, name="ads", url=site.http).loaded
            assert [version_of(call(site.grpc, "ads", request, version)) for version in (None, 2)] == [2, 2]
            with pytest.raises(TritonError):
                call(site.http, "ads", request, 3)
        finally:
            done.set()
    assert [client.result() for client in clients] == [{2, 3}] * 3


def test_the_adapter_needs_only_numpy(new, tmp_path, monkeypatch):
    """The server's Python has NumPy alone. The converted model, which stands where TensorRT would, finds the rest."""
    require_triton()
    # The stub imports from its working directory too.
    monkeypatch.chdir(tmp_path)
    launcher = find_launcher(tmp_path)
    require(launcher.python_only, "this needs the server of the `triton` extra, whose Python can be chosen")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    (packages,) = tmp_path.glob("bare/lib/python*/site-packages")
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / folder.name).symlink_to(folder)

    case = Case("legacy-repository")
    migrate.convert(case.folder / "repository", new, backend="cpu")
    direct, adapter = new / "wdl_direct/1/model.py", new / "wdl/999999/model.py"
    direct.write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n{direct.read_text()}")
    proof = """from importlib.util import find_spec
assert not (found := list(filter(None, map(find_spec, ["migrate", "onnx", "pydantic"])))), found
"""
    adapter.write_text(adapter.read_text() + proof)

    environment = launcher.environment | {"PATH": f"{tmp_path / 'bare/bin'}{os.pathsep}{os.defpath}"}
    ports = free_ports("127.0.0.1", 0, 0, 0)
    server = TritonProcess(replace(launcher, environment=environment), new, ports, tmp_path / "triton.log")
    try:
        server.wait_until_ready(60)
        case.check({"OUTPUT0": call(f"http://127.0.0.1:{ports.http}", "wdl", case.inputs)})
    finally:
        server.stop(gently=False)

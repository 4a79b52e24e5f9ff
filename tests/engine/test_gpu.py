"""Needs a GPU and TensorRT: `make gpu-test`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import migrate
from migrate.engine.toolkit import EngineUnavailableError, find_gpu, find_toolkit
from tests.sources.onnx.models import convert, exported
from tests.support.cases import CASE_NAMES, Case

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    try:
        find_toolkit(), find_gpu(0)
    except EngineUnavailableError as error:
        pytest.skip(str(error))
    return migrate.build_plugin(tmp_path_factory.mktemp("plugin")).library


@pytest.mark.parametrize("name", CASE_NAMES)
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [([], 1e-5), (["--gpu-cache", "0.3"], 1e-5), (["--lookup", "embedded"], 1e-5), (["--precision", "fp16"], 3e-3)],
)
def test_engine_gives_the_expected_answers(name, options, tolerance, repo, plugin):
    case = Case(name)
    case.convert(repo, *options, "--plugin-library", plugin, engine="required")
    case.check(migrate.predict(repo, case.inputs, device="gpu").outputs, tolerance)
    assert migrate.verify(repo, device="gpu").passed


def test_build_serves_the_version_that_waited_for_it(repo, plugin):
    case = Case("dlrm")
    case.convert(repo)
    migrate.build(repo, plugin_library=plugin)
    assert migrate.update(repo, case.checkpoint, engine="skip").served_version == 1
    assert migrate.build(repo).version == 2
    assert migrate.predict(repo, case.inputs, device="gpu").version == 2


def test_requests_of_growing_sizes_from_another_thread(repo, plugin):
    path, request, answer = exported("max_script")
    convert(path, repo, engine="required", plugin_library=plugin, max_bag_size=4)
    with migrate.load(repo, device="gpu") as model, ThreadPoolExecutor(1) as thread:
        empty = thread.submit(model.predict, {"keys": request["keys"][:0], "offsets": [0]}).result()
        np.testing.assert_allclose(empty["score"], answer[[1]], atol=1e-5)
        np.testing.assert_allclose(thread.submit(model.predict, request).result()["score"], answer, atol=1e-5)

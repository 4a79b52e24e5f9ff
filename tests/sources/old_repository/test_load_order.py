"""An adapter that reports ready answers."""

from contextlib import closing

import pytest

import migrate
from migrate.triton.client import Connection, TritonError
from tests.sources.old_repository.old import Samples, add_old_model, assert_scores
from tests.support.triton import started_with

EXPLICIT = "--model-control-mode=explicit"

BEFORE_23_04 = """
def initialize(self, args, real=TritonPythonModel.initialize):
    make = triton.InferenceRequest

    def request(*, model_name, model_version, inputs, requested_output_names):
        return make(**{key: value for key, value in locals().items() if key != "make"})

    triton.InferenceRequest = request
    del triton.PreferredMemory, triton.TRITONSERVER_MEMORY_CPU, triton.is_model_ready, triton.load_model
    real(self, args)

TritonPythonModel.initialize = initialize
"""


@pytest.fixture
def samples(old, new):
    migrate.convert(add_old_model(old, "m"), new, backend="cpu")
    return Samples(old / "m/1", 3)


def test_the_old_name_loads_only_after_the_converted_model(samples, new):
    with (new / "m/1/model.py").open("a") as file:
        file.write(BEFORE_23_04)
    with started_with(new, EXPLICIT) as server, closing(Connection(server.http_url)) as connection:
        with pytest.raises(TritonError, match=r"m_direct, which is not loaded\. Load that first"):
            connection.call("load_model", "m")
        assert not connection.call("is_model_ready", "m")
        for name in "m_direct", "m":
            connection.call("load_model", name)
        for version in None, 1:
            assert_scores(connection.infer("m", samples.request(), ["OUTPUT0"], version)["OUTPUT0"], samples.answers())


def test_a_server_does_not_start_with_only_the_old_name(samples, new):
    with (
        pytest.raises(migrate.MachineError, match="Add --load-model=m_direct"),
        started_with(new, EXPLICIT, "--load-model", "m"),
    ):
        pass

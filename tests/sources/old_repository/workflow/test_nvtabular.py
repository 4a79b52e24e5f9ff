"""The step that runs NVTabular, in an environment of its own, on a real Triton. Run it with `make nvtabular-test`."""

import importlib.util
import os
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import migrate
from migrate.sources.old_repository.standalone.old_protocol import INPUTS
from migrate.triton.client import Connection, TritonError
from tests.sources.old_repository.old import has
from tests.sources.old_repository.workflow.steps import assert_same_reply, fitted
from tests.support.environment import require
from tests.support.triton import serving

pytestmark = pytest.mark.slow

RECIPES = ["feature_lambda", "target_encoding", "custom_operator", "inner_join"]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """NVTABULAR_RELEASE names the fixtures to serve, for an environment with another release than 1.8.1."""
    environment, release = os.environ.get("NVTABULAR_ENV"), os.environ.get("NVTABULAR_RELEASE", "1.8.1")
    require(environment, "there is no environment with NVTabular: run make nvtabular-test")
    folder = tmp_path_factory.mktemp("fallback")
    stubs = Path(importlib.util.find_spec("pytriton").origin).parent / "tritonserver/python_backend_stubs"
    workflows = {recipe: fitted(recipe, folder, release) for recipe in RECIPES}
    for name, workflow in workflows.items():
        options = {"backend": "cpu", "slot_sizes": workflow.slot_sizes, "workflow_env": environment}
        result = migrate.convert(workflow.add_to(folder / name, name), folder / "new", **options)
        assert result.passed and has(result.notes, "is not compiled")
        shutil.copy(stubs / "3.8/triton_python_backend_stub", folder / "new" / f"{name}_nvt")
    with serving(folder / "new", timeout=400) as server, closing(Connection(server.grpc_url)) as connection:
        yield workflows, connection


@pytest.mark.parametrize("name", RECIPES[:3])
def test_raw_columns_get_what_the_offline_transform_gave(served, name):
    workflows, connection = served
    workflow = workflows[name]
    assert_same_reply(connection.infer(f"{name}_nvt", workflow.request(), list(INPUTS)), workflow.reply())
    with pytest.raises(TritonError, match="one value for each sample"):
        connection.infer(
            f"{name}_ens", workflow.request() | {"C2": np.zeros((40, 2), workflow.case["types"]["C2"])}, ["OUTPUT0"]
        )
    expected = connection.infer(name, workflow.reply(), ["OUTPUT0"])["OUTPUT0"]
    np.testing.assert_array_equal(connection.infer(f"{name}_ens", workflow.request(), ["OUTPUT0"])["OUTPUT0"], expected)


def test_a_request_whose_only_value_is_missing_is_answered(served):
    workflows, connection = served
    workflow = workflows["feature_lambda"]
    rows = slice(row := workflow.case["request"]["C3"].index(None), row + 1)
    assert_same_reply(
        connection.infer("feature_lambda_nvt", workflow.request(rows), list(INPUTS)), workflow.reply(rows)
    )


def test_dropped_rows_fail_the_request(served):
    workflows, connection = served
    with pytest.raises(TritonError, match="rows of the request's 40"):
        connection.infer("inner_join_ens", workflows["inner_join"].request(), ["OUTPUT0"])

"""The acceptance cases: ensembles that real NVTabular releases exported."""

import json
import re
from contextlib import closing

import numpy as np
import pytest

from migrate.sources.old_repository.standalone.compiled_step import CompiledStep
from migrate.sources.old_repository.workflow.fingerprint import workflow_fingerprint
from migrate.sources.old_repository.workflow.samples import sample_request
from migrate.triton.client import Connection
from tests.sources.old_repository.old import assert_scores, has
from tests.sources.old_repository.workflow.steps import assert_same_reply, forbid_other_packages
from tests.support.cases import cli
from tests.support.checkpoints import writable_copy
from tests.support.environment import shared
from tests.support.triton import serving

pytestmark = pytest.mark.xdist_group("ensemble-cases")

COMPILED = [
    *("bucketize-rename", "combo-wdl", "criteo-0.6", "criteo-0.10", "criteo-1.8", "criteo-23.08", "criteo-day1"),
    *("criteo-day2", "hash-cudf-simulated", "hash-cudf-simulated-23.08", "join-external", "strings-nulls-log"),
]


def described(case):
    return json.loads(shared("ensemble-cases", case, "case.json").read_text())


def arrays(case, name):
    found = np.load(shared("ensemble-cases", case, f"{name}.npz"))
    return {key: array.astype(object) if array.dtype.kind == "S" else array for key, array in found.items()}


def model_name(case):
    return re.sub(r"\W", "_", case)


def convert(case, new, *more, options=None):
    source = shared("ensemble-cases", case, "repository")
    options = described(case)["options"] if options is None else options
    return cli("convert", source, "-o", new, "--backend", "cpu", *options, *more)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """All the cases that compile, each renamed, so that one server can hold them."""
    folder = tmp_path_factory.mktemp("ensembles")
    for case in COMPILED:
        old, was, name = folder / case, described(case)["ensemble"].removesuffix("_ens"), model_name(case)
        writable_copy(shared("ensemble-cases", case, "repository"), old)
        for path in [old / "ps.json", *old.glob("*/config.pbtxt")]:
            path.write_text(re.sub(rf'(?<=["/]){was}(?=(_nvt|_ens)?["/])', name, path.read_text()))
        for suffix in "", "_nvt", "_ens":
            (old / (was + suffix)).rename(old / (name + suffix))
        result = cli("convert", old, "-o", folder / "new", "--backend", "cpu", *described(case)["options"])
        assert result.exit_code == 0, result.stdout + result.stderr
        forbid_other_packages(folder / "new" / f"{name}_nvt/1")
    return folder / "new"


@pytest.fixture(scope="module")
def connection(repository):
    with serving(repository, timeout=300) as server, closing(Connection(server.grpc_url)) as opened:
        yield opened


def test_no_case_is_left_out():
    results = {
        path.parent.name: described(path.parent.name)["result"] for path in shared("ensemble-cases").glob("*/case.json")
    }
    assert results == dict.fromkeys(COMPILED, "compile") | {"feature-lambda": "fallback", "hash-pandas": "problem"}


@pytest.mark.parametrize("case", COMPILED)
def test_the_step_gives_what_training_had_bit_for_bit(repository, case):
    step = CompiledStep(repository / f"{model_name(case)}_nvt/1")
    assert_same_reply(step.transform(arrays(case, "inputs")), arrays(case, "transformed"))


@pytest.mark.parametrize("case", COMPILED)
def test_triton_answers_raw_columns(repository, connection, case):
    name = model_name(case)
    reply = connection.infer(f"{name}_ens", arrays(case, "inputs"), ["OUTPUT0"])
    assert_scores(reply["OUTPUT0"].reshape(-1), arrays(case, "expected")["OUTPUT0"].reshape(-1))
    sampled = sample_request(CompiledStep(repository / f"{name}_nvt/1"), 20)
    assert connection.infer(f"{name}_ens", sampled, ["OUTPUT0"])["OUTPUT0"].size == 20


def test_a_refit_has_another_fingerprint(repository):
    for case in "criteo-day1", "criteo-day2":
        recorded = CompiledStep(repository / f"{model_name(case)}_nvt/1").settings["fingerprint"]
        first = workflow_fingerprint(shared("ensemble-cases", "criteo-day1", "repository/criteo_nvt/1/workflow"))
        assert (recorded == first) == (case == "criteo-day1")


def test_a_lambda_on_a_feature_is_named_and_falls_back(new):
    result = convert("feature-lambda", new)
    assert result.exit_code == 0
    assert has(result.stdout.splitlines(), "is not compiled", "LambdaOp", "NVTabular 23.04.00 on Python 3.8")
    assert json.loads((new / "dlrm_nvt/1/step.json").read_text())["kind"] == "fallback"


@pytest.mark.parametrize("more", [[], ["--workflow-hash", "cudf"]])
def test_the_hash_of_pandas_is_a_problem_whatever_the_user_says(new, more):
    result = convert("hash-pandas", new, *more)
    assert result.exit_code == 1
    assert has(result.stdout.splitlines(), "Problem:", "fitted on a CPU", "pandas' hash")


def test_signs_that_disagree_about_the_hash_are_asked_about(new):
    result = convert("hash-cudf-simulated", new, options=described("hash-cudf-simulated")["options"][:2])
    assert result.exit_code == 1
    assert has(result.stdout.splitlines(), "Problem:", "--workflow-hash cudf")

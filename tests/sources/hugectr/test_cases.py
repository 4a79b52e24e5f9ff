import numpy as np
import pytest

import migrate
from tests.support.cases import CASE_NAMES, Case, cli
from tests.support.environment import shared


def test_every_case_is_listed():
    assert sorted(path.parent.name for path in shared("cases").glob("*/checkpoint")) == sorted(CASE_NAMES)


@pytest.mark.parametrize("name", CASE_NAMES)
def test_case_passes_as_its_readme_says(name, repo, tmp_path):
    case = Case(name)
    case.convert(repo, engine="auto")
    result = cli("predict", repo, "--input", case.folder / "inputs.npz", "--output", tmp_path / "out.npz")
    assert result.exit_code == 0
    case.check(dict(np.load(tmp_path / "out.npz")))
    assert cli("verify", repo).exit_code == 0


@pytest.mark.parametrize("name", CASE_NAMES)
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [([], 1e-5), (["--lookup", "embedded"], 1e-5), (["--precision", "fp16"], 3e-3)],
    ids=["hps", "embedded", "fp16"],
)
def test_case_answers_rightly_and_builds_with_tensorrt_rtx(name, options, tolerance, repo):
    case = Case(name)
    case.convert(repo, *options)
    case.check(migrate.predict(repo, case.inputs).outputs, tolerance)

    built = migrate.build(repo, runtime="rtx")
    assert built.engine_bytes > 1000
    assert not list(repo.rglob("model.plan"))
    if "embedded" in options:
        assert built.plugin_nodes_cut == 0
        assert built.engine.stat().st_size == built.engine_bytes
    else:
        assert built.plugin_nodes_cut > 0
        assert built.engine is None
        assert "cut out" in str(built)


@pytest.mark.parametrize("name", sorted(set(CASE_NAMES) - {"dlrm-multihot-mean"}))
def test_case_answers_rightly_with_merlins_int32_keys(name, repo):
    case = Case(name)
    inputs = case.inputs
    for array in inputs.values():
        if array.dtype == np.int64:
            array[array > 2**31 - 1] = 2**30  # Unknown either way.
    case.convert(repo, "--plugin", "merlin")
    case.check(migrate.predict(repo, inputs).outputs)

"""A real NVTabular workflow in front of a migrated model, on a real Triton. Run it with `make nvtabular-test`."""

import importlib.util
from contextlib import closing

import numpy as np
import pytest

import migrate
from migrate.errors import MachineError
from migrate.triton.client import Connection, TritonError
from tests.sources.old_repository.old import (
    Samples,
    add_ensemble,
    add_model_out_of_order,
    add_old_model,
    assert_scores,
    has,
)
from tests.support.environment import require
from tests.support.triton import serving

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

CATS, CONTS = ["site", "user", "device"], ["age", "clicks", "price"]
COLUMNS = {"site": "STRING", "user": "INT64", "device": "INT64"} | dict.fromkeys(CONTS, "FP32")
# Three ids are reserved in each column.
CARDINALITIES = [7, 10, 5]


@pytest.fixture(scope="module")
def workflow(tmp_path_factory):
    require(importlib.util.find_spec("nvtabular"), "NVTabular is not installed: run make nvtabular-test")
    import nvtabular as nvt
    import pandas as pd

    rng, rows = np.random.default_rng(0), 200
    data = {"site": rng.choice(list("abcd"), rows), "user": rng.integers(100, 107, rows), "device": np.arange(rows) % 2}
    frame = pd.DataFrame(data | {name: rng.uniform(0, 50, rows).astype(np.float32) for name in CONTS})
    cats = CATS >> nvt.ops.Categorify(out_path=str(tmp_path_factory.mktemp("categories")))
    fitted = nvt.Workflow(cats + (CONTS >> nvt.ops.FillMissing() >> nvt.ops.LogOp() >> nvt.ops.Normalize()))
    fitted.fit(nvt.Dataset(frame, cpu=True))
    return fitted


def with_ensemble(old, name, workflow, parameters, add=add_old_model):
    add_ensemble(add(old, name), name, COLUMNS, {"model.py": "import hugectr\n"}, parameters)
    workflow.save(str(old / f"{name}_nvt/1/workflow"))


def test_raw_columns_get_the_answers_of_the_offline_transform(workflow, old, new):
    import nvtabular as nvt
    import pandas as pd

    with_ensemble(old, "own", workflow, {"cats": CATS, "conts": CONTS})
    with_ensemble(old, "given", workflow, {"cats": CATS, "conts": CONTS})
    with_ensemble(old, "tagged", workflow, {})
    with_ensemble(old, "turned", workflow, {"cats": CATS, "conts": CONTS}, add_model_out_of_order)
    assert migrate.convert(old, new, backend="cpu", name="turned", slot_sizes=[10, 10, 10]).passed
    assert all(migrate.convert(old, new, backend="cpu", name=name).passed for name in ("own", "tagged"))
    result = migrate.convert(old, new, backend="cpu", name="given", slot_sizes=[10, 10, 10])
    assert result.passed and has(result.notes, "10,10,10", "cardinalities, 7,10,5")

    raw = {
        "site": np.array(["a", "unseen", "d"], object),
        "user": np.array([101, 106, 5]),
        "device": np.array([0, 1, 1]),
    }
    raw |= {name: np.array([1 + number, np.nan, 30], np.float32) for number, name in enumerate(CONTS)}
    offline = workflow.transform(nvt.Dataset(pd.DataFrame(raw), cpu=True)).to_ddf().compute()
    request = {name: column[:, None] for name, column in raw.items()}

    with serving(new) as server:
        for name, sizes in {
            "own": CARDINALITIES,
            "tagged": CARDINALITIES,
            "given": [10] * 3,
            "turned": [10] * 3,
        }.items():
            keys = offline[CATS].to_numpy() + np.cumsum([0, *sizes[:-1]])
            tables = [(1, 2), (0,)] if name == "turned" else [(0, 1, 2)]
            slots = [[[[row[column]] for column in table] for table in tables] for row in keys.tolist()]
            samples = Samples(old / name / "1", 3, keys=slots)
            samples.dense = offline[CONTS].to_numpy(np.float32)
            for url in server.http_url, server.grpc_url:
                with closing(Connection(url)) as connection:
                    with pytest.raises(TritonError, match="one value for each sample"):
                        connection.infer(f"{name}_ens", request | {"user": np.zeros((3, 2), np.int64)}, ["OUTPUT0"])
                    assert_scores(connection.infer(f"{name}_ens", request, ["OUTPUT0"])["OUTPUT0"], samples.answers())
        assert "given_nvt uses the slot sizes [10, 10, 10]" in server.log.read_text()


def test_a_workflow_whose_ids_this_release_would_shift_does_not_load(workflow, old, new):
    """Early releases numbered the stored categories from 0."""
    import pandas as pd

    with_ensemble(old, "m", workflow, {"cats": CATS, "conts": CONTS})
    for path in old.glob("m_nvt/1/workflow/categories/unique.*"):
        pd.read_parquet(path).reset_index(drop=True).to_parquet(path)
    migrate.convert(old, new, backend="cpu")
    with pytest.raises(MachineError, match="numbers categories differently"), serving(new):
        pass

"""The store is given what an engine holds, and loads that engine's tables or none."""

import json
import os
import subprocess

import numpy as np
import onnx
import pytest

import migrate
from tests.plugin.tools import without_address_randomisation
from tests.support import rearranging
from tests.support.checkpoints import write_table
from tests.support.converting import TABLE, convert, load_onnx, requests
from tests.support.rearranging import as_first_released, two_repositories
from tests.tables.redis.clusters import unused_address

pytestmark = pytest.mark.xdist_group("plugin")


@pytest.fixture
def engine_of(use_tools):
    """The attributes of the node that `build` hands to TensorRT."""
    return lambda repository: attributes(onnx.load(migrate.build(repository).engine, format="protobuf"))


@pytest.fixture
def load(sanitized_build, tmp_path):
    """Gives the rows of keys 0 to 29, or the complaint."""
    np.arange(30).astype("<i8").tofile(tmp_path / "asked")

    def run(repository, node, **variables):
        words = [repository / "ps.json", node["model_name"], "0", tmp_path / "asked", node.get("table_identity", "")]
        command = [*without_address_randomisation(), sanitized_build / "tests/host_lookup", *words]
        result = subprocess.run(command, capture_output=True, env=os.environ | variables)
        return result.stderr.decode() if result.returncode else result.stdout

    return run


def attributes(model):
    (node,) = [node for node in model.graph.node if node.op_type == "HPS_TRT"]
    return {attribute.name: attribute.s.decode() for attribute in node.attribute}


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize(
    "rearrange",
    [rearranging.copied, rearranging.copied_as_a_version, rearranging.under_another_ps_json, rearranging.copied_over],
)
def test_an_engine_loads_only_its_own(rearrange, released, engine_of, load, tmp_path):
    staging, production = two_repositories(tmp_path)
    for repository in (staging, production) if released else ():
        as_first_released(repository)
    node = engine_of(staging)
    assert isinstance(right := load(staging, node), bytes)
    rearrange(staging, production)
    if rearrange is rearranging.copied_over:
        assert load(production, node) == right
    else:
        assert "is not the table that the model was converted with" in load(production, node)


def test_an_engine_built_by_hand_is_held_to_ps_json(load, checkpoint, repo):
    convert(checkpoint, repo)
    assert isinstance(load(repo, node := attributes(load_onnx(repo))), bytes)
    np.memmap(repo / "m/1/tables/0/emb_vector", "<f4", "r+")[7] += 1
    assert "is not the table that the model was converted with" in load(repo, node)


def test_large_tables_that_differ_in_one_row_are_told_apart(engine_of, load, checkpoint, tmp_path):
    vectors = np.random.default_rng(0).normal(0, 0.2, (600_001, 4))
    for name in "today", "tomorrow":
        vectors[1500] += 1
        write_table(checkpoint / TABLE, np.arange(len(vectors)), vectors)
        convert(checkpoint, tmp_path / name)
    entries = [json.loads((tmp_path / name / "ps.json").read_text())["models"][0] for name in ("today", "tomorrow")]
    assert len({entry["table_identities"][0].split(":")[1] for entry in entries}) == 1
    node = engine_of(tmp_path / "today")
    assert load(tmp_path / "today", node) == vectors[:30].astype("<f4").tobytes()
    assert "is for other tables than this engine was built for" in load(tmp_path / "tomorrow", node)


@pytest.mark.parametrize("released", [False, True])
def test_another_models_rows_in_redis_are_refused(released, engine_of, load, tmp_path):
    with unused_address() as address:
        staging, production = two_repositories(tmp_path, redis=address)
        for repository in (staging, production) if released else ():
            as_first_released(repository)
        node = engine_of(staging)
        assert isinstance(load(staging, node, HPS_TABLES_FROM_FILES="1"), bytes)
        assert "is for other tables than this engine was built for" in load(production, node)
        for rearrange in rearranging.copied, rearranging.copied_over:
            with pytest.raises(migrate.InputError, match=r"no entry for 'canary-v1'|lists other tables"):
                migrate.predict(production, requests(), name=rearrange(staging, production))

"""What `convert` writes, given to the store and to a real ONNX parser."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import migrate
from migrate.graph.fusion import fused
from migrate.graph.plugin_nodes import set_table_identities
from migrate.graph.pooled_nodes import pooled_calls
from migrate.tables.scan import ScanningLookup
from migrate.tables.table import open_folder
from tests.plugin.tools import run, without_address_randomisation
from tests.support.cases import CASE_NAMES, Case
from tests.support.converting import TABLE, convert
from tests.support.environment import require, shared

pytestmark = pytest.mark.xdist_group("plugin")

PARSE = """
import resource, sys, tensorrt_rtx as trt
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
trt.get_plugin_registry().load_library(sys.argv[1])
logger = trt.Logger(trt.Logger.ERROR)
builder = trt.Builder(logger)
network = builder.create_network(0)
trt.OnnxParser(network, logger).parse_from_file(sys.argv[2])
"""


def store_lookup(build, ps_json, model, table_id, keys, folder):
    keys.astype("<i8").tofile(folder / "asked")
    command = [build / "tests/host_lookup", ps_json, model, str(table_id), folder / "asked"]
    result = subprocess.run([*without_address_randomisation(), *command], capture_output=True, cwd=folder)
    assert result.returncode == 0, result.stderr.decode()
    return np.frombuffer(result.stdout, np.uint32).reshape(len(keys), -1)


def without_other_lookups(model, kept):
    """The model as far as one HPS_TRT node, with whatever computes its keys."""
    nodes, needed = [], set(kept.output)
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            nodes.insert(0, node)
            needed.update(node.input)
    output = onnx.helper.make_tensor_value_info(kept.output[0], onnx.TensorProto.FLOAT, None)
    graph = onnx.helper.make_graph(nodes, "lookup", model.graph.input, [output], model.graph.initializer)
    return onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


def assert_same_rows(build, ps_json, folder, tables_root):
    """Asks for every stored key, its neighbour and the extremes, in each table that ps.json lists."""
    (entry,) = json.loads(ps_json.read_text())["models"]
    assert entry["sparse_files"]
    for table_id, path in enumerate(entry["sparse_files"]):
        stored = np.fromfile(tables_root / path / "key", "<i8")
        keys = np.concatenate([stored[::-1], stored + 1, [0, -1, -(2**63), 2**63 - 1]])
        width, default = (
            entry[key][table_id] for key in ("embedding_vecsize_per_table", "default_value_for_each_table")
        )
        expected = ScanningLookup(open_folder(tables_root / path, width)).lookup(keys, default)
        found = store_lookup(build, ps_json, entry["model"], table_id, keys, folder)
        np.testing.assert_array_equal(found, expected.view(np.uint32))


@pytest.mark.parametrize("name", ["hps-trt-dlrm-int32.json", "hps-two-tables-int64.json"])
def test_nvidias_own_ps_json_finds_tables_in_the_working_directory(sanitized_build, tmp_path, name):
    ps_json = shared("corpus", "ps", name)
    (entry,) = json.loads(ps_json.read_text())["models"]
    random = np.random.default_rng(0)
    for path, width in zip(entry["sparse_files"], entry["embedding_vecsize_per_table"], strict=True):
        (tmp_path / path).mkdir()
        # Some keys repeat, and some floats are NaNs or subnormal.
        random.integers(0, 3000, 1000).astype("<i8").tofile(tmp_path / path / "key")
        (tmp_path / path / "emb_vector").write_bytes(random.bytes(1000 * width * 4))
    assert_same_rows(sanitized_build, ps_json, tmp_path, tmp_path)


@pytest.mark.parametrize("name", CASE_NAMES)
def test_the_stores_rows_are_pythons(sanitized_build, tmp_path, name):
    repository = Case(name).convert(tmp_path / "repo", "--gpu-cache", "0.5")
    assert_same_rows(sanitized_build, repository / "ps.json", tmp_path, repository)


@pytest.mark.parametrize(("on_demand", "words"), [("", "7 on GPU 0 and 23 in pinned"), ("1", "as they are asked for")])
def test_the_store_keeps_to_a_budget(sanitized_build, checkpoint, repo, tmp_path, monkeypatch, on_demand, words):
    monkeypatch.setenv("HPS_ROWS_ON_DEMAND", on_demand)
    np.savez(tmp_path / "sample.npz", keys=[[3, 14, 27]])
    budget = 120 + 7 * (checkpoint / TABLE / "emb_vector").stat().st_size // 30
    convert(checkpoint, repo, gpu_memory=budget, hot_keys=tmp_path / "sample.npz")
    document = json.loads((repo / "ps.json").read_text())
    document["models"][0]["gpucacheper"] = 1
    (repo / "ps.json").write_text(json.dumps(document))
    assert_same_rows(sanitized_build, repo / "ps.json", tmp_path, repo)
    command = [sanitized_build / "tests/host_lookup", repo / "ps.json", "m-v1", 0, repo / "m/1/hot_keys/0"]
    assert words in run(*without_address_randomisation(), *command).stderr


def test_a_referenced_table_loads_until_it_changes(sanitized_build, tmp_path):
    checkpoint = shutil.copytree(Case("dlrm").checkpoint, tmp_path / "checkpoint")
    repository = tmp_path / "repo"
    migrate.convert(checkpoint, repository, name="m", engine="skip", tables="reference")
    assert_same_rows(sanitized_build, repository / "ps.json", tmp_path, repository)

    (vectors,) = checkpoint.glob("*/emb_vector")
    os.utime(vectors, ns=(0, vectors.stat().st_mtime_ns + 10**9))
    with pytest.raises(AssertionError, match="The table has changed since conversion"):
        store_lookup(sanitized_build, repository / "ps.json", "m-v1", 0, np.int64([1]), tmp_path)


@pytest.mark.parametrize("name", ["dlrm", "wdl", "embedding-collection"])
def test_a_real_parser_hands_over_the_attributes(plugin_library, tmp_path, name):
    """TensorRT-RTX has no plugin layers, and aborts once it has a plugin, so each node gets a process."""
    require(importlib.util.find_spec("tensorrt_rtx"), "tensorrt-rtx is not installed")
    repository = Case(name).convert(tmp_path / "repo", "--serve-root", "/srv/my modèles")
    widths = json.loads((repository / "ps.json").read_text())["models"][0]["embedding_vecsize_per_table"]
    model = onnx.load(repository / "m/1/model.onnx")
    table_ids = set()
    for node in [node for node in model.graph.node if node.op_type == "HPS_TRT"]:
        (table_id,) = [attribute.i for attribute in node.attribute if attribute.name == "table_id"]
        table_ids.add(table_id)
        onnx.save(without_other_lookups(model, node), tmp_path / "one.onnx")
        result = run(sys.executable, "-c", PARSE, plugin_library, tmp_path / "one.onnx")
        assert (
            f"table {table_id} of m-v1: vectors of {widths[table_id]} floats, "
            "to be loaded through /srv/my modèles/ps.json when"
        ) in result.stderr
    assert table_ids == set(range(len(widths)))

    set_table_identities(last := without_other_lookups(model, node), [f"digest:{n}" for n in range(len(widths))])
    onnx.save(last, tmp_path / "one.onnx")
    assert (
        f"if it is digest:{table_id}" in run(sys.executable, "-c", PARSE, plugin_library, tmp_path / "one.onnx").stderr
    )


@pytest.mark.parametrize("name", ["dlrm-multihot-mean", "embedding-collection"])
def test_a_real_parser_hands_over_a_plan(plugin_library, tmp_path, name):
    require(importlib.util.find_spec("tensorrt_rtx"), "tensorrt-rtx is not installed")
    model = fused(onnx.load(Case(name).convert(tmp_path / "repo") / "m/1/model.onnx"))
    onnx.save(model, tmp_path / "fused.onnx")
    (call,) = pooled_calls(model)
    result = run(sys.executable, "-c", PARSE, plugin_library, tmp_path / "fused.onnx")
    assert f"pooled lookups of m-v1: {len(call.parts)} in all" in result.stderr

"""The acceptance cases: other people's models, as PyTorch and tf2onnx export them."""

import json
from contextlib import closing
from math import prod

import numpy as np
import onnx
import pytest

import migrate
from migrate.triton.client import Connection
from tests.support.cases import assert_same, cli
from tests.support.converting import load_onnx, op_types
from tests.support.environment import SHARED, shared
from tests.support.triton import serving

NAMES = sorted(path.parent.name for path in SHARED.glob("onnx-cases/*/case.json")) or ["absent"]
ON_TRITON = ["keras3_mask_zero", "nvidia_tf_after", "rechub_din_ts", "fixed_batch_ts", "torchrec_dlrm_kjt_dynamo"]


def convert(name, repo, monkeypatch, *more):
    monkeypatch.chdir(folder := shared("onnx-cases", name))
    case = json.loads((folder / "case.json").read_text())
    words = "convert", "model.onnx", "-o", repo, "--engine", "skip", *case["options"], *more
    return case["result"], cli(*words)


def check(name, outputs):
    assert_same(outputs, dict(np.load(shared("onnx-cases", name, "expected.npz"))))


@pytest.mark.parametrize("lookup", ["hps", "embedded"])
@pytest.mark.parametrize("name", NAMES)
def test_case(name, lookup, repo, monkeypatch):
    wanted, result = convert(name, repo, monkeypatch, "--name", "m", "--lookup", lookup)
    if wanted == "refuse" or (wanted == "either" and result.exit_code):
        nodes = onnx.load("model.onnx").graph.node
        assert (result.exit_code, repo.exists()) == (2, False)
        assert "Export" in result.stderr
        assert any(repr(node.name) in result.stderr for node in nodes)
        return
    assert result.exit_code == 0, result.output
    check(name, migrate.predict(repo, "inputs.npz").outputs)
    assert migrate.build(repo, runtime="rtx").engine_bytes
    assert ("HPS_TRT" in op_types(repo)) == (lookup == "hps")
    if lookup == "hps":
        graph = load_onnx(repo).graph
        gathered = {node.input[0] for node in graph.node if node.op_type.startswith("Gather")}
        assert all(4 * prod(each.dims) < 4000 for each in graph.initializer if each.name in gathered)


def test_cases_on_triton(repo, monkeypatch):
    for name in ON_TRITON:
        assert convert(name, repo, monkeypatch, "--name", name, "--backend", "cpu")[1].exit_code == 0
    with serving(repo) as server:
        for name in ON_TRITON:
            request = dict(np.load(shared("onnx-cases", name, "inputs.npz")))
            for url in server.http_url, server.grpc_url:
                with closing(Connection(url)) as connection:
                    check(name, connection.infer(name, request, ["output"]))

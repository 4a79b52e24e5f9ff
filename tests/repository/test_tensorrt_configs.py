"""The tensorrt configs, before Triton's own validation and beside the network as TensorRT-RTX parses it.

This Triton has no tensorrt backend and no GPU. So a Python backend that answers zeros takes that name, and the
instances move to the CPU. That shows that Triton accepts a config and its warm-up, and nothing about engines.
"""

import shutil
from contextlib import closing
from pathlib import Path

import onnx
import pytest

from migrate.engine.builder import optimization_profile, parse_network
from migrate.engine.toolkit import import_rtx
from migrate.graph.plugin_nodes import plugin_calls, with_stand_ins
from migrate.repository.versions import open_version
from migrate.triton.client import Connection
from migrate.triton.config import pb, read_config, write_config
from migrate.triton.launcher import find_launcher
from migrate.triton.process import TritonProcess, free_ports
from tests.support.cases import CASE_NAMES, Case
from tests.support.triton import require_triton

VARIANTS = {name: (name, []) for name in CASE_NAMES} | {
    "merlin": ("dlrm", ["--plugin", "merlin", "--lookup", "hps", "--gpus", "0,1"]),
    "graphs": ("dlrm", ["--cuda-graphs", "--precision", "tf32", "--rows", "int8"]),
    "embedded": ("wdl", ["--lookup", "embedded", "--precision", "fp16", "--max-batch-size", "1"]),
}
ZEROS_BACKEND = """
import json
import numpy as np
import triton_python_backend_utils as triton

class TritonPythonModel:
    def initialize(self, args):
        self.outputs = json.loads(args["model_config"])["output"]

    def execute(self, requests):
        rows = [request.inputs()[0].shape()[0] for request in requests]
        zeros = [[triton.Tensor(o["name"], np.zeros((n, o["dims"][-1]), "f4")) for o in self.outputs] for n in rows]
        return [triton.InferenceResponse(tensors) for tensors in zeros]
"""


@pytest.mark.parametrize("variant", VARIANTS)
def test_config_matches_the_parsed_network(variant, repo, tmp_path):
    case, options = VARIANTS[variant]
    Case(case).convert(repo, *options)
    config, path, rtx = read_config(repo / "m/config.pbtxt"), repo / "m/1/model.onnx", import_rtx()
    model = onnx.load(path, load_external_data=False)
    if plugin_calls(model):
        onnx.save(with_stand_ins(model), path := tmp_path / "cut.onnx")
    parsed = parse_network(rtx, path)
    network, types = parsed.network, {rtx.float32: pb.TYPE_FP32, rtx.int32: pb.TYPE_INT32, rtx.int64: pb.TYPE_INT64}

    tensors = [*map(network.get_input, range(network.num_inputs)), *map(network.get_output, range(network.num_outputs))]
    found = {t.name: (types[t.dtype], list(t.shape)) for t in tensors}
    batch = [-1] if config.max_batch_size else []
    assert {t.name: (t.data_type, [*batch, *t.dims]) for t in (*config.input, *config.output)} == found
    profile = optimization_profile(parsed, open_version(repo).manifest.profile)
    for tensor in config.input:
        least, _, most = profile.get_shape(tensor.name)
        assert (least[0], most[0]) == (1, config.max_batch_size or config.model_warmup[-1].inputs[tensor.name].dims[0])


def test_triton_loads_and_warms_up_every_config(repo, tmp_path):
    require_triton()
    launcher = find_launcher(tmp_path)
    if not launcher.python_only:
        pytest.skip("is for the `triton` extra's server")
    library = tmp_path / "backends/python/libtriton_python.so"  # For other backends, Triton refuses a link to it.
    Path(shutil.copy(library, tmp_path / "copy")).replace(library)
    (tmp_path / "backends/tensorrt").mkdir()
    (tmp_path / "backends/tensorrt/model.py").write_text(ZEROS_BACKEND)
    repo.mkdir()
    for name, (case, options) in VARIANTS.items():
        folder = (Case(case).convert(tmp_path / name, *options, name=name) / name).rename(repo / name)
        config = read_config(folder / "config.pbtxt")
        config.instance_group[0].kind = pb.ModelInstanceGroup.KIND_CPU
        config.instance_group[0].ClearField("gpus")
        write_config(folder / "config.pbtxt", config)

    ports = free_ports("127.0.0.1", 0, 0, 0)
    process = TritonProcess(launcher, repo, ports, tmp_path / "log")
    try:
        process.wait_until_ready(120)
        with closing(Connection(f"http://127.0.0.1:{ports.http}")) as connection:
            for name in VARIANTS:
                loaded = connection.call("get_model_config", name)
                assert loaded["platform"] == "tensorrt_plan"
                assert ("dynamic_batching" in loaded) == (name != "din")
    finally:
        process.stop(gently=False)

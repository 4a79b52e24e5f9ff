"""--backend onnxruntime.

This Triton has no such backend. So a Python one takes that name, and opens model.onnx with ONNX Runtime alone, as the
real one does. That shows that Triton accepts the config and that the folder is all it takes, and nothing about the
real backend's own code.
"""

import os
import shlex
import shutil
from pathlib import Path

import onnxruntime
import pytest

import migrate
from migrate.triton.config import pb, read_config, write_config
from migrate.triton.launcher import find_launcher
from tests.sources.onnx import models
from tests.support import graphs
from tests.support.cases import Case, assert_same
from tests.support.checkpoints import write_checkpoint
from tests.support.converting import answers, convert, refusal, requests
from tests.support.triton import require_triton, serving

STOCK = {"backend": "onnxruntime", "lookup": "embedded"}
FLAGS = "--backend", "onnxruntime", "--lookup", "embedded"
TYPES = {"tensor(float)": pb.TYPE_FP32, "tensor(int64)": pb.TYPE_INT64, "tensor(int32)": pb.TYPE_INT32}
BACKEND = """
import sys
sys.modules["migrate"] = None
import onnxruntime
import triton_python_backend_utils as triton

class TritonPythonModel:
    def initialize(self, args):
        self.session = onnxruntime.InferenceSession("{model_repository}/{model_version}/model.onnx".format(**args))

    def execute(self, requests):
        names = [each.name for each in self.session.get_outputs()]
        runs = [self.session.run(names, {t.name(): t.as_numpy() for t in request.inputs()}) for request in requests]
        return [triton.InferenceResponse(list(map(triton.Tensor, names, arrays))) for arrays in runs]
"""


def check_as_the_backend_would(folder, request, expected):
    """It holds the config's tensors against the session's, and an output's sizes must be just the same."""
    config, session = read_config(folder / "config.pbtxt"), onnxruntime.InferenceSession(folder / "1/model.onnx")
    assert (config.platform, config.backend) == ("onnxruntime_onnx", "onnxruntime")
    batch = [-1] if config.max_batch_size else []
    for declared, found in (config.input, session.get_inputs()), (config.output, session.get_outputs()):
        assert {each.name: (each.data_type, [*batch, *each.dims]) for each in declared} == {
            each.name: (TYPES[each.type], [size if isinstance(size, int) else -1 for size in each.shape])
            for each in found
        }
    assert_same(dict(zip(expected, session.run(list(expected), request), strict=True)), expected)


@pytest.mark.parametrize("name", ["din", "two-tasks", "dlrm-multihot-mean"])
def test_a_checkpoints_config_suits_its_session(name, repo):
    check_as_the_backend_would(Case(name).convert(repo, *FLAGS) / "m", Case(name).inputs, Case(name).expected)


def test_an_exports_config_suits_its_session(repo):
    path, request, score = models.exported("mean_script")
    models.convert(path, repo, max_bag_size=12, **STOCK)
    check_as_the_backend_would(repo / "m", request, {"score": score})


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """A `tritonserver` on PATH, which has the backend."""
    require_triton()
    launcher = find_launcher(home := tmp_path / "triton")
    if not launcher.python_only:
        return
    library = home / "backends/python/libtriton_python.so"  # For other backends, Triton refuses a link to it.
    Path(shutil.copy(library, home / "copy")).replace(library)
    (home / "backends/onnxruntime").mkdir()
    (home / "backends/onnxruntime/model.py").write_text(BACKEND)
    command = ["env", *(f"{name}={value}" for name, value in launcher.environment.items()), *launcher.command]
    (home / "tritonserver").write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    (home / "tritonserver").chmod(0o755)
    monkeypatch.setenv("PATH", f"{home}{os.pathsep}{os.environ['PATH']}")


def test_it_is_served_updated_and_rolled_back(stand_in, checkpoint, repo, tmp_path):
    retrained = write_checkpoint(tmp_path / "retrained", graphs.dlrm(), seed=1)
    assert convert(checkpoint, repo, **STOCK).models[0].servable
    assert not (repo / "ps.json").exists() and not (repo / "m/1/model.py").exists()
    with serving(repo) as server:
        chosen = {"name": "m", "url": server.http_url}
        assert migrate.update(repo, retrained, **chosen).served_version == 2
        assert_same(migrate.predict(repo, requests(), **chosen).outputs, answers(retrained, requests()))
        assert migrate.rollback(repo, **chosen).served_version == 1
        assert migrate.verify(repo, **chosen).passed
        assert migrate.doctor(repo, url=server.http_url).passed


def test_what_cannot_apply_is_refused(checkpoint, repo, tmp_path):
    words = "convert", checkpoint, "-o", repo
    assert "add --lookup embedded" in refusal(*words, "--backend", "onnxruntime")
    assert "--backend onnxruntime uses no GPU" in refusal(*words, *FLAGS, "--cuda-graphs")
    assert "--backend onnxruntime has no engine" in refusal(*words, *FLAGS, "--engine", "required")
    convert(checkpoint, repo, **STOCK)
    assert "--backend onnxruntime, which needs no engine" in refusal("build", repo)
    require_triton()
    if find_launcher(tmp_path).python_only:
        with pytest.raises(migrate.MachineError, match="which the `triton` extra's server lacks"):
            serving(repo)


def test_doctor_sees_that_the_backend_would_merge_requests(repo):
    config = read_config(path := Case("din").convert(repo, *FLAGS) / "m/config.pbtxt")
    assert migrate.doctor(repo).passed
    config.max_batch_size = 8
    write_config(path, config)
    assert "batching-changes-scores" in [finding.rule for finding in migrate.doctor(repo).findings]

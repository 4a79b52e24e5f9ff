import importlib.util
from pathlib import Path

import numpy as np
import pytest

import migrate
from migrate.engine import trtexec
from migrate.engine.builder import build_engine, configure, optimization_profile, parse_network
from migrate.engine.toolkit import Toolkit, banner_version, find_trtexec, import_rtx
from migrate.repository.interface import ROWS, Extent, TensorSpec, shape_profile
from tests.support.cases import cli
from tests.support.converting import convert, refusal

SPECS = [TensorSpec.of("dense", "float32", ROWS, 3), TensorSpec.of("keys", "int64", ROWS, 3)]
UP_TO_8, UP_TO_1000 = shape_profile(SPECS, {}, 8), shape_profile(SPECS, {}, 1000)

no_tensorrt = pytest.mark.skipif(
    bool(importlib.util.find_spec("tensorrt") or find_trtexec()), reason="is about machines without TensorRT"
)


@pytest.fixture
def whole_onnx(checkpoint, repo):
    convert(checkpoint, repo, lookup="embedded")
    return repo / "m/1/model.onnx"


def test_profile_runs_from_one_row_to_the_maximum_with_tf32_off(whole_onnx):
    rtx = import_rtx()
    parsed = parse_network(rtx, whole_onnx)
    config = configure(rtx, parsed, UP_TO_1000, precision="fp32")
    assert config.num_optimization_profiles == 1
    assert not hasattr(rtx.BuilderFlag, "TF32") or not config.get_flag(rtx.BuilderFlag.TF32)
    profile = optimization_profile(parsed, UP_TO_1000)
    for name in "dense", "keys":
        assert [tuple(shape) for shape in profile.get_shape(name)] == [(1, 3), (1000, 3), (1000, 3)]


def test_tf32_is_left_on_when_asked_for(checkpoint, repo):
    convert(checkpoint, repo, lookup="embedded", precision="tf32")
    rtx = import_rtx()
    config = configure(rtx, parse_network(rtx, repo / "m/1/model.onnx"), UP_TO_8, precision="tf32")
    assert config.get_flag(rtx.BuilderFlag.TF32)
    assert migrate.build(repo, runtime="rtx").engine_bytes


def test_parser_errors_are_shown(checkpoint, repo):
    convert(checkpoint, repo)
    with pytest.raises(migrate.MachineError, match=r"(?s)could not parse.*Plugin not found"):
        build_engine(import_rtx(), repo / "m/1/model.onnx", None, UP_TO_8, precision="fp32")


@pytest.mark.filterwarnings("ignore:.*Timing cache")
def test_a_damaged_timing_cache_does_not_stop_a_build(whole_onnx, tmp_path):
    cache = tmp_path / "timing.cache"
    cache.write_bytes(b"not a cache")
    assert build_engine(import_rtx(), whole_onnx, None, UP_TO_8, precision="fp32", timing_cache=cache) > 1000


def test_a_changed_onnx_is_not_built(whole_onnx, repo):
    whole_onnx.write_bytes(whole_onnx.read_bytes()[:-1])
    assert "changed since it was verified" in refusal("build", repo, "--runtime", "rtx", status=1)


@no_tensorrt
def test_auto_prints_the_command_that_builds_the_engine(checkpoint, tmp_path):
    result = cli("convert", checkpoint, "-o", tmp_path / "my repo")
    assert result.exit_code == 0
    assert "Next, build the TensorRT engine" in result.stdout
    assert "not installed" not in result.stdout
    assert f"hps-migrate build '{tmp_path}/my repo'" in result.stdout


@no_tensorrt
def test_required_fails_and_writes_nothing(checkpoint, repo, tmp_path):
    assert "TensorRT is not installed" in refusal("convert", checkpoint, "-o", repo, "--engine", "required", status=1)
    assert list(tmp_path.iterdir()) == [checkpoint]


@no_tensorrt
def test_build_and_the_gpu_device_say_what_is_missing(checkpoint, repo):
    convert(checkpoint, repo)
    assert "TensorRT is not installed" in refusal("build", repo, status=1)
    assert "not a file" in refusal("build", repo, "--plugin-library", repo / "absent.so")
    assert "hps-migrate build" in refusal("verify", repo, "--device", "gpu")
    assert not list(repo.rglob("model.plan"))


@pytest.mark.parametrize(("banner", "version"), [("v8601", "8.6.1"), ("v100300", "10.3.0"), ("v101601", "10.16.1")])
def test_trtexec_banner(banner, version):
    assert banner_version(f"&&&& RUNNING TensorRT.trtexec [TensorRT {banner}] [b11] # trtexec --help") == version


def test_trtexec_arguments():
    def arguments(version, widths, precision="fp32"):
        profile = shape_profile([TensorSpec.of(name, "int64", ROWS, n) for name, n in widths.items()], {}, 512)
        return trtexec.build_arguments(Toolkit(version), Path("m.onnx"), Path("m.plan"), profile, precision=precision)

    assert arguments("10.16.1", {"dense": 13, "a:b": 26}) == [
        "--onnx=m.onnx",
        "--saveEngine=m.plan",
        "--minShapes='dense':1x13,'a:b':1x26",
        "--optShapes='dense':512x13,'a:b':512x26",
        "--maxShapes='dense':512x13,'a:b':512x26",
        "--stronglyTyped",
        "--noTF32",
        "--skipInference",
    ]
    assert "--noTF32" not in arguments("10.16.1", {"dense": 1}, precision="tf32")
    assert "--stronglyTyped" not in arguments("8.6.1", {"dense": 1})
    with pytest.raises(migrate.MachineError, match="float32"):
        arguments("8.6.1", {"dense": 1}, precision="fp16")
    with pytest.raises(migrate.InputError, match="comma"):
        arguments("10.0.1", {"a,b": 1})


def test_trtexec_takes_shapes_of_any_rank():
    shapes = {"ids": (ROWS,), "cube": (ROWS, 2, "length"), "keys": ("nnz",), "offsets": ("bags",)}
    specs = [TensorSpec.of(name, "int64", *shape) for name, shape in shapes.items()]
    extents = {
        "length": Extent(extra=50, least=1),
        "nnz": Extent(per_row=8, least=0),
        "bags": Extent(per_row=1, extra=1),
    }
    files = Toolkit("10.16.1"), Path("m.onnx"), Path("m.plan")
    arguments = trtexec.build_arguments(*files, shape_profile(specs, extents, 300), precision="fp32")
    assert "--minShapes='ids':1,'cube':1x2x1,'keys':0,'offsets':2" in arguments
    assert "--maxShapes='ids':300,'cube':300x2x50,'keys':2400,'offsets':301" in arguments
    assert not any("Shapes" in word for word in trtexec.build_arguments(*files, {}, precision="fp32"))


@pytest.mark.parametrize(("version", "turned_off"), [("8.6.1", False), ("10.16.1", False), ("11.0.0", True)])
def test_cuda_graphs_are_turned_off_only_where_trtexec_has_the_flag(version, turned_off, tmp_path):
    arguments = trtexec.run_arguments(Toolkit(version), Path("m.plan"), {"keys": np.ones((2, 3))}, tmp_path)
    assert ("--noCudaGraph" in arguments) == turned_off


def test_a_failure_of_trtexec_starts_with_the_plugins_line():
    lines = ["[I] Loading[HPS_TRT] error: table 0 of m-v1: No such file", *(f"[E] Error {n}" for n in range(30))]
    with pytest.raises(migrate.MachineError, match=r"(?s)failed:\n  \[HPS_TRT\] error: table 0.*Error 29"):
        trtexec.run(Toolkit("11.0.0", trtexec="sh"), ["-c", 'echo "$0"; exit 1', "\n".join(lines)], 0, None, {})


def test_trtexec_outputs_are_read(tmp_path):
    (tmp_path / "outputs.json").write_text('[{"name": "label", "dimensions": "2x1", "values": [0.25, 1e-05]}]')
    np.testing.assert_array_equal(
        trtexec.read_outputs(tmp_path, [TensorSpec.of("label", "float32", ROWS, 1)])["label"],
        np.float32([[0.25], [1e-5]]),
    )

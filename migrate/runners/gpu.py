"""Runs a TensorRT engine."""

import tempfile
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import numpy as np

from migrate.common.arrays import Tensors, row_count
from migrate.common.environment import variable_set
from migrate.engine import trtexec
from migrate.engine.toolkit import Toolkit, cuda, cuda_runtime, find_gpu, find_toolkit, load_plugin, logger
from migrate.errors import InputError, MachineError
from migrate.repository.versions import PLAN_FILE, PS_FILE, Version
from migrate.runners.base import Runner
from migrate.tables.redis.files import check_needed_files

PS_OVERRIDE = "HPS_PS_CONFIG"


def open_published_engine(version: Version) -> Runner:
    manifest, plan = version.manifest, version.folder / PLAN_FILE
    if manifest.engine is None or not plan.is_file():
        raise InputError(f"{version} has no engine. Run hps-migrate build on the GPU host first.")
    toolkit = find_toolkit()
    find_gpu(manifest.options.gpus[0])
    if toolkit.version != manifest.engine.tensorrt:
        raise MachineError(
            f"{plan} was built by TensorRT {manifest.engine.tensorrt}, and this machine has {toolkit.version}. "
            "Run hps-migrate build again."
        )
    return open_engine(toolkit, version, plan, version.plugin_library)


def open_engine(toolkit: Toolkit, version: Version, plan: Path, plugin: Path | None) -> Runner:
    check_needed_files(version)
    return (EngineRunner if toolkit.bindings else TrtexecRunner)(toolkit, version, plan, plugin)


class EngineRunner:
    description = "the engine on the GPU"

    def __init__(self, toolkit: Toolkit, version: Version, plan: Path, plugin: Path | None) -> None:
        trt, manifest = toolkit.bindings, version.manifest
        self._version, self._log, self._cudart = version, logger(trt), cuda_runtime()
        cuda(self._cudart.cudaSetDevice(manifest.options.gpus[0]))
        if plugin:
            load_plugin(trt, plugin)
        with ExitStack() as resources:
            resources.enter_context(_ps_config_of(version))
            self._runtime = trt.Runtime(self._log)
            self._engine = self._runtime.deserialize_cuda_engine(plan.read_bytes())
            self._context = None if self._engine is None else self._engine.create_execution_context()
            if self._context is None:
                raise MachineError(f"TensorRT could not load {plan}:{self._log.take_errors()}")
            self._stream = cuda(self._cudart.cudaStreamCreate())
            resources.callback(self._cudart.cudaStreamDestroy, self._stream)
            self._buffers = {}
            for spec in (*manifest.inputs, *manifest.outputs):
                size = manifest.options.max_batch_size * spec.width * np.dtype(spec.dtype).itemsize
                self._buffers[spec.name] = cuda(self._cudart.cudaMalloc(size))
                resources.callback(self._cudart.cudaFree, self._buffers[spec.name])
                self._context.set_tensor_address(spec.name, int(self._buffers[spec.name]))
            self._resources = resources.pop_all()

    def predict(self, inputs: Tensors) -> Tensors:
        copy, kinds, context, stream = (
            self._cudart.cudaMemcpyAsync,
            self._cudart.cudaMemcpyKind,
            self._context,
            self._stream,
        )
        assert context is not None
        inputs = {name: np.ascontiguousarray(array) for name, array in inputs.items()}
        for name, array in inputs.items():
            if not context.set_input_shape(name, array.shape):
                raise MachineError(f"The engine refused {name!r} {list(array.shape)}:{self._log.take_errors()}")
            cuda(copy(self._buffers[name], array.ctypes.data, array.nbytes, kinds.cudaMemcpyHostToDevice, stream))
        if not context.execute_async_v3(int(stream)):
            raise MachineError(f"The engine failed:{self._log.take_errors()}")
        specs = self._version.manifest.outputs
        outputs = {spec.name: np.empty((row_count(inputs), spec.width), np.float32) for spec in specs}
        for name, array in outputs.items():
            cuda(copy(array.ctypes.data, self._buffers[name], array.nbytes, kinds.cudaMemcpyDeviceToHost, stream))
        cuda(self._cudart.cudaStreamSynchronize(stream))
        return outputs

    def close(self) -> None:
        self._context = self._engine = self._runtime = None
        self._resources.close()


class TrtexecRunner:
    description = "the engine on the GPU, through trtexec"

    def __init__(self, toolkit: Toolkit, version: Version, plan: Path, plugin: Path | None) -> None:
        self._toolkit, self._version, self._plan, self._plugin = toolkit, version, plan, plugin

    def predict(self, inputs: Tensors) -> Tensors:
        with tempfile.TemporaryDirectory() as scratch, _ps_config_of(self._version):
            arguments = trtexec.run_arguments(self._plan, inputs, Path(scratch))
            trtexec.run(self._toolkit, arguments, self._version.manifest.options.gpus[0], self._plugin)
            return trtexec.read_outputs(Path(scratch))

    def close(self) -> None:
        pass


def _ps_config_of(version: Version) -> AbstractContextManager[None]:
    """The engine has the server's path baked in, which this process may not see."""
    return variable_set(PS_OVERRIDE, str(version.repository / PS_FILE))

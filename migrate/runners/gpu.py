"""Runs a TensorRT engine."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Lock

import numpy as np

from migrate.common.arrays import Tensors
from migrate.engine import trtexec
from migrate.engine.toolkit import Toolkit, cuda, cuda_runtime, find_gpu, find_toolkit, load_plugin, logger
from migrate.errors import InputError, MachineError
from migrate.repository.versions import PLAN_FILE, PS_FILE, Version
from migrate.runners.base import Runner
from migrate.tables.store import FILES_VARIABLE, TableStore

PS_OVERRIDE = "HPS_PS_CONFIG"
ON_DEMAND = "HPS_ROWS_ON_DEMAND"
_WORTH_LOADING_BYTES = 256_000_000
"""For a few requests, tables up to this size are loaded as a server loads them."""
_LOADING = Lock()


def open_published_engine(version: Version, store: TableStore) -> Runner:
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
    store.check_network(PLAN_FILE)
    return open_engine(toolkit, store, plan, version.plugin_library)


def open_engine(
    toolkit: Toolkit, store: TableStore, plan: Path, plugin: Path | None, *, briefly: bool = False
) -> Runner:
    """`briefly` says that it will answer only a few requests, as each run of trtexec does.

    Our plugin then reads just the rows that are asked for, and keeps a small share of large tables on the GPU.
    """
    if not store.version.target.embeds_tables:
        store.check_files()
    variables = _plugin_variables(store, briefly=briefly or not toolkit.bindings)
    return (EngineRunner if toolkit.bindings else TrtexecRunner)(toolkit, store.version, plan, plugin, variables)


class EngineRunner:
    description = "the engine on the GPU"

    def __init__(
        self, toolkit: Toolkit, version: Version, plan: Path, plugin: Path | None, variables: dict[str, str]
    ) -> None:
        trt, manifest = toolkit.bindings, version.manifest
        self._version, self._log, self._cudart = version, logger(trt), cuda_runtime()
        cuda(self._cudart.cudaSetDevice(manifest.options.gpus[0]))
        if plugin:
            load_plugin(trt, plugin)
        with _plugin_sees(variables), ExitStack() as resources:
            self._runtime = trt.Runtime(self._log)
            self._engine = self._runtime.deserialize_cuda_engine(plan.read_bytes())
            self._context = None if self._engine is None else self._engine.create_execution_context()
            if self._context is None:
                raise MachineError(f"TensorRT could not load {plan}:{self._log.take_errors()}")
            self._stream = cuda(self._cudart.cudaStreamCreate())
            resources.callback(self._cudart.cudaStreamDestroy, self._stream)
            self._buffers: dict[str, tuple[int, int]] = {}
            resources.callback(self._free_buffers)
            self._resources = resources.pop_all()

    def predict(self, inputs: Tensors) -> Tensors:
        copy, kinds = self._cudart.cudaMemcpyAsync, self._cudart.cudaMemcpyKind
        context, stream, manifest = self._context, self._stream, self._version.manifest
        assert context is not None
        # Each thread has a current device of its own, and another model may have changed this one's.
        cuda(self._cudart.cudaSetDevice(manifest.options.gpus[0]))
        inputs = {name: np.ascontiguousarray(array) for name, array in inputs.items()}
        for name, array in inputs.items():
            if not context.set_input_shape(name, array.shape):
                raise MachineError(f"The engine refused {name!r} {list(array.shape)}:{self._log.take_errors()}")
            address = self._buffer(name, array.nbytes)
            cuda(copy(address, array.ctypes.data, array.nbytes, kinds.cudaMemcpyHostToDevice, stream))
        outputs = {spec.name: np.empty(self._output_shape(spec.name), spec.dtype) for spec in manifest.outputs}
        addresses = {name: self._buffer(name, array.nbytes) for name, array in outputs.items()}
        if not context.execute_async_v3(int(stream)):
            raise MachineError(f"The engine failed:{self._log.take_errors()}")
        for name, array in outputs.items():
            cuda(copy(array.ctypes.data, addresses[name], array.nbytes, kinds.cudaMemcpyDeviceToHost, stream))
        cuda(self._cudart.cudaStreamSynchronize(stream))
        return outputs

    def close(self) -> None:
        self._context = self._engine = self._runtime = None
        self._resources.close()

    def _output_shape(self, name: str) -> tuple[int, ...]:
        """TensorRT gives -1 for a size that depends on the inputs' values, and no length where their shapes clash."""
        assert self._context is not None
        with suppress(ValueError):
            if -1 not in (shape := tuple(self._context.get_tensor_shape(name))):
                return shape
        raise MachineError(
            f"The engine can't tell the shape of {name!r} from the shapes of these inputs:{self._log.take_errors()}"
        )

    def _buffer(self, name: str, size: int) -> int:
        """The tensor's address on the device. It grows with the requests, and TensorRT wants one for no bytes too."""
        assert self._context is not None
        if name not in self._buffers or self._buffers[name][1] < size:
            if name in self._buffers:
                cuda(self._cudart.cudaFree(self._buffers.pop(name)[0]))
            self._buffers[name] = int(cuda(self._cudart.cudaMalloc(max(size, 1)))), size
            self._context.set_tensor_address(name, self._buffers[name][0])
        return self._buffers[name][0]

    def _free_buffers(self) -> None:
        for address, _ in self._buffers.values():
            self._cudart.cudaFree(address)


class TrtexecRunner:
    description = "the engine on the GPU, through trtexec"

    def __init__(
        self, toolkit: Toolkit, version: Version, plan: Path, plugin: Path | None, variables: dict[str, str]
    ) -> None:
        self._toolkit, self._manifest, self._plan, self._plugin = toolkit, version.manifest, plan, plugin
        self._variables = variables

    def predict(self, inputs: Tensors) -> Tensors:
        with tempfile.TemporaryDirectory() as scratch:
            arguments = trtexec.run_arguments(self._toolkit, self._plan, inputs, Path(scratch))
            device = self._manifest.options.gpus[0]
            trtexec.run(self._toolkit, arguments, device, self._plugin, self._variables)
            return trtexec.read_outputs(Path(scratch), self._manifest.outputs)

    def close(self) -> None:
        pass


def _plugin_variables(store: TableStore, *, briefly: bool) -> dict[str, str]:
    """The engine has the server's path baked in, which this process may not see."""
    return {
        PS_OVERRIDE: str(store.version.repository / PS_FILE),
        FILES_VARIABLE: "" if store.addresses else "1",
        ON_DEMAND: "1" if briefly and store.bytes > _WORTH_LOADING_BYTES else "",
    }


@contextmanager
def _plugin_sees(variables: dict[str, str]) -> Iterator[None]:
    """The plugin reads C's environment as a context is made. Other threads read os.environ, which stays."""
    with _LOADING, ExitStack() as undo:
        for name, value in variables.items():
            os.putenv(name, value)
            undo.callback(os.putenv, name, os.environ.get(name, ""))
        yield

"""Finds TensorRT and the GPU, and loads the plugin."""

import ctypes
import importlib
import importlib.util
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from migrate.errors import MachineError, install_extra

_IMAGE_TRTEXEC = "/usr/src/tensorrt/bin/trtexec"
_COMPUTE_CAPABILITY_ATTRIBUTES = (75, 76)
_OUT_OF_MEMORY = 2


class EngineUnavailableError(MachineError):
    """This machine lacks something that an engine needs."""


@dataclass(frozen=True)
class Toolkit:
    version: str
    bindings: Any = None
    """The tensorrt module, or None where `trtexec` stands in for it."""
    trtexec: str = ""

    @property
    def major(self) -> int:
        return int(self.version.split(".")[0])


@dataclass(frozen=True)
class Gpu:
    name: str
    compute_capability: str


class NotGpuHostError(EngineUnavailableError):
    """The machine has no TensorRT or no GPU, which is normal for one that only converts."""


@dataclass(frozen=True)
class GpuMemory:
    total: int
    free: int


def find_toolkit() -> Toolkit:
    """trtexec comes with the server's TensorRT, so it wins over Python bindings that bring another version."""
    problem, command = None, find_trtexec()
    if importlib.util.find_spec("tensorrt"):
        try:
            bindings = importlib.import_module("tensorrt")
            cuda_runtime()
            if command is None or command.version == release(bindings.__version__):
                return Toolkit(release(bindings.__version__), bindings)
        except (ImportError, OSError) as error:
            problem = f"TensorRT's Python bindings or cuda-python don't load ({error})"
    if command:
        return command
    raise (EngineUnavailableError if problem else NotGpuHostError)(
        f"{problem or 'TensorRT is not installed'}, and there is no trtexec. Run this inside the Triton image that "
        "will serve the model, or install the `tensorrt` extra with that image's TensorRT version."
    )


def installed_version() -> str | None:
    try:
        return find_toolkit().version
    except EngineUnavailableError:
        return None


def find_trtexec() -> Toolkit | None:
    if not (trtexec := shutil.which("trtexec") or shutil.which(_IMAGE_TRTEXEC)):
        return None
    try:
        output = subprocess.run([trtexec, "--help"], capture_output=True, text=True, errors="replace", timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return None
    version = banner_version(output.stdout + output.stderr)
    return Toolkit(version, trtexec=trtexec) if version else None


def banner_version(text: str) -> str | None:
    """trtexec prints 8.6.1 as v8601, and 10.16.1 as v101601."""
    if not (found := re.search(r"\[TensorRT v(\d+)\]", text)):
        return None
    number = int(found[1])
    major, rest = divmod(number, 10_000 if number >= 100_000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


def release(version: str) -> str:
    """Major, minor and patch, which is all that trtexec tells."""
    return ".".join(version.split(".")[:3])


def import_rtx() -> Any:
    try:
        return importlib.import_module("tensorrt_rtx")
    except ImportError as error:
        raise EngineUnavailableError(f"TensorRT-RTX is not installed. {install_extra('rtx')}") from error


def cuda_runtime() -> Any:
    try:
        return importlib.import_module("cuda.bindings.runtime")
    except ImportError:
        return importlib.import_module("cuda.cudart")  # Its name before cuda-python 12.6.


def cuda(result: tuple[Any, ...]) -> Any:
    """Check the status that cuda-python returns first, and give what follows it."""
    status, *values = result
    if int(status):
        raise MachineError(f"CUDA failed with {status.name}.")
    return values[0] if values else None


def _open_gpu(index: int) -> tuple[ctypes.CDLL, ctypes.c_int]:
    """The driver is asked directly, since an image that has only trtexec may lack cuda-python."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise NotGpuHostError("This machine has no NVIDIA driver, and an engine needs a GPU.") from None
    device = ctypes.c_int()
    if status := driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), index):
        raise EngineUnavailableError(f"This machine has no usable GPU {index} (CUDA error {status}).")
    return driver, device


def gpu_size(index: int) -> int | None:
    """All its memory, in bytes. Asking takes none of it."""
    with suppress(EngineUnavailableError):
        (driver, device), total = _open_gpu(index), ctypes.c_size_t()
        return None if driver.cuDeviceTotalMem_v2(ctypes.byref(total), device) else total.value
    return None


def gpu_memory(index: int) -> GpuMemory | None:
    """None where the driver doesn't say. It tells what is free only to a context, which itself takes some."""
    if (total := gpu_size(index)) is None:
        return None
    (driver, device), context, free = _open_gpu(index), ctypes.c_void_p(), ctypes.c_size_t()
    if status := driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device):
        return GpuMemory(total, 0) if status == _OUT_OF_MEMORY else None
    if not (status := driver.cuCtxPushCurrent_v2(context)):
        status = driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(ctypes.c_size_t()))
        driver.cuCtxPopCurrent_v2(ctypes.byref(context))
    driver.cuDevicePrimaryCtxRelease_v2(device)
    return None if status else GpuMemory(total, free.value)


def find_gpu(index: int) -> Gpu:
    (driver, device), name, number = _open_gpu(index), ctypes.create_string_buffer(256), ctypes.c_int()
    driver.cuDeviceGetName(name, len(name), device)
    capability = []
    for attribute in _COMPUTE_CAPABILITY_ATTRIBUTES:
        driver.cuDeviceGetAttribute(ctypes.byref(number), attribute, device)
        capability.append(str(number.value))
    return Gpu(name.value.decode(), ".".join(capability))


@cache
def logger(trt: Any) -> Any:
    """One for the whole process, as TensorRT requires. It keeps errors for our own messages."""

    class Logger(trt.ILogger):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.errors.append(message)

        def take_errors(self) -> str:
            errors, self.errors = self.errors, []
            return "".join(f"\n  {error}" for error in errors[-10:])

    return Logger()


def load_plugin(trt: Any, library: Path) -> None:
    from migrate.graph.plugin_nodes import OP_TYPE

    # As Triton does. The registry's own load_library fails on a library that registers itself.
    try:
        ctypes.CDLL(str(library))
    except OSError as error:
        raise MachineError(f"The plugin library doesn't load: {error}") from error
    registry = trt.get_plugin_registry()
    find_creator = getattr(registry, "get_creator", None) or registry.get_plugin_creator
    if find_creator(OP_TYPE, "1", "") is None:
        raise MachineError(
            f"{library} did not register {OP_TYPE} with TensorRT {trt.__version__}. "
            "Build it for this version with hps-migrate build-plugin."
        )

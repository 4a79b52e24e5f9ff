"""One build function for TensorRT 8.6, 10 and 11 and for TensorRT-RTX."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from migrate.common.files import replacing
from migrate.common.progress import Advance, progress
from migrate.engine.toolkit import logger
from migrate.errors import MachineError
from migrate.options import Precision
from migrate.repository.interface import Profile


@dataclass(frozen=True)
class ParsedNetwork:
    builder: Any
    network: Any
    parser: Any
    """Owns the weights, so it must outlive the build."""
    strongly_typed: bool


def timing_cache_path(label: str) -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser())
    return home / "hps-migrate" / f"timing-{label}.cache"


def parse_network(trt: Any, onnx_path: Path) -> ParsedNetwork:
    log, flags = logger(trt), trt.NetworkDefinitionCreationFlag
    try:
        builder = trt.Builder(log)
    except TypeError as error:  # How the bindings report a null builder.
        raise MachineError(f"TensorRT could not start its builder:{log.take_errors()}") from error
    # A flag's bit differs between versions, so it is taken by name.
    strongly_typed = hasattr(flags, "STRONGLY_TYPED")
    network = builder.create_network(1 << int(flags.STRONGLY_TYPED if strongly_typed else flags.EXPLICIT_BATCH))
    parser = trt.OnnxParser(network, log)
    if not parser.parse_from_file(str(onnx_path)):
        errors = "".join(f"\n  {parser.get_error(number)}" for number in range(parser.num_errors))
        logged = log.take_errors()
        raise MachineError(f"TensorRT could not parse {onnx_path}:{errors or logged}")
    return ParsedNetwork(builder, network, parser, strongly_typed)


def optimization_profile(parsed: ParsedNetwork, shapes: Profile) -> Any:
    profile = parsed.builder.create_optimization_profile()
    for tensor in map(parsed.network.get_input, range(parsed.network.num_inputs)):
        if tensor.is_shape_tensor:
            raise MachineError(
                f"The values of the input {tensor.name!r} decide the shape of a tensor, and the engine needs shapes "
                "that follow from those of the inputs. Export the model with padding and a mask there instead."
            )
        profile.set_shape(tensor.name, *shapes[tensor.name])
    return profile


def configure(trt: Any, parsed: ParsedNetwork, shapes: Profile, *, precision: Precision) -> Any:
    config = parsed.builder.create_builder_config()
    config.add_optimization_profile(optimization_profile(parsed, shapes))
    # TF32 is on by default and costs about 1e-3. What an fp16 graph leaves in float32 needs that accuracy too.
    if hasattr(trt.BuilderFlag, "TF32") and precision != "tf32":
        config.clear_flag(trt.BuilderFlag.TF32)
    if precision == "fp16" and not parsed.strongly_typed:
        _hold_to_declared_types(trt, parsed.network, config)
    return config


def build_engine(
    trt: Any,
    onnx_path: Path,
    target: Path | None,
    shapes: Profile,
    *,
    precision: Precision,
    timing_cache: Path | None = None,
) -> int:
    """Build, save to `target` if there is one, and return the engine's size in bytes."""
    parsed = parse_network(trt, onnx_path)
    config = configure(trt, parsed, shapes, precision=precision)
    with progress("Building the engine") as advance, _timing_cache(config, timing_cache):
        if hasattr(trt, "IProgressMonitor"):
            config.progress_monitor = monitor = _monitor(trt, advance)  # noqa: F841 (keeps it alive)
        engine = parsed.builder.build_serialized_network(parsed.network, config)
        if engine is None:
            raise MachineError(f"TensorRT could not build {onnx_path}:{logger(trt).take_errors()}")
    if target:
        target.write_bytes(engine)
    return int(engine.nbytes)


def _hold_to_declared_types(trt: Any, network: Any, config: Any) -> None:
    """TensorRT 8.6 needs its FP16 flag, which would otherwise let it lower any layer."""
    config.set_flag(trt.BuilderFlag.FP16)
    config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
    for layer in map(network.get_layer, range(network.num_layers)):
        tensors = [*map(layer.get_input, range(layer.num_inputs)), *map(layer.get_output, range(layer.num_outputs))]
        types = {tensor.dtype for tensor in tensors if tensor is not None}
        if layer.num_inputs and types == {trt.float32}:
            layer.precision = trt.float32
            layer.set_output_type(0, trt.float32)


@contextmanager
def _timing_cache(config: Any, path: Path | None) -> Iterator[None]:
    if path is None or not hasattr(config, "create_timing_cache"):
        yield
        return
    cache = None
    with suppress(OSError):
        cache = config.create_timing_cache(path.read_bytes())
    if cache is None or not config.set_timing_cache(cache, False):
        cache = config.create_timing_cache(b"")
        config.set_timing_cache(cache, False)
    yield
    with suppress(OSError):  # The cache only saves time.
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as temporary:
            temporary.write_bytes(config.get_timing_cache().serialize())


def _monitor(trt: Any, advance: Advance) -> Any:
    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)

        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            pass

        def step_complete(self, phase_name: str, step: int) -> bool:
            try:
                advance(1)
            except KeyboardInterrupt:
                return False
            return True

        def phase_finish(self, phase_name: str) -> None:
            pass

    return Monitor()

"""The config.pbtxt of a converted model."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from tritonclient.grpc import model_config_pb2 as pb

from migrate.common.arrays import Tensors
from migrate.errors import InputError
from migrate.repository.interface import TensorSpec
from migrate.repository.manifest import Manifest
from migrate.triton.config import ModelConfig, data_type
from migrate.triton.models import BACKEND_BY_PLATFORM

QUEUE_DELAY_MICROSECONDS = 100
_MOST_PADDED_ROWS = 256
WARMUP_FOLDER = "warmup"
_PLATFORMS = {backend: platform for platform, backend in BACKEND_BY_PLATFORM.items()}


def model_config(name: str, version: int, manifest: Manifest) -> ModelConfig:
    """With no warm-up yet."""
    options = manifest.options
    config = pb.ModelConfig(name=name, backend=options.target.triton_backend)
    config.platform = _PLATFORMS.get(config.backend, "")
    config.version_policy.specific.versions.append(version)
    if not options.target.has_engine:
        config.instance_group.add(count=options.instances, kind=pb.ModelInstanceGroup.KIND_CPU)
    else:
        config.instance_group.add(count=options.instances, kind=pb.ModelInstanceGroup.KIND_GPU, gpus=options.gpus)

    # The tensorrt backend turns dynamic batching on for any model with a max_batch_size, so a model that
    # mixes samples must have none, and spell its batch dimension out.
    batching = manifest.is_batched
    if batching:
        config.max_batch_size = options.max_batch_size
        config.dynamic_batching.max_queue_delay_microseconds = QUEUE_DELAY_MICROSECONDS
    for tensors, specs in (config.input, manifest.inputs), (config.output, manifest.outputs):
        for spec in specs:
            dims = spec.dims[1:] if batching else spec.dims
            tensors.add(name=spec.name, data_type=data_type(spec.dtype), dims=dims)
    if options.cuda_graphs:
        _add_cuda_graphs(config, manifest)
    return config


def check_cuda_graphs(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], *, mixes_samples: bool) -> None:
    if mixes_samples or any(len(spec.dims) < 2 or -1 in spec.dims[1:] for spec in (*inputs, *outputs)):
        raise InputError(
            "With --cuda-graphs, Triton pads each batch to the size of a captured one. That needs a model whose rows "
            "don't affect each other, and whose tensors are [rows, fixed sizes]. This one isn't: leave the option out."
        )


def _add_cuda_graphs(config: ModelConfig, manifest: Manifest) -> None:
    """By default Triton captures only one row and a full batch, which dynamic batching seldom makes.

    So each power of two serves the batches above the one before it. A large batch isn't padded: that would cost more
    than its launches do.
    """
    most, cuda = config.max_batch_size, config.optimization.cuda
    sizes = sorted({min(most, 1 << power) for power in range(_MOST_PADDED_ROWS.bit_length())})
    ranges = {size: below + 1 for below, size in pairwise([0, *sizes])}
    cuda.graphs = True
    for size, least in (ranges | {most: ranges.get(most, most)}).items():
        graph = cuda.graph_spec.add(batch_size=size)
        graph.graph_lower_bound.batch_size = least
        for spec in manifest.inputs:
            for shapes in graph.input, graph.graph_lower_bound.input:
                shapes[spec.name].dim.extend(spec.dims[1:])


def add_warmup(config: ModelConfig, manifest: Manifest, requests: list[Tensors], model_folder: Path) -> None:
    """Triton loads no model whose warm-up fails, so one that can't answer zeros gets its requests as files.

    Where it batches, Triton takes one row and repeats it.
    """
    batching = manifest.is_batched
    for request in requests:
        rows = manifest.rows_in(request)
        sample = config.model_warmup.add(name=f"batch_{rows}", batch_size=rows if batching else 1)
        for number, spec in enumerate(manifest.inputs):
            array = request[spec.name][0] if batching else request[spec.name]
            tensor = pb.ModelWarmup.Input(data_type=data_type(spec.dtype), dims=array.shape, zero_data=True)
            if np.any(array):
                tensor.input_data_file = f"{sample.name}_input_{number}"
                (model_folder / WARMUP_FOLDER).mkdir(exist_ok=True)
                array.tofile(model_folder / WARMUP_FOLDER / tensor.input_data_file)
            sample.inputs[spec.name].CopyFrom(tensor)


def warmup_files(model_folder: Path) -> list[Path]:
    """Those that `add_warmup` wrote. Triton looks for the user's own in the same folder."""
    return [path for path in model_folder.glob(f"{WARMUP_FOLDER}/*") if re.fullmatch(r"batch_\d+_input_\d+", path.name)]

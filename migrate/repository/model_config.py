"""The config.pbtxt of a converted model."""

from pathlib import Path

import numpy as np
from tritonclient.grpc import model_config_pb2 as pb

from migrate.common.arrays import Tensors
from migrate.repository.manifest import Manifest
from migrate.triton.config import ModelConfig, data_type

QUEUE_DELAY_MICROSECONDS = 100
_WARMUP_FOLDER = "warmup"


def model_config(name: str, version: int, manifest: Manifest) -> ModelConfig:
    """With no warm-up yet."""
    options = manifest.options
    config = pb.ModelConfig(name=name)
    config.version_policy.specific.versions.append(version)
    if not options.target.has_engine:
        config.backend = "python"
        config.instance_group.add(count=options.instances, kind=pb.ModelInstanceGroup.KIND_CPU)
    else:
        config.platform, config.backend = "tensorrt_plan", "tensorrt"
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
    return config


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
                (model_folder / _WARMUP_FOLDER).mkdir(exist_ok=True)
                array.tofile(model_folder / _WARMUP_FOLDER / tensor.input_data_file)
            sample.inputs[spec.name].CopyFrom(tensor)

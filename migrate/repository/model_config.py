"""The config.pbtxt of a converted model."""

from tritonclient.grpc import model_config_pb2 as pb

from migrate.repository.interface import ROWS
from migrate.repository.manifest import Manifest
from migrate.triton.config import ModelConfig, data_type

QUEUE_DELAY_MICROSECONDS = 100


def model_config(name: str, version: int, manifest: Manifest) -> ModelConfig:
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
    batching = not manifest.mixes_samples
    if batching:
        config.max_batch_size = options.max_batch_size
        config.dynamic_batching.max_queue_delay_microseconds = QUEUE_DELAY_MICROSECONDS
    for tensors, specs in (config.input, manifest.inputs), (config.output, manifest.outputs):
        for spec in specs:
            dims = spec.dims[1:] if batching else spec.dims
            tensors.add(name=spec.name, data_type=data_type(spec.dtype), dims=dims)

    for rows in sorted({1, options.max_batch_size}):
        sample = config.model_warmup.add(name=f"batch_{rows}", batch_size=rows if batching else 1)
        for spec in manifest.inputs:
            dims = [rows if size == ROWS else abs(n) for size, n in zip(spec.shape, spec.dims, strict=True)][batching:]
            zeros = pb.ModelWarmup.Input(data_type=data_type(spec.dtype), dims=dims, zero_data=True)
            sample.inputs[spec.name].CopyFrom(zeros)
    return config

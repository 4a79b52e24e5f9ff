"""config.pbtxt, through Triton's own protobuf."""

import re
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as pb

from migrate.common.files import replace_text
from migrate.common.json_files import read_text
from migrate.errors import InputError
from migrate.repository.manifest import Manifest

CONFIG_FILE = "config.pbtxt"
QUEUE_DELAY_MICROSECONDS = 100
DATA_TYPES = {"float32": pb.TYPE_FP32, "int32": pb.TYPE_INT32, "int64": pb.TYPE_INT64}

ModelConfig = Any
"""Triton's message, which has no type annotations."""


def model_config(name: str, version: int, manifest: Manifest) -> ModelConfig:
    options = manifest.options
    config = pb.ModelConfig(name=name)
    config.version_policy.specific.versions.append(version)
    if options.backend == "cpu":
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
            dims = [spec.width] if batching else [-1, spec.width]
            tensors.add(name=spec.name, data_type=DATA_TYPES[spec.dtype], dims=dims)

    for rows in sorted({1, options.max_batch_size}):
        sample = config.model_warmup.add(name=f"batch_{rows}", batch_size=rows if batching else 1)
        for spec in manifest.inputs:
            dims = [spec.width] if batching else [rows, spec.width]
            zeros = pb.ModelWarmup.Input(data_type=DATA_TYPES[spec.dtype], dims=dims, zero_data=True)
            sample.inputs[spec.name].CopyFrom(zeros)
    return config


def read_config(path: Path) -> ModelConfig:
    try:
        return text_format.Parse(read_text(path), pb.ModelConfig())
    except text_format.ParseError as error:
        raise InputError(f"{path} is not a valid Triton configuration: {str(error)[:300]}") from None


def write_config(path: Path, config: ModelConfig) -> None:
    replace_text(path, text_format.MessageToString(config, as_utf8=True, use_short_repeated_primitives=True))


def serve_version(path: Path, version: int) -> None:
    """Change the version policy alone, keeping whatever the user has tuned or commented."""
    config = read_config(path)
    config.version_policy.Clear()
    config.version_policy.specific.versions.append(version)
    edited = re.sub(r"(\bversions\s*:\s*\[?\s*)\d+", rf"\g<1>{version}", read_text(path))
    if text_format.Parse(edited, pb.ModelConfig()) == config:
        replace_text(path, edited)
    else:
        write_config(path, config)

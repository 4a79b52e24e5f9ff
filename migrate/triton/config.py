"""config.pbtxt, through Triton's own protobuf."""

import re
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as pb

from migrate.common.files import replace_text
from migrate.common.json_files import read_text
from migrate.errors import InputError

CONFIG_FILE = "config.pbtxt"
DATA_TYPES = {"float32": pb.TYPE_FP32, "int32": pb.TYPE_INT32, "int64": pb.TYPE_INT64}

ModelConfig = Any
"""Triton's message, which has no type annotations."""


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

"""config.pbtxt, through Triton's own protobuf."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as pb
from tritonclient.utils import np_to_triton_dtype

from migrate.common.files import replace_text
from migrate.common.json_files import read_text
from migrate.errors import InputError

CONFIG_FILE = "config.pbtxt"

ModelConfig = Any
"""Triton's message, which has no type annotations."""


def data_type(dtype: str) -> int:
    """Triton's type for one of NumPy's."""
    return int(pb.DataType.Value("TYPE_" + np_to_triton_dtype(np.dtype(dtype)).replace("BYTES", "STRING")))


def read_config(path: Path) -> ModelConfig:
    try:
        return text_format.Parse(read_text(path), pb.ModelConfig())
    except text_format.ParseError as error:
        raise InputError(f"{path} is not a valid Triton configuration: {str(error)[:300]}") from None


def write_config(path: Path, config: ModelConfig) -> None:
    replace_text(path, text_format.MessageToString(config, as_utf8=True, use_short_repeated_primitives=True))


def serve_versions(path: Path, numbers: Sequence[int]) -> None:
    """Change the version policy alone, keeping whatever the user has tuned or commented."""
    config, text = read_config(path), read_text(path)
    config.version_policy.Clear()
    config.version_policy.specific.versions.extend(numbers)
    edited = re.sub(r"(\bversions\s*:\s*)(?:\[[\d\s,]*\]|\d+)", rf"\g<1>{list(numbers)}", text)
    if text_format.Parse(edited, pb.ModelConfig()) == config:
        replace_text(path, edited)
    else:
        write_config(path, config)

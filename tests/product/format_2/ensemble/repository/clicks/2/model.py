"""Answers the `hugectr` backend's protocol by calling the converted model. Written by hps-migrate; needs only NumPy."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import triton_python_backend_utils as triton

from stub_check import refuse_a_corrupting_stub
from direct_model import DirectModel
from load_order import require_loaded
from old_protocol import INPUTS


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        refuse_a_corrupting_stub()
        self._direct = DirectModel(Path(__file__).parent.parent, int(args["model_version"]))
        require_loaded(self._direct.name)

    def execute(self, requests: list[Any]) -> list[Any]:
        return self._direct.serve(requests, self._respond)

    def _respond(self, requests: list[Any], version: int) -> list[Any]:
        arrays = [[triton.get_input_tensor_by_name(each, name).as_numpy() for name in INPUTS] for each in requests]
        return self._direct.answer(arrays, version, self._direct.settings["output"])

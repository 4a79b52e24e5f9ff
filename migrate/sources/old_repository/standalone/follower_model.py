"""Runs the version of the workflow step that belongs to the weights being served. Written by hps-migrate.

Asked for SCORES alone, as an ensemble asks, it also calls those weights. One process thus chooses both, and no update
can come between them.
"""

from __future__ import annotations

import importlib.util
import json
import sys
from pathlib import Path
from typing import Any

import triton_python_backend_utils as triton

from migrate.serving.stub_check import refuse_a_corrupting_stub
from migrate.sources.old_repository.standalone.direct_model import DirectModel
from migrate.sources.old_repository.standalone.load_order import require_loaded
from migrate.sources.old_repository.standalone.old_protocol import INPUTS, SCORES

_FOLDER = Path(__file__).parent.parent


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        refuse_a_corrupting_stub()
        self._args, self._direct = args, DirectModel(_FOLDER, int(args["model_version"]))
        self._steps: dict[int, Any] = {}
        listed = json.loads(args["model_config"])["version_policy"].get("specific", {}).get("versions", ())
        for number in {pair["step"] for pair in self._direct.pairs().values()}.intersection(map(int, listed)):
            self._step(number)
        require_loaded(self._direct.name)

    def execute(self, requests: list[Any]) -> list[Any]:
        return self._direct.serve(requests, self._respond)

    def finalize(self) -> None:
        for step in self._steps.values():
            if hasattr(step, "finalize"):
                step.finalize()

    def _respond(self, requests: list[Any], version: int) -> list[Any]:
        if version not in (pairs := self._direct.pairs()):
            raise triton.TritonModelException(f"{_FOLDER / 'pairs.json'} is missing. Run hps-migrate doctor.")
        responses: list[Any] = self._step(pairs[version]["step"]).execute(requests)
        scored = [
            number
            for number, request in enumerate(requests)
            if list(request.requested_output_names()) == [SCORES] and not responses[number].has_error()
        ]
        if not scored and not self._direct.is_ready(version):
            raise triton.TritonModelException(f"Its version {version} is not loaded.")
        made = [[triton.get_output_tensor_by_name(responses[n], name).as_numpy() for name in INPUTS] for n in scored]
        for place, response in enumerate(self._direct.answer(made, version, SCORES)):
            responses[scored[place]] = response
        return responses

    def _step(self, number: int) -> Any:
        if number not in self._steps:
            try:
                step = _import_model(_FOLDER / str(number)).TritonPythonModel()
                step.initialize({**self._args, "model_version": str(number)})
            except Exception as error:  # A step that runs NVTabular can raise anything.
                raise triton.TritonModelException(f"{_FOLDER / str(number)} could not be loaded: {error}") from error
            self._steps[number] = step
        return self._steps[number]


def _import_model(folder: Path) -> Any:
    """Every version has modules of the same names, which different releases may have written."""
    for path in folder.glob("*.py"):
        if path.name != "model.py":
            sys.modules.pop(path.stem, None)
    sys.path.insert(0, str(folder))
    spec = importlib.util.spec_from_file_location(f"step_{folder.name}", folder / "model.py")
    assert spec
    assert spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module

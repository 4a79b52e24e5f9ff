"""Two days of an ensemble, and clients that keep calling it."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

import migrate
from migrate.triton.client import Connection
from migrate.triton.config import read_config, write_config
from tests.support.environment import PROJECT

ENSEMBLE = PROJECT / "sample_models" / "ensemble"
DAY = {day: ENSEMBLE / f"day{day}" for day in (1, 2)}
SIZES = {1: [51, 26, 7], 2: [61, 31, 7]}
_NEGATION = """import triton_python_backend_utils as triton

class TritonPythonModel:
    def execute(self, requests):
        return [triton.InferenceResponse([triton.Tensor("out", -each.inputs()[0].as_numpy())]) for each in requests]
"""


def columns_in(path):
    arrays = {name: array.reshape(len(array), -1) for name, array in np.load(path).items()}
    return {name: array.astype(object) if array.dtype.kind == "S" else array for name, array in arrays.items()}


@cache
def _scores_in(path):
    return np.load(path)["OUTPUT0"].reshape(-1)


@dataclass(frozen=True)
class Days:
    ensemble: str
    request: Path
    expected: dict

    def of(self, scores):
        """The day whose answers these are."""
        answers = {day: _scores_in(path) for day, path in self.expected.items()}
        (day,) = [day for day, right in answers.items() if np.allclose(scores.reshape(-1), right, rtol=0, atol=1e-5)]
        return day

    def predicted(self, repository, **options):
        return self.of(migrate.predict(repository, self.request, name=self.ensemble, **options).outputs["OUTPUT0"])

    @contextmanager
    def called(self, url, clients=2, pause=0.03):
        """Yields a function that waits for a day's answers. Any failed request or other answer fails the block."""
        done, last, columns = threading.Event(), [None] * clients, columns_in(self.request)

        def client(number):
            with closing(Connection(url)) as connection:
                while not done.wait(pause):
                    last[number] = self.of(connection.infer(self.ensemble, columns, ["OUTPUT0"])["OUTPUT0"])

        def wait_for(day):
            deadline = time.monotonic() + 120
            while set(last) != {day}:
                assert time.monotonic() < deadline, last
                assert not any(each.done() and each.result() is None for each in running)
                time.sleep(0.02)

        with ThreadPoolExecutor(clients) as pool:
            running = [pool.submit(client, number) for number in range(clients)]
            try:
                yield wait_for
            finally:
                done.set()
        for each in running:
            each.result()


CLICKS = Days("clicks_ens", ENSEMBLE / "request.npz", {day: ENSEMBLE / f"day{day}_expected.npz" for day in DAY})


def convert_day_1(repository, **options):
    return migrate.convert(DAY[1], repository, **({"backend": "cpu", "slot_sizes": SIZES[1]} | options))


def update_to(day, repository, **options):
    return migrate.update(repository, DAY[day], **({"slot_sizes": SIZES[day]} | options))


def add_member(export, name, kind, its_input, taken, given):
    """A Python model that negates the ensemble's tensor `taken`, and calls the result `given`."""
    (export / name / "1").mkdir(parents=True)
    (export / name / "1/model.py").write_text(_NEGATION)
    tensor = f"data_type: TYPE_{kind} dims: {[-1] if kind == 'FP32' else [-1, -1]}"  # Scores are flat.
    (export / name / "config.pbtxt").write_text(
        f'backend: "python" instance_group {{ kind: KIND_CPU }} '
        f'input {{ name: "{its_input}" {tensor} }} output {{ name: "out" {tensor} }}'
    )
    config = read_config(path := export / "clicks_ens" / "config.pbtxt")
    config.ensemble_scheduling.step.add(
        model_name=name, model_version=-1, input_map={its_input: taken}, output_map={"out": given}
    )
    write_config(path, config)


def released_ensemble(repository, frozen="format_1_ensemble"):
    """By default, day 1 as the first release converted it."""
    shutil.copytree(PROJECT / "tests/product" / frozen / "repository", repository)
    (repository / "clicks_ens/1").mkdir(exist_ok=True)  # Git keeps no empty folder.
    return repository

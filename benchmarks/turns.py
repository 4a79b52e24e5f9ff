"""Times two calls by turns, so that a busy machine slows both alike."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_REST_SECONDS = 0.05
_CALLS_A_TURN = 6

Side = tuple[Callable[[Any], object], Sequence[Any]]
"""A call, and the requests that it is given one after another."""


def compare(label: str, ours: Side, theirs: Side, rounds: int, target: float) -> None:
    times = np.empty((2, rounds, _CALLS_A_TURN, 2))
    for turn in range(rounds):
        for side, (call, requests) in enumerate((ours, theirs)):
            time.sleep(_REST_SECONDS)  # Lets the other's threads stop spinning.
            for number in range(_CALLS_A_TURN):
                request, started = requests[(turn * _CALLS_A_TURN + number) % len(requests)], _clocks()
                call(request)
                times[side, turn, number] = 1e3 * (_clocks() - started)
    (own, own_work), (other, other_work) = np.median(times, axis=(1, 2))
    print(
        f"{label:26} {own:6.2f} ms beside {other:6.2f} ms: {own / other:.2f}x (target: {target}x at most). "
        f"Processor time: {own_work:.2f} and {other_work:.2f} ms, {own_work / other_work:.2f}x",
        flush=True,
    )


def _clocks() -> Any:
    return np.array([time.perf_counter(), time.process_time()])

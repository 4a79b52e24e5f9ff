"""Times two calls by turns, so that a busy machine slows both alike."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_REST_SECONDS = 0.05
CALLS_A_TURN = 6

Side = tuple[Callable[[Any], object], Sequence[Any]]
"""A call, and the requests that it is given one after another."""


def compare(label: str, ours: Side, theirs: Side, rounds: int, target: float) -> None:
    times = np.empty((2, rounds, CALLS_A_TURN))
    for turn in range(rounds):
        for side, (call, requests) in enumerate((ours, theirs)):
            time.sleep(_REST_SECONDS)  # Lets the other's threads stop spinning.
            for number in range(CALLS_A_TURN):
                request, started = requests[(turn * CALLS_A_TURN + number) % len(requests)], time.perf_counter()
                call(request)
                times[side, turn, number] = 1e3 * (time.perf_counter() - started)
    (own, other), (own_best, other_best) = np.quantile(times, [0.5, 0.05], axis=(1, 2))
    print(
        f"{label:26} {own:6.2f} ms beside {other:6.2f} ms: {own / other:.2f}x (target: {target}x at most). "
        f"Fastest twentieth: {own_best:.2f} and {other_best:.2f} ms, {own_best / other_best:.2f}x",
        flush=True,
    )

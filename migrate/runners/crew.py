"""Threads that share the pieces of a batch with their caller."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from queue import Empty, SimpleQueue

from migrate.common.arrays import Tensors


class Crew:
    """The caller works too. It is awake already, and waking a thread can take a tenth of a batch's time."""

    def __init__(self, threads: int) -> None:
        self._others = threads - 1
        self._start()

    def map(self, work: Callable[[Tensors], Tensors], pieces: Sequence[Tensors]) -> list[Tensors]:
        if self._process != os.getpid():  # A fork has none of the pool's threads, and would wait for them for ever.
            self._start()
        waiting, results = SimpleQueue[int](), dict[int, Tensors]()
        for number in range(len(pieces)):
            waiting.put(number)

        def take_pieces() -> None:
            while True:
                try:
                    number = waiting.get_nowait()
                except Empty:
                    return
                results[number] = work(pieces[number])

        others = [self._pool.submit(take_pieces) for _ in range(min(self._others, len(pieces) - 1))]
        try:
            take_pieces()
        finally:
            wait(others)
        for other in others:
            other.result()
        return [results[number] for number in range(len(pieces))]

    def close(self) -> None:
        self._pool.shutdown()

    def _start(self) -> None:
        self._pool, self._process = ThreadPoolExecutor(max(self._others, 1)), os.getpid()

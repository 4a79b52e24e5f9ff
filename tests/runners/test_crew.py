import threading

import numpy as np
import pytest

from migrate.errors import InputError
from migrate.runners.crew import Crew

PIECES = [{"x": np.array([number])} for number in range(50)]


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_answers_keep_the_order_of_their_pieces(threads):
    crew = Crew(threads)
    answers = crew.map(lambda piece: {"y": piece["x"] * 2}, PIECES)
    crew.close()
    assert [answer["y"].item() for answer in answers] == list(range(0, 100, 2))


@pytest.mark.parametrize("in_the_caller", [True, False])
def test_a_failure_in_either_thread_reaches_the_caller_and_the_next_batch_is_answered(in_the_caller):
    crew, both_working = Crew(2), threading.Barrier(2, timeout=30)
    caller = threading.current_thread()

    def work(piece):
        both_working.wait()
        if (threading.current_thread() is caller) == in_the_caller:
            raise InputError("refused")
        return piece

    with pytest.raises(InputError, match="refused"):
        crew.map(work, PIECES[:2])
    assert crew.map(lambda piece: piece, PIECES) == PIECES
    crew.close()

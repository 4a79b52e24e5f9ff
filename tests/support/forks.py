"""Using a loaded model as the workers of gunicorn or multiprocessing do."""

import multiprocessing

import numpy as np


def check_in_forks(model, requests, rounds=20):
    """Each request is asked again and again by a fork of its own, and must get the answers that this process gets."""

    def ask(request, expected):
        for _ in range(rounds):
            np.testing.assert_equal(model.predict(request), expected)

    expected = [model.predict(request) for request in requests]
    forks = [
        multiprocessing.get_context("fork").Process(target=ask, args=pair)
        for pair in zip(requests, expected, strict=True)
    ]
    for fork in forks:
        fork.start()
    for fork in forks:
        fork.join(30)
        fork.kill()
    assert [fork.exitcode for fork in forks] == [0] * len(forks)
    ask(requests[0], expected[0])

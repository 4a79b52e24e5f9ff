import os

import migrate
from tests.support.converting import convert, requests
from tests.support.forks import check_in_forks


def test_a_model_that_has_used_its_threads_answers_in_a_fork(either_store, checkpoint, repo, monkeypatch):
    convert(checkpoint, repo)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0, 1})
    with migrate.load(repo) as model:
        for _ in range(20):
            model.predict(requests(64))
        check_in_forks(model, [requests(64, seed) for seed in range(2)])

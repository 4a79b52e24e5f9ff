"""update uses an earlier version's graph only where the checkpoint can't be meant for another."""

import json
import shlex
import shutil

import numpy as np
import pytest

import migrate
from tests.support import graphs
from tests.support.converting import SAMPLE, SAMPLE_SLOT_SIZES, answers, convert, refusal
from tests.support.ensembles import DAY, convert_day_1
from tests.support.two_graphs import Days, offered

SIZES = ",".join(map(str, SAMPLE_SLOT_SIZES))


def start(days, repo):
    convert(days[0], repo, backend="cpu", graph=days.first)
    migrate.update(repo, days[1], graph=days.second)
    return days


@pytest.fixture
def days(repo, tmp_path):
    return start(Days(tmp_path), repo)


@pytest.mark.parametrize("day", [1, 2])
def test_the_served_graph_goes_on_without_a_question(day, days, repo):
    days.update(repo, day, days.second, asked=False)


@pytest.mark.parametrize("day", [0, 1, 2])
def test_it_asks_after_a_rollback(day, days, repo):
    migrate.rollback(repo)
    days.update(repo, day, days.first, asked=True)


def test_earlier_weights_do_not_get_the_newer_graph_nor_the_next_ones_the_earlier(days, repo):
    days.update(repo, 0, days.first, asked=True)
    days.update(repo, 0, days.first, asked=False)
    days.update(repo, 2, days.second, asked=True)
    days.update(repo, 3, days.second, asked=False)


def test_weights_that_were_rolled_back_are_still_known_a_day_later(days, repo):
    migrate.rollback(repo)
    days.update(repo, 2, days.first, asked=True)
    days.update(repo, 1, days.second, asked=True)


def test_a_corrected_graph_goes_on_without_a_question(repo, tmp_path):
    days = Days(tmp_path)
    convert(days[0], repo, backend="cpu", graph=days.first)
    migrate.update(repo, days[0], graph=days.second)
    for day in 0, 1:
        days.update(repo, day, days.second, asked=False)


def test_a_damaged_earlier_version_does_not_stop_an_update(days, repo):
    for name in "manifest.json", "graph.json":
        (repo / "m/1" / name).write_text("{")
    days.update(repo, 2, days.second, asked=False)


def test_a_saved_graph_that_tells_the_two_apart_settles_it(days, repo):
    migrate.rollback(repo)
    shutil.copy(days.second, days[2])
    days.update(repo, 2, days.second, asked=False)


def test_a_saved_graph_without_the_collection_does_not_settle_its_combiner(repo, tmp_path):
    def pooled(combiner):
        tables, lookup = [{"name": "t", "embedding_vec_size": 4}], {"bottom": "keys", "table": "t"}
        collection = {"type": "EmbeddingCollection", "tables": tables, "lookups": [lookup | {"combiner": combiner}]}
        head = graphs.layer("Concat", ["emb", "dense"], "cat"), graphs.fc("cat", "logit", 1), graphs.loss("logit")
        return graphs.graph(graphs.data(3, keys=(3,)), collection | {"top": "emb"}, *head)

    days, saved = start(Days(tmp_path, pooled("sum"), pooled("average")), repo), pooled("sum")
    migrate.rollback(repo)
    del saved["layers"][1]
    (days[2] / "model.json").write_text(json.dumps(saved))
    inputs = {"dense": np.ones((2, 3), np.float32), "keys": np.arange(6).reshape(2, 3)}
    days.update(repo, 2, days.first, asked=True, inputs=inputs)


def scripted_day(folder, day, activations):
    shutil.copytree(SAMPLE / "dlrm0_sparse_2000.model", folder / "dlrm0_sparse_2000.model")
    weights = np.fromfile(SAMPLE / "dlrm_dense_2000.model", "<f4")
    weights[-1] += day / 10
    weights.tofile(folder / "dlrm_dense_2000.model")
    script = (SAMPLE.parent / "hugectr_train.py").read_text()
    script = script.replace('(Path(__file__).parent / "dlrm/slot_sizes.txt").read_text()', repr(SIZES))
    (folder / "train.py").write_text(script.replace("[relu, relu, linear]", activations))
    return folder


def assert_answers_as(repo, day, script):
    inputs = {"dense": np.ones((2, 13), np.float32), "keys": np.zeros((2, 26), np.int64)}
    expected = answers(day, inputs, train_script=script)["label"]
    np.testing.assert_allclose(migrate.predict(repo, inputs).outputs["label"], expected, atol=1e-5)


def test_a_script_does_not_settle_it_and_is_still_watched_after_the_answer(repo, tmp_path):
    networks = ["[relu, relu, linear]", *["[relu, linear, linear]"] * 2, "[linear, relu, linear]"]
    days = [scripted_day(tmp_path / f"day{day}", day, network) for day, network in enumerate(networks)]
    convert(days[0], repo, backend="cpu", train_script=days[0] / "train.py")
    migrate.update(repo, days[1], train_script=days[1] / "train.py")
    migrate.rollback(repo)

    migrate.update(repo, days[2], graph=offered(refusal("update", repo, days[2]), repo / "m/2/graph.json"))
    assert_answers_as(repo, days[2], days[2] / "train.py")
    assert "train.py has changed since" in refusal("update", repo, days[3])


@pytest.mark.parametrize("is_rolled_back", [False, True])
def test_the_choice_among_a_notebooks_models_has_the_same_rules(is_rolled_back, repo, tmp_path):
    networks = ["[relu, relu, linear]", *["[relu, linear, linear]"] * 2]
    days = [scripted_day(tmp_path / f"day{day}", day, network) for day, network in enumerate(networks)]
    sources = [f"%%writefile {day}.py\n{(days[day] / 'train.py').read_text()}" for day in (0, 1)]
    cells = [{"cell_type": "code", "source": source} for source in (*sources, "!python 0.py", "!python 1.py")]
    (notebook := tmp_path / "train.ipynb").write_text(json.dumps({"nbformat": 4, "cells": cells}))
    convert(days[0], repo, backend="cpu", train_script=notebook, train_model=1)
    migrate.update(repo, days[1], train_script=notebook, train_model=2)
    if is_rolled_back:
        migrate.rollback(repo)
    else:
        migrate.update(repo, days[2], train_script=notebook)
        assert_answers_as(repo, days[2], days[2] / "train.py")

    message = refusal("update", repo, days[0], "--train-script", notebook)
    assert "--train-model NUMBER" in message
    assert "2. 1.py" in refusal(*shlex.split(message.partition("run: hps-migrate")[2]))
    migrate.update(repo, days[0], train_script=notebook, train_model=1)
    assert_answers_as(repo, days[0], days[0] / "train.py")


@pytest.mark.parametrize("backend", ["cpu", "tensorrt"])
def test_a_model_behind_a_workflow_has_the_same_rules(backend, repo, tmp_path):
    first, second = DAY[1] / "clicks/1/clicks.json", tmp_path / "second.json"
    layers = (graph := json.loads(first.read_text()))["layers"]
    layers.insert(-2, graphs.layer("Sigmoid", layers[-2]["bottom"], "squashed"))
    layers[-2]["bottom"] = "squashed"
    second.write_text(json.dumps(graph))
    days = [shutil.copytree(first.parent, tmp_path / f"day{day}") for day in range(3)]
    for day, folder in enumerate(days):
        (folder / first.name).unlink()
        np.memmap(folder / "_dense_300.model", "<f4", "r+")[-1] += (day + 1) / 10
    convert_day_1(repo, backend=backend)
    migrate.update(repo, days[0], graph=first)

    if migrate.update(repo, days[1], graph=second).served_version == 3:
        migrate.rollback(repo)
        assert offered(refusal("update", repo, days[1]), second) == str(repo / "clicks_direct/3/graph.json")
    else:
        assert migrate.update(repo, days[2]).model.version == 4
        assert json.loads((repo / "clicks_direct/4/graph.json").read_text()) == json.loads(second.read_text())

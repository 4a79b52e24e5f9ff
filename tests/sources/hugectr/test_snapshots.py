"""Which snapshot is taken, and where a training cache's tables are found."""

import json
import os
import shutil

import pytest

import migrate
from tests.sources.hugectr.capture.scripts import write
from tests.support import graphs
from tests.support.cases import assert_same, cli
from tests.support.checkpoints import write_checkpoint, write_table
from tests.support.converting import DENSE, TABLE, answers, convert, refusal, requests

NOON = 1_700_000_000


def set_time(folder, iteration, seconds):
    for path in folder.glob(f"*_{iteration}.model"):
        os.utime(path, (NOON + seconds,) * 2)


def snapshots(folder, seconds_by_iteration, graph=None):
    for iteration, seconds in seconds_by_iteration.items():
        write_checkpoint(folder, graph or graphs.dlrm(), seed=iteration, iteration=iteration)
        set_time(folder, iteration, seconds)
    return folder


@pytest.mark.parametrize(
    ("times", "last"),
    [({1000: 0, 0: 0.25}, 0), ({1000: 0, 2000: 60, 0: 90}, 0), ({2000: 0, 500: 60, 1000: 120}, 1000)],
    ids=["saved at once after fit", "saved after fit", "a second fit"],
)
def test_numbers_and_times_that_disagree_are_asked_about(times, last, checkpoint, tmp_path, repo):
    folder = snapshots(tmp_path / "c", times)
    question = f"--iteration {last} or --iteration {max(times)}"
    assert question in refusal("inspect", folder)
    assert question in refusal("convert", folder, "-o", repo)
    convert(checkpoint, repo)
    assert question in refusal("update", repo, folder)
    for iteration in times:
        alone = snapshots(tmp_path / str(iteration), {iteration: 0})
        assert_same(answers(folder, requests(), iteration=iteration), answers(alone, requests()), 0)


@pytest.mark.parametrize("times", [{1000: 0, 2000: 60}, {1000: 0, 2000: 0}, {1000: 0.5, 2000: 0}, {0: 0, 2000: 0}])
def test_the_highest_is_taken_where_the_times_do_not_object(times, tmp_path):
    found = migrate.inspect(snapshots(tmp_path / "c", times))
    assert found.iteration == 2000
    assert any("--iteration 0" in note for note in found.notes) == (0 in times)


@pytest.mark.parametrize(("lead", "noted"), [(-3600, False), (5, False), (3600, True)])
def test_tables_that_a_later_run_may_have_overwritten(lead, noted, tmp_path):
    folder = snapshots(tmp_path / "c", {1000: 0})
    os.utime(folder / "model0_sparse_1000.model" / "emb_vector", (NOON + lead,) * 2)
    assert any("emb_vector was written later" in note for note in migrate.inspect(folder).notes) == noted


def test_every_command_names_the_snapshot(tmp_path):
    folder = snapshots(tmp_path / "c", {0: 0, 2000: 60})
    for form, repo in ([], tmp_path / "text"), (["--json"], tmp_path / "json"):
        inspected = cli("inspect", folder, *form).stdout
        converted = cli("convert", folder, "-o", repo, "--backend", "cpu", "--iteration", 0, *form).stdout
        updated = cli("update", repo, folder, *form).stdout
        for output, iteration in (inspected, 2000), (converted, 0), (updated, 2000):
            assert f"model_dense_{iteration}.model" in output
    records = json.loads(inspected), json.loads(converted)["models"][0], json.loads(updated)["model"]
    assert [record["iteration"] for record in records] == [2000, 0, 2000]


@pytest.mark.parametrize("newer", [2000, 0])
@pytest.mark.parametrize(
    ("spoil", "iteration", "gap"),
    [
        (lambda dense, table: dense.unlink(), None, "model_dense_{}.model is missing"),
        (lambda dense, table: shutil.rmtree(table), 1000, "model0_sparse_{}.model is missing"),
        (lambda dense, table: os.truncate(dense, 8), 1000, "model_dense_{}.model is too short"),
        (lambda dense, table: os.truncate(table / "emb_vector", 8), 1000, "model0_sparse_{}.model lacks keys"),
    ],
)
def test_a_newer_incomplete_snapshot_is_named(spoil, iteration, gap, newer, tmp_path, repo):
    folder = snapshots(tmp_path / "c", {500: 0, 1000: 60, newer: 120})
    (folder / "model_dense_500.model").unlink()
    assert "is incomplete" not in str(migrate.inspect(folder, iteration=1000))
    spoil(folder / f"model_dense_{newer}.model", folder / f"model0_sparse_{newer}.model")
    for report in migrate.inspect(folder, iteration=iteration), convert(folder, repo, iteration=iteration):
        (note,) = [note for note in report.notes if "is incomplete" in note]
        assert gap.format(newer) in note


def test_a_dump_goes_with_a_final_iteration_0(tmp_path):
    folder = snapshots(tmp_path / "c", {1000: 0, 0: 60}, graphs.one_table_collection(max_vocabulary_size=10))
    assert "one more than a multiple (up to 23.08)" in str(migrate.inspect(folder, iteration=0))
    assert "model_dense_0.model is newer" in refusal("inspect", folder, "--iteration", 1000)


CACHED = """
Model = hugectr.Model
hugectr.Model = lambda *three: Model(*three, hugectr.{cache})
start(); embed(); add(L.Reshape, "emb", "flat", leading_dim=12); finish("flat")
model.fit(max_iter=1001, snapshot=1000, snapshot_prefix="out/model")
"""
ETC = "CreateETC([hugectr.TrainPSType_t.Staged], [{!r}])"
ROWS = {"dense": [[0] * 6], "keys": [[1, 2, 11, 12, 21, 22]]}


def cached_run(tmp_path, name, place, cache=ETC):
    """A checkpoint in run/out whose table has been moved to `place`, its script, and its right answers."""
    script = write(tmp_path / "run", CACHED.format(cache=cache.format(str(name))))
    migrate.capture(script, tmp_path / "graph.json")
    graph = json.loads((tmp_path / "graph.json").read_text())
    folder = write_checkpoint(tmp_path / "run" / "out", graph)
    (folder / "model.json").unlink()
    expected = answers(folder, ROWS, graph=tmp_path / "graph.json", sparse=folder / TABLE)
    (tmp_path / place).parent.mkdir(exist_ok=True)
    (folder / TABLE).rename(tmp_path / place)
    return folder, script, expected


@pytest.mark.parametrize(
    ("name", "place", "cache"),
    [
        ("out/users", "run/out/users", ETC),
        ("./tables/users/", "run/tables/users", ETC),
        ("{}/elsewhere/users", "elsewhere/users", ETC),
        ("/another/machine/users", "run/out/users", ETC),
        ("users", "run/users", "CreateMOS(ps_types=[], sparse_models=[{!r}])"),
        ("users", "run/users", "CreateMOS(True, dest_sparse_models=[{!r}])"),
        ("users", "run/users", "CreateMOS(False, True, [{!r}], ['unused'])"),
    ],
)
def test_a_training_caches_tables_are_found(name, place, cache, tmp_path):
    folder, script, expected = cached_run(tmp_path, name.format(tmp_path), place, cache)
    assert_same(answers(folder, ROWS, train_script=script), expected, 0)
    assert_same(answers(folder, ROWS, graph=tmp_path / "graph.json"), expected, 0)


def test_an_update_takes_its_own_copy_of_a_training_caches_tables(tmp_path, repo):
    folder, script, expected = cached_run(tmp_path, "out/users", "run/out/users")
    assert str(folder / "users") in str(convert(folder, repo, train_script=script, backend="cpu"))
    later = write_checkpoint(tmp_path / "run" / "day2", json.loads((tmp_path / "graph.json").read_text()), seed=1)
    right = answers(later, ROWS, sparse=later / TABLE)
    (later / TABLE).rename(tmp_path / "aside")
    assert "out/users" in refusal("update", repo, later)
    (tmp_path / "aside").rename(later / "users")
    migrate.update(repo, later)
    assert_same(migrate.predict(repo, ROWS).outputs, right, 0)
    assert right["label"] != expected["label"]
    assert migrate.verify(repo).passed


def test_a_training_caches_tables_are_not_paired_by_guess(tmp_path):
    folder, _, _ = cached_run(tmp_path, "users", "run/users")
    words = ("inspect", folder, "--graph", tmp_path / "graph.json")
    write_table(folder / TABLE, [1], [[0] * 4])
    assert "ambiguous" in refusal(*words)
    shutil.rmtree(folder / TABLE)
    shutil.copy(folder / DENSE, folder / "model_dense_2000.model")
    assert "go with the last snapshot" in refusal(*words, "--iteration", 1000)
    set_time(folder, 1000, 0)
    set_time(folder, 2000, 60)
    assert "trained further" in refusal(*words)
    words[-1].write_text(words[-1].read_text().replace('["users"]', '["users", "items"]'))
    assert "1 embedding layer, and gives the training cache 2 folders" in refusal(*words)


def test_without_the_script_other_tables_are_named(checkpoint):
    (checkpoint / TABLE).rename(checkpoint / "users")
    assert "These folders hold tables: users" in refusal("inspect", checkpoint)

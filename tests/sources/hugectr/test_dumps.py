"""Dumps of dynamic tables, and what `capture` says about a script's embedding_dump."""

import json
import shutil

import numpy as np
import pytest

import migrate
from tests.sources.hugectr.capture.scripts import write
from tests.support import graphs
from tests.support.cases import cli
from tests.support.checkpoints import write_checkpoint, write_dump
from tests.support.converting import answers, convert, refusal

FLAG = "--allow-dynamic-dump"
DUMP = "embeddings/embedding_collection_0"


def dumped(folder, keys=(70, 5, 31), width=4, seed=0, **table):
    write_checkpoint(folder, graphs.one_table_collection(width, **table))
    write_dump(folder / DUMP, [(keys, np.full((len(keys), width), seed + 1))])
    return folder


@pytest.mark.parametrize(
    ("keys", "table"),
    [((70, 5, 31), {"max_vocabulary_size": -1}), ((0, 1, 2), {"max_vocabulary_size": -7}), ((70, 5, 31), {})],
)
def test_a_dynamic_dump_is_refused_however_it_is_named(keys, table, tmp_path, repo):
    folder = dumped(tmp_path / "c", keys, **table)
    for more in [], ["--sparse", folder / DUMP], ["--sparse", folder / "embeddings"]:
        message = refusal("convert", folder, "-o", repo, *more)
        assert "3 of about 12 trained keys" in message
        assert FLAG in message
    assert FLAG in migrate.inspect(folder).obstacles[0]
    assert json.loads(cli("inspect", folder, FLAG, "--json").stdout)["obstacles"] == []
    assert not repo.exists()


def test_tables_that_lose_nothing_need_no_flag(tmp_path):
    np.save(tmp_path / "users.npy", np.ones((3, 4)))
    for folder, sparse in [
        (dumped(tmp_path / "narrow", (2, 9), width=1, max_vocabulary_size=-1), None),
        (dumped(tmp_path / "static", (0, 2, 1), max_vocabulary_size=3), None),
        (dumped(tmp_path / "unsaid", (0, 2, 1)), None),
        (dumped(tmp_path / "npy", max_vocabulary_size=-1), tmp_path / "users.npy"),
    ]:
        assert answers(folder, {"keys": [[2]]}, sparse=sparse)["out"].all()


@pytest.mark.parametrize(("rows", "refused"), [(10, False), (2, True)])
def test_a_static_table_can_share_a_dynamic_ones_group(rows, refused, tmp_path):
    graph = graphs.one_table_collection(max_vocabulary_size=10)
    graph["layers"][1]["tables"].append({"name": "wide", "embedding_vec_size": 1, "max_vocabulary_size": -1})
    graph["layers"][1]["lookups"].append({"bottom": "keys", "table": "wide", "combiner": "sum"})
    folder = write_checkpoint(tmp_path / "c", graph)
    write_dump(folder / DUMP, [(range(rows), np.ones((rows, 4))), ([7], [[1]])])
    assert ["'users' has 2 of" in text for text in migrate.inspect(folder).obstacles] == [True] * refused


def test_the_flag_holds_for_verify_and_later_updates(tmp_path, repo):
    first, second = (dumped(tmp_path / str(seed), seed=seed, max_vocabulary_size=-1) for seed in range(2))
    assert cli("convert", first, "-o", repo, "--backend", "cpu", FLAG).exit_code == 0
    assert migrate.verify(repo).passed
    migrate.update(repo, second)
    assert migrate.verify(repo).passed
    assert migrate.predict(repo, {"keys": [[70]]}).outputs["out"].tolist() == [[2] * 4]


def test_an_update_can_be_the_first_to_need_the_flag(tmp_path, repo):
    convert(dumped(tmp_path / "static", (0, 1, 2), max_vocabulary_size=3), repo, backend="cpu")
    second, third = (dumped(tmp_path / str(seed), seed=seed, max_vocabulary_size=-1) for seed in (1, 2))
    assert FLAG in refusal("update", repo, second)
    assert cli("update", repo, second, FLAG).exit_code == 0
    assert migrate.verify(repo).passed
    assert migrate.update(repo, third).served_version == 3


def test_verify_does_not_pass_a_dynamic_dump_that_nobody_vouched_for(tmp_path, repo):
    convert(dumped(tmp_path / "c", max_vocabulary_size=-1), repo, allow_dynamic_dump=True)
    path = repo / "m" / "1" / "manifest.json"
    manifest = json.loads(path.read_text())
    del manifest["options"]["allow_dynamic_dump"]  # As the first release wrote it.
    path.write_text(json.dumps(manifest))
    assert FLAG in refusal("verify", repo)
    assert cli("verify", repo, FLAG).exit_code == 0
    shutil.rmtree(tmp_path / "c")
    assert FLAG in refusal("verify", repo)
    assert "checkpoint-misread" in [finding.rule for finding in migrate.doctor(repo).findings]


def test_a_dynamic_table_from_a_npy_file_is_verified(tmp_path, repo):
    np.save(tmp_path / "users.npy", np.ones((3, 4)))
    convert(dumped(tmp_path / "c", max_vocabulary_size=-1), repo, sparse=tmp_path / "users.npy")
    assert migrate.verify(repo).passed


def test_advice_to_dump_says_that_it_deletes(tmp_path):
    folder = dumped(tmp_path / "c")
    write_dump(folder / DUMP, [([0], [[1]])] * 2)
    assert "first deletes PATH" in refusal("inspect", folder)
    shutil.rmtree(folder / DUMP)
    assert "first deletes PATH" in refusal("inspect", folder)
    assert "first deletes PATH" in "".join(notes(tmp_path, FIT))


@pytest.mark.parametrize(("nnz", "combiner", "noted"), [(2, "concat", True), (1, "concat", False), (2, "sum", False)])
def test_multi_hot_concat_is_noted(nnz, combiner, noted, tmp_path, repo):
    folder = write_checkpoint(tmp_path / "c", graphs.one_table_collection(nnz=nnz, combiner=combiner))
    assert any("concat" in note and "23.08" in note for note in convert(folder, repo).notes) == noted


SCRIPT = """
import os
config = start_collection({solver})
config.embedding_lookup([table("t", rows={rows}), table("u")], ["a", "b"], "emb", ["sum", "sum"])
model.add(config)
finish("emb")
"""
FIT = "model.fit(max_iter=10, snapshot=10, snapshot_prefix='out/run/m');"
SAVE = "model.save_params_to_files('out/m');"


def notes(tmp_path, ending, rows=10, solver=""):
    script = write(tmp_path / "code", SCRIPT.format(rows=rows, solver=solver) + ending)
    return migrate.capture(script, tmp_path / "graph.json").notes


def test_capture_warns_of_dynamic_tables(tmp_path):
    (note,) = notes(tmp_path, FIT + "model.embedding_dump('d')", rows=-1)
    assert "'t'" in note and "1/ev_size" in note and "'u'" not in note


@pytest.mark.parametrize(
    ("ending", "lost"),
    [
        (FIT + "model.embedding_dump('out/run')", "the dense weights"),
        (FIT + "model.embedding_dump('./out/')", "the dense weights"),
        (FIT + "model.embedding_dump(os.path.abspath('out/x/..'))", "the dense weights"),
        (FIT + "model.embedding_dump('CODE/link')", "the dense weights"),
        (SAVE + "model.embedding_dump('out')", "the dense weights"),
        (SAVE + "model.embedding_dump('.')", "the script itself"),
        ("model.graph_to_json('d/g.json');" + SAVE + "model.embedding_dump('d')", "the saved graph"),
        (FIT + "model.embedding_dump('out/run/m')", None),
        (FIT + "model.embedding_dump('out/ru')", None),
        ("model.embedding_dump('out');" + SAVE, None),
    ],
)
def test_capture_warns_of_what_a_dump_deletes(ending, lost, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "link").symlink_to("out")
    found = notes(tmp_path, ending.replace("CODE", str(tmp_path / "code")))
    assert ["first deletes" in note and lost in note for note in found] == [True] * bool(lost)


@pytest.mark.parametrize(
    ("solver", "max_iter", "then", "warning"),
    [
        ("", 20, "", None),
        ("", 21, "", None),
        ("", 25, "", "different iterations"),
        ("", 25, SAVE, None),
        ("", 20, "model.train();", "different iterations"),
        ("{'async_mlp_wgrad': True}", 21, "", None),
        ("{'async_mlp_wgrad': True}", 20, "", "different iterations"),
        ("{'async_mlp_wgrad': True}", 10, "", "never saves its dense weights"),
    ],
)
def test_capture_knows_when_fit_takes_its_last_snapshot(solver, max_iter, then, warning, tmp_path):
    ending = f"model.fit(max_iter={max_iter}, snapshot=10); {then} model.embedding_dump('d')"
    assert [warning in note for note in notes(tmp_path, ending, solver=solver)] == [True] * bool(warning)

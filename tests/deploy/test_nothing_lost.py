"""The source is only read, and output appears whole or not at all."""

import itertools
import json
import os
import resource
import shutil
import subprocess

import numpy as np
import pytest

import migrate
from tests.support.cases import COMMAND, cli_process
from tests.support.checkpoints import snapshot, write_table
from tests.support.converting import DENSE, TABLE, convert, refusal
from tests.support.killing import Killer


def resize(path, change):
    os.truncate(path, path.stat().st_size + change)


def poison(path, index):
    np.memmap(path, "<f4", "r+")[index] = np.nan


def edit_graph(folder, old, new):
    (folder / "model.json").write_text((folder / "model.json").read_text().replace(old, new))


DAMAGE = {
    "dense too short": (lambda f: resize(f / DENSE, -4), ["has 688 bytes", "need 692", "4 bytes too short"]),
    "dense too long": (lambda f: resize(f / DENSE, 1), [DENSE, "1 byte too long"]),
    "padded dense input": (lambda f: resize(f / DENSE, 4 * 5 * 8), ["padded to 8 columns"]),
    "NaN weight": (lambda f: poison(f / DENSE, -2), ["NaN", "InnerProduct 'logit'"]),
    "NaN vector": (lambda f: poison(f / TABLE / "emb_vector", 9), ["NaN", "row 2"]),
    "vectors short": (lambda f: resize(f / TABLE / "emb_vector", -16), ["464 bytes", "30 keys", "480"]),
    "another width": (lambda f: resize(f / TABLE / "emb_vector", 480), ["vectors of 8 floats"]),
    "half a key": (lambda f: resize(f / TABLE / "key", -4), ["8-byte keys"]),
    "empty table": (lambda f: write_table(f / TABLE, [], []), ["0 bytes"]),
    "no vector file": (lambda f: (f / TABLE / "emb_vector").unlink(), ["emb_vector is missing"]),
    "no table": (lambda f: shutil.rmtree(f / TABLE), [TABLE, "missing"]),
    "a table too many": (lambda f: (f / "model1_sparse_1000.model").mkdir(), ["belongs to no layer"]),
    "stale rows": (lambda f: write_table(f / TABLE, [1, 2, 1], np.eye(3, 4)), ["key 1 differ"]),
    "no graph": (lambda f: (f / "model.json").unlink(), ["no graph", "--train-script"]),
    "no weights": (lambda f: (f / DENSE).unlink(), ["no dense weight file"]),
    "unknown layers": (
        lambda f: (edit_graph(f, '"ReLU"', '"Relu6"'), edit_graph(f, '"MLP"', '"GRU"')),
        ["2 layers", "Relu6", "cuDNN"],
    ),
    "invalid JSON": (lambda f: edit_graph(f, '"Data",', '"Data"'), ["not valid JSON: line 5"]),
    "two models": (lambda f: shutil.copy(f / DENSE, f / "other_dense_5.model"), ["ambiguous", "--dense"]),
    "two graphs": (
        lambda f: (shutil.copy(f / "model.json", f / "old.json"), edit_graph(f, '"sum"', '"mean"')),
        ["ambiguous", "old.json", "--graph"],
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_named_and_nothing_changes(damage, checkpoint, repo, tmp_path):
    convert(checkpoint, repo)
    spoil, words = DAMAGE[damage]
    spoil(checkpoint)
    before = snapshot(tmp_path)
    for output in repo, tmp_path / "new" / "repo":
        message = refusal("convert", checkpoint, "-o", output, "--name", "second")
        assert all(word in message for word in words), message
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("options", "word"),
    [
        *((["--name", name], "can't name a model") for name in ("../up", "a b", "", ".hidden", "é", "x" * 101, "a\n")),
        (["--name", "m"], "already has a model"),
        (["--plugin", "merlin"], "can't use both"),
        (["--slot-sizes", "10,10"], "3 slots"),
        (["--slot-sizes", "10,-1,10"], "--slot-sizes"),
        (["--slot-sizes", "10,,10"], "whole numbers"),
        (["--slot-sizes", "10,10,10", "--padding-key", "0"], "is a real id"),
        (["--max-batch-size", "0"], "--max-batch-size"),
        (["--max-batch-size", "2000000000"], "rows at most"),
        (["--gpu-cache", "nan"], "--gpu-cache"),
        (["--gpus", "0,0"], "each GPU once"),
        (["--iteration", "7"], "It has: 1000"),
        (["--lookup", "embedded", "--tables", "reference"], "can't apply"),
        (["stray"], "Unexpected argument"),
    ],
)
def test_bad_options_change_nothing(options, word, checkpoint, repo, tmp_path):
    convert(checkpoint, repo)
    before = snapshot(tmp_path)
    assert word in refusal("convert", checkpoint, "-o", repo, *options)
    assert snapshot(tmp_path) == before


def test_output_and_source_stay_apart(checkpoint, tmp_path):
    (tmp_path / "link").symlink_to(checkpoint)
    (tmp_path / "file").write_text("mine")
    before = snapshot(tmp_path)
    for output in checkpoint, checkpoint / "out", tmp_path / "link" / "out", tmp_path:
        assert "inside" in refusal("convert", checkpoint, "-o", output)
    assert "is a file" in refusal("convert", checkpoint, "-o", tmp_path / "file" / "repo")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("existing", [False, True])
def test_a_kill_at_any_step_leaves_all_or_nothing(existing, checkpoint, tmp_path):
    original = tmp_path / "original"
    convert(checkpoint, original)
    with Killer() as killer:
        for step in itertools.count(1):
            repo = tmp_path / str(step) / "repo"
            repo.parent.mkdir()
            if existing:
                shutil.copytree(original, repo)
            words = "convert", checkpoint, "-o", repo, "--name", "new", "--engine", "skip", "--max-batch-size", 8
            if not killer.killed_at(step, *words):
                break
            published = (repo / "new").exists()
            assert migrate.verify(repo, name="new").passed if published else repo.exists() == existing
            if existing:
                assert snapshot(repo / "m") == snapshot(original / "m")
                assert {path.name for path in repo.iterdir() if path.is_dir()} <= {"m", "new"}

            convert(checkpoint, repo, name="next")
            names = {"next"} | ({"m"} if existing else set()) | ({"new"} if published else set())
            assert list(repo.parent.iterdir()) == [repo]
            assert {path.name for path in repo.iterdir()} == names | {"ps.json"}
            entries = json.loads((repo / "ps.json").read_text())["models"]
            assert {entry["model"] for entry in entries} == {f"{name}-v1" for name in names}
    assert step > 15


def test_a_write_that_fails_midway_changes_nothing(checkpoint, repo, tmp_path):
    convert(checkpoint, repo)
    write_table(checkpoint / TABLE, range(100_000), np.ones((100_000, 4)))
    before = snapshot(tmp_path)
    result = cli_process(
        "convert", checkpoint, "-o", repo, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
    )
    assert (result.returncode, result.stderr) == (1, f"Error: Could not write {repo}: File too large.\n")
    assert snapshot(tmp_path) == before


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", disk], check=True)


def test_a_full_disk_that_is_the_repository_itself(checkpoint, small_disk):
    convert(checkpoint, small_disk)
    before = snapshot(small_disk)
    assert {path.name for path in small_disk.iterdir()} == {"m", "ps.json"}
    assert "No space left" in refusal("convert", checkpoint, "-o", small_disk, "--max-batch-size", "50000", status=1)
    write_table(checkpoint / TABLE, range(100_000), np.ones((100_000, 4)))
    assert "needs 2.4 MB" in refusal("convert", checkpoint, "-o", small_disk, status=1)
    assert snapshot(small_disk) == before


def test_conversions_into_one_repository_at_once(checkpoint, repo, tmp_path):
    names = ["a", "b", "a"]
    command = [*COMMAND, "convert", checkpoint, "-o", repo, "--engine", "skip", "--name"]
    running = [
        subprocess.Popen([*command, n], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) for n in names
    ]
    errors = [process.communicate(timeout=120)[1] for process in running]
    assert sorted(process.returncode for process in running) == [0, 0, 2]
    assert "".join(errors).startswith(f"Error: {repo} already has a model named 'a'")
    assert all(migrate.verify(repo, name=name).passed for name in names)
    assert sorted(tmp_path.iterdir()) == [checkpoint, repo]

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support.cases import COMMAND, cli, cli_process
from tests.support.converting import SAMPLE, SAMPLE_SLOT_SIZES, convert, refusal

HEAVY = {"onnx", "onnxruntime", "onnx_graphsurgeon", "tritonclient", "pyarrow", "redis", "tensorrt_rtx"}


@pytest.mark.parametrize(
    ("words", "unwanted"), [(["--help"], HEAVY | {"numpy", "pydantic"}), (["inspect", SAMPLE], HEAVY)]
)
def test_quick_commands_import_nothing_heavy(words, unwanted):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "migrate", *words], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "typer" in imported
    assert not imported & unwanted


def test_progress_shows_only_on_a_terminal(tmp_path):
    assert cli_process("convert", SAMPLE, "-o", tmp_path / "piped").stderr == ""
    ours, theirs = pty.openpty()
    command, shown = [*COMMAND, "convert", SAMPLE, "-o", tmp_path / "terminal"], b""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        with suppress(OSError):
            while data := os.read(ours, 4096):
                shown += data
    os.close(ours)
    assert b"Copying dlrm0_sparse_2000.model" in shown


def test_json_is_all_of_standard_output_also_on_failure(repo, tmp_path):
    assert json.loads(cli("inspect", SAMPLE, "--json").stdout)["dense_bytes"] == 110_660
    assert json.loads(cli("convert", SAMPLE, "-o", repo, "--json").stdout)["models"][0]["comparison"]["passed"]
    assert json.loads(cli_process("build", repo, "--runtime", "rtx", "--json").stdout)["plugin_nodes_cut"] == 1
    failure = json.loads(cli("inspect", tmp_path / "absent", "--json").stdout)
    assert (failure["exit_status"], "doesn't exist" in failure["error"]) == (2, True)


def test_shell_completion():
    asking = {"_HPS_MIGRATE_COMPLETE": "complete_bash", "COMP_WORDS": "hps-migrate convert --slot", "COMP_CWORD": "2"}
    assert cli_process(env=os.environ | asking).stdout.split() == ["--slot-sizes"]


def test_honest_mistakes_say_what_to_do(repo, tmp_path):
    convert(SAMPLE, repo)
    assert "already converted" in refusal("inspect", repo)
    assert "already converted" in refusal("convert", repo, "-o", tmp_path / "again")
    assert "is a checkpoint, where a repository" in refusal("update", SAMPLE, repo)
    for inside in repo / "m", repo / "m/1":
        assert f"Name its repository, {repo}." in refusal("verify", inside)
    assert "dlrm, legacy_repository" in refusal("inspect", SAMPLE.parent)
    assert "--graph" in refusal("capture", SAMPLE / "dlrm.json", "-o", tmp_path / "graph.json")


@pytest.mark.parametrize(
    ("sizes", "right", "wrong", "remedy"),
    [(None, "inputs", "slot_ids", "--slot-sizes"), (SAMPLE_SLOT_SIZES, "slot_ids", "inputs", "send per-slot ids")],
)
def test_predict_warns_of_the_other_kind_of_keys(sizes, right, wrong, remedy, repo, tmp_path):
    convert(SAMPLE, repo, slot_sizes=sizes)

    def printed(name):
        return cli("predict", repo, "--input", SAMPLE / f"heldout/{name}.npz", "-o", tmp_path / "out.npz").stdout

    assert not [label for label in ("Note", "To do") if label in printed(right)]
    assert remedy in printed(wrong)

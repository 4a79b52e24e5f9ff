"""HugeCTR's own sample scripts, from a checkout of it: HUGECTR_SAMPLES=HugeCTR/samples pytest THIS_FILE"""

import os
from pathlib import Path

import pytest

import migrate
from migrate.sources.hugectr.capture import format_graph, record_script
from tests.support.checkpoints import write_checkpoint

SAMPLES = os.environ.get("HUGECTR_SAMPLES")
SCRIPTS = sorted(p for p in Path(SAMPLES).rglob("*.py") if b"hugectr.Model(" in p.read_bytes()) if SAMPLES else []
ARGUMENTS = {"dlrm_train_ftrl.py": ["--shard_plan", "hybrid"]}

pytestmark = pytest.mark.skipif(not SAMPLES, reason="HUGECTR_SAMPLES doesn't name HugeCTR's samples folder")


def test_the_folder_has_samples():
    assert SCRIPTS


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: f"{script.parent.name}/{script.name}")
def test_sample_is_captured_converted_and_verified(script, tmp_path):
    graph = record_script(script, ARGUMENTS.get(script.name, [])).graph
    graph_file, repository = tmp_path / "graph.json", tmp_path / "repository"
    graph_file.write_text(format_graph(graph), encoding="utf-8")
    checkpoint = write_checkpoint(tmp_path / "checkpoint", graph)
    migrate.convert(checkpoint, repository, name="m", graph=graph_file, engine="skip")
    assert migrate.verify(repository).passed

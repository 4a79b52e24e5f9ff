"""--slot-sizes from a file, and from the training script."""

import json

import pytest

import migrate
from migrate.repository.versions import open_version
from migrate.sources.base import Source
from migrate.sources.hugectr import capture
from migrate.sources.hugectr.slot_sizes import read_slot_sizes
from tests.sources.hugectr.capture import scripts
from tests.support.cases import cli
from tests.support.checkpoints import write_checkpoint
from tests.support.converting import SAMPLE, SAMPLE_SLOT_SIZES, convert, refusal


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text", ["7,20,3\n", "7\r\n20\r\n3", "[7, 20,\n 3] // C1 to C3", '{"slot_size_array": [7, 20, 3]}']
)
def test_the_forms_of_a_file(text, encoding, tmp_path):
    (path := tmp_path / "sizes").write_text(text, encoding)
    assert list(read_slot_sizes(path, Source(tmp_path))[0]) == [7, 20, 3]


def test_a_file_serves_inspect_convert_and_update(repo):
    sizes = "--slot-sizes", SAMPLE / "slot_sizes.txt"
    assert cli("inspect", SAMPLE, *sizes).exit_code == 0
    assert cli("convert", SAMPLE, "-o", repo, "--iteration", 1000, "--backend", "cpu", *sizes).exit_code == 0
    assert cli("update", repo, SAMPLE, *sizes).exit_code == 0
    assert list(open_version(repo, number=2).manifest.options.slot_sizes) == SAMPLE_SLOT_SIZES


def test_a_file_in_a_bucket(bucket, tmp_path):
    folder = bucket.write({"sizes": b"7,20,3"}, "day")
    assert read_slot_sizes(f"{folder}/sizes", Source(tmp_path))[0] == [7, 20, 3]


@pytest.mark.parametrize("text", ["", "[]", "7,20.5", "C1: 7", '{"a": 7, "b": 20}', "7,-20,3"])
def test_a_bad_file(text, checkpoint, tmp_path):
    (tmp_path / "sizes").write_text(text)
    assert "--slot-sizes" in refusal("inspect", checkpoint, "--slot-sizes", tmp_path / "sizes")


def test_what_is_neither(checkpoint):
    for text in "", "sizes.txt", "7;20;" * 100:
        assert "no such file" in refusal("inspect", checkpoint, "--slot-sizes", text)
    assert "--train-script" in refusal("inspect", checkpoint, "--slot-sizes", "script")


def test_the_scripts_own(repo, tmp_path, monkeypatch):
    body = "start(reader={'slot_size_array': [10, 10, 12]})\nembed()\nadd(L.Reshape, 'emb', 'flat', leading_dim=12)\n"
    script, runs = scripts.write(tmp_path / "code", body + "finish('flat')"), []
    recording = capture.record_script(script)
    monkeypatch.setattr(capture, "record_script", lambda *given, **options: runs.append(given) or recording)
    folder = write_checkpoint(tmp_path / "trained", recording.graph)
    graph = (folder / "model.json").rename(tmp_path / "graph.json")

    convert(folder, repo, train_script=script, slot_sizes="script", backend="cpu")
    assert ([slot.offset for slot in open_version(repo).manifest.slots], len(runs)) == ([0, 10, 20], 1)
    assert not migrate.update(repo, folder, graph=graph, slot_sizes="script").changed

    del recording.graph["layers"][0]["slot_size_array"]
    graph.write_text(json.dumps(recording.graph))
    assert "added no offsets" in refusal("inspect", folder, "--graph", graph, "--slot-sizes", "script")

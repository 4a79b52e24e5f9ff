"""update and rollback, on disk."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import migrate
from migrate.repository.history import changing
from migrate.repository.manifest import EngineRecord
from migrate.repository.staging import publish_version, staging
from migrate.repository.versions import Version, open_version
from migrate.triton.config import read_config
from tests.support import graphs
from tests.support.cases import Case, assert_same
from tests.support.checkpoints import snapshot, writable_copy, write_checkpoint, write_table
from tests.support.converting import DENSE, SAMPLE, SAMPLE_SLOT_SIZES, TABLE, answers, convert, refusal, requests
from tests.support.killing import after_each_kill


def state(repo):
    """The version served and those on disk, which ps.json must agree with."""
    present = sorted(int(path.name) for path in (repo / "m").iterdir() if path.is_dir())
    entries = json.loads((repo / "ps.json").read_text())["models"]
    assert [entry["model"] for entry in entries] == [f"m-v{number}" for number in present]
    (served,) = read_config(repo / "m/config.pbtxt").version_policy.specific.versions
    return served, present


def test_an_update_repeats_the_options_and_a_rollback_undoes_it(checkpoint, retrained, repo):
    options = {"slot_sizes": [10, 10, 10], "dense_log1p": True, "padding_key": -9}
    convert(checkpoint, repo, backend="cpu", **options)
    config = repo / "m/config.pbtxt"
    config.write_text("# tuned by us\n" + config.read_text().replace("microseconds: 100", "microseconds: 777"))
    tuned = config.read_text()

    assert "memory: 1.4 kB" in str(migrate.update(repo, retrained))
    assert state(repo) == (2, [1, 2])
    assert_same(migrate.predict(repo, requests()).outputs, answers(retrained, requests(), **options), 0)
    assert_same(
        migrate.predict(repo, requests(), model_version=1).outputs, answers(checkpoint, requests(), **options), 0
    )

    assert migrate.rollback(repo).served_version == 1
    assert migrate.verify(repo).version == 1
    assert config.read_text() == tuned
    assert "no version that was served before" in refusal("rollback", repo)


def test_a_withdrawn_version_is_never_returned_to_and_goes_first(checkpoint, retrained, repo):
    convert(checkpoint, repo, backend="cpu")
    migrate.update(repo, retrained)
    migrate.rollback(repo)
    assert migrate.update(repo, retrained, keep=2).removed_versions == (2,)
    assert migrate.rollback(repo).served_version == 1
    assert state(repo) == (1, [1, 3])
    migrate.update(repo, retrained, keep=1)
    assert state(repo) == (4, [4])


@pytest.mark.parametrize("options", [{}, {"lookup": "embedded"}, {"tables": "reference"}])
def test_a_retried_update_changes_nothing(options, checkpoint, retrained, repo, tmp_path):
    convert(checkpoint, repo, backend="cpu", **options)
    migrate.update(repo, retrained, keep=2)
    before = snapshot(repo)
    fetched_again = retrained if "tables" in options else shutil.copytree(retrained, tmp_path / "copy")
    for keep in 2, 1:
        again = migrate.update(repo, fetched_again, keep=keep)
        assert (again.changed, again.served_version, again.removed_versions) == (False, 2, ())
    assert str(again).startswith("Nothing has changed")
    assert snapshot(repo) == before
    assert migrate.rollback(repo).served_version == 1


@pytest.mark.parametrize("file", [DENSE, f"{TABLE}/emb_vector"])
def test_one_other_value_under_the_same_names_is_a_new_version(file, checkpoint, repo):
    convert(checkpoint, repo, backend="cpu")
    np.memmap(checkpoint / file, "<f4", "r+")[7] += 1
    assert migrate.update(repo, checkpoint).served_version == 2


def test_the_same_checkpoint_replaces_a_damaged_version(checkpoint, repo):
    convert(checkpoint, repo, backend="cpu")
    np.memmap(repo / "m/1/tables/0/emb_vector", "<f4", "r+")[7] += 1
    assert migrate.update(repo, checkpoint).served_version == 2


def test_a_version_with_no_engine_waits(checkpoint, retrained, repo):
    convert(checkpoint, repo, plugin="merlin")
    result = migrate.update(repo, retrained, engine="skip", keep=1)
    assert state(repo) == (1, [1, 2])
    assert result.next_commands == (f"hps-migrate build {repo}",)
    assert "restarted" in str(result)
    assert migrate.verify(repo).version == 1
    assert migrate.build(repo, runtime="rtx").version == 2
    migrate.update(repo, retrained, engine="skip", keep=1)
    assert state(repo) == (1, [1, 2])
    migrate.update(repo, write_checkpoint(repo.with_name("third"), graphs.dlrm(), seed=2), engine="skip", keep=1)
    assert state(repo) == (1, [1, 3])


def with_reader(**reader):
    document = graphs.dlrm(nnz=(2, 1, 1))
    document["layers"][0] |= {"format": "Parquet", "slot_size_array": [10, 10, 10], "dense_log1p": False} | reader
    return document


@pytest.mark.parametrize(
    ("document", "word"),
    [
        (graphs.dlrm(nnz=(2, 1, 1), dense_dim=4), "inputs"),
        (graphs.dlrm(nnz=(1, 2, 1)), "keys per slot"),
        (
            json.loads(
                json.dumps(with_reader()).replace('label"]', 'click"]').replace('"top": "label"', '"top": "click"')
            ),
            "outputs",
        ),
        (with_reader(slot_size_array=[11, 10, 10]), "slot offsets"),
        (with_reader(dense_log1p=True), "log(x+1)"),
    ],
)
def test_a_checkpoint_that_would_change_the_clients_is_refused(document, word, repo, tmp_path):
    convert(write_checkpoint(tmp_path / "old", with_reader()), repo, backend="cpu")
    before = snapshot(repo)
    assert word in refusal("update", repo, write_checkpoint(tmp_path / "new", document))
    assert snapshot(repo) == before


def test_a_refitted_vocabulary_is_refused(checkpoint, retrained, repo, tmp_path):
    def sized(name, sizes):
        document = graphs.dlrm()
        document["layers"][1]["sparse_embedding_hparam"]["slot_size_array"] = sizes
        return write_checkpoint(tmp_path / name, document)

    convert(sized("old", [10, 10, 10]), repo, backend="cpu", slot_sizes=[10, 10, 10])
    assert "slot_size_array" in refusal("update", repo, sized("new", [12, 8, 10]))
    write_table(retrained / TABLE, range(32), np.ones((32, 4)))
    assert "trained with other sizes" in refusal("update", repo, retrained)


def test_keep_spares_every_version_that_is_served(checkpoint, retrained, repo):
    convert(checkpoint, repo)
    migrate.update(repo, retrained, engine="skip")
    config = repo / "m/config.pbtxt"
    config.write_text(config.read_text().replace("versions: [1]", "versions: [1, 2]"))
    assert migrate.update(repo, checkpoint, engine="skip", keep=1).removed_versions == ()


def test_no_rollback_to_an_engine_from_another_tensorrt(checkpoint, retrained, repo):
    convert(checkpoint, repo, backend="cpu")
    migrate.update(repo, retrained)
    for number, tensorrt in (1, "10.3.0"), (2, "11.1.0"):
        record = EngineRecord(tensorrt=tensorrt, gpu="A100", compute_capability="8.0", checksum="", plugin_library=None)
        open_version(repo, number=number).amend(engine=record)
    assert "--model-version 1" in refusal("rollback", repo)


def test_a_staged_plugin_library_replaces_the_old_one(checkpoint, repo):
    convert(checkpoint, repo)
    (repo / "libhps_plugin.so").write_text("old")
    with staging(repo) as stage:
        (stage / "m/2").mkdir(parents=True)
        (stage / "libhps_plugin.so").write_text("new")
        publish_version(Version(stage, "m", 2), repo)
    assert (repo / "libhps_plugin.so").read_text() == "new"


def test_the_auc_gate(repo):
    convert(SAMPLE, repo, backend="cpu", iteration=1000, slot_sizes=SAMPLE_SLOT_SIZES)
    before = snapshot(repo)
    with pytest.raises(migrate.CheckError, match="DOES NOT REACH"):
        migrate.update(repo, SAMPLE, data=SAMPLE / "heldout", min_auc=0.95)
    assert snapshot(repo) == before
    assert migrate.update(repo, SAMPLE, data=SAMPLE / "heldout", min_auc=0.8).served_version == 2


def test_a_captured_graph_is_reused_until_its_script_changes(repo, tmp_path):
    case = Case("embedding-collection")
    case.convert(repo, "--backend", "cpu")
    newer = writable_copy(case.checkpoint, tmp_path / "newer")
    dense = newer / Path(open_version(repo).manifest.source.dense).name
    for factor in 2, 0.5:
        (np.fromfile(dense, "<f4") * factor).tofile(dense)
        migrate.update(repo, newer)
    case.check(migrate.predict(repo, case.inputs).outputs)
    script = newer / "train.py"
    script.write_text(script.read_text().replace("'average'", "'sum'"))
    assert "--train-script" in refusal("update", repo, newer)
    assert migrate.update(repo, newer, train_script=script).served_version == 4


def test_no_rollback_to_referenced_tables_that_have_changed(checkpoint, retrained, repo):
    convert(checkpoint, repo, backend="cpu", tables="reference")
    migrate.update(repo, retrained)
    shutil.copy(retrained / TABLE / "emb_vector", checkpoint / TABLE)
    assert "has changed" in refusal("rollback", repo, status=1)
    migrate.update(repo, write_checkpoint(repo.with_name("third"), graphs.dlrm(), seed=2), keep=1)
    assert not (repo / "m/1").exists()
    assert (checkpoint / TABLE / "key").exists()


def test_one_change_at_a_time(checkpoint, retrained, repo):
    convert(checkpoint, repo, backend="cpu")
    with changing(open_version(repo)):
        assert "Another command" in refusal("update", repo, retrained, status=1)


@pytest.mark.parametrize("plugin", ["bundled", "merlin"])
def test_an_update_killed_at_any_step_leaves_a_whole_version_served(plugin, checkpoint, retrained, tmp_path):
    convert(checkpoint, repo := tmp_path / "killed/repo", backend="cpu", plugin=plugin)
    expected = {1: answers(checkpoint, requests()), 2: answers(retrained, requests())}
    served = []
    for _ in after_each_kill(repo.parent, "update", repo, retrained, "--keep", 1):
        prediction = migrate.predict(repo, requests())
        served.append(prediction.version)
        assert_same(prediction.outputs, expected[prediction.version], 0)
        assert [path.name for path in repo.iterdir() if path.is_dir()] == ["m"]
        assert all((path / "model.py").is_file() for path in (repo / "m").iterdir() if path.is_dir())
        if plugin == "merlin":  # It loads every entry.
            for entry in json.loads((repo / "ps.json").read_text())["models"]:
                assert (repo / entry["model"].replace("-v", "/") / "tables/0/key").is_file()

        number = migrate.update(repo, retrained, keep=1).served_version
        assert state(repo) == (number, [number])
        assert list(repo.parent.iterdir()) == [repo]
    assert served == sorted(served)
    assert served.count(1) > 15
    assert served.count(2) > 3

"""Finding an old repository's files, and what becomes of its versions and settings."""

import json
import shutil
import socket
import subprocess
import sys

import pytest

import migrate
from migrate.errors import InputError
from migrate.repository.versions import open_version, versions_of
from migrate.triton.config import read_config
from tests.sources.old_repository.old import (
    Samples,
    add_model,
    add_old_model,
    assert_scores,
    edit_ps,
    has,
    read_ps,
    two_tables,
)
from tests.support import graphs as g
from tests.support.cases import cli
from tests.support.checkpoints import snapshot, write_checkpoint
from tests.support.environment import PROJECT


def convert(old, new, **options):
    return migrate.convert(old, new, engine="skip", **options)


def assert_answers_like(new, folder, **which):
    samples = Samples(folder, 3)
    assert_scores(migrate.predict(new, samples.request(), **which).outputs["OUTPUT0"], samples.answers())


def served(new, name):
    return list(read_config(new / name / "config.pbtxt").version_policy.specific.versions)


def test_every_model_is_migrated_and_the_rest_is_copied(old, new):
    add_old_model(add_old_model(old, "a"), "b", two_tables(), backend="hps")
    add_model(old, "ranker", 'platform: "onnxruntime_onnx"  # tuned by hand', {"model.onnx": "bytes"})
    (old / "rocksdb").mkdir()
    before = snapshot(old)
    result = convert(old, new)
    assert {path.name for path in new.iterdir()} == {"a", "a_direct", "b", "b_direct", "ranker", "ps.json"}
    assert result.passed and result.copied == ("ranker",) and has(result.notes, "Left out", "rocksdb")
    assert snapshot(new / "ranker") == snapshot(old / "ranker")
    assert snapshot(old) == before
    for name in "ab":
        assert_answers_like(new, old / name / "1", name=name)
    with pytest.raises(InputError, match="already has a, a_direct"):
        convert(old, new)


def test_models_with_options_of_their_own_are_migrated_one_at_a_time(old, new):
    add_old_model(add_old_model(old, "a"), "b")
    add_model(old, "ranker", 'platform: "onnxruntime_onnx"')
    with pytest.raises(InputError, match="--slot-sizes is about one model"):
        convert(old, new, slot_sizes=[10, 10, 10])
    with pytest.raises(InputError, match="keeps its name"):
        convert(old, new, name="c")
    assert has(convert(old, new, name="a", slot_sizes=[10, 10, 10]).notes, "Not yet migrated", "b")
    assert convert(old, new, name="b").copied == ()
    assert [open_version(new, name).manifest.options.slot_sizes for name in "ab"] == [(10, 10, 10), None]


def test_one_models_folder_is_enough(old, new):
    add_old_model(add_old_model(old, "a", entry={"gpucacheper": "0.25"}), "b")
    convert(old / "a", new)
    assert open_version(new).manifest.options.gpu_cache == 0.25
    assert_answers_like(new, old / "a/1")


def test_old_settings_carry_over_and_given_ones_win(old, new):
    groups = """instance_group [ { count: 2 kind: KIND_GPU gpus: [1, 3] }, { count: 1 kind: KIND_GPU gpus: 1 } ]
        parameters { key: "gpucacheper" value { string_value: "0.3" } }"""
    add_old_model(old, "m", max_batch_size=48, more=groups, entry={"gpucacheper": "0.5"})
    assert has(convert(old, new).notes, "different numbers of instances")
    direct, entry = read_config(new / "m_direct/config.pbtxt"), read_ps(new)["models"][0]
    assert (direct.max_batch_size, direct.instance_group[0].gpus, direct.instance_group[0].count) == (48, [1, 3], 3)
    assert (entry["gpucacheper"], entry["deployed_device_list"], entry["max_batch_size"]) == (0.3, [1, 3], 48)

    convert(old, other := new.with_name("other"), max_batch_size=8, gpus=[0], instances=1, gpu_cache=0)
    options = open_version(other).manifest.options
    assert (options.max_batch_size, options.gpus, options.instances, options.gpu_cache) == (8, (0,), 1, 0)
    assert read_config(other / "m/config.pbtxt").max_batch_size == 48


def test_each_correction_and_omission_is_reported(old, new):
    entry = {
        "embedding_vecsize_per_table": ["16", "16"],
        "default_value_for_each_table": ["1.0"],
        "hit_rate_threshold": "0.9",
        "use_mixed_precision": "true",
        "refresh_interval": 5,
    }
    more = 'parameters { key: "slots" value { string_value: "27" } } response_cache { enable: true }'
    edit_ps(add_old_model(old, "m", entry=entry, more=more), update_source={"type": "kafka"})
    notes = convert(old, new).notes
    for words in (
        ("embedding_vecsize_per_table", "[16, 16]", "[4]"),
        ("slots", "27", "3"),
        ("default value 1.0", "answers change"),
        ("hit_rate_threshold 0.9",),
        ("mixed precision",),
        ("Dropped", "refresh_interval"),
        ("Dropped", "response_cache"),
        ("Kafka",),
    ):
        assert has(notes, *words), words
    document = read_ps(new)
    assert "update_source" not in document
    assert (document["models"][0]["hit_rate_threshold"], document["models"][0]["default_value_for_each_table"]) == (
        1,
        [0],
    )


@pytest.mark.parametrize(
    ("policy", "expected"),
    [("", [7]), ("all {}", [1, 2, 7]), ("latest { num_versions: 2 }", [2, 7]), ("specific { versions: 2 }", [2])],
)
def test_every_version_is_converted_and_the_old_policy_chooses(old, new, policy, expected):
    add_old_model(old, "m", versions=(1, 2, 7), more=policy and f"version_policy {{ {policy} }}")
    result = convert(old, new)
    assert served(new, "m_direct") == expected
    assert served(new, "m") == [*expected, 999999]
    assert len(result.next_commands) == len(expected)
    assert has(result.notes, "its answers may change") == (expected != [7])
    assert_answers_like(new, old / "m" / str(expected[-1]))
    for number in 1, 2, 7:
        assert_answers_like(new, old / "m" / str(number), model_version=number)


def test_rollback_walks_back_through_the_old_versions(old, new):
    convert(add_old_model(old, "m", versions=(1, 2, 7)), new, backend="cpu")
    assert [migrate.rollback(new).served_version for _ in range(2)] == [2, 1]
    assert_answers_like(new, old / "m/1")


def test_update_gives_the_old_name_the_new_version(old, new, tmp_path):
    convert(add_old_model(old, "m"), new, backend="cpu")
    for seed in 5, 6:
        migrate.update(new, write_checkpoint(tmp_path / f"run{seed}", g.dlrm(), seed=seed), keep=1)
    assert served(new, "m") == [3, 999999]
    assert not (new / "m/1").exists()
    assert snapshot(new / "m/3") == snapshot(new / "m/999999")
    assert_answers_like(new, tmp_path / "run6")


@pytest.mark.parametrize("damage", ["cut short", "other slots"])
def test_a_bad_version_is_refused_if_served_and_otherwise_left_out(old, new, damage):
    add_old_model(old, "m", versions=(1, 2), more="version_policy { all {} }")
    if damage == "cut short":
        (old / "m/1/model_dense_1000.model").write_bytes(b"1234")
    else:
        write_checkpoint(old / "m/1", g.dlrm(nnz=(1, 2, 1)))
    with pytest.raises(InputError, match="m version 1"):
        convert(old, new)
    assert not new.exists()

    config = old / "m/config.pbtxt"
    config.write_text(config.read_text().replace("all {}", ""))
    result = cli("convert", old, "-o", new, "--engine", "skip", "--json")
    assert result.exit_code == 1
    assert has(json.loads(result.stdout)["problems"], "m version 1", "left out")
    assert [version.number for version in versions_of(new, "m_direct")] == [2]


def test_the_snapshot_that_ps_json_names_wins_over_a_later_one(old, new, tmp_path):
    shutil.copytree(add_old_model(old, "m") / "m/1", tmp_path / "served")
    write_checkpoint(old / "m/1", g.dlrm(), seed=9, iteration=2000)
    convert(old, new)
    assert_answers_like(new, tmp_path / "served")

    (old / "ps.json").unlink()
    with pytest.raises(InputError, match="Pass --iteration"):
        convert(old, tmp_path / "other")
    convert(old, tmp_path / "other", iteration=1000)
    assert_answers_like(tmp_path / "other", tmp_path / "served")


def test_a_missing_file_is_never_taken_from_another_version(old, new):
    add_old_model(old, "m", versions=(1, 2))
    shutil.rmtree(old / "m/2/model0_sparse_1000.model")
    with pytest.raises(InputError, match=r"loaded /srv/elsewhere/m/2/model0_sparse_1000\.model .* --sparse"):
        convert(old, new)


def test_an_empty_version_has_the_files_that_ps_json_names(old, new):
    (add_old_model(old, "m") / "m/2").mkdir()
    convert(old, new)
    assert open_version(new).number == 2
    assert_answers_like(new, old / "m/1")


def test_weights_may_lie_outside_the_version_folder(old, new, tmp_path):
    files = {"dense_file": "/model/m/model_dense_1000.model", "sparse_files": "/infer/tables/model0_sparse_1000.model"}
    shutil.copytree(add_old_model(old, "m", entry=files) / "m/1", tmp_path / "whole")
    (old / "m/1/model_dense_1000.model").rename(old / "m/model_dense_1000.model")
    (old.parent / "tables").mkdir()
    (old / "m/1/model0_sparse_1000.model").rename(old.parent / "tables/model0_sparse_1000.model")
    convert(old, new)
    assert_answers_like(new, tmp_path / "whole")


def test_ps_json_is_found_nearby_or_named(old, new, tmp_path):
    add_old_model(old, "m", entry={"gpucache": "false"})
    (old / "ps.json").rename(old.parent / "ps.json")
    convert(old, new)
    assert open_version(new).manifest.options.gpu_cache == 0

    shutil.copy(old.parent / "ps.json", old / "m/ps.json")
    shutil.copy(old.parent / "ps.json", old / "ps.json")
    edit_ps(old, db_type="local")
    with pytest.raises(InputError, match=r"they differ.*--ps"):
        convert(old, tmp_path / "other")
    assert cli("convert", old, "-o", tmp_path / "other", "--engine", "skip", "--ps", old / "ps.json").exit_code == 0
    with pytest.raises(InputError, match="--ps is for a repository"):
        convert(old / "m/1", tmp_path / "third", ps=old / "ps.json")


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("TYPE_INT64", "TYPE_FP32", "CATCOLUMN should be TYPE_INT64 or TYPE_UINT32"),
        ('"ROWINDEX"', '"ROWS"', "should have the inputs"),
        ('name: "m"', 'name: "m.2"', "can't be kept"),
        ("max_batch_size: 64", "max_batch_size: [", "not a valid Triton configuration"),
        ("max_batch_size: 64", "version_policy { specific { versions: 4 } }", "serves version 4"),
        ("max_batch_size: 64", 'parameters { key: "slots" value { string_value: "many" } }', "slots should be"),
    ],
)
def test_a_bad_config_is_refused(old, new, before, after, message):
    config = add_old_model(old, "m") / "m/config.pbtxt"
    config.write_text(config.read_text().replace(before, after))
    with pytest.raises(InputError, match=message):
        convert(old, new)
    assert not new.exists()


def test_a_taken_direct_name_is_refused(old, new):
    add_model(add_old_model(old, "m"), "m_direct", 'backend: "python"')
    with pytest.raises(InputError, match="needs the name 'm_direct'"):
        convert(old, new)


def test_a_redis_cluster_carries_over_unvisited_and_its_password_is_not_printed(old, new):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        block = {"type": "redis_cluster", "address": address, "password": "0123456", "num_partitions": "4"}
        edit_ps(add_old_model(old, "m"), volatile_db=block)
        (old / "ps.json").chmod(0o600)
        result = convert(old, new)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert open_version(new).manifest.options.redis == (address,)
    assert read_ps(new)["volatile_db"].items() >= (block | {"num_partitions": 4}).items()
    assert (new / "ps.json").stat().st_mode & 0o777 == 0o600
    assert "0123456" not in f"{result} {result.to_dict()} {(new / 'm_direct/1/manifest.json').read_text()}"


def test_the_sample_repository_is_what_its_script_writes_and_gives_the_trained_answers(new, tmp_path):
    samples = PROJECT / "sample_models"
    subprocess.run([sys.executable, samples / "make_legacy_repository.py", tmp_path / "made"], check=True)
    assert snapshot(tmp_path / "made") == snapshot(samples / "legacy_repository")
    convert(samples / "legacy_repository", new)
    heldout = samples / "dlrm/heldout"
    assert migrate.verify(new, inputs=heldout / "inputs.npz", expected=heldout / "expected.npz").passed


def test_tables_that_config_pbtxt_and_ps_json_disagree_on_are_asked_for(old, new, tmp_path):
    listed = 'parameters { key: "sparse_files" value { string_value: "/model/m/1/model0_sparse_1000.model" } }'
    add_old_model(old, "m", more=listed)
    convert(old, new)
    assert_answers_like(new, old / "m/1")

    shutil.copytree(old / "m/1", tmp_path / "served")
    write_checkpoint(old / "m/1", g.dlrm(), seed=9, iteration=2000)
    config = old / "m/config.pbtxt"
    config.write_text(config.read_text().replace("sparse_1000", "sparse_2000"))
    with pytest.raises(InputError, match=r"sparse_2000.*sparse_1000.*--sparse"):
        convert(old, tmp_path / "other")
    convert(old, tmp_path / "other", sparse=[old / "m/1/model0_sparse_1000.model"])
    assert_answers_like(tmp_path / "other", tmp_path / "served")


def test_a_version_with_renamed_files_of_its_own_keeps_them(old, new, tmp_path):
    files = {"dense_file": "/model/m/2/dense.model", "sparse_files": ["/model/m/2/wide", "/model/m/2/deep"]}
    add_old_model(old, "m", two_tables(), versions=(1, 2), entry=files)
    for number in "12":
        shutil.copytree(folder := old / "m" / number, tmp_path / number)
        (folder / "model_dense_1000.model").rename(folder / "dense.model")
        (folder / "model0_sparse_1000.model").rename(folder / "wide")
        (folder / "model1_sparse_1000.model").rename(folder / "deep")
    assert convert(old, new).passed
    for number in 1, 2:
        assert_answers_like(new, tmp_path / str(number), model_version=number)


def test_naming_a_missing_dense_file_keeps_the_tables_that_were_served(old, new, tmp_path):
    add_old_model(old, "m", entry={"sparse_files": ["/model/m/1/refreshed"]})
    shutil.copytree(old / "m/1", served := tmp_path / "served")
    refreshed = write_checkpoint(tmp_path / "later", g.dlrm(), seed=9) / "model0_sparse_1000.model"
    shutil.copytree(refreshed, served / refreshed.name, dirs_exist_ok=True)
    refreshed.rename(old / "m/1/refreshed")
    dense = (old / "m/1/model_dense_1000.model").rename(tmp_path / "model_dense_1000.model")
    with pytest.raises(InputError, match="name it with --dense"):
        convert(old, new)
    convert(old, new, dense=dense)
    assert_answers_like(new, served)

"""Repositories in a real S3 server."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import migrate
from migrate.common import object_store
from migrate.common.object_store import ObjectStore
from migrate.common.paths import in_storage
from migrate.repository.bucket import lease
from migrate.repository.bucket.contents import JOURNAL_FILE
from tests.support.cases import cli
from tests.support.checkpoints import snapshot
from tests.support.converting import answers, convert, refusal, requests
from tests.support.environment import PROJECT


def scores(repository):
    return migrate.predict(repository, requests()).outputs["label"].tolist()


def expected(checkpoint):
    return answers(checkpoint, requests(), backend="cpu")["label"].tolist()


def states_during(bucket, command):
    """Each state of the bucket's `repo` that a kill would leave, but for the lock, and then the last."""
    states = [bucket.read("repo")]
    with pytest.MonkeyPatch.context() as patch:
        for real, place in (ObjectStore.upload, 1), (ObjectStore.remove, 0):

            def watched(store, *arguments, real=real, place=place, **named):
                real(store, *arguments, **named)
                if lease.LOCK_PREFIX not in (name := arguments[place].removeprefix("repo/")):
                    others = {each: content for each, content in states[-1].items() if each != name}
                    states.append(others | ({name: arguments[0].read_bytes()} if place else {}))

            patch.setattr(ObjectStore, real.__name__, watched)
        command()
    assert states[-1] == bucket.read("repo")
    return states[1:]


def entries(files):
    return [entry["model"] for entry in json.loads(files["ps.json"])["models"]]


def test_a_models_life(bucket, days, scratch, tmp_path, monkeypatch):
    url, copy, read, keys = f"{bucket.url}/repo", tmp_path / "copy", ObjectStore.read, []
    result = convert(days[0], url, backend="cpu")
    assert result.next_commands == (f"hps-migrate serve {url}",)
    assert str(result.repository) == url
    assert str(result).split("\n\n")[1].startswith("To do: Check whether training added slot offsets")
    assert "already has a model named 'm'" in refusal("convert", days[0], "-o", url, "--name", "m")
    assert "no rename" in refusal("convert", days[0], "-o", url, "--name", "m", "--replace")
    assert not migrate.update(url, days[0]).changed

    monkeypatch.setattr(ObjectStore, "read", lambda store, key, *span: keys.append(key) or read(store, key, *span))
    assert migrate.update(url, days[1]).served_version == 2
    assert [key for key in keys if "/tables/" in key] == []
    assert migrate.sync(url, copy).fetched_files == len(bucket.read("repo"))
    assert scores(url) == scores(copy) == expected(days[1])
    assert migrate.rollback(url).served_version == 1
    assert migrate.sync(url, copy).fetched_files == 1
    assert scores(copy) == expected(days[0])

    assert migrate.update(url, days[2], keep=2).removed_versions == (2,)
    assert migrate.verify(url).passed
    files = bucket.read("repo")
    assert entries(files) == ["m-v1", "m-v3"]
    assert [name for name in files if name.startswith((".", "m/2/")) or str(scratch).encode() in files[name]] == []
    migrate.sync(url, copy)
    assert {name: content for name, content in snapshot(copy).items() if content and name[0] != "."} == files
    assert not (copy / "m/2").exists()
    assert not list(scratch.glob("*hps-migrate*"))

    bucket.write({"emb_vector": bytes(len(files["m/1/tables/0/emb_vector"]))}, "repo/m/1/tables/0")
    assert f"{url}/m/1/tables/0/emb_vector has changed" in refusal("rollback", url, status=1)
    assert not migrate.verify(url, model_version=1).passed


def test_a_killed_conversion_is_never_served_and_a_rerun_finishes_it(bucket, days, tmp_path):
    *killed, sealed, whole = states_during(bucket, lambda: convert(days[0], f"{bucket.url}/repo", backend="cpu"))
    assert [state for state in killed if "m/config.pbtxt" in state] == []
    assert sealed.keys() == {*whole, JOURNAL_FILE}
    for number in 2, len(killed) - 1:
        url = bucket.write(killed[number], f"killed{number}")
        assert "no published model" in refusal("sync", url, "-o", tmp_path / "copy")
        assert "no converted model" in refusal("verify", url)
        assert "no converted model" in refusal("rollback", url)
        assert bucket.read(f"killed{number}") == {}
        bucket.write(killed[number], f"killed{number}")
        convert(days[1], url, backend="cpu", rows="fp16")
        assert migrate.verify(url).passed
        assert {name.removesuffix(".fp16") for name in bucket.read(f"killed{number}")} == whole.keys()
        assert "m/1/tables/0/emb_vector" not in bucket.read(f"killed{number}")
    assert scores(bucket.write(sealed, "sealed")) == expected(days[0])


def test_a_killed_update_serves_one_day_or_the_other(bucket, days, tmp_path):
    convert(days[0], url := f"{bucket.url}/repo", backend="cpu")
    states = states_during(bucket, lambda: migrate.update(url, days[1], keep=1))
    old, new = expected(days[0]), expected(days[1])
    phases = {}
    for state in states:
        marks = (name in state for name in ("m/2/manifest.json", "m/1/manifest.json"))
        phases[(*marks, state["m/config.pbtxt"], state["ps.json"])] = state
    assert len(phases) == 6
    for number, state in enumerate(phases.values()):
        migrate.sync(url := bucket.write(state, f"killed{number}"), copy := tmp_path / f"copy{number}")
        assert entries(snapshot(copy)) == [f"m-v{each.parent.name}" for each in sorted(copy.glob("m/*/manifest.json"))]
        assert scores(copy) == (new if state["m/config.pbtxt"] == states[-1]["m/config.pbtxt"] else old)
        assert migrate.update(url, days[1], keep=1).served_version == 2
        assert (after := bucket.read(f"killed{number}")).keys() == states[-1].keys()
        assert entries(after) == ["m-v2"]


def test_a_killed_rollback_goes_back_only_once(bucket, days, repo):
    convert(days[0], repo, backend="cpu")
    for day in days[1:]:
        migrate.update(repo, day)
    url = bucket.put(repo, "repo")
    killed = states_during(bucket, lambda: migrate.rollback(url))[-2]
    assert migrate.rollback(bucket.write(killed, "killed")).served_version == 2


def test_an_ensemble_is_published_after_its_models(bucket, tmp_path):
    url, days = f"{bucket.url}/repo", PROJECT / "sample_models/ensemble"
    whole = states_during(bucket, lambda: migrate.convert(days / "day1", url, backend="cpu"))[-1]
    configs = [name for name in whole if name.endswith("config.pbtxt")]
    assert list(whole)[-len(configs) :] == configs
    assert "_direct" in configs[0] and b"ensemble_scheduling" in whole[configs[-1]]
    assert migrate.update(url, days / "day2").served_version == 2
    migrate.sync(url, copy := tmp_path / "copy")
    assert (copy / configs[-1]).with_name("1").is_dir()
    assert (verified := migrate.verify(copy)).passed and verified.workflow_comparison
    bucket.fs.rm_file(f"{bucket.name}/repo/clicks_nvt/2/arrays/1.npy")
    assert "clicks_nvt/2/arrays/1.npy is missing" in refusal("sync", url, "-o", copy, status=1)


def test_of_two_writers_one_is_told_to_wait(bucket, days, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 4)
    convert(days[0], url := f"{bucket.url}/repo", backend="cpu")
    put, together, turned_away, upload = lease.Lease._put, threading.Barrier(2), threading.Event(), ObjectStore.upload

    def put_together(self):
        if not self._renewed:  # Each has found no lock.
            together.wait(30)
        return put(self)

    def update(day):
        try:
            return migrate.update(url, day).served_version and day
        except migrate.MachineError as error:
            assert "Another command is changing" in str(error)
            turned_away.set()

    monkeypatch.setattr(lease.Lease, "_put", put_together)
    monkeypatch.setattr(ObjectStore, "upload", lambda *words, **named: turned_away.wait(30) and upload(*words, **named))
    with ThreadPoolExecutor(2) as pool:
        (winner,) = filter(None, pool.map(update, days[1:]))
    assert scores(url) == expected(winner)
    assert entries(bucket.read("repo")) == ["m-v1", "m-v2"]


def test_a_stalled_writer_loses_its_lock_and_stops(bucket, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.3)
    (stalled := lease.Lease(in_storage(f"{bucket.url}/repo"))).acquire()
    with lease.leased(in_storage(f"{bucket.url}/repo")) as successor:
        successor.check()
    with pytest.raises(migrate.MachineError, match="lost its lock"):
        stalled.check()
    assert bucket.read("repo") == {}


@pytest.mark.parametrize("name", ["m/config.pbtxt", "m/2/tables/0/key"])
def test_another_hands_write_is_not_overwritten(name, bucket, days, monkeypatch):
    convert(days[0], url := f"{bucket.url}/repo", backend="cpu")
    theirs, upload = bucket.read("repo")["m/config.pbtxt"] + b"# tuned\n", ObjectStore.upload

    def upload_second(store, file, key, *rest, **guard):
        if key == f"repo/{name}":
            bucket.write({name: theirs}, "repo")
        upload(store, file, key, *rest, **guard)

    monkeypatch.setattr(ObjectStore, "upload", upload_second)
    assert f"Someone else changed {url}/{name}" in refusal("update", url, days[1], status=1)
    assert bucket.read("repo")[name] == theirs
    assert scores(url) == expected(days[0])


def test_a_large_file_goes_in_parts(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(object_store, "_PART_BYTES", 5 << 20)
    (file := tmp_path / "f").write_bytes(content := np.random.default_rng(0).bytes(11 << 20))
    store, sent = ObjectStore("s3", bucket.name), []
    store.upload(file, "p/f", sent.append, **store.only_over(None))
    assert sorted(sent) == [1 << 20, 5 << 20, 5 << 20]
    with pytest.raises(migrate.MachineError, match="Someone else"):
        store.upload(file, "p/f", **store.only_over(None))
    assert bucket.read("p") == {"f": content}
    bucket.fs.call_s3("create_multipart_upload", Bucket=bucket.name, Key="p/f")
    store.drop_parts("p/f")
    assert not bucket.fs.call_s3("list_multipart_uploads", Bucket=bucket.name, Prefix="p/f").get("Uploads")


def test_the_plugin_needs_a_serve_root_and_others_models_stay(bucket, days):
    theirs = {"llm/config.pbtxt": b'backend: "python"', "llm/1/weights": bytes(2 << 20)}
    url = bucket.write(theirs, "repo")
    assert "--serve-root" in refusal("convert", days[0], "-o", url, "--engine", "skip")
    assert convert(days[0], url, serve_root="/models").next_commands == (f"hps-migrate build {url}",)
    assert f"hps-migrate sync {url} -o DIR" in refusal("serve", url, "--http-port", 0)
    assert theirs.items() < bucket.read("repo").items()
    assert b"/models/ps.json" in bucket.read("repo")["m/1/model.onnx"]
    assert "inside the" in refusal("convert", bucket.put(days[0], "repo/run"), "-o", url)
    assert "asks for a" in refusal("convert", days[0], "-o", f"{url}.tar.gz")
    assert "bucket does not exist" in refusal("convert", days[0], "-o", f"{bucket.url}-2/repo")


def test_a_store_with_folders(days, tmp_path, monkeypatch):
    """HDFS's code path and fsspec's wrapper for it, over Arrow's local file system. It says nothing of HDFS itself."""
    fsspec = pytest.importorskip("fsspec")
    from fsspec.implementations.arrow import ArrowFSWrapper
    from pyarrow.fs import LocalFileSystem

    monkeypatch.setattr(fsspec, "filesystem", lambda scheme, **settings: ArrowFSWrapper(LocalFileSystem()))
    url = f"hdfs://{tmp_path}/repo"
    assert cli("convert", f"hdfs://{days[0]}", "-o", url, "--backend", "cpu").exit_code == 0
    assert migrate.update(url, f"hdfs://{days[1]}", keep=1).removed_versions == (1,)
    assert scores(url) == scores(tmp_path / "repo") == expected(days[1])

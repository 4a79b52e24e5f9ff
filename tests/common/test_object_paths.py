"""Checkpoints and data that are read where they lie, in a real S3 server."""

import io
import json
import os
import shutil
import sys

import numpy as np
import pytest
from pyarrow import csv
from pyarrow import parquet as pq

import migrate
from migrate.common import checksums, object_paths
from migrate.common.object_store import ObjectStore
from migrate.common.paths import in_storage
from migrate.tables.fingerprint import fingerprint
from tests.support.cases import cli
from tests.support.checkpoints import write_table
from tests.support.converting import SAMPLE, SAMPLE_SLOT_SIZES, TABLE, convert, refusal, requests
from tests.support.s3 import SECRET, USER


def manifest(repository):
    return json.loads((repository / "m/1/manifest.json").read_text())


def as_csv(parquet):
    csv.write_csv(pq.read_table(parquet), text := io.BytesIO())
    return text.getvalue()


def test_ranges_give_the_bytes_of_the_file(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(object_paths, "RANGE_BYTES", 700_001)
    monkeypatch.setattr(checksums, "_BLOCKS_PER_TASK", 2)
    (local := tmp_path / "f").write_bytes(content := np.random.default_rng(0).bytes(5_000_003))
    remote = in_storage(bucket.write({"a b/[x]*é#.bin": content}, "p")) / "a b" / "[x]*é#.bin"
    assert str(remote) == f"{bucket.url}/p/a b/[x]*é#.bin"
    assert list(remote.parents[1].rglob("*.bin")) == [remote]
    for part in None, range(7, 3_000_000):
        assert checksums.checksum(remote, part=part) == checksums.checksum(local, part=part)
    assert fingerprint(remote) == fingerprint(local)
    offsets = [4_999_993, 0, 5, 5, 2_000_000]
    assert remote.gather(offsets, 10) == [content[offset : offset + 10] for offset in offsets]
    with remote.open("rb") as file:
        assert b"".join(iter(lambda: file.read(99_999), b"")) == content
        file.seek(-3, os.SEEK_END)
        assert file.read() == content[-3:]


@pytest.mark.parametrize("layout", ["folder", "int8", "npy"])
def test_a_checkpoint_converts_as_its_local_copy_does(layout, bucket, checkpoint, tmp_path):
    np.save(checkpoint / "t.npy", np.fromfile(checkpoint / TABLE / "emb_vector", "<f4").reshape(30, -1))
    url = bucket.put(checkpoint, "run")
    bucket.fs.call_s3("put_object", Bucket=bucket.name, Key=f"run/{TABLE}/")  # As a console marks a folder.
    for source, name in (checkpoint, "local"), (url, "remote"):
        options = {"int8": {"rows": "int8"}, "npy": {"sparse": f"{source}/t.npy"}}.get(layout, {})
        result = convert(source, tmp_path / name, backend="cpu", serve_root="/models", **options)
    local, remote = manifest(tmp_path / "local"), manifest(tmp_path / "remote")
    assert (remote["tables"], remote["source"]["checksums"]) == (local["tables"], local["source"]["checksums"])
    assert remote["checksums"] | {"probe.npz": ""} == local["checksums"] | {"probe.npz": ""}
    assert remote["source"]["folder"] == url
    assert result.to_dict()["models"][0]["snapshot"] == f"{url}/model_dense_1000.model"
    assert "only once" in str(verified := migrate.verify(tmp_path / "remote")) and verified.passed


def test_data_and_predictions(bucket, repo, tmp_path):
    url = bucket.put(SAMPLE, "sample")
    assert json.loads(cli("inspect", url, "--iteration", 2000, "--json").stdout)["source"] == url
    convert(SAMPLE, repo, backend="cpu", slot_sizes=SAMPLE_SLOT_SIZES)
    wanted = migrate.verify(repo, data=SAMPLE / "heldout").data.labels
    bucket.write({"_file_list.txt": f"1\n{url}/heldout/part_0.parquet\n".encode()}, "lists")
    bucket.write({"_metadata.json": (SAMPLE / "heldout/_metadata.json").read_bytes()}, "lists")
    for data in f"{url}/heldout/", f"{url}/heldout/part_0.parquet", f"{bucket.url}/lists/_file_list.txt":
        assert migrate.verify(repo, data=data).data.labels == wanted
    inputs, output = f"{url}/heldout/slot_ids.npz", f"{bucket.url}/out/scores.npz"
    assert output in cli("predict", repo, "--input", inputs, "-o", output).stdout
    (tmp_path / "scores.npz").write_bytes(bucket.read("out")["scores.npz"])
    expected = np.load(SAMPLE / "heldout/expected.npz")["label"]
    np.testing.assert_allclose(np.load(tmp_path / "scores.npz")["label"], expected, atol=1e-5)
    bucket.write({"rows.csv": as_csv(SAMPLE / "heldout/part_0.parquet")}, "csv")
    bucket.write({"_metadata.json": (SAMPLE / "heldout/_metadata.json").read_bytes()}, "csv")
    for number, rows in enumerate([f"{url}/heldout", f"{bucket.url}/csv/rows.csv"]):
        migrate.predict(repo, rows, f"{bucket.url}/out/{number}.parquet")
        scores = pq.read_table(io.BytesIO(bucket.read("out")[f"{number}.parquet"]))["label"]
        np.testing.assert_allclose(scores, expected[:, 0], atol=1e-5)
    bucket.write({"0.npz": (SAMPLE / "heldout/slot_ids.npz").read_bytes()}, "requests")
    bucket.write({"0.txt": " ".join(map(str, expected[:, 0])).encode()}, "replies")
    for rows, replies in ("requests", "replies"), ("csv", "out/scores.npz"), ("sample/heldout", "out/0.parquet"):
        assert (
            cli("verify", repo, "--input", f"{bucket.url}/{rows}", "--expected", f"{bucket.url}/{replies}").exit_code
            == 0
        )
    assert "names a folder" in refusal("predict", repo, "--input", inputs, "-o", f"{bucket.url}/new/")
    assert "overwrite" in refusal("predict", repo, "--input", inputs, "-o", inputs)


@pytest.mark.parametrize("change", ["rewritten", "shortened", "removed"])
def test_an_object_that_changes_during_a_read_is_an_error(change, bucket, checkpoint, repo, monkeypatch):
    url, read = bucket.put(checkpoint, "run"), ObjectStore.read
    vectors = (checkpoint / TABLE / "emb_vector").read_bytes()

    def read_while_training(store, key, start, stop):
        if key.endswith("emb_vector") and change == "removed":
            bucket.fs.rm_file(f"{bucket.name}/{key}")
        elif key.endswith("emb_vector"):
            bucket.write({"emb_vector": bytes(len(vectors)) if change == "rewritten" else vectors[:8]}, f"run/{TABLE}")
        return read(store, key, start, stop)

    monkeypatch.setattr(ObjectStore, "read", read_while_training)
    assert f"{url}/{TABLE}/emb_vector changed while" in refusal("convert", url, "-o", repo, "--backend", "cpu")
    assert not repo.exists()


def test_the_next_call_sees_the_next_checkpoint(bucket, checkpoint, repo):
    convert(url := bucket.put(checkpoint, "run"), repo, backend="cpu")
    before = migrate.predict(repo, requests()).outputs["label"]
    width = (checkpoint / TABLE / "emb_vector").stat().st_size // 120
    write_table(checkpoint / TABLE, np.arange(30), np.ones((30, width)))
    bucket.put(checkpoint, "run")
    assert migrate.update(repo, url).served_version == 2
    assert not np.allclose(migrate.predict(repo, requests()).outputs["label"], before)


def test_what_cannot_be_streamed_is_refused(bucket, checkpoint, repo):
    url = bucket.put(checkpoint, "run")
    bucket.write({"old/m/config.pbtxt": b'backend: "hugectr"', "m.onnx": b"x"}, "other")
    for words, reason in (
        ([url, "--tables", "reference"], "no server can map it"),
        ([url, "--train-script", f"{url}/train.py"], "only a local path"),
        ([f"{bucket.url}/other/old"], "is a Triton repository"),
        ([f"{bucket.url}/other/m.onnx"], "ONNX model"),
        ([f"{url}-2"], f"{url}-2 doesn't exist"),
        ([f"{bucket.url}-2/run"], "doesn't exist"),
    ):
        assert reason in refusal("convert", *words, "-o", repo)
    with pytest.raises(migrate.InputError, match="only from a local path"):
        shutil.copyfile(in_storage(url) / "model.json", repo)


def test_credentials_are_never_repeated(bucket, checkpoint, monkeypatch):
    url = bucket.put(checkpoint, "run")
    result = cli("convert", url, "-o", f"{bucket.url}/repo", "--backend", "cpu", "--json")
    assert result.exit_code == 0
    texts = [result.output, *(content.decode(errors="replace") for content in bucket.read("repo").values())]
    for given in f"s3://{USER}:{SECRET}@b/x", f"s3://{USER}:a/{SECRET}@b/x", f"{url}?X-Amz-Signature={SECRET}":
        texts += [refusal("inspect", given), refusal("serve", given)]
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", f"{SECRET}-wrong")
    texts.append(refusal("inspect", url, status=1))
    assert f"Could not read {url}" in texts[-1]
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://me:{SECRET}@127.0.0.1:port")
    texts.append(refusal("inspect", url, status=1))
    assert [text for text in texts if SECRET in text or USER in text] == []


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    for scheme, extra in ("s3", "s3"), ("gs", "gcs"), ("hdfs", "hdfs"):
        assert f"`{extra}` extra" in refusal("inspect", f"{scheme}://host/run", status=1)


def test_spellings():
    for given, meant in {
        "S3A://b/x//y/": "s3://b/x/y",
        "s3:/b/x/../y": "s3://b/y",
        "gcs://b": "gs://b",
        "hdfs:///user/x": "hdfs://default/user/x",
        "hdfs://node:8020/x": "hdfs://node:8020/x",
    }.items():
        assert str(in_storage(given)) == meant
    with pytest.raises(migrate.InputError, match="NAMENODE"):
        in_storage("hdfs:/node/x")

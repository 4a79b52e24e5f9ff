"""`sync`, from a bucket that other tools change too."""

import shutil

import pytest

import migrate
from migrate.common.paths import in_storage
from migrate.deploy.bucket_serving import location_for_triton
from migrate.repository import staging
from tests.support.checkpoints import snapshot
from tests.support.converting import convert, refusal


@pytest.fixture
def copy(bucket, checkpoint, repo, tmp_path, monkeypatch):
    """It stands for a volume of its own, so a stage must lie inside it."""
    convert(checkpoint, repo, backend="cpu")
    same_mount = staging._same_mount
    monkeypatch.setattr(staging, "_same_mount", lambda one, two: one.name != "mounts" and same_mount(one, two))
    migrate.sync(bucket.put(repo, "repo"), copy := tmp_path / "mounts/copy")
    return copy


def test_it_keeps_to_its_own_folder(bucket, copy, checkpoint, repo):
    url, before, changed = f"{bucket.url}/repo", snapshot(copy), (copy / "m").stat().st_mtime_ns
    assert migrate.sync(url, copy).fetched_files == 0
    assert (copy / "m").stat().st_mtime_ns == changed  # Or a Triton that polls would reload the model.
    assert "empty folder" in refusal("sync", url, "-o", checkpoint)
    assert "is a copy of" in refusal("sync", bucket.put(repo, "other"), "-o", copy)
    for command in ("update", copy, checkpoint), ("rollback", copy):
        assert f"sync's copy of {url}" in refusal(*command)
    bucket.fs.rm(f"{bucket.name}/repo", recursive=True)
    assert "stays as it is" in refusal("sync", url, "-o", copy)
    assert snapshot(copy) == before

    bucket.write({"config.pbtxt": b'backend: "python"'}, "repo/theirs")
    migrate.sync(url, copy)
    assert [path.name for path in copy.glob("[!.]*")] == ["theirs"]


def test_it_follows_no_served_version_that_is_not_whole(bucket, copy, days, repo, tmp_path):
    url, before, files = f"{bucket.url}/repo", snapshot(copy), bucket.read("repo")
    for name in "m/1/tables/0/key", "m/1/model.onnx", "m/1/model.py", "m/1/manifest.json":
        bucket.fs.rm_file(f"{bucket.name}/repo/{name}")
        assert "Is another tool changing" in refusal("sync", url, "-o", copy, status=1)
        bucket.write({name: files[name]}, "repo")
    bucket.write({(name := "m/1/tables/0/emb_vector"): files[name][::-1]}, "repo")
    for folder in copy, tmp_path / "new":
        assert "not the file that its manifest records" in refusal("sync", url, "-o", folder, status=1)
    assert not any((tmp_path / "new").iterdir())

    shutil.rmtree(repo)
    convert(days[1], repo, backend="cpu")
    assert "is another model than" in refusal("sync", bucket.put(repo, "repo"), "-o", copy)
    assert snapshot(copy) == before


def test_triton_is_sent_to_the_server_that_any_setting_names(bucket, s3_endpoint, tmp_path, monkeypatch):
    (settings := tmp_path / "config").write_text(f"[default]\nendpoint_url = {s3_endpoint}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(settings))
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert location_for_triton(in_storage(f"{bucket.url}/repo"), []) == f"s3://{s3_endpoint}/{bucket.name}/repo"

"""Every path argument of every command, given what isn't an ordinary local path."""

import inspect
import json
import os
import shutil

import numpy as np
import pytest

import migrate
from tests.support.cases import cli
from tests.support.converting import SAMPLE, SAMPLE_SLOT_SIZES, convert, refusal, requests

LATIN = os.fsdecode(b"caf\xe9")
FUNCTIONS = [each for name in migrate.__all__ if inspect.isfunction(each := getattr(migrate, name))]
PATH_ARGUMENTS = [
    (function, name)
    for function in FUNCTIONS
    for name, parameter in inspect.signature(function).parameters.items()
    if "PathLike" in str(parameter.annotation)
]


@pytest.fixture
def site(checkpoint, repo, tmp_path, monkeypatch):
    convert(checkpoint, repo, backend="cpu")
    np.savez(tmp_path / "in.npz", **requests())
    (tmp_path / "train.py").write_text("raise SystemExit('work began')")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(("function", "name"), PATH_ARGUMENTS, ids=lambda each: getattr(each, "__name__", each))
def test_a_url_of_an_unknown_store_is_refused_before_any_work(function, name, site):
    usual = {"repository": "repo", "source": "checkpoint", "output": "out", "inputs": "in.npz", "export": "export"}
    usual |= {"script": "train.py", "train_script": "train.py"}
    given = {key: value for key, value in usual.items() if key in inspect.signature(function).parameters}
    before = sorted(site.rglob("*"))
    with pytest.raises(migrate.InputError, match="oss://bucket/x is a URL"):
        function(**given | {name: "oss://bucket/x"})
    assert sorted(site.rglob("*")) == before


@pytest.mark.parametrize(
    "url",
    ["oss://bucket/r", "ABFS://b/r", "viewfs:///r", "dbfs:/r", "new+store://b/r", "simplecache::s3://b/r", "file:///r"],
)
def test_the_command_line_refuses_urls(url, site):
    (site / "oss:").mkdir()  # As an earlier release left it.
    assert "is a URL" in refusal("convert", "checkpoint", "-o", url)


def test_a_urls_secrets_are_not_repeated(site):
    assert "secret" not in refusal("verify", "repo", "--data", "sftp://me:secret@127.0.0.1/d?key=secret")


def test_local_names_with_a_colon_or_a_tilde_work(site):
    (site / "run:").mkdir()
    for output in "run:/a", "12:30/b", site / "s3:/c", "~nobody-of-this-name":
        assert cli("convert", "checkpoint", "-o", output, "--backend", "cpu").exit_code == 0
        assert (site / output / "ps.json").is_file()


@pytest.mark.parametrize(
    "words",
    [
        *(["predict", "repo", "--input", "in.npz", "-o", name] for name in ("o.json", "o.TSV", "o.npy", "o.csv.gz")),
        ["convert", "checkpoint", "-o", "repo.tar.gz"],
        ["convert", "checkpoint", "-o", "model.onnx"],
        ["capture", "train.py", "-o", "graph.yaml"],
        ["build-plugin", "-o", "libhps_plugin.so"],
        ["bench", "repo", "--export", "inputs.json"],
        ["bench", "repo", "--url", "not a url://", "--html", "plot.png"],
    ],
    ids=lambda words: words[-1],
)
def test_an_extension_that_would_not_be_honoured_is_refused(words, site):
    assert "asks for a" in refusal(*words)
    assert not (site / words[-1]).exists()


@pytest.mark.parametrize(
    "words",
    [
        ["predict", "repo", "--input", "in.npz", "-o"],
        ["capture", "train.py", "-o"],
        ["bench", "repo", "--url", "not a url://", "--html"],
    ],
    ids=lambda words: words[0],
)
def test_a_folders_name_is_not_given_to_a_file(words, site):
    for name in "new/", "new/.":
        assert "names a folder" in refusal(*words, name)
    assert not (site / "new").exists()


def test_other_names_are_written_as_given(site):
    for name in "scores", "scores.NPZ", "scores.npz.tmp", "scores.2024-01-01", "scores.v2":
        assert cli("predict", "repo", "--input", "in.npz", "-o", name).exit_code == 0
        assert np.load(site / name)["label"].shape == (5, 1)
    (site / "made.onnx").mkdir()
    for name in "repo.v2", "made.onnx":
        assert cli("convert", "checkpoint", "-o", name, "--backend", "cpu").exit_code == 0
    assert "standard output" in refusal("predict", "repo", "--input", "in.npz", "-o", "-")


def test_paths_that_are_not_utf8_work_where_nothing_records_them(site):
    home = site / LATIN
    shutil.copytree(SAMPLE, home / "sample")
    convert(SAMPLE, site / "dlrm", slot_sizes=SAMPLE_SLOT_SIZES, backend="cpu").repository.rename(home / "repo")
    (home / "log").write_text("I0101 10:00:00.000000 1 server.cc:100] Started")
    for words in (
        ["inspect", home / "sample"],
        ["predict", home / "repo", "--input", home / "sample/heldout/slot_ids.npz", "-o", home / f"{LATIN}.npz"],
        ["verify", home / "repo", "--data", home / "sample/heldout"],
        ["doctor", home / "repo", "--log", home / "log"],
    ):
        assert cli(*words).exit_code == 0
        assert "error" not in json.loads(cli(*words, "--json").stdout)
    assert json.loads(cli("inspect", home / "sample", "--json").stdout)["source"] == str(home / "sample")


def test_a_path_that_would_be_recorded_must_be_utf8(site):
    shutil.copytree(site / "checkpoint", site / LATIN)
    shutil.copy(site / "checkpoint/model_dense_1000.model", site / f"{LATIN}.dense")
    moved = shutil.copytree(site / "repo", site / f"{LATIN}-repo")
    for path in list(shutil.copytree(site / "checkpoint", site / "inside").iterdir()):
        path.rename(path.with_name(path.name.replace("model", LATIN, 1)))
    before = sorted(site.rglob("*"))
    for words in (
        ["convert", LATIN, "-o", "new"],
        ["convert", "checkpoint", "-o", f"{LATIN}2"],
        ["convert", "checkpoint", "-o", "new", "--serve-root", f"/{LATIN}"],
        ["convert", "checkpoint", "-o", "new", "--dense", f"{LATIN}.dense"],
        ["convert", "inside", "-o", "new"],
        ["update", "repo", LATIN],
        ["update", moved, "checkpoint"],
        ["build", moved, "--runtime", "rtx"],
        ["serve", moved, "--http-port", 0, "--grpc-port", 0, "--metrics-port", 0],
        ["bench", "repo", "--export", f"{LATIN}2"],
    ):
        assert "not UTF-8" in refusal(*words)
        assert json.loads(cli(*words, "--json").stdout)["exit_status"] == 2
    assert sorted(site.rglob("*")) == before
    (site / "link").symlink_to(LATIN)
    assert cli("convert", "link", "-o", "new", "--backend", "cpu").exit_code == 0


@pytest.mark.parametrize("mark", ["\ufeff", os.fsdecode(b"\xff\xfe"), "\u200b"], ids=ascii)
def test_lists_may_come_from_a_file_with_a_byte_order_mark(mark, site):
    assert (
        cli(
            "convert", "checkpoint", "-o", "new", "--slot-sizes", f"{mark}[10, 10,10]\r", "--gpus", f"{mark}0"
        ).exit_code
        == 0
    )
    assert migrate.inspect("checkpoint", slot_sizes=f"{mark}10,10,10".split(",")).to_dict()
    assert migrate.verify("new").passed

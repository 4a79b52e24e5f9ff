"""Files as people really have them give the clean form's result, or name the cause."""

import json
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import migrate
from tests.support import graphs
from tests.support.cases import CASE_NAMES, Case, assert_same
from tests.support.checkpoints import snapshot, writable_copy, write_checkpoint
from tests.support.converting import DENSE, TABLE, answers, convert, refusal, requests

FORMS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-be"),
    "quoted values": lambda text: re.sub(r"(?<= )(\d+|true|false)\b", r'"\1"', text).encode(),
    "whole floats": lambda text: re.sub(r"(?<= )(\d+)\b", r"\1.0", text).encode(),
    "comments": lambda text: ("/* a\n model */" + text.replace(",\n", ', // "x": 1\n') + "// end").encode(),
    "trailing commas": lambda text: re.sub(r"(\n *[\]}])", r",\1", text).encode(),
    "scalars for lists": lambda text: re.sub(r"\[\s*(1)(,\s*1)*\s*\]", r"\1", text).encode(),
    "lists for scalars": lambda text: re.sub(r'("bottom": )("\w+")', r"\1[\2]", text).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_the_graph(form, checkpoint):
    expected, path = answers(checkpoint, requests()), checkpoint / "model.json"
    changed = FORMS[form](path.read_text())
    assert changed != path.read_bytes()
    path.write_bytes(changed)
    assert_same(answers(checkpoint, requests()), expected, 0)


def test_a_quoted_false_is_false(tmp_path):
    def folder(use_bias):
        mlp = graphs.layer("MLP", "dense", "y", mlp_param={"num_outputs": 9, "use_bias": use_bias})
        return write_checkpoint(tmp_path / repr(use_bias), graphs.graph(graphs.data(), mlp))

    assert not answers(folder("false"), {"dense": [[0, 0, 0]]})["y"].any()
    assert answers(folder("true"), {"dense": [[0, 0, 0]]})["y"].any()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not valid JSON"),
        (b"[" * 100_000, "nested more than 64"),
        (b'{"a":' * 65 + b"1" + b"}" * 65, "nested more than 64"),
        (b" " * 16_000_001, "over 16.0 MB"),
        (b'{"layers": 1,\n "layers": 2}', "'layers' twice"),
        (b'{\n"caf\xe9": 1}', "line 2: this is not UTF-8"),
        (b'{"layers": []}\n\0{', "NUL"),
        (b"[]", "not a HugeCTR graph"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_graphs(content, message, checkpoint):
    (checkpoint / "model.json").write_bytes(content)
    assert message in refusal("inspect", checkpoint)


def test_iterations_optimizer_files_and_clutter(checkpoint, tmp_path):
    first = answers(checkpoint, requests())
    latest = answers(write_checkpoint(tmp_path / "latest", graphs.dlrm(), seed=1), requests())
    write_checkpoint(checkpoint, graphs.dlrm(), seed=1, iteration=10_000)
    write_checkpoint(checkpoint, graphs.dlrm(), seed=2, iteration=900)
    for name in "model_opt_dense_20000.model", "model0_opt_sparse_10000.model", "._model.json", f"._{DENSE}":
        shutil.copy(checkpoint / DENSE, checkpoint / name)
    (checkpoint / "metrics.json").write_text('{"auc": 0.8}')
    assert_same(answers(checkpoint, requests()), latest, 0)
    assert_same(answers(checkpoint, requests(), iteration=1000), first, 0)
    assert_same(answers(checkpoint, requests(), dense=checkpoint / DENSE), first, 0)
    assert "optimizer" in refusal("inspect", checkpoint, "--dense", checkpoint / "model_opt_dense_20000.model")

    shutil.rmtree(checkpoint / "model0_sparse_10000.model")
    assert "--iteration" in refusal("inspect", checkpoint)


def test_a_prefix_that_ends_in_a_digit(checkpoint):
    expected = answers(checkpoint, requests())
    (checkpoint / DENSE).rename(checkpoint / "day1_dense_1000.model")
    (checkpoint / TABLE).rename(checkpoint / "day10_sparse_1000.model")
    assert_same(answers(checkpoint, requests()), expected, 0)
    assert migrate.inspect(checkpoint).name == "day1"


def test_symlinks_spaces_accents_and_a_read_only_source(checkpoint, tmp_path):
    linked = tmp_path / "modèle [v2] d'été"
    linked.mkdir()
    for path in checkpoint.iterdir():
        (linked / path.name).symlink_to(path)
    for path in [checkpoint, *checkpoint.rglob("*")]:
        path.chmod(0o555)
    before, repo = snapshot(checkpoint), tmp_path / "dépôt [1] x"
    convert(linked, repo)
    assert_same(migrate.predict(repo, requests()).outputs, answers(checkpoint, requests()), 0)
    assert migrate.verify(repo).passed
    assert snapshot(checkpoint) == before
    assert not any(path.is_symlink() for path in repo.rglob("*"))


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


ODD_VALUES = [None, True, 0, 1, 2, -1, 10**9, 10**30, 0.5, 1e308, "", "x", "dense", "label", "\0", [], [[]], [0], {}]


@settings(max_examples=400)
@given(
    st.sampled_from([name for name in CASE_NAMES if name != "embedding-collection"]), st.randoms(use_true_random=False)
)
def test_damaged_files_give_our_error_or_a_verified_model(name, random):
    with tempfile.TemporaryDirectory() as scratch:
        folder = writable_copy(Case(name).checkpoint, Path(scratch, "checkpoint"))
        path = random.choice(sorted(path for path in folder.rglob("*") if path.is_file() and "opt" not in path.name))
        if random.random() < 0.7:
            path = random.choice(sorted(folder.glob("*.json")))
            document = json.loads(path.read_text())
            parent, key = random.choice(list(places(document)))
            if random.random() < 0.25:
                del parent[key]
            else:
                parent[key] = random.choice(ODD_VALUES)
            path.write_text(json.dumps(document))
        else:
            data, cut = path.read_bytes(), random.randrange(path.stat().st_size)
            path.write_bytes(data[:cut] + random.randbytes(4) + random.choice([b"", data[cut:], data[cut + 4 :]]))
        try:
            (model,) = convert(folder, Path(scratch, "repo"), max_batch_size=8).models
        except (migrate.InputError, migrate.CheckError) as error:
            assert scratch in str(error) or "failed its check" in str(error)
            assert not Path(scratch, "repo").exists()
        else:
            assert model.comparison.passed

"""External data, real rows for a stand-in, and damaged files."""

import json
import struct
import tracemalloc

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import migrate
from tests.sources.onnx.models import EXPORTS, Graph, convert, one_table, original, score
from tests.support.cases import cli
from tests.support.checkpoints import write_table
from tests.support.converting import refusal

ROWS = np.random.default_rng(1).standard_normal((50, 4)).astype(np.float16).astype(np.float32)
KEYS = np.random.default_rng(2).integers(-(2**63), 2**63 - 1, 50)
SMALL_KEYS = np.random.default_rng(3).integers(0, 2**32, 50)


def external(folder, rows=20_000, **entries):
    """The table is a file of its own, with only the entries given."""
    model = onnx.load(path := one_table(folder / "model.onnx", rows))
    table = model.graph.initializer[0]
    (folder / "items").write_bytes(table.raw_data)
    table.ClearField("raw_data")
    table.data_location = table.EXTERNAL
    for key, value in ({"location": "items"} | entries).items():
        table.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_with_no_offset_or_length(tmp_path, repo):
    convert(path := external(tmp_path), repo)
    assert (repo / "m/1/tables/0/emb_vector").read_bytes() == (tmp_path / "items").read_bytes()
    keys = np.array([[0, 19_999, -7]])
    np.testing.assert_allclose(score(repo, keys=keys), original(path, keys=keys), atol=1e-6)
    (tmp_path / "items").write_bytes(bytes(320_000))
    assert "overwritten" in str(migrate.verify(repo))


@pytest.mark.parametrize("inside", [True, False])
def test_a_table_is_never_loaded(inside, tmp_path, repo):
    path = one_table(tmp_path / "model.onnx", 6_500_000, save_as_external_data=not inside)
    convert(one_table(tmp_path / "small.onnx"), tmp_path / "warm")
    tracemalloc.start()
    try:
        convert(path, repo)
        assert tracemalloc.get_traced_memory()[1] < 80_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"location": "../outside"}, "outside the model's folder"),
        ({"location": "link"}, "outside the model's folder"),
        ({"location": "{root}/outside"}, "outside the model's folder"),
        ({"location": "absent"}, "is missing"),
        ({"offset": 16}, "its shape needs"),
        ({"offset": 16, "length": 320_000}, "ends before"),
        ({"length": "many"}, "not a valid ONNX model"),
    ],
)
def test_bad_external_data(entries, words, tmp_path, repo):
    path = external(tmp_path / "model", **{key: str(value).format(root=tmp_path) for key, value in entries.items()})
    (tmp_path / "outside").write_bytes((path.parent / "items").read_bytes())
    (path.parent / "link").symlink_to(tmp_path / "outside")
    assert words in refusal("convert", path, "-o", repo)


def safetensors(path, **tensors):
    header, data = {"__metadata__": {}}, b""
    for name, array in tensors.items():
        span = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": f"F{8 * array.itemsize}", "shape": array.shape, "data_offsets": span}
        data += array.tobytes()
    path.write_bytes(struct.pack("<Q", len(text := json.dumps(header))) + text.encode() + data)
    return path


def files(folder, contents):
    folder.mkdir()
    for name, content in contents.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.tobytes())
    return folder


def sok(role, code, array):
    return b" " * 256 + struct.pack(">I32sI", role, b" " * 32, code) + array.tobytes()


def shards(folder, pattern):
    spans = slice(0, 20), slice(20, 20), slice(20, 50)
    arrays = {"keys": KEYS, "values": ROWS}
    named = {pattern.format(role=role, rank=at): arrays[role][span] for role in arrays for at, span in enumerate(spans)}
    return files(folder, named)


def npy(path):
    np.save(path, ROWS)
    return path


TFRA, DYNAMIC = "t_mht_1of1_rank{rank}_size3-{role}", "t_emb_{role}.rank_{rank}.world_size_3"
FORMATS = {
    "hps": (KEYS, lambda at: write_table(at, KEYS, ROWS)),
    "npy": (np.arange(50), lambda at: npy(at.with_suffix(".npy"))),
    "safetensors": (
        np.arange(50),
        lambda at: safetensors(at.with_suffix(".safetensors"), other=-ROWS, items=ROWS.astype("f2")),
    ),
    "named tensor": (np.arange(50), lambda at: f"{safetensors(at.with_suffix('.safetensors'), a=-ROWS, b=ROWS)}:b"),
    "old sok": (KEYS, lambda at: files(at, {"t_keys.file": KEYS, "t_values.file": ROWS}) / "t_keys.file"),
    "old sok, uint32": (
        SMALL_KEYS,
        lambda at: files(at, {"t_keys.file": SMALL_KEYS.astype("u4"), "t_values.file": ROWS}),
    ),
    "sok": (
        KEYS,
        lambda at: files(
            at, {"t_0-key": sok(0, 1, KEYS), "t_0-weight": sok(1, 4, ROWS.astype("f2")), "t_0-Adam-m": b""}
        ),
    ),
    "tfra": (KEYS, lambda at: shards(at, TFRA) / "t"),
    "dynamicemb": (KEYS, lambda at: f"items={shards(at, DYNAMIC)}"),
}


def stand_in(path, step=None, keys="int64"):
    graph = Graph()
    ids = graph.input("keys", keys, "batch", 1)
    ids = graph.op(step, ids, np.int64(8)) if step else ids
    return graph.save(path, graph.op("Gather", graph.random("items", 8, 4), ids))


@pytest.mark.parametrize("lookup", ["hps", "embedded"])
@pytest.mark.parametrize("kind", FORMATS)
def test_real_rows_replace_a_stand_in(kind, lookup, tmp_path, repo):
    keys, write = FORMATS[kind]
    convert(
        stand_in(tmp_path / "model.onnx"), repo, sparse=write(tmp_path / "rows"), min_table_size="1MB", lookup=lookup
    )
    found = score(repo, keys=np.append(keys, 12345)[:, None])
    np.testing.assert_array_equal(found[:, 0], [*ROWS, np.zeros(4)])
    assert "real rows" in migrate.verify(repo).comparison.against


def test_real_rows_for_a_bag(tmp_path, repo):
    convert(EXPORTS / "weighted_script.onnx", repo, sparse=write_table(tmp_path / "rows", KEYS, ROWS), max_bag_size=4)
    weights = {
        each.name: onnx.numpy_helper.to_array(each)
        for each in onnx.load(EXPORTS / "weighted_script.onnx").graph.initializer
    }
    expected = np.maximum(ROWS[0] + 2 * ROWS[1], 0) @ weights["head.weight"].T + weights["head.bias"]
    np.testing.assert_allclose(score(repo, keys=KEYS[:2], offsets=[0], weights=[1, 2])[0], expected, atol=1e-6)


def test_rows_that_cannot_be_the_stand_ins_are_refused(tmp_path, repo):
    def refused(model, *rows):
        return refusal("convert", model, "-o", repo, *(word for each in rows for word in ("--sparse", each)))

    plain, folder = stand_in(tmp_path / "model.onnx"), write_table(tmp_path / "rows", KEYS, ROWS)
    assert "by the size of the stand-in" in refused(stand_in(tmp_path / "hashed.onnx", "Mod"), folder)
    assert "pass through int32" in refused(stand_in(tmp_path / "narrow.onnx", keys="int32"), folder)
    assert "'items'" in refused(plain, f"users={folder}")
    assert "TABLE=PATH" in refused(plain, folder, folder)
    assert "differ" in refused(plain, write_table(tmp_path / "twice", KEYS[[0] * 50], ROWS))
    assert "another width" in refused(plain, files(tmp_path / "wide", {"t_keys.file": KEYS[:7], "t_values.file": ROWS}))
    (shards(tmp_path / "tfra", TFRA) / TFRA.format(rank=2, role="keys")).unlink()
    assert "not one whole TFRA table" in refused(plain, tmp_path / "tfra")
    (tmp_path / "model.pt").write_bytes(b"PK")
    assert "save_file(" in refused(plain, tmp_path / "model.pt")


@pytest.mark.parametrize("use", ["Mod", "Less", "MatMul"])
def test_a_stand_in_whose_size_or_values_are_elsewhere_in_the_graph_is_refused(use, tmp_path, repo):
    graph, rows = Graph(), ROWS[:8] + 1
    keys = graph.input("keys", "int64", "batch", 1)
    if use == "Mod":
        keys = graph.op("Add", graph.op("Mod", keys, np.int64(7)), np.int64(1))
    elif use == "Less":
        keys = graph.op("Where", graph.op("Less", keys, np.int64(8)), keys, np.int64(0))
    vectors = graph.op("Gather", graph.constant(rows, "items"), keys)
    path = graph.save(tmp_path / "model.onnx", graph.op(use, vectors, rows.T) if use == "MatMul" else vectors)
    message = refusal("convert", path, "-o", repo, "--sparse", npy(tmp_path / "rows.npy"))
    assert ("keep the stand-in's values" if use == "MatMul" else "by the size of the stand-in") in message


def test_padding_that_follows_from_the_stand_ins_size_is_refused(tmp_path, repo):
    path, words = EXPORTS / "padded_dynamo.onnx", ("-o", repo, "--max-bag-size", "4", "--sparse")
    folder = write_table(tmp_path / "rows", np.append(KEYS[1:], 3 - 40), ROWS)
    assert "takes the key -37 of" in refusal("convert", path, *words, folder)
    assert not migrate.inspect(path, sparse=npy(tmp_path / "rows.npy"), max_bag_size=4).obstacles
    model = onnx.load(path)
    (table,) = (tensor for tensor in model.graph.initializer if tensor.name == "bag.weight")
    table.CopyFrom(onnx.numpy_helper.from_array(ROWS[:4], table.name))
    onnx.save(model, tmp_path / "last.onnx")
    assert "also how -1 is exported" in refusal("convert", tmp_path / "last.onnx", *words, tmp_path / "rows.npy")


def test_stand_ins_that_an_exporter_may_have_merged_are_refused(tmp_path, repo):
    graph = Graph()
    zeros = graph.constant(np.zeros((8, 4), np.float32), "items")
    parts = [graph.op("Gather", zeros, graph.input(name, "int64", "batch", 1)) for name in ("user", "item")]
    path = graph.save(tmp_path / "model.onnx", graph.op("Mul", *parts))
    assert "random values" in refusal("convert", path, "-o", repo, "--sparse", npy(tmp_path / "rows.npy"))


DAMAGE = st.lists(st.tuples(st.floats(0, 1, exclude_max=True), st.none() | st.integers(0, 255)), min_size=1, max_size=3)


def damage(path, changes):
    """A change of None cuts the file off."""
    content = bytearray(path.read_bytes())
    for share, byte in changes:
        place = int(share * len(content))
        content[place : None if byte is None else place + 1] = b"" if byte is None else bytes([byte])
    path.write_bytes(content)


def survives(*words):
    result = cli(*words, "--engine", "skip", "--min-table-size", "100", "--max-bag-size", "4", "--max-batch-size", "4")
    assert result.exit_code == 0 or (result.exit_code == 2 and result.stderr.startswith("Error: ")), result.output


@settings(max_examples=120)
@given(st.sampled_from(["weighted_script", "padded_dynamo", "matrix_script"]), DAMAGE)
def test_a_damaged_model_gives_our_error(tmp_path_factory, name, changes):
    path = tmp_path_factory.mktemp("damaged") / "model.onnx"
    path.write_bytes((EXPORTS / f"{name}.onnx").read_bytes())
    damage(path, changes)
    survives("convert", path, "-o", path.with_name("repo"))


@settings(max_examples=50)
@given(st.sampled_from(["npy", "safetensors", "sok", "old sok, uint32"]), DAMAGE)
def test_a_damaged_table_gives_our_error(tmp_path_factory, kind, changes):
    folder = tmp_path_factory.mktemp("damaged")
    rows = FORMATS[kind][1](folder / "rows")
    damage(max(rows.iterdir()) if rows.is_dir() else rows, changes)
    survives("convert", stand_in(folder / "model.onnx"), "-o", folder / "repo", "--sparse", rows)

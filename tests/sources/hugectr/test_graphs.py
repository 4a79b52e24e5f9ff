import json

import numpy as np
import pytest

import migrate
from migrate.sources.hugectr.graph import read_graph
from tests.support import graphs
from tests.support.cases import assert_same
from tests.support.checkpoints import write_checkpoint, write_table
from tests.support.converting import DENSE, TABLE, answers, convert, refusal
from tests.support.graphs import data, embedding, fc, graph, layer, loss

ROWS = {"dense": np.float32([[1, 2, 3], [0, -1, 4]])}


def two_tasks(label, *label_layers):
    return graph(
        data() | {"label": label},
        *label_layers,
        fc("dense", "a", 1),
        fc("dense", "b", 1),
        loss("a", "click"),
        loss("b", "buy"),
    )


@pytest.mark.parametrize("label", [{"top": "buy", "label_dim": 1}, {"top": "combined_multi_label", "label_dim": 2}])
def test_each_encoding_of_several_labels(label, tmp_path):
    split = layer("Slice", "combined_multi_label", ["buy", "click"], ranges=[[0, 1], [1, 2]])
    modern = write_checkpoint(tmp_path / "new", two_tasks({"top": ["buy", "click"], "label_dim": [1, 1]}))
    old = write_checkpoint(tmp_path / "old", two_tasks(label, split))
    assert_same(answers(old, ROWS), answers(modern, ROWS), 0)
    assert set(answers(old, ROWS)) == {"buy", "click"}


def test_a_layer_that_no_output_needs_still_owns_its_weights(tmp_path):
    folder = write_checkpoint(tmp_path / "c", graph(data(), fc("dense", "unused", 1), fc("dense", "y", 1)))
    np.float32([9, 9, 9, 9, 1, 0, 0, 5]).tofile(folder / DENSE)
    assert answers(folder, ROWS)["y"].tolist() == [[6], [5]]


@pytest.mark.parametrize(
    ("sparse", "override", "expected"),
    [
        ({"nnz_per_slot": 2}, None, (2, 2, 2)),
        ({"max_nnz": 4, "max_feature_num_per_sample": 30}, None, (4, 4, 4)),
        ({"max_feature_num_per_sample": 7}, None, (5, 5, 5)),
        ({"max_feature_num_per_sample": 7}, (1,), (1, 1, 1)),
        ({}, (3, 1, 2), (3, 1, 2)),
    ],
)
def test_slot_widths(sparse, override, expected):
    document = graphs.dlrm()
    document["layers"][0]["sparse"] = [{"top": "keys", "slot_num": 3, **sparse}]
    assert read_graph(document, "graph", override).inputs.sparse[0].nnz_per_slot == expected


def cross(bottom, top, rank=None):
    return layer("MultiCross", bottom, top, mc_param={"num_layers": 2, "projection_dim": rank})


@pytest.mark.parametrize("rank", [0, 1, 5])
def test_the_file_size_settles_one_projection_dim(rank, tmp_path):
    folder = write_checkpoint(tmp_path / "c", graph(data(), cross("dense", "x", 2), cross("x", "y", rank)))
    expected = answers(folder, ROWS)
    (folder / "model.json").write_text(json.dumps(graph(data(), cross("dense", "x", 2), cross("x", "y"))))
    assert_same(answers(folder, ROWS), expected, 0)
    assert (f"makes it {rank} " in str(migrate.inspect(folder))) == bool(rank)


def test_the_file_size_cannot_settle_two(tmp_path, repo):
    folder = write_checkpoint(tmp_path / "c", graph(data(), cross("dense", "x", 2), cross("x", "y", 1)))
    (folder / "model.json").write_text(json.dumps(graph(data(), cross("dense", "x"), cross("x", "y"))))
    assert "can't settle several" in refusal("convert", folder, "-o", repo)
    (folder / "model.json").write_text(json.dumps(graph(data(), cross("dense", "x"), fc("x", "y", 1))))
    assert "No projection_dim" in refusal("convert", folder, "-o", repo)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "--ntp"),
        ('{"layers": []}', "statistics for 0 layers"),
        ('{"layers": [{"mean": [0], "var": [1]}]}', "expected 3 of each"),
        ('{"layers": [{"mean": [0, 0, 0], "var": [1, -1, 1]}]}', "var[1]"),
        ('{"layers": [{"mean": [0, nan, 0], "var": [1, 1, 1]}]}', "line 1"),
    ],
)
def test_bad_statistics(text, message, tmp_path, repo):
    folder = write_checkpoint(tmp_path / "c", graph(data(), layer("BatchNorm", "dense", "y")))
    ntp = folder / f"{DENSE}.ntp.json"
    ntp.unlink() if text is None else ntp.write_text(text)
    assert message in refusal("convert", folder, "-o", repo)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([layer("Reshape", "emb", "y", leading_dim=0)], "--train-script"),
        ([layer("Select", "emb", "y")], "--train-script"),
        ([layer("ReLU", "collection_output", "y")], "no earlier layer produces"),
        ([layer("Reshape", "emb", "y", leading_dim=16)], "span samples"),
        ([layer("Reshape", "emb", "y", leading_dim=0, shape=[256, -1])], "one batch size"),
        ([layer("ReduceSum", "dense", "y", axis=0)], "one batch size"),
        ([layer("MatrixMultiply", ["dense", "dense"], "y")], "one batch size"),
        ([layer("Gather", "dense", "y", indices=[0])], "fixed rows"),
        ([layer("HybridSparseEmbedding", "keys", "y")], "never writes"),
        ([layer("Add", ["dense", "emb"], "y")], r"'dense' \[B, 3\], 'emb' \[B, 2, 4\]"),
        ([layer("Concat", ["dense", "label"], "y")], "reads the label"),
        ([layer("ReLU", "keys", "y")], "holds keys"),
        ([layer("ReLU", "dense", "emb")], "already a tensor named"),
        ([layer("Slice", "dense", "y", ranges=[[0, 4]])], "not within"),
        ([layer("Relu", "dense", "y")], "is it ReLU"),
        ([fc("dense", "y", 2), loss("y")], r"logits of shape \[B, 1\]"),
        ([fc("dense", "y", True)], "should be a number"),
        ([fc("dense", "y", 2**30)], "the limit"),
        ([layer("Scale", "dense", "y", scale_param={"axis": 1, "factor": 1e12})], "the limit"),
        ([layer("MultiCross", "dense", "y", mc_param={"num_layers": 10**9})], "less than or equal to 1000"),
        ([embedding(top="y", width=2**30)], "the limit"),
        ([layer("ReLU", "dense", f"y{number}") for number in range(5000)], "the limit is 5,000"),
    ],
)
def test_refused_with_the_reason(layers, message):
    with pytest.raises(migrate.InputError, match=message):
        read_graph(graph(data(keys=[1, 1]), embedding(), *layers), "graph")


def test_a_missing_collection_is_recognised():
    with pytest.raises(migrate.InputError, match=r"EmbeddingCollection.*--train-script"):
        read_graph(graph(data(keys=[1]), layer("ReLU", "sparse_embedding", "y")), "graph")


@pytest.mark.parametrize("sparse", [{"slot_num": 10**9, "nnz_per_slot": 1}, {"slot_num": 2, "nnz_per_slot": 10**9}])
def test_enormous_inputs_are_not_allocated(sparse):
    with pytest.raises(migrate.InputError, match=r"100,?000"):
        read_graph(graph(data() | {"sparse": [{"top": "keys", **sparse}]}, fc("dense", "y", 1)), "graph")


def test_enormous_weights_are_not_allocated(checkpoint, repo):
    (checkpoint / "model.json").write_text(json.dumps(graph(data(), fc("dense", "x", 10**6), fc("x", "y", 10**6))))
    assert "need 4,000,020,000,000" in refusal("convert", checkpoint, "-o", repo)


@pytest.mark.parametrize(
    ("reader", "said", "unsaid"),
    [
        ({"format": "Parquet", "slot_size_array": [10, 10, 10]}, "--slot-sizes 10,10,10", "--dense-log1p"),
        ({"format": "Raw"}, "took log(x+1) of the dense values, so", "10,10,10"),
        ({"format": "Norm", "slot_size_array": [10, 10, 10]}, "Check whether", "10,10,10"),
    ],
)
def test_what_the_reader_did_is_reported(reader, said, unsaid, tmp_path, repo):
    document = graphs.dlrm()
    document["layers"][0] |= reader
    folder = write_checkpoint(tmp_path / "c", document)
    for report in str(migrate.inspect(folder)), str(convert(folder, repo)):
        assert said in report
        assert unsaid not in report


@pytest.mark.parametrize("sizes", ["0,10,20", "10,5,15", "9,11,10", "11,10,10"])
@pytest.mark.parametrize("evidence", ["slot_id", "script"])
def test_slot_sizes_that_the_checkpoint_refutes(evidence, sizes, tmp_path, repo):
    document = graphs.dlrm(kind=graphs.LOCALIZED if evidence == "slot_id" else graphs.DISTRIBUTED)
    if evidence == "script":
        document["layers"][0] |= {"format": "Parquet", "slot_size_array": [10, 10, 10], "dense_log1p": False}
    folder = write_checkpoint(tmp_path / "c", document)
    word = "slot " if evidence == "slot_id" else "10,10,10"
    assert word in refusal("convert", folder, "-o", repo, "--slot-sizes", sizes)
    assert word in refusal("inspect", folder, "--slot-sizes", sizes)
    assert not any("--slot-sizes" in note for note in convert(folder, repo, slot_sizes=[10, 10, 10]).notes)


def test_sizes_that_training_overran_are_taken_from_its_script(tmp_path, repo):
    document = graphs.dlrm(kind=graphs.LOCALIZED)
    folder = write_checkpoint(tmp_path / "c", document)
    assert "--train-script" in refusal("convert", folder, "-o", repo, "--slot-sizes", "10,5,15")
    document["layers"][0] |= {"format": "Parquet", "slot_size_array": [10, 5, 15], "dense_log1p": False}
    assert "beyond their slot's size" in str(convert(write_checkpoint(folder, document), repo, slot_sizes=[10, 5, 15]))


@pytest.mark.parametrize(("number", "keys"), [(0, {"format": "Raw"}), (0, {"format": "Parquet"}), (1, {})])
def test_the_older_key_for_slot_sizes_is_offered_and_not_insisted_on(number, keys, tmp_path, repo):
    document = graphs.dlrm()
    document["layers"][number] |= keys | {"slot_size": [10, 11, 12]}
    folder = write_checkpoint(tmp_path / "c", document)
    assert "10,11,12" in str(migrate.inspect(folder))
    assert convert(folder, repo, slot_sizes=[10, 10, 10]).passed


def test_inspect_shows_what_each_slot_trained(checkpoint, tmp_path):
    folder = write_checkpoint(tmp_path / "c", graphs.dlrm(kind=graphs.LOCALIZED))
    write_table(folder / TABLE, [25, 3, 21, 7, 29], np.ones((5, 4)), [2, 0, 2, 0, 2])
    found = migrate.inspect(folder)
    assert [list(slot.values()) for slot in found.to_dict()["slots"]] == [
        ["keys", 0, 2, 3, 7],
        ["keys", 1, 0, None, None],
        ["keys", 2, 3, 21, 29],
    ]
    assert "keys 2 3 21 to 29" in " ".join(found.to_text(verbose=True).split())
    assert migrate.inspect(checkpoint).slots == ()


@pytest.mark.parametrize(
    ("variance", "eps", "shift"), [(0, 1e-5, "2.4%"), (1e-6, 0, "18.4%"), (0, 0.1, None), (0.01, 1e-5, None)]
)
def test_a_variance_too_small_for_six_decimals_is_noted(variance, eps, shift, tmp_path):
    folder = write_checkpoint(tmp_path / "c", graph(data(), layer("BatchNorm", "dense", "y", bn_param={"eps": eps})))
    (folder / f"{DENSE}.ntp.json").write_text(json.dumps({"layers": [{"mean": [0] * 3, "var": [1, variance, 1]}]}))
    notes = [note for note in migrate.inspect(folder).notes if "six decimals" in note]
    assert [shift in note and "BatchNorm 'y'" in note for note in notes] == [True] * bool(shift)


def test_a_variance_rounded_to_zero_with_no_eps_is_refused(tmp_path):
    folder = write_checkpoint(tmp_path / "c", graph(data(), layer("BatchNorm", "dense", "y", bn_param={"eps": 0})))
    (folder / f"{DENSE}.ntp.json").write_text(json.dumps({"layers": [{"mean": [0] * 3, "var": [1, 0, 1]}]}))
    assert "divide by zero" in refusal("inspect", folder)

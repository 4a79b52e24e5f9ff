import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from migrate.sources.hugectr.capture import disagreements, format_graph
from tests.sources.hugectr.capture.scripts import by_top, recorder

SCRIPT = """
start({"i64_input_key": True}, {"slot_size_array": [5, 6, 7]},
      labels={"label_dims": [1, 1], "label_names": ["label", "buy"]})
embed()
add(L.Select, "emb", "two", dim=1, index=[0, 2])
add(L.Reshape, "two", "flat", shape=[-1, 8])
add(L.Concat, "flat dense", "x")
add(L.MultiCross, "x", "cross", num_layers=2, projection_dim=3)
add(L.BatchNorm, "cross", "norm")
add(L.Dropout, "norm", "drop")
add(L.Sub, "drop x", "difference")
add(L.MLP, "difference", "mlp", num_outputs=[4])
finish("mlp")
"""
COLLECTION = """
config = start_collection()
config.embedding_lookup([table("t"), table("u")], ["a", "b"], "emb", ["sum", "concat"])
model.add(config)
finish("emb")
"""


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    return recorder(tmp_path_factory.mktemp("script"))(SCRIPT).graph


@pytest.fixture
def saved(captured):
    """As graph_to_json writes it."""
    graph = {"layers": copy.deepcopy(captured["layers"])}
    layers = by_top(graph)
    for top, keys in {"Data": "format slot_size_array dense_log1p", "two": "dim index", "flat": "shape"}.items():
        for key in keys.split():
            del layers[top][key]
    del layers["cross"]["mc_param"]["projection_dim"]
    layers["norm"]["bn_param"]["eps"] = 9.999999747378752e-06
    layers["emb"]["optimizer"] = {"type": "Adam"}
    return graph


def quoted(value):
    if isinstance(value, dict):
        return {key: quoted(item) for key, item in value.items()}
    if isinstance(value, list):
        return quoted(value[0]) if len(value) == 1 else [quoted(item) for item in value]
    return value if isinstance(value, str) else json.dumps(value)


def test_agreement_in_any_spelling(captured, saved):
    assert disagreements(captured, saved) == []
    assert disagreements(captured, quoted(saved)) == []
    assert disagreements(captured, quoted(captured)) == []


def test_what_leaves_the_numbers_alone(captured, saved):
    layers = by_top(saved)
    saved["layers"].remove(layers["x_slice0"])
    layers["cross"]["bottom"] = layers["difference"]["bottom"][1] = "x"
    layers["mlp"]["top"] = layers["logit"]["bottom"] = "renamed"
    layers["mlp"]["mlp_param"] = {"num_outputs": [4], "activations": ["Relu"], "weight_init": "Zero"}
    layers["drop"]["rate"] = 0.1
    layers["emb"]["sparse_embedding_hparam"] |= {"combiner": 1, "workspace_size_per_gpu_in_mb": 9}
    layers["Data"]["sparse"][0] |= {"nnz_per_slot": 2, "type": "DistributedSlot"}
    del layers["x"]["axis"]
    assert disagreements(captured, saved) == []


@pytest.mark.parametrize("label", [{"top": "buy", "label_dim": 1}, {"top": "combined_multi_label", "label_dim": 2}])
def test_older_encodings_of_several_labels(captured, saved, label):
    saved["layers"][0]["label"] = label
    split = {"type": "Slice", "bottom": "combined_multi_label", "top": ["buy", "label"], "ranges": [[0, 1], [1, 2]]}
    saved["layers"].insert(2, split)
    assert disagreements(captured, saved) == []


@pytest.mark.parametrize(
    ("top", "holder", "change", "message"),
    [
        ("Data", "dense", {"dense_dim": 7}, "Data: dense_dim is 6 in the script and 7 in the saved graph."),
        ("Data", None, {"slot_size_array": [5, 6, 8]}, "slot_size_array"),
        ("Data", None, {"dense_log1p": "true"}, "dense_log1p is false"),
        ("emb", "sparse_embedding_hparam", {"combiner": "sum"}, "combiner"),
        ("emb", "sparse_embedding_hparam", {"embedding_vec_size": 5}, "embedding_vec_size"),
        ("two", None, {"index": [2, 0]}, "Select 'two': index"),
        ("flat", None, {"shape": [-1, 4]}, "shape"),
        ("flat", None, {"leading_dim": 4}, "shape is [-1, 8] in the script and [-1, 4]"),
        ("x", None, {"bottom": ["dense", "flat"]}, 'bottom is ["flat", "dense"]'),
        ("x_slice0", None, {"ranges": [[0, 1], [0, 1]]}, "Slice that copies 'x': width is 14"),
        ("cross", "mc_param", {"projection_dim": 0}, "projection_dim"),
        ("norm", "bn_param", {"eps": 1e-3}, "eps is 1e-05 in the script and 0.001"),
        ("difference", None, {"type": "Add"}, "Sub 'difference' where the saved graph has Add"),
        ("mlp", "mlp_param", {"activation": "None"}, "activations"),
        ("mlp", "mlp_param", {"use_bias": "false"}, "biases"),
        ("loss", None, {"bottom": ["logit", "buy"]}, "bottom"),
        ("mlp", None, {"mlp_param": {}}, "the key 'num_outputs' is missing"),
    ],
)
def test_each_difference_is_named(captured, saved, top, holder, change, message):
    layer = by_top(saved)[top]
    (layer[holder] if holder else layer).update(change)
    (found,) = disagreements(captured, saved)
    assert message in found


def test_a_hand_written_slice_stands_for_the_automatic_one(captured, saved):
    layers = by_top(saved)
    layers["x_slice0"]["top"] = ["left", "right"]
    layers["cross"]["bottom"], layers["difference"]["bottom"][1] = "left", "right"
    assert disagreements(captured, saved) == []

    cut = {"type": "Slice", "bottom": "mlp", "top": ["used", "spare"], "ranges": [[0, 2], [0, 2]]}
    saved["layers"].insert(-2, cut)
    layers["logit"]["bottom"] = "used"
    assert disagreements(captured, saved) == [
        "The Slice that copies 'mlp': width is absent in the script and 2 in the saved graph."
    ]


def test_a_missing_layer(captured, saved):
    saved["layers"].pop()
    assert "has no more layers" in disagreements(captured, saved)[0]


def test_collections_count_only_when_added_by_hand(record):
    captured = record(COLLECTION).graph
    saved = copy.deepcopy(captured)
    saved["layers"][1]["lookups"][1]["table"] = "t"
    assert "lookup tables is [0, 1] in the script and [0, 0]" in disagreements(captured, saved)[0]
    del saved["layers"][1]
    assert disagreements(captured, saved) == []


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=60),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.text(max_size=5), inner, max_size=5),
    max_leaves=15,
)


@settings(derandomize=True, deadline=None, database=None)
@given(data=st.data(), value=JSON)
def test_damage_gives_sentences_and_no_exception(captured, data, value):
    damaged = copy.deepcopy(captured)
    holder = data.draw(st.sampled_from(damaged["layers"]))
    key = data.draw(st.sampled_from(sorted(holder)))
    if isinstance(holder[key], dict) and data.draw(st.booleans()):
        holder, key = holder[key], data.draw(st.sampled_from(sorted(holder[key])))
    holder[key] = value
    assert all(sentence.endswith(".") for sentence in disagreements(captured, damaged))


@settings(derandomize=True, deadline=None, database=None)
@given(JSON)
def test_formatting_keeps_the_content(value):
    graph = {"layers": value, "name": "é\udc80"}
    assert json.loads(format_graph(graph).encode()) == graph


def test_formatting_is_compact_and_narrow(captured):
    lines = format_graph(captured | {"sizes": list(range(10**6, 10**6 + 26))}).splitlines()
    assert max(map(len, lines)) <= 110
    assert '    {"type": "Concat", "bottom": ["flat", "dense"], "top": "x", "axis": 1},' in lines
    assert sum("10000" in line for line in lines) == 3

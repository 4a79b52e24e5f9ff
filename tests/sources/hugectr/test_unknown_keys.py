import json

import pytest

import migrate
from migrate.sources.hugectr.graph import read_graph
from tests.support import graphs
from tests.support.checkpoints import write_checkpoint
from tests.support.converting import convert, refusal
from tests.support.graphs import data, embedding, graph, layer

WIDTHS = {"num_outputs": [2]}


def read(kind, keys):
    return read_graph(graph(data(keys=[1, 1]), embedding(), layer(kind, "dense", "y", **keys)), "graph")


@pytest.mark.parametrize(
    ("kind", "keys", "found", "nearest"),
    [
        ("ELU", {"elu_param": {"Alpha": 0.3}}, "elu_param.Alpha", "elu_param.alpha"),
        ("ELU", {"elu_param": {"elu_alpha": 0.3}}, "elu_param.elu_alpha", "elu_param.alpha"),
        ("ELU", {"ELU_param": {"alpha": 0.3}}, "ELU_param", "elu_param"),
        ("ELU", {"params": {"alpha": 0.3}}, "params", "elu_param"),
        ("ELU", {"alpha": 0.3}, "alpha", "elu_param.alpha"),
        ("BatchNorm", {"bn_param": {"factor": 1, "epsilon": 0.1}}, "bn_param.epsilon", "bn_param.eps"),
        ("LayerNorm", {"bn_param": {"eps": 0.1}}, "bn_param", "ln_param"),
        ("MLP", {"mlp_param": WIDTHS | {"Activation": "none"}}, "mlp_param.Activation", "mlp_param.activation"),
        ("MLP", {"mlp_param": WIDTHS | {"act_type": "None"}}, "mlp_param.act_type", "mlp_param.activation"),
        ("MLP", {"mlp_param": WIDTHS | {"act_type": "Non"}}, "mlp_param.act_type", "mlp_param.activation"),
        ("MLP", {"mlp_param": WIDTHS | {"act": "sigmoid"}}, "mlp_param.act", "mlp_param.activation"),
        ("MLP", {"mlp_param": WIDTHS | {"function": "none"}}, "mlp_param.function", "mlp_param.activation"),
        ("FusedInnerProduct", {"fc_param": {"num_output": 1}, "act_type": "Non"}, "act_type", "activation"),
        ("Softmax", {"softmax_param": {"factor": 2}}, "softmax_param.factor", "factor"),
        ("Concat", {"concat_param": {"dim": 2}}, "concat_param.dim", "axis"),
        ("MultiHeadAttention", {"param": {"num_heads": 2}}, "param.num_heads", "num_attention_heads"),
        ("MLP", {"mlp_param": WIDTHS | {"useBias": False}}, "mlp_param.useBias", "mlp_param.use_bias"),
        ("MLP", {"mlp_param": WIDTHS, "activation": "None"}, "activation", "mlp_param.activation"),
        (
            "FusedInnerProduct",
            {"fc_param": {"num_output": 1, "activation": "None"}},
            "fc_param.activation",
            "activation",
        ),
        ("MultiHeadAttention", {"num_attention_head": 2}, "num_attention_head", "num_attention_heads"),
        ("MultiHeadAttention", {"heads": 2}, "heads", "num_attention_heads"),
        ("Softmax", {"Factor": 2}, "Factor", "factor"),
        ("Concat", {"dim": 2}, "dim", "axis"),
        ("Reshape", {"leading_dim": 3, "timestep": 1}, "timestep", "time_step"),
        ("Reshape", {"selected_slots": [0]}, "selected_slots", "selected"),
        ("InnerProduct", {"fc_param": {"num_outputs": 1}}, "fc_param.num_outputs", "fc_param.num_output"),
    ],
)
def test_a_mistaken_key_is_refused_with_the_nearest(kind, keys, found, nearest):
    with pytest.raises(migrate.InputError) as caught:
        read(kind, keys)
    assert f"layer 2 ({kind} 'y'): it has no key '{found}'. The nearest is '{nearest}'" in str(caught.value)


def test_keys_of_the_data_layer_and_of_collections():
    with pytest.raises(migrate.InputError, match=r"nearest is 'tables\[0\].column_shards'"):
        read_graph(graphs.one_table_collection(shards=2, max_vocabulary_size=10), "graph")
    document = graphs.dlrm()
    document["layers"][0] |= {"format": "Raw", "num_workers": 12, "source": "a", "cache_eval_data": 1}
    assert read_graph(document, "graph").reader.dense_log1p
    document["layers"][0]["Float_label_dense"] = True
    with pytest.raises(migrate.InputError, match="nearest is 'float_label_dense'"):
        read_graph(document, "graph")


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("BatchNorm", {"name": "1", "bn_param": {"factor": 0.9, "is_training": True, "gamma_init": "Zero"}}),
        ("MLP", {"mlp_param": WIDTHS | {"num_output": 1, "weight_init": "Zero"}, "comment": "the top"}),
        ("PReLU_Dice", {"prelu_dice_param": {"elu_alpha": 0.2}}),
        ("ELU", {"elu_param": {"alpha": 1, "Alpha": 2}}),
        ("InnerProduct", {"fc_param": {"num_output": 1, "width": 2}}),
        ("Dropout", {"Rate": 0.5}),
        ("MLP", {"mlp_param": WIDTHS | {"trainable": True, "compute_config": {"async_wgrad": True}, "_note": "none"}}),
        ("BatchNorm", {"bn_param": {"momentum": 0.9}, "id": 3, "Notes": []}),
        ("LayerNorm", {"meta": {"revision": 2}}),
        ("Softmax", {"source": {"file": "train.py"}}),
    ],
)
def test_a_key_that_no_default_stands_in_for_is_ignored(kind, keys):
    assert read(kind, keys).outputs == {"y": "y"}


def test_a_version_made_from_a_misspelt_graph_can_be_replaced(tmp_path, repo):
    right, wrong = (graph(data(), layer("ELU", "dense", "y", elu_param={key: 0.5})) for key in ("alpha", "Alpha"))
    convert(write_checkpoint(tmp_path / "first", graph(data(), layer("ELU", "dense", "y"))), repo, backend="cpu")
    (repo / "m" / "1" / "graph.json").write_text(json.dumps(wrong))  # As the first release would have kept it.
    second = write_checkpoint(tmp_path / "second", right)
    (tmp_path / "wrong.json").write_text(json.dumps(wrong))
    assert "'elu_param.Alpha'" in refusal("update", repo, second, "--graph", tmp_path / "wrong.json")
    migrate.update(repo, second)
    assert migrate.predict(repo, {"dense": [[-99, 0, 0]]}).outputs["y"][0, 0] == -0.5

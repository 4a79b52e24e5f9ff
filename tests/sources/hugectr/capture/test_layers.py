"""The recorded graph is what graph_to_json would write, with what it omits."""

import json

import pytest

from migrate.errors import InputError
from tests.sources.hugectr.capture.scripts import FIRST_LINE, SAVE, by_top


def test_whole_graph(record):
    recording = record(
        """
start({"model_name": "ctr", "i64_input_key": True, "batchsize": 64, "vvgpu": [[0, 1]]},
      {"slot_size_array": (5, 6, 7)})
embed()
add(L.Reshape, "emb", "flat", shape=[-1, 12])
add(L.Concat, "flat dense", "x")
add(L.MultiCross, "x", "cross", num_layers=2, projection_dim=3)
add(L.Add, "cross x", "sum")
finish("sum")"""
        + SAVE
    )
    assert recording.warnings == ()
    assert recording.graph == {
        "model_name": "ctr",
        "solver": {"input_key_type": "I64", "batchsize": 64, "snapshot_prefix": "m"},
        "layers": [
            {
                "type": "Data",
                "label": {"top": "label", "label_dim": 1},
                "dense": {"top": "dense", "dense_dim": 6},
                "sparse": [{"top": "keys", "slot_num": 3, "nnz_per_slot": [2, 2, 2], "is_fixed_length": False}],
                "format": "Parquet",
                "slot_size_array": [5, 6, 7],
                "dense_log1p": False,
            },
            {
                "type": "DistributedSlotSparseEmbeddingHash",
                "bottom": "keys",
                "top": "emb",
                "sparse_embedding_hparam": {
                    "embedding_vec_size": 4,
                    "combiner": "mean",
                    "workspace_size_per_gpu_in_mb": 3,
                    "max_vocabulary_size_global": 131072,
                },
            },
            {"type": "Reshape", "bottom": "emb", "top": "flat", "leading_dim": 0, "time_step": 0, "shape": [-1, 12]},
            {"type": "Concat", "bottom": ["flat", "dense"], "top": "x", "axis": 1},
            {"type": "Slice", "bottom": "x", "top": ["x_slice0", "x_slice1"], "ranges": [[0, 18], [0, 18]]},
            {
                "type": "MultiCross",
                "bottom": "x_slice0",
                "top": "cross",
                "mc_param": {"num_layers": 2, "projection_dim": 3},
            },
            {"type": "Add", "bottom": ["cross", "x_slice1"], "top": "sum"},
            {"type": "InnerProduct", "bottom": "sum", "top": "logit", "fc_param": {"num_output": 1}},
            {"type": "BinaryCrossEntropyLoss", "bottom": ["logit", "label"], "top": "loss"},
        ],
    }


# Each call makes "t". The keys written, then the width of the Slice that two readers of "t" get.
CASES = [
    ('L.BatchNorm, "dense", "t", eps=0.001, factor=0.9', {"bn_param": {"factor": 0.9, "eps": 0.001}}, 6),
    ('L.LayerNorm, "emb", "t"', {"ln_param": {"eps": 1e-5}}, 4),
    ('L.ELU, "dense", "t", elu_alpha=0.3', {"elu_param": {"alpha": 0.3}}, 6),
    ('L.Dropout, "dense", "t"', {"rate": 0.5}, 6),
    ('L.PReLU_Dice, "dense", "t", elu_alpha=0.2', {"prelu_dice_param": {"alpha": 0.2, "eps": 1e-5}}, 6),
    ('L.InnerProduct, "emb", "t", num_output=9', {"fc_param": {"num_output": 9}}, 9),
    ('L.MultiCross, "dense", "t", num_layers=2', {"mc_param": {"num_layers": 2, "projection_dim": 0}}, 6),
    ('L.WeightMultiply, "dense", "t", weight_dims=(6, 5)', {"weight_dims": [6, 5]}, 30),
    ('L.FmOrder2, "dense", "t", out_dim=2', {"out_dim": 2}, 2),
    ('L.Slice, "dense", "t", ranges=[(1, 4)]', {"ranges": [[1, 4]]}, 3),
    ('L.Select, "emb", "t", dim=2, index=[3, 0]', {"dim": 2, "index": [3, 0]}, 2),
    ('L.Gather, "dense", "t", indices=[1]', {"indices": [1]}, 6),
    ('L.ReduceSum, "emb", "t", axis=2', {"axis": 2}, 1),
    ('L.ReduceMean, "emb", "t"', {"axis": 1}, 4),
    ('L.Concat, "emb emb", "t", axis=2', {"axis": 2}, 8),
    ('L.Concat, "dense label", "t", axis=2', {"axis": 2}, 7),
    ('L.Scale, "dense", "t", axis=0, factor=3', {"scale_param": {"axis": 0, "factor": 3}}, 18),
    ('L.Scale, "dense", "t", axis=1, factor=3', {"scale_param": {"axis": 1, "factor": 3}}, 6),
    ('L.Softmax, "dense", "t"', {"factor": 1}, 6),
    ('L.Interaction, "dense emb", "t"', {}, 11),
    ('L.MatrixMultiply, "emb emb", "t"', {}, 4),
    ('L.FusedReshapeConcat, "emb emb", "t last"', {}, 8),
    ('L.FusedReshapeConcatGeneral, "emb emb", "t"', {}, 8),
    ('L.DotProduct, "dense dense", "t"', {}, 6),
    ('L.Reshape, "dense", "t", leading_dim=2, time_step=3', {"leading_dim": 2, "time_step": 3}, 2),
    ('L.Reshape, "dense", "t"', {"leading_dim": 1, "time_step": 0}, 1),
    ('L.Reshape, "emb", "t", shape=[2048, 2, -1]', {"leading_dim": 0, "time_step": 0, "shape": [2048, 2, -1]}, 6),
    ('L.Reshape, "emb", "t", selected=True, selected_slots=[2, 0], leading_dim=8', {"selected": [2, 0]}, 8),
    ('L.Reshape, "emb", "t", selected=True, selected_slots=[2, 0]', {"selected": [2, 0]}, 1),
    ('L.SequenceMask, "label", "t", max_sequence_len=7', {"max_sequence_len": 7}, 7),
    (
        'L.SequenceMask, "label label", "t", max_sequence_len_to=5',
        {"max_sequence_len_from": 1, "max_sequence_len_to": 5},
        5,
    ),
    (
        'L.FusedInnerProduct, "dense", "t", num_output=3, pos_type=hugectr.FcPosition_t.Tail, act_type=Act.Non',
        {"fc_param": {"num_output": 3}, "position": "Tail", "activation": "None"},
        3,
    ),
    (
        'L.MLP, "dense", "t", num_outputs=[8, 4], num_output=4, biases=[True, False]',
        {"mlp_param": {"num_output": 4, "num_outputs": [8, 4], "activation": "Relu", "biases": [True, False]}},
        4,
    ),
]  # fmt: skip


@pytest.mark.parametrize(("call", "keys", "width"), CASES, ids=[case[0][2:] for case in CASES])
def test_keys_and_width_estimate(record, call, keys, width):
    layers = by_top(record(f'start(); embed(); add({call}); add(L.Add, "t t", "u"); finish("u")').graph)
    assert {key: value for key, value in layers["t"].items() if key not in ("type", "bottom", "top")} == keys
    assert layers["t_slice0"]["ranges"] == [[0, width]] * 2
    assert layers["u"]["bottom"] == ["t_slice0", "t_slice1"]


def test_an_mlp_with_two_readers_is_cut_as_in_training(record):
    recording = record("""
        start()
        add(L.MLP, "dense", "mlp", num_outputs=[8])
        add(L.Concat, "mlp dense", "x")
        add(L.Add, "x x", "sum")
        finish("sum")""")
    assert by_top(recording.graph)["x_slice0"]["ranges"] == [[0, 7], [0, 7]]
    assert any("only the first 7 of its 14 columns" in warning for warning in recording.warnings)


def test_attention_until_v4_2_has_no_transpose_b(record):
    body = """
        start(); embed()
        add(L.MultiHeadAttention, "emb emb", "s", num_attention_heads=2)
        add(L.MultiHeadAttention, "s s", "t")
        finish()"""
    layers = by_top(record(body).graph)
    assert layers["s"]["num_attention_heads"] == 2
    assert "transpose_b" not in layers["s"] | layers["t"]


def test_attention_from_v4_3_has_it_even_by_default(record):
    body = """
        start(); embed()
        add(L.MultiHeadAttention, "emb emb emb", "scores values", num_attention_heads=2)
        add(L.MultiHeadAttention, "scores values", "t")
        add(L.Add, "t t", "u")
        finish()"""
    layers = by_top(record(body).graph)
    assert layers["t"]["transpose_b"] is False
    assert layers["t_slice0"]["ranges"][0] == [0, 4]


def test_group_dense_layer_becomes_head_body_tail(record):
    body = """
        start({"use_mixed_precision": True})
        model.add(hugectr.GroupDenseLayer(
            hugectr.GroupLayer_t.GroupFusedInnerProduct, ["dense"], ["a", "b", "c"], [8, 4, 2], Act.Non))
        finish("c")"""
    head, middle, tail = record(body).graph["layers"][1:4]
    assert [(x["position"], x["activation"], x["fc_param"]["num_output"]) for x in (head, middle, tail)] == [
        ("Head", "Relu", 8),
        ("Body", "Relu", 4),
        ("Tail", "None", 2),
    ]
    assert head["top"] == middle["bottom"] == ["a", "a_mask", "a_dRelu", "a_db"]
    assert (middle["top"], tail["top"]) == (tail["bottom"], "c")


def test_labels_are_sorted_with_their_widths(record):
    body = 'start(labels={"label_dims": [1, 2, 3], "label_names": ["label", "buy", "Z"]}); finish()'
    data, first, _ = record(body).graph["layers"]
    assert data["label"] == {"top": ["Z", "buy", "label"], "label_dim": [3, 2, 1]}
    assert first["type"] == "InnerProduct"


def test_arguments_are_copied_and_numpy_values_taken(record):
    body = """
        import numpy as np
        start(reader={"slot_size_array": np.array([1, 2, 3])})
        widths = [np.int64(4)]
        layer = hugectr.DenseLayer(L.MLP, ["dense"], ["t"], num_outputs=widths)
        widths.append(9)
        model.add(layer)
        add(L.ELU, "t", "u", elu_alpha=np.float32(0.1))
        finish("u")"""
    layers = by_top(record(body).graph)
    assert layers["Data"]["slot_size_array"] == [1, 2, 3]
    assert layers["t"]["mlp_param"]["num_outputs"] == [4]
    assert layers["u"]["elu_param"] == {"alpha": 0.1}


def test_layers_added_after_the_graph_is_final_are_left_out(record):
    recording = record('start(); finish(); add(L.InnerProduct, "dense", "late"); model.compile()')
    assert list(by_top(recording.graph)) == ["Data", "logit", "loss"]
    assert "never builds" in recording.warnings[0]


def test_an_early_summary_keeps_later_layers(record):
    recording = record('start(); add(L.ReLU, "dense", "t"); model.summary(); finish("t")')
    assert list(by_top(recording.graph)) == ["Data", "t", "logit", "loss"]


def test_construct_from_json(record, folder):
    first = record("""
        start(); embed()
        add(L.MultiCross, "dense", "t", num_layers=1)
        add(L.Add, "t dense", "u")
        finish("u")""").graph
    saved = json.loads(json.dumps(first))
    del by_top(saved)["t"]["mc_param"]["projection_dim"]
    (folder / "saved.json").write_text(json.dumps(saved))
    body = """
        reader = hugectr.DataReaderParams(hugectr.DataReaderType_t.Parquet, "a", "", "b", hugectr.Check_t.Non)
        model = hugectr.Model(hugectr.CreateSolver(), reader, hugectr.CreateOptimizer())
        model.construct_from_json(graph_config_file="saved.json", include_dense_network={})
        """
    assert record(body.format(True) + "model.compile()").graph == first
    assert list(by_top(record(body.format(False) + "finish()").graph)) == ["Data", "emb", "logit", "loss"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('add(L.ReLU, "nothing", "t")', "reads 'nothing', which no earlier layer makes"),
        ('add(L.ReLU, "dense", "label")', "already a tensor named 'label'"),
        ('add(L.ReLU, "dense", "t", widht=3)', "no argument 'widht'"),
        ('add(L.InnerProduct, "dense", "t", num_output=6 / 2)', "num_output: expected an integer, found 3.0"),
        ('add(L.ELU, "dense", "t", elu_alpha=float("nan"))', "expected a finite number"),
        ('add(L.Reshape, "dense", "t", shape=[2, 3])', "one -1"),
        ('add(L.ReLUHalf, "dense", "t")', "can't build a ReLUHalf"),
        ('add(L.Add, "dense " * 6, "t"); finish("t")', "6 layers read 'dense'"),
        ('add(L.Interaction, "dense label", "t"); add(L.Add, "t t", "u"); finish("u")', "no defined width"),
        ('hugectr.DenseLayer(L.ReLU, "dense", ["t"])', "bottom_names: expected a list"),
        ("hugectr.DenseLayer(L.ReLU)", "needs bottom_names, top_names"),
        ("model.add(3)", "found 3"),
    ],
)
def test_what_hugectr_rejects(record, line, message):
    with pytest.raises(InputError) as raised:
        record(f"start()\n{line}")
    assert message in str(raised.value)


def test_a_rejection_names_the_scripts_line(record, folder):
    with pytest.raises(InputError) as raised:
        record('start()\nmodel.add(hugectr.DenseLayer(L.ReLU, ["nothing"], ["t"]))')
    assert f"{folder / 'train.py'}, line {FIRST_LINE + 1}: RuntimeError" in str(raised.value)

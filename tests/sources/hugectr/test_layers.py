"""Each layer against values worked out by hand from HugeCTR's definition, in NumPy and in ONNX."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

import migrate
from migrate.sources.hugectr.layers import LAYERS
from tests.support import graphs
from tests.support.checkpoints import write_checkpoint
from tests.support.converting import DENSE, convert
from tests.support.graphs import layer


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def cut(*widths):
    """Slices the dense input into a, b, c and so on."""
    ends = np.cumsum(widths).tolist()
    return layer(
        "Slice", "dense", list("abcde"[: len(ends)]), ranges=[[e - w, e] for w, e in zip(widths, ends, strict=True)]
    )


def view(bottom, *dims):
    return layer("Reshape", bottom, bottom.upper(), leading_dim=0, shape=[-1, *dims])


def attention(bottom, top="y", **params):
    return layer("MultiHeadAttention", list(bottom), top, **params)


def mlp(**params):
    return layer("MLP", "dense", "y", mlp_param=params)


def fused(bottom, top, **params):
    return layer("FusedInnerProduct", bottom, top, fc_param={"num_output": 1}, **params)


E1 = math.e / (1 + math.e)
QKV = [cut(2, 2, 2), view("a", 2, 1), view("b", 2, 1), view("c", 2, 1)]
MASK = layer("SequenceMask", ["d", "e"], "mask", max_sequence_len_from=2, max_sequence_len_to=2)

# name: layers, dense file, one request's rows, their answers
EXAMPLES = {
    "relu": ([layer("ReLU", "dense", "y")], [], [[-1, 2]], [[0, 2]]),
    "sigmoid": ([layer("Sigmoid", "dense", "y")], [], [[0, 1, -800]], [[0.5, E1, 0]]),
    "elu": ([layer("ELU", "dense", "y", elu_param={"alpha": 2})], [], [[-1, 3]], [[2 / math.e - 2, 3]]),
    "identity": ([layer("Cast", "dense", "x"), layer("Dropout", "x", "y", rate=0.5)], [], [[4, 5]], [[4, 5]]),
    "row-major weights": ([graphs.fc("dense", "y", 2)], [1, 2, 3, 4, 10, 20], [[1, 100]], [[311, 422]]),
    "3-D product": ([cut(2), view("a", 2, 1), graphs.fc("A", "y", 1)], [3, 1], [[1, 2]], [[4, 7]]),
    "one activation covers the last stage": ([mlp(num_outputs=[1, 1])], [2, 1, -1, 0], [[1]], [[0]]),
    "a disabled bias is stored but not applied": (
        [mlp(num_outputs=[1, 1], activations=["None", "None"], biases=[False, True])],
        [2, 100, -3, 1],
        [[1]],
        [[-5]],
    ),
    "fused chain": (
        [fused("dense", list("pqrs"), position="Head"), fused(list("pqrs"), "y", position="Tail", activation="None")],
        [1, 0, -2, -1],
        [[3], [-3]],
        [[-7], [-1]],
    ),
    "weight multiply": (
        [layer("Multiply", "dense", "y", weight_dims=[2, 2])],
        [1, 2, 3, 4],
        [[1, 10]],
        [[1, 2, 30, 40]],
    ),
    "cross v1": ([layer("MultiCross", "dense", "y", mc_param={"num_layers": 1})], [1, 2, 10, 20], [[1, 2]], [[16, 32]]),
    "cross v2": (
        [layer("MultiCross", "dense", "y", mc_param={"num_layers": 1, "projection_dim": 1})],
        [1, 2, 3, 4, 10, 20],
        [[1, 2]],
        [[26, 82]],
    ),
    "interaction": (
        [cut(1, 3), view("b", 3, 1), layer("Interaction", ["a", "B"], "y")],
        [],
        [[2, 3, 5, 7]],
        [[2, 6, 10, 15, 14, 21, 35, 0]],
    ),
    "fm": ([layer("FmOrder2", "dense", "y", out_dim=2)], [], [[1, 2, 3, 4, 5, 6]], [[23, 44]]),
    "matmul": (
        [cut(2, 4), view("a", 1, 2), view("b", 2, 2), layer("MatrixMultiply", ["A", "B"], "y")],
        [],
        [[1, 10, 1, 2, 3, 4]],
        [[31, 42]],
    ),
    "add": ([cut(1, 1, 1), layer("Add", list("abc"), "y")], [], [[1, 2, 4]], [[7]]),
    "sub": ([cut(1, 1), layer("Sub", list("ab"), "y")], [], [[1, 4]], [[-3]]),
    "dot product does not reduce": ([cut(2, 2), layer("DotProduct", list("ab"), "y")], [], [[1, 2, 3, 4]], [[3, 8]]),
    "sum": ([cut(4), view("a", 2, 2), layer("ReduceSum", "A", "y", axis=1)], [], [[1, 2, 3, 4]], [[4, 6]]),
    "mean": ([cut(4), view("a", 2, 2), layer("ReduceMean", "A", "y", axis=2)], [], [[1, 2, 3, 4]], [[1.5, 3.5]]),
    "layer norm": ([layer("LayerNorm", "dense", "y", ln_param={"eps": 3})], [2, 4, 10, 20], [[1, 3]], [[9, 22]]),
    "batch norm": ([layer("BatchNorm", "dense", "y", bn_param={"eps": 1})], [4, 10], [[5]], [[18]]),
    "dice": (
        [layer("PReLU_Dice", "dense", "y", prelu_dice_param={"elu_alpha": 0.5, "eps": 1e-8})],
        [],
        [[1], [3]],
        [[0.5 + 0.5 * sigmoid(-1)], [1.5 + 1.5 * sigmoid(1)]],
    ),
    "2-D concat ignores axis": ([cut(1, 2), layer("Concat", list("ba"), "y", axis=2)], [], [[1, 2, 3]], [[2, 3, 1]]),
    "3-D concat": (
        [*QKV, layer("Concat", list("AB"), "y", axis=2)],
        [],
        [[1, 2, 3, 4, 0, 0]],
        [[1, 3, 2, 4]],
    ),
    "selected slots": (
        [cut(3), view("a", 3, 1), layer("Reshape", "A", "y", selected=[2, 0])],
        [],
        [[1, 2, 3]],
        [[3, 1]],
    ),
    "select": ([layer("Select", "dense", "y", dim=1, index=[1, 1, 0])], [], [[1, 2]], [[2, 2, 1]]),
    "scale elements": (
        [layer("Scale", "dense", "y", scale_param={"axis": 0, "factor": 2.9})],
        [],
        [[1, 2]],
        [[1, 1, 2, 2]],
    ),
    "scale rows": (
        [layer("Scale", "dense", "y", scale_param={"axis": 1, "factor": 2})],
        [],
        [[1, 2], [3, 4]],
        [[1, 2, 1, 2], [3, 4, 3, 4]],
    ),
    "fused reshape": (
        [*QKV, layer("FusedReshapeConcat", list("AB"), list("hl")), layer("Concat", list("lh"), "y")],
        [],
        [[1, 2, 3, 4, 0, 0]],
        [[2, 4, 1, 3]],
    ),
    "general fused reshape": (
        [*QKV, layer("FusedReshapeConcatGeneral", list("AB"), "y")],
        [],
        [[1, 2, 3, 4, 0, 0]],
        [[1, 3, 2, 4]],
    ),
    "softmax takes the last axis and no factor": (
        [cut(4), view("a", 2, 2), layer("Softmax", "A", "y", factor=9)],
        [],
        [[0, 1, 5, 5]],
        [[1 - E1, E1, 0.5, 0.5]],
    ),
    "masked softmax, where a fully masked row counts as unmasked": (
        [
            cut(3, 1),
            view("a", 1, 1, 3),
            layer("SequenceMask", "b", "mask", max_sequence_len=3),
            layer("Softmax", ["A", "mask"], "y", factor=0.5),
        ],
        [],
        [[0, 2, 50, 2.9], [0.0006, 2.0006, -100, 0]],
        [[1 - E1, E1, 0], [1 - E1, E1, 0]],
    ),
    "two lengths": ([cut(1, 1, 1, 1, 1), MASK], [], [[0, 0, 0, 1.9, 7]], [[1, 1, 0, 0]]),
    "v4.1 scores are unscaled": (
        [cut(4, 4), view("a", 1, 4), view("b", 1, 4), attention("AB", num_attention_heads=2)],
        [],
        [[1, 2, 3, 4, 1, 1, 1, 1]],
        [[3, 7]],
    ),
    "v4.3 scores are scaled": (
        [cut(4, 4), view("a", 1, 1, 4), view("b", 1, 1, 4), attention("AB", transpose_b=True)],
        [],
        [[1, 2, 3, 4, 1, 1, 1, 1]],
        [[5]],
    ),
    "v4.3 in two steps": (
        [
            cut(4, 4, 4),
            *(view(name, 2, 2) for name in "abc"),
            attention("ABC", ["scores", "values"], num_attention_heads=2, transpose_b=True),
            attention(["scores", "values"], num_attention_heads=2, transpose_b=False),
        ],
        [],
        [[1, 2, 3, 4, 1, 0, 0, 1, 5, 6, 7, 8]],
        [[5, 16, 15, 32]],
    ),
    "fused attention": ([*QKV, attention("ABC", transpose_b=True)], [], [[1, 0, 0, 1, 10, 20]], [[10 + 10 * E1, 15]]),
    "masked attention": (
        [cut(2, 2, 2, 1, 1), *QKV[1:], MASK, attention([*"ABC", "mask"], transpose_b=True)],
        [],
        [[1, 0, 0, 1, 10, 20, 2, 1]],
        [[10, 10]],
    ),
    "binary loss": ([graphs.loss("dense")], [], [[1]], [[E1]]),
    "two-class loss": ([graphs.loss("dense", kind="CrossEntropyLoss")], [], [[2, 3]], [[1 - E1, E1]]),
    "multi-label loss": ([graphs.loss("dense", kind="MultiCrossEntropyLoss")], [], [[0, 1]], [[0.5, E1]]),
}


@pytest.mark.parametrize("example", EXAMPLES)
def test_layer(example, tmp_path, repo):
    layers, weights, rows, expected = EXAMPLES[example]
    folder = write_checkpoint(tmp_path / "checkpoint", graphs.graph(graphs.data(len(rows[0])), *layers))
    np.float32(weights).tofile(folder / DENSE)
    Path(f"{folder / DENSE}.ntp.json").write_text(json.dumps({"layers": [{"mean": [1], "var": [3]}]}))
    convert(folder, repo)

    (found,) = migrate.predict(repo, {"dense": rows}).outputs.values()
    np.testing.assert_allclose(found, expected, rtol=2e-6, atol=2e-6)
    assert migrate.verify(repo, inputs={"dense": rows}, tolerance=3e-6).passed
    assert migrate.build(repo, runtime="rtx").engine_bytes > 0


def test_every_supported_layer_has_an_example():
    shown = {LAYERS[entry["type"]] for layers, *_ in EXAMPLES.values() for entry in layers}
    assert shown == {each for each in LAYERS.values() if not each.refusal}

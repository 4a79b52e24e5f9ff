"""On random valid graphs, the ONNX equals the NumPy pass: `convert` compares every layer, and raises otherwise."""

import tempfile
from math import prod
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from migrate.sources.hugectr.graph import read_graph
from tests.support import graphs
from tests.support.checkpoints import write_checkpoint
from tests.support.converting import convert
from tests.support.graphs import layer

small = st.integers(1, 4)


def divisors(number):
    return st.sampled_from([d for d in range(1, number + 1) if number % d == 0])


def candidates(draw, x, shape, shapes, y):
    """Layers that can follow the tensor `x`."""
    width, rank = shape[-1], len(shape)
    twin = draw(st.sampled_from([name for name in shapes if shapes[name] == shape]))
    alike = draw(st.sampled_from([name for name in shapes if shapes[name][:-1] == shape[:-1]]))
    start, last = draw(st.integers(0, width - 1)), draw(divisors(prod(shape)))
    yield from (layer(kind, x, y) for kind in ("ReLU", "Sigmoid", "ELU", "Dropout", "Softmax"))
    yield from (layer(kind, [x, twin], y) for kind in ("Add", "Sub", "ElementwiseMultiply"))
    yield from (layer(kind, x, y, axis=draw(st.integers(1, rank - 1))) for kind in ("ReduceSum", "ReduceMean"))
    yield layer("LayerNorm", x, y, ln_param={"eps": 0.01})
    yield graphs.fc(x, y, draw(small))
    yield layer("Slice", x, y, ranges=[[start, draw(st.integers(start + 1, width))]])
    yield layer("Select", x, y, dim=rank - 1, index=[start, 0])
    yield layer("Reshape", x, y, leading_dim=last, time_step=draw(st.just(0) | divisors(prod(shape) // last)))
    yield layer("Concat", [x, alike], y, axis=rank - 1)
    if rank == 2:
        yield layer("MLP", x, y, mlp_param={"num_outputs": [3, 2], "use_bias": draw(st.booleans())})
        yield layer("MultiCross", x, y, mc_param={"num_layers": 2, "projection_dim": draw(st.integers(0, 2))})
        yield layer("FmOrder2", x, y, out_dim=draw(divisors(width)))
        yield layer("WeightMultiply", x, y, weight_dims=[width, 2])
        yield layer("Scale", x, y, scale_param={"axis": draw(st.integers(0, 1)), "factor": draw(small)})
        yield layer("BatchNorm", x, y)
        yield layer("PReLU_Dice", x, y, prelu_dice_param={"alpha": 0.2, "eps": 0.01})
    else:
        yield layer("MultiHeadAttention", [x, twin, twin], y, num_attention_heads=draw(divisors(width)))
        yield layer("FusedReshapeConcatGeneral", [x, alike], y)
        yield layer("Reshape", x, y, selected=[shape[1] - 1, 0])


@st.composite
def random_graphs(draw):
    nnz, width = draw(st.lists(small, min_size=1, max_size=4)), draw(small)
    kind, combiner = (
        draw(st.sampled_from([graphs.DISTRIBUTED, graphs.LOCALIZED])),
        draw(st.sampled_from(["sum", "mean"])),
    )
    layers = [
        graphs.data(width, keys=nnz),
        graphs.embedding(width=width, combiner=combiner, kind=kind),
        layer("Interaction", ["dense", "emb"], "t"),
    ]
    shapes = {"dense": (1, width), "emb": (1, len(nnz), width)}
    for number in range(draw(st.integers(1, 7))):
        shapes |= read_graph(graphs.graph(*layers), "graph").nodes[-1].outputs
        x = draw(st.sampled_from([name for name in reversed(shapes) if prod(shapes[name]) < 300]))
        layers.append(draw(st.sampled_from(list(candidates(draw, x, shapes[x], shapes, f"t{number}")))))
    shapes |= read_graph(graphs.graph(*layers), "graph").nodes[-1].outputs
    flat = [layer("Reshape", name, f"{name}_flat", leading_dim=prod(shape)) for name, shape in shapes.items()]
    return graphs.graph(*layers, *flat, layer("Concat", [each["top"] for each in flat], "out"))


@settings(max_examples=120)
@given(
    random_graphs(),
    st.sampled_from([{}, {"lookup": "embedded"}, {"plugin": "merlin"}, {"padding_key": -7}]),
    st.sampled_from([1, 2, 33]),
)
def test_onnx_equals_the_numpy_pass(graph, options, max_batch_size):
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_checkpoint(Path(scratch, "checkpoint"), graph)
        (model,) = convert(folder, Path(scratch, "repo"), max_batch_size=max_batch_size, **options).models
    assert model.comparison.worst_error < 2e-5

"""HugeCTR's estimate of each tensor's shape, which sets the width of its automatic Slices.

The estimate has faults, and models were trained with them, so `estimate` keeps them.
"""

from math import prod

from .inputs import Entry

Shape = list[int]


def estimate(layer: Entry, inputs: list[Shape]) -> list[Shape]:
    """The shape of each top. Where HugeCTR has no sound answer, an empty shape or none."""
    try:
        return _estimate(layer, inputs)
    except (LookupError, ArithmeticError):
        return []


def correct(layer: Entry, inputs: list[Shape]) -> list[Shape]:
    """As `estimate`, without the faults that cut a tensor short."""
    if layer["type"] == "MLP" and (widths := layer["mlp_param"].get("num_outputs")):
        return [[*inputs[0][:1], widths[-1]]]
    if "selected" in layer and len(inputs[0]) == 3:
        rows, slots, width = inputs[0]
        return [[rows, (len(layer["selected"]) or slots) * width]]
    return estimate(layer, inputs)


def _estimate(layer: Entry, inputs: list[Shape]) -> list[Shape]:
    first, top_count = inputs[0], len(layer["top"])
    rows = first[0] if first else 0
    match layer["type"]:
        case "InnerProduct":
            return [[*(first[:-1] or [rows]), layer["fc_param"]["num_output"]]]
        case "FusedInnerProduct":
            return [[rows, layer["fc_param"]["num_output"]]] * top_count
        case "MLP":
            return [[rows, layer["mlp_param"]["num_output"]]]
        case "GRU":
            return [[rows, layer["gru_param"]["num_output"]]]
        case "WeightMultiply":
            return [[rows, prod(layer["weight_dims"])]]
        case "FmOrder2":
            return [[rows, layer["out_dim"]]]
        case "Slice":
            return [[rows, end - start] for start, end in layer["ranges"]]
        case "Gather":
            return [[len(layer["indices"]), first[1]]]
        case "Select":
            return [_resized(first, layer["dim"], len(layer["index"]))]
        case "ReduceSum" | "ReduceMean":
            return [_resized(first, layer["axis"], 1)]
        case "Concat":
            axis = 1 if len(first) == 2 else layer.get("axis", 1)
            return [_resized(first, axis, sum(shape[axis] for shape in inputs))]
        case "Scale":
            axis = 1 if layer["scale_param"]["axis"] == 0 else 0
            return [_resized(first, axis, int(first[axis] * layer["scale_param"]["factor"]))]
        case "Reshape":
            return [_reshaped(layer, first)]
        case "Interaction":
            slots, width = inputs[1][1], inputs[1][2]
            return [[rows, width + slots * (slots + 1) // 2 + 1]] * top_count
        case "FusedReshapeConcat":
            width = sum(shape[2] for shape in inputs)
            return [[rows * (first[1] - 1), width], [rows, width]]
        case "FusedReshapeConcatGeneral":
            return [[rows * first[1], sum(shape[2] for shape in inputs)]]
        case "MatrixMultiply":
            return [[*first[:-1], inputs[1][len(first) - 1]]]
        case "SequenceMask" if "max_sequence_len" in layer:
            return [[rows, 1, 1, layer["max_sequence_len"]]]
        case "SequenceMask":
            return [[rows, 1, layer["max_sequence_len_from"], layer["max_sequence_len_to"]]]
        case "MultiHeadAttention":
            return _attention(layer, inputs)
    return [first]


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    resized = list(shape)
    resized[axis] = size
    return resized


def _reshaped(layer: Entry, shape: Shape) -> Shape:
    if layer["leading_dim"] > 0:
        steps = [layer["time_step"]] if layer.get("time_step") else []
        return [shape[0] if shape else 0, *steps, layer["leading_dim"]]
    known = prod(size for size in layer["shape"] if size > 0)
    rest = prod(shape) // known if shape and prod(shape) % known == 0 else 0
    return [size if size > 0 else rest for size in layer["shape"]]


def _attention(layer: Entry, inputs: list[Shape]) -> list[Shape]:
    query, key = inputs[0], inputs[1]
    if len(layer["top"]) == 2:
        heads = layer["num_attention_heads"]
        return [[query[0], heads, query[1], key[1]], [query[0], heads, query[1], query[2] // heads]]
    if len(inputs) > 2:
        return [query]
    if layer.get("transpose_b", True):
        return [[*query[:3], key[2]]]
    return [[query[0], query[2], key[3] * query[1]]]

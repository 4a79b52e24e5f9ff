"""The operators that TensorRT can't take, by what puts them in a recommender, and how to export instead."""

import onnx

from migrate.common.text import listing
from migrate.graph.wiring import all_nodes, node_label

_TEXT = (
    "An engine has no strings. Export the model from integer ids on, and hash or look up the strings before the "
    "request, in the client or in an ensemble's first step."
)
_SPARSE = (
    "The size of the result depends on the values. This comes from embedding_lookup_sparse, a sharded "
    "embedding_lookup, Embedding(max_norm) or indexing with a mask. Export a plain lookup of padded [batch, length] "
    "keys in one table, and multiply by a mask. For max_norm, rescale the rows once and export without it."
)
_SEQUENCE = (
    "These work on lists of tensors, in a form that is not a known export of EmbeddingBag. Export a lookup of "
    "padded [batch, length] keys with a mask, and use tensors in place of lists."
)
_RANDOM = "A model that draws random numbers can't be verified. Export it in evaluation mode."
_OTHER = "Export the model with that step written in other operators, or do it before the request."
_ADVICE = {
    **dict.fromkeys(("CategoryMapper", "LabelEncoder", "RegexFullMatch", "TfIdfVectorizer"), _TEXT),
    **dict.fromkeys(("Compress", "NonZero", "Unique"), _SPARSE),
    **dict.fromkeys(("ConcatFromSequence", "SplitToSequence"), _SEQUENCE),
    **dict.fromkeys(("Bernoulli", "Multinomial"), _RANDOM),
    **dict.fromkeys(
        (
            *("AffineGrid", "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "CenterCropPad"),
            *("Col2Im", "ConvInteger", "Det", "DynamicQuantizeLinear", "ImageDecoder", "MatMulInteger", "MaxRoiPool"),
            *("MaxUnpool", "MelWeightMatrix", "NegativeLogLikelihoodLoss", "QLinearConv", "QLinearMatMul"),
            *("BitCast", "CumProd", "DequantizePacked", "Expm1", "GeGLU", "GroupedMatMul", "Log1p", "LogCumSumExp"),
            *("DFT", "Pack", "SoftmaxCrossEntropyLoss", "SwiGLU", "Unpack"),
        ),
        _OTHER,
    ),
}
_ADVICE_BY_PREFIX = {"String": _TEXT, "Sequence": _SEQUENCE, "Random": _RANDOM, "Optional": _OTHER}


def unsupported_operators(graph: onnx.GraphProto) -> list[str]:
    """One line for each cause, which names its nodes."""
    found: dict[str, list[str]] = {}
    for node in all_nodes(graph):
        if advice := _advice(node):
            found.setdefault(advice, []).append(node_label(node))
    return [f"TensorRT can't take {listing(nodes, 30)}. {advice}" for advice, nodes in found.items()]


def _advice(node: onnx.NodeProto) -> str | None:
    op = node.op_type
    if op == "Cast" and any(each.i == onnx.TensorProto.STRING for each in node.attribute if each.name == "to"):
        return _TEXT
    known = _ADVICE.get(op) or next((text for start, text in _ADVICE_BY_PREFIX.items() if op.startswith(start)), None)
    return known or (None if node.domain in ("", "ai.onnx") and onnx.defs.has(op) else _OTHER)

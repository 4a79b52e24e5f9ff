"""A graph reduced to what decides its numbers, free of spelling, tensor names and release."""

import contextlib
import struct
from dataclasses import dataclass, field
from typing import Any

Facts = dict[str, Any]

# A value for keys that graph_to_json doesn't write, or not in every release. It agrees with anything.
UNRECORDED: Any = object()

_ALIASES = {"DotProduct": "ElementwiseMultiply", "Multiply": "WeightMultiply"}
_IDENTITIES = ("Cast", "Dropout")
_COMBINED_LABEL = "combined_multi_label"

# Layer type: the object that holds its keys, if any, and each key with its default.
_KEYS: dict[str, tuple[str | None, Facts]] = {
    "BatchNorm": ("bn_param", {"eps": 1e-5}),
    "Concat": (None, {"axis": UNRECORDED}),
    "ELU": ("elu_param", {"alpha": 1}),
    "FmOrder2": (None, {"out_dim": None}),
    "FusedInnerProduct": ("fc_param", {"num_output": None}),
    "GRU": ("gru_param", dict.fromkeys(("num_output", "batchsize", "SeqLength", "vector_size"))),
    "Gather": (None, {"indices": None}),
    "InnerProduct": ("fc_param", {"num_output": None}),
    "LayerNorm": ("ln_param", {"eps": 1e-5}),
    "MultiCross": ("mc_param", {"num_layers": None, "projection_dim": UNRECORDED}),
    "MultiHeadAttention": (None, {"num_attention_heads": 1}),
    "PReLU_Dice": ("prelu_dice_param", {"eps": 1e-5}),
    "ReduceMean": (None, {"axis": 1}),
    "ReduceSum": (None, {"axis": 1}),
    "Scale": ("scale_param", {"axis": 1, "factor": 1}),
    "Select": (None, {"dim": UNRECORDED, "index": UNRECORDED}),
    "SequenceMask": (None, dict.fromkeys(("max_sequence_len", "max_sequence_len_from", "max_sequence_len_to"))),
    "Slice": (None, {"ranges": None}),
    "WeightMultiply": (None, {"weight_dims": None}),
}


@dataclass(frozen=True)
class Tensor:
    source: tuple[Any, ...]
    name: str = field(compare=False)


@dataclass(frozen=True)
class OutlineLayer:
    type: str
    top: str
    bottoms: list[Tensor]
    facts: Facts


class Outline:
    """Raises LookupError, TypeError, ValueError or AttributeError for a graph of the wrong form."""

    def __init__(self, graph: dict[str, Any]) -> None:
        data, *layers = graph["layers"]
        self.layers: list[OutlineLayer] = []
        self.collections: list[Facts] = []
        self.fan_outs: dict[Tensor, Any] = {}
        self.fanned_out_by_hand: set[Tensor] = set()
        self._tensors: dict[str, Tensor] = {}
        self.data = self._data(data, layers)
        self.data["input_key_type"] = graph.get("solver", {}).get("input_key_type", UNRECORDED)
        for layer in layers:
            if layer["type"] == "EmbeddingCollection":
                self.collections.append(self._collection(layer))
            elif not _splits_labels(layer):
                self._add(layer)

    def _tensor(self, name: str) -> Tensor:
        # A saved graph reads a collection's outputs without declaring them, so those go by name.
        return self._tensors.get(name) or Tensor(("undeclared", name), name)

    def _name(self, names: list[str], *source: Any) -> None:
        self._tensors |= {name: Tensor((*source, index), name) for index, name in enumerate(names)}

    def _data(self, data: Facts, layers: list[Facts]) -> Facts:
        names, widths = _listed(data["label"].get("top", "label")), _listed(_plain(data["label"]["label_dim"]))
        if split := next(filter(_splits_labels, layers), None):
            names, widths = _listed(split["top"]), [end - start for start, end in _ranges(split)]
        labels = dict(sorted(zip(names, widths, strict=True)))
        dense, sparse = data.get("dense", {}), _listed(data.get("sparse", []))
        self._name(list(labels), "label")
        self._name([dense.get("top", "dense")], "dense")
        self._name([entry["top"] for entry in sparse], "sparse")

        facts = {"label_dim": list(labels.values()), "dense_dim": _plain(dense.get("dense_dim", 0))}
        facts["number of sparse inputs"] = len(sparse)
        for index, entry in enumerate(sparse):
            facts[f"sparse[{index}].slot_num"] = _plain(entry["slot_num"])
            nnz = _listed(_plain(entry.get("nnz_per_slot", UNRECORDED)))
            facts[f"sparse[{index}].nnz_per_slot"] = nnz[0] if len(set(nnz)) == 1 else nnz
        sizes = data.get("slot_size_array", [] if "format" in data else UNRECORDED)
        adds_offsets = data.get("format", "Parquet") == "Parquet"
        facts["slot_size_array"] = _numbers(sizes) if adds_offsets else []
        facts["dense_log1p"] = _plain(data.get("dense_log1p", UNRECORDED))
        return facts

    def _collection(self, entry: Facts) -> Facts:
        tables, lookups = _listed(entry["tables"]), _listed(entry["lookups"])
        names = [str(table["name"]) for table in tables]
        return {
            "vector sizes": [_plain(table["embedding_vec_size"]) for table in tables],
            "column_shards": [_plain(table.get("column_shards", 1)) for table in tables],
            "lookup inputs": [self._tensor(lookup["bottom"]) for lookup in lookups],
            "lookup tables": [names.index(str(lookup["table"])) for lookup in lookups],
            "combiners": [lookup["combiner"] for lookup in lookups],
            "outputs": _listed(entry["top"]) if "top" in entry else [lookup["top"] for lookup in lookups],
        }

    def _add(self, layer: Facts) -> None:
        kind = str(_ALIASES.get(layer["type"], layer["type"]))
        bottoms, tops = [self._tensor(name) for name in _listed(layer["bottom"])], _listed(layer["top"])
        if kind in _IDENTITIES or (kind == "Slice" and self._take_fan_out(layer, bottoms[0])):
            self._tensors |= dict.fromkeys(tops, bottoms[0])
            return
        self._name(tops, "layer", len(self.layers))
        if kind in ("FusedInnerProduct", "MLP"):
            del bottoms[1:]  # The others are buffers of the backward pass.
        self.layers.append(OutlineLayer(kind, tops[0], bottoms, _facts(kind, layer, len(bottoms))))

    def _take_fan_out(self, layer: Facts, bottom: Tensor) -> bool:
        """Note a Slice that hands the same leading columns to several readers."""
        ranges, name = _ranges(layer), _listed(layer["bottom"])[0]
        width = self.fan_outs.get(bottom, ranges[0][1])
        if len(ranges) < 2 or any(columns != [0, width] for columns in ranges):
            return False
        self.fan_outs[bottom] = width
        if layer["top"] != [f"{name}_slice{index}" for index in range(len(ranges))]:
            self.fanned_out_by_hand.add(bottom)
        return True


def _facts(kind: str, layer: Facts, bottom_count: int) -> Facts:
    holder, defaults = _KEYS.get(kind, (None, {}))
    keys = layer.get(holder, {}) if holder else layer
    facts = {key: _plain(keys.get(key, default)) for key, default in defaults.items()}
    facts |= {key: _numbers(facts[key]) for key in facts.keys() & {"index", "indices"}}
    if hparam := layer.get("sparse_embedding_hparam"):
        combiner = _plain(hparam["combiner"])
        facts["embedding_vec_size"] = _plain(hparam["embedding_vec_size"])
        facts["combiner"] = {0: "sum", 1: "mean"}.get(combiner, combiner)
        if kind == "LocalizedSlotSparseEmbeddingOneHot":
            facts["slot_size_array"] = _numbers(hparam.get("slot_size_array", UNRECORDED))
    match kind:
        case "FusedInnerProduct":
            facts["activation"] = layer.get("activation", "Relu")
        case "MLP":
            facts = _mlp_facts(layer["mlp_param"])
        case "MultiHeadAttention" if bottom_count == 2:
            facts["transpose_b"] = _plain(layer.get("transpose_b"))
        case "PReLU_Dice":
            facts["alpha"] = _plain(keys.get("alpha", keys.get("elu_alpha", 1)))
        case "Reshape":
            facts = _reshape_facts(layer)
        case "Slice":
            facts["ranges"] = _ranges(layer)
        case "Softmax" if bottom_count == 2:
            facts["factor"] = _plain(layer.get("factor", 1))
    return facts


def _mlp_facts(keys: Facts) -> Facts:
    widths = _numbers(keys["num_outputs"])
    activations = _listed(keys.get("activations", [])) or [keys.get("activation", "Relu")] * len(widths)
    biases = _listed(keys.get("biases", [])) or [keys.get("use_bias", True)] * len(widths)
    return {"num_outputs": widths, "activations": activations, "biases": _plain(biases)}


def _reshape_facts(layer: Facts) -> Facts:
    if "selected" in layer:
        return {"selected": _numbers(layer["selected"]), "shape": None}
    width, steps = _plain(layer.get("leading_dim", 0)), _plain(layer.get("time_step", 0))
    if not width:
        return {"selected": None, "shape": _numbers(layer.get("shape", UNRECORDED))}
    return {"selected": None, "shape": [-1, steps, width] if steps else [-1, width]}


def _splits_labels(layer: Facts) -> bool:
    return layer["type"] == "Slice" and _listed(layer["bottom"]) == [_COMBINED_LABEL]


def _ranges(layer: Facts) -> list[list[int]]:
    ranges: list[Any] = _plain(layer["ranges"])
    return ranges if isinstance(ranges[0], list) else [ranges]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _numbers(value: Any) -> Any:
    return value if value is UNRECORDED else _listed(_plain(value))


def _plain(value: Any) -> Any:
    """Numbers and booleans without their quotes, and fractions at float32 precision."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, str):
        if value.strip().lower() in ("true", "false"):
            return value.strip().lower() == "true"
        for kind in (int, float):
            with contextlib.suppress(ValueError):
                return _plain(kind(value))
    if isinstance(value, float) and abs(value) < 3.4e38:
        return int(value) if value.is_integer() else struct.unpack("f", struct.pack("f", value))[0]
    return value

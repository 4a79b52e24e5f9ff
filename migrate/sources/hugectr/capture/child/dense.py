"""Dense layers, and their entries in a graph file."""

from typing import Any

from .arguments import (
    Parameter,
    Record,
    Signature,
    boolean,
    integer,
    list_of,
    member_of,
    pair,
    real,
    required,
    text,
    unused_parameters,
)
from .inputs import Entry
from .releases import evidence, span

_ACTIVATION = member_of("Activation_t")

# Layer type: the object that holds its keys, if any, and the keys. "key=argument" where the names differ.
_KEYS = {
    "BatchNorm": ("bn_param", "factor eps"),
    "Concat": (None, "axis"),
    "Dropout": (None, "rate=dropout_rate"),
    "ELU": ("elu_param", "alpha=elu_alpha"),
    "FmOrder2": (None, "out_dim"),
    "FusedInnerProduct": ("fc_param", "num_output"),
    "GRU": ("gru_param", "num_output batchsize SeqLength vector_size"),
    "Gather": (None, "indices"),
    "InnerProduct": ("fc_param", "num_output"),
    "LayerNorm": ("ln_param", "eps"),
    "MultiCross": ("mc_param", "num_layers projection_dim"),
    "MultiCrossEntropyLoss": (None, "target_weight=target_weight_vec"),
    "PReLU_Dice": ("prelu_dice_param", "alpha=elu_alpha eps"),
    "ReduceMean": (None, "axis"),
    "ReduceSum": (None, "axis"),
    "Scale": ("scale_param", "axis factor"),
    "Select": (None, "dim index"),
    "Slice": (None, "ranges"),
    "Softmax": (None, "factor"),
    "WeightMultiply": (None, "weight_dims"),
}


class DenseLayer(Record):
    signature = Signature(
        "DenseLayer",
        required("layer_type", member_of("Layer_t")),
        required("bottom_names", list_of(text)),
        required("top_names", list_of(text)),
        Parameter("factor", real, 1.0),
        Parameter("eps", real, 1e-5),
        *unused_parameters("gamma_init_type beta_init_type"),
        Parameter("dropout_rate", real, 0.5),
        Parameter("elu_alpha", real, 1.0),
        Parameter("num_output", integer, 1),
        *unused_parameters("weight_init_type bias_init_type"),
        Parameter("num_layers", integer, 0),
        Parameter("leading_dim", integer),
        Parameter("time_step", integer, 0),
        Parameter("batchsize", integer, 1),
        Parameter("SeqLength", integer, 1),
        Parameter("vector_size", integer, 1),
        Parameter("selected", boolean, False),
        Parameter("selected_slots", list_of(integer), []),
        Parameter("ranges", list_of(pair), []),
        Parameter("indices", list_of(integer), []),
        Parameter("weight_dims", list_of(integer), []),
        Parameter("projection_dim", integer, 0, since="4.3"),
        Parameter("out_dim", integer, 0),
        Parameter("axis", integer, 1),
        Parameter("max_sequence_len", integer, 1, since="3.9", until="23.06"),
        Parameter("max_sequence_len_from", integer, 1, since="23.08"),
        Parameter("max_sequence_len_to", integer, 1, since="23.08"),
        Parameter("num_attention_heads", integer, 1, since="4.1"),
        Parameter("transpose_b", boolean, False, since="4.3"),
        Parameter("target_weight_vec", list_of(real), []),
        *unused_parameters("use_regularizer regularizer_type lambda"),
        Parameter("pos_type", member_of("FcPosition_t"), "None"),
        Parameter("act_type", _ACTIVATION, "Relu"),
        Parameter("dense_layer_switches", since="3.7", until="23.02"),
        Parameter("num_outputs", list_of(integer), [], since="4.2"),
        Parameter("use_bias", boolean, True, since="4.2"),
        Parameter("activations", list_of(_ACTIVATION), [], since="4.2"),
        Parameter("biases", list_of(boolean), [], since="4.2"),
        Parameter("compute_config", since="23.04"),
        Parameter("shape", list_of(integer), [], since="23.08"),
        Parameter("dim", integer, 0, since="23.08"),
        Parameter("index", list_of(integer), [], since="23.08"),
    )

    def entry(self, bottom_rank: int | None) -> Entry:
        if self.layer_type == "ReLUHalf":
            raise RuntimeError("HugeCTR can't build a ReLUHalf layer; ReLU serves both precisions")
        entry: Entry = {"type": self.layer_type, "bottom": self.bottom_names, "top": self.top_names}
        if self.layer_type in _KEYS:
            holder, keys = _KEYS[self.layer_type]
            values = {key.split("=")[0]: self.values[key.split("=")[-1]] for key in keys.split()}
            entry |= {holder: values} if holder else values
        match self.layer_type:
            case "FusedInnerProduct":
                entry |= {"position": self.pos_type, "activation": self.act_type}
            case "MLP":
                entry["mlp_param"] = self._mlp_keys()
            case "MultiHeadAttention":
                entry |= self._attention_keys(bottom_rank)
            case "Reshape":
                entry |= self._reshape_keys()
            case "SequenceMask":
                entry |= self._mask_keys()
        return entry

    def _mlp_keys(self) -> Entry:
        keys = {"num_output": self.num_output, "num_outputs": self.num_outputs}
        keys |= {"activations": self.activations} if self.activations else {"activation": self.act_type}
        return keys | ({"biases": self.biases} if self.biases else {"use_bias": self.use_bias})

    def _attention_keys(self, bottom_rank: int | None) -> Entry:
        if len(self.bottom_names) > 2:
            evidence.narrow(span("4.3", "23.08") if len(self.top_names) == 2 else span("23.09"))
        elif (
            "transpose_b" not in self.given
            and evidence.allows(span("3.7", "4.2"))
            and (bottom_rank != 4 or not evidence.allows(span("4.3")))
        ):
            # The key's absence marks the unscaled Q@K^T of v3.7 to v4.2. Later, two bottoms have rank 4.
            evidence.narrow(span("3.7", "4.2"))
            return {"num_attention_heads": self.num_attention_heads}
        return {"num_attention_heads": self.num_attention_heads, "transpose_b": self.transpose_b}

    def _reshape_keys(self) -> Entry:
        leading_dim = self.leading_dim
        if leading_dim is None:
            # The default was 1 until `shape` came, and from then on one of the two must be given.
            leading_dim = 0 if self.shape else 1
        keys: Entry = {"leading_dim": leading_dim, "time_step": self.time_step}
        if leading_dim == 0:
            if sum(size < 0 for size in self.shape) != 1 or 0 in self.shape:
                raise RuntimeError(f"Reshape: expected a shape with one -1 and no 0, found {self.shape}")
            keys["shape"] = [max(size, -1) for size in self.shape]
        # With `selected` the other keys are never written, but HugeCTR estimates the width from them.
        return keys | ({"selected": self.selected_slots} if self.selected else {})

    def _mask_keys(self) -> Entry:
        if len(self.bottom_names) == 1:
            evidence.narrow(span("3.9", "23.06"))
            return {"max_sequence_len": self.max_sequence_len}
        return {key: self.values[key] for key in ("max_sequence_len_from", "max_sequence_len_to")}


class GroupDenseLayer(Record):
    signature = Signature(
        "GroupDenseLayer",
        required("group_layer_type", member_of("GroupLayer_t")),
        Parameter("bottom_name", text, until="3.3"),
        Parameter("bottom_name_list", list_of(text), since="3.3.1"),
        required("top_name_list", list_of(text)),
        required("num_outputs", list_of(integer)),
        Parameter("last_act_type", _ACTIVATION, "Relu"),
    )

    def entries(self) -> list[Entry]:
        """A chain of FusedInnerProduct layers: Head, any number of Body, Tail."""
        evidence.narrow(span("3.3", "23.09"))
        count = len(self.num_outputs)
        if count < 2 or len(self.top_name_list) != count:
            raise RuntimeError(
                "GroupDenseLayer: expected two or more layers with a top each, "
                f"found {count} num_outputs and {len(self.top_name_list)} tops"
            )
        entries = []
        bottoms: list[Any] = self.bottom_name_list or [self.bottom_name]
        positions = ["Head", *["Body"] * (count - 2), "Tail"]
        for position, top, width in zip(positions, self.top_name_list, self.num_outputs, strict=True):
            last = position == "Tail"
            tops = [top] if last else [top, f"{top}_mask", f"{top}_dRelu", f"{top}_db"]
            entries.append(
                {
                    "type": "FusedInnerProduct",
                    "bottom": bottoms,
                    "top": tops,
                    "fc_param": {"num_output": width},
                    "position": position,
                    "activation": self.last_act_type if last else "Relu",
                }
            )
            bottoms = tops
        return entries

"""The Data layer and the embedding layers that hold one table each."""

from typing import Any

from .arguments import (
    Parameter,
    Record,
    Signature,
    boolean,
    instance_of,
    integer,
    is_sequence,
    list_of,
    member_of,
    one_or_list_of,
    real,
    required,
    text,
)
from .releases import evidence, span
from .settings import OptParamsPy

Entry = dict[str, Any]


class DataReaderSparseParam(Record):
    signature = Signature(
        "DataReaderSparseParam",
        required("top_name", text),
        required("nnz_per_slot", one_or_list_of(integer)),
        required("is_fixed_length", boolean),
        required("slot_num", integer),
    )

    def entry(self) -> Entry:
        nnz = self.nnz_per_slot
        nnz = list(nnz) if isinstance(nnz, list) else [nnz] * self.slot_num
        if len(nnz) != self.slot_num or not nnz:
            raise RuntimeError(
                f"sparse input {self.top_name!r} has slot_num {self.slot_num} and {len(nnz)} values in nnz_per_slot"
            )
        return {
            "top": self.top_name,
            "slot_num": self.slot_num,
            "nnz_per_slot": nnz,
            "is_fixed_length": self.is_fixed_length,
        }


_FEATURES = (
    required("dense_dim", integer),
    required("dense_name", text),
    required("data_reader_sparse_param_array", list_of(instance_of(DataReaderSparseParam))),
)
_LABELS = (required("label_dims", list_of(integer)), required("label_names", list_of(text)))
_ONE_LABEL = Signature("Input", required("label_dim", integer), required("label_name", text), *_FEATURES)
_SEVERAL_LABELS = Signature("Input", *_LABELS, *_FEATURES)
_WEIGHTED_LABELS = Signature("Input", *_LABELS, required("label_weights", list_of(real)), *_FEATURES)


class Input:
    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        if "label_dims" in kwargs or (args and is_sequence(args[0])):
            weighted = "label_weights" in kwargs or len(args) + len(kwargs) == 6
            values = (_WEIGHTED_LABELS if weighted else _SEVERAL_LABELS).bind(args, kwargs)
            names, dims = values["label_names"], values["label_dims"]
            evidence.narrow(span("3.5"))
        else:
            values = _ONE_LABEL.bind(args, kwargs)
            names, dims = [values["label_name"]], [values["label_dim"]]
        if not names or len(names) != len(dims) or len(set(names)) != len(names):
            raise RuntimeError(f"expected a distinct name for each of the label dimensions {dims}: {names}")
        self._labels = dict(sorted(zip(names, dims, strict=True)))
        self._values = values

    def entry(self) -> Entry:
        names, dims = list(self._labels), list(self._labels.values())
        several = len(names) > 1
        return {
            "type": "Data",
            "label": {"top": names if several else names[0], "label_dim": dims if several else dims[0]},
            "dense": {"top": self._values["dense_name"], "dense_dim": self._values["dense_dim"]},
            "sparse": [sparse.entry() for sparse in self._values["data_reader_sparse_param_array"]],
        }


class SparseEmbedding(Record):
    signature = Signature(
        "SparseEmbedding",
        required("embedding_type", member_of("Embedding_t")),
        Parameter("workspace_size_per_gpu_in_mb", integer, 0),
        required("embedding_vec_size", integer),
        required("combiner", text),
        required("sparse_embedding_name", text),
        required("bottom_name", text),
        Parameter("slot_size_array", list_of(integer), []),
        Parameter("optimizer"),
        Parameter("hybrid_embedding_param", until="23.12"),
    )

    def entry(self, model_optimizer: OptParamsPy, gpu_count: int) -> Entry:
        name, width = self.sparse_embedding_name, self.embedding_vec_size
        if self.combiner not in ("sum", "mean"):
            raise RuntimeError(f"embedding {name!r}: expected combiner 'sum' or 'mean', not {self.combiner!r}")
        if width < 1:
            raise RuntimeError(f"embedding {name!r}: expected a positive embedding_vec_size, not {width}")
        optimizer = self.optimizer if isinstance(self.optimizer, OptParamsPy) else model_optimizer
        row_bytes = 4 * width * (1 + optimizer.states_per_weight())
        hparam = {
            "embedding_vec_size": width,
            "combiner": self.combiner,
            "workspace_size_per_gpu_in_mb": self.workspace_size_per_gpu_in_mb,
            "max_vocabulary_size_global": self.workspace_size_per_gpu_in_mb * 2**20 // row_bytes * gpu_count,
        }
        if self.slot_size_array:
            hparam["slot_size_array"] = self.slot_size_array
        return {
            "type": self.embedding_type,
            "bottom": self.bottom_name,
            "top": name,
            "sparse_embedding_hparam": hparam,
        }

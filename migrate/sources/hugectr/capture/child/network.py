"""The layers of one model, and what HugeCTR does to them when it compiles."""

from collections import Counter
from typing import Any

from . import shapes
from .inputs import Entry
from .report import report
from .shapes import Shape

MAX_BRANCHES = 5


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else [value]


class RecordedNetwork:
    """Dense entries are held with lists for `bottom` and `top`."""

    def __init__(self, batchsize: int) -> None:
        self.data: Entry | None = None
        self.embeddings: list[Entry] = []
        self.dense: list[Entry] = []
        self._batchsize = batchsize
        self._sparse: dict[str, Entry] = {}
        self._estimated: dict[str, Shape] = {}
        self._correct: dict[str, Shape] = {}

    def add_data(self, data: Entry) -> None:
        if self.data:
            raise RuntimeError("the model already has an Input")
        self.data = data
        label = data["label"]
        for name, width in zip(as_list(label["top"]), as_list(label["label_dim"]), strict=True):
            self._define(name, [self._batchsize, width])
        self._define(data["dense"]["top"], [self._batchsize, data["dense"]["dense_dim"]])
        self._sparse = {sparse["top"]: sparse for sparse in data["sparse"]}

    def add_embedding(self, embedding: Entry) -> None:
        slots = self._sparse_input(embedding["bottom"])["slot_num"]
        width = embedding["sparse_embedding_hparam"]["embedding_vec_size"]
        self._define(embedding["top"], [self._batchsize, slots, width])
        self.embeddings.append(embedding)

    def add_collection(self, collection: Entry) -> None:
        vector_sizes = {table["name"]: table["embedding_vec_size"] for table in collection["tables"]}
        widths = []
        for lookup in collection["lookups"]:
            sparse = self._sparse_input(lookup["bottom"])
            if sparse["slot_num"] != 1:
                raise RuntimeError(
                    f"sparse input {sparse['top']!r} has {sparse['slot_num']} slots, and an "
                    "EmbeddingCollection takes one slot per input"
                )
            keys = sparse["nnz_per_slot"][0] if lookup["combiner"] == "concat" else 1
            widths.append(keys * vector_sizes[lookup["table"]])
            if "top" in lookup:
                self._define(lookup["top"], [self._batchsize, 1, widths[-1]])
        if "top" in collection:
            self._define(collection["top"], [self._batchsize, sum(widths)])
        if [lookup["bottom"] for lookup in collection["lookups"]] != list(self._sparse):
            report.warn(
                "HugeCTR's releases only take a collection that looks up every sparse input once, in the "
                "order declared. This one doesn't, so check that this script trained the checkpoint."
            )
        self.embeddings.append(collection)

    def add_dense(self, layer: Entry) -> None:
        if not layer["bottom"] or not layer["top"]:
            raise RuntimeError(f"the {layer['type']} layer needs a bottom and a top")
        for name in layer["bottom"]:
            if name not in self._estimated:
                raise RuntimeError(f"the {layer['type']} layer reads {name!r}, which no earlier layer makes")
        estimated = shapes.estimate(layer, [self._estimated[name] for name in layer["bottom"]])
        correct = shapes.correct(layer, [self._correct[name] for name in layer["bottom"]])
        for index, name in enumerate(layer["top"]):
            self._define(name, estimated[index] if index < len(estimated) else [])
            self._correct[name] = correct[index] if index < len(correct) else []
        self.dense.append(layer)

    def rank(self, name: str) -> int | None:
        return len(self._estimated.get(name, [])) or None

    def has_loss(self) -> bool:
        return any(layer["type"].endswith("Loss") for layer in self.dense)

    def compiled_dense_layers(self) -> list[Entry]:
        """The entries as HugeCTR writes them: a tensor with several readers goes through a Slice."""
        readers = Counter(name for layer in self.dense for name in layer["bottom"])
        served: Counter[str] = Counter()
        layers = []
        for layer in self.dense:
            bottoms = []
            for name in layer["bottom"]:
                if readers[name] > 1 and not served[name]:
                    layers.append(self._fan_out(name, readers[name]))
                bottoms.append(f"{name}_slice{served[name]}" if readers[name] > 1 else name)
                served[name] += 1
            layers.append(layer | {"bottom": bottoms})
        return [_as_written(layer) for layer in layers]

    def as_saved(self) -> Entry:
        """What graph_to_json writes, which lacks collections and a few parameters."""
        embeddings = [layer for layer in self.embeddings if layer["type"] != "EmbeddingCollection"]
        dense = []
        for layer in self.compiled_dense_layers():
            omitted = {"Reshape": ("shape",), "Select": ("dim", "index")}.get(layer["type"], ())
            dense.append({key: value for key, value in layer.items() if key not in omitted})
            if "mc_param" in layer:
                dense[-1]["mc_param"] = {"num_layers": layer["mc_param"]["num_layers"]}
        return {"layers": [self.data, *embeddings, *dense]}

    def _fan_out(self, name: str, count: int) -> Entry:
        if count > MAX_BRANCHES:
            raise RuntimeError(f"{count} layers read {name!r}, and HugeCTR allows {MAX_BRANCHES}")
        tops = [f"{name}_slice{index}" for index in range(count)]
        for top in tops:
            if top in self._estimated:
                raise RuntimeError(f"HugeCTR needs the name {top!r} for a copy of {name!r}, and it is taken")
        width = (self._estimated[name] or [0])[-1]
        if width < 1:
            report.stop(
                f"{count} layers read {name!r}, and HugeCTR has no defined width for its copies of that "
                "tensor. Use the graph saved by graph_to_json"
            )
        if (correct := (self._correct[name] or [0])[-1]) > width:
            report.warn(
                f"{count} layers read {name!r}, and HugeCTR gives them only the first {width} of its "
                f"{correct} columns, because it misjudges the width. The model was trained that way, "
                "so the graph does the same."
            )
        return {"type": "Slice", "bottom": [name], "top": tops, "ranges": [[0, width] for _ in tops]}

    def _define(self, name: str, shape: Shape) -> None:
        if name in self._estimated:
            raise RuntimeError(f"there is already a tensor named {name!r}")
        self._estimated[name] = self._correct[name] = shape

    def _sparse_input(self, name: str) -> Entry:
        if name not in self._sparse:
            raise RuntimeError(f"there is no sparse input {name!r}; the Input has {list(self._sparse)}")
        return self._sparse[name]


def _as_written(layer: Entry) -> Entry:
    unwritten = ("leading_dim", "time_step", "shape") if "selected" in layer else ()
    written = {key: value for key, value in layer.items() if key not in unwritten}
    return written | {key: layer[key][0] for key in ("bottom", "top") if len(layer[key]) == 1}

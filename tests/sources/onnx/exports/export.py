"""Writes the EmbeddingBag exports here, with a request and PyTorch's answer. Needs torch, onnx and onnxscript."""

from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

HERE = Path(__file__).parent
KEYS = torch.tensor([5, 39, 3, 3, 17, 0, 3, 22, 8])
OFFSETS, WITH_END = torch.tensor([0, 2, 2, 4, 8]), torch.tensor([0, 2, 2, 4, 8, 9])
WEIGHTS = torch.linspace(-1, 2, 9)


class Pooled(nn.Module):
    def __init__(self, **settings):
        super().__init__()
        self.bag, self.head = nn.EmbeddingBag(40, 4, **settings), nn.Linear(4, 2)

    def forward(self, keys, offsets=None, weights=None):
        return self.head(self.bag(keys, offsets, weights).relu())


class Jagged(nn.Module):
    """Two features in one list of keys, as in TorchRec's KeyedJaggedTensor."""

    def __init__(self):
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(rows, 4, mode="sum", include_last_offset=True) for rows in (40, 23))

    def forward(self, keys, lengths):
        lengths = lengths.view(2, -1)
        offsets = torch.cat([lengths.new_zeros(2, 1), lengths.cumsum(1)], 1)
        pieces = keys.split(lengths.sum(1).tolist())
        return torch.cat([bag(pieces[at], offsets[at]) for at, bag in enumerate(self.bags)], 1)


def export(name, model, dynamo, optimize=True, **request):
    path, free = HERE / f"{name}.onnx", {each: {0: "n" if each == "weights" else each[0]} for each in request}
    shapes = {"dynamic_shapes": [{0: torch.export.Dim.DYNAMIC}] * len(request), "optimize": optimize}
    torch.onnx.export(
        model.eval(),
        tuple(request.values()),
        path,
        input_names=list(request),
        output_names=["score"],
        dynamo=dynamo,
        external_data=False,
        **(shapes if dynamo else {"dynamic_axes": free}),
    )
    exported = onnx.load(path)
    forget_origins(exported.graph)
    onnx.save(exported, path)
    arrays = {**request, "score": model(**request).detach()}
    np.savez(path.with_suffix(".npz"), **{each: tensor.numpy() for each, tensor in arrays.items()})


def forget_origins(graph):
    for item in graph, *graph.node, *graph.input, *graph.output, *graph.value_info:
        item.ClearField("metadata_props")
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        forget_origins(attribute.g)


if __name__ == "__main__":
    torch.manual_seed(0)
    for exporter, dynamo in ("script", False), ("dynamo", True):
        export(f"matrix_{exporter}", Pooled(mode="mean"), dynamo, keys=KEYS.view(3, 3))
        export(f"weighted_{exporter}", Pooled(mode="sum"), dynamo, keys=KEYS, offsets=OFFSETS, weights=WEIGHTS)
        export(f"mean_{exporter}", Pooled(mode="mean", include_last_offset=True), dynamo, keys=KEYS, offsets=WITH_END)
        export(f"max_{exporter}", Pooled(mode="max"), dynamo, keys=KEYS, offsets=OFFSETS)
    export("padded_dynamo", Pooled(mode="mean", padding_idx=3), True, keys=KEYS, offsets=OFFSETS)
    export("unoptimized_dynamo", Pooled(mode="sum"), True, optimize=False, keys=KEYS, offsets=OFFSETS)
    export("jagged_dynamo", Jagged(), True, keys=KEYS, lengths=torch.tensor([2, 0, 3, 1, 3, 0]))

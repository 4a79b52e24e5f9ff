"""Trains a small click model on made-up data, and exports it. Needs: pip install torch onnx onnxscript"""

from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

HERE = Path(__file__).parent
USERS, ITEMS, HISTORY, WIDTH = 2000, 1000, 10, 8


class ClickModel(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.user = nn.Embedding(USERS, WIDTH)
        self.item = nn.Embedding(ITEMS, WIDTH)
        self.history = nn.EmbeddingBag(ITEMS, WIDTH, mode="mean", padding_idx=0)
        self.weekday = nn.Embedding(7, 2)
        self.head = nn.Sequential(nn.Linear(3 * WIDTH + 3, 16), nn.ReLU(), nn.Linear(16, 1))

    def forward(self, ids: torch.Tensor, history: torch.Tensor, price: torch.Tensor) -> torch.Tensor:
        """The columns of `ids` are the user, the item and the weekday. `history` is padded with 0."""
        vectors = self.user(ids[:, 0]), self.item(ids[:, 1]), self.weekday(ids[:, 2]), self.history(history)
        return torch.sigmoid(self.head(torch.cat([*vectors, price], dim=1)))


def requests(rows: int) -> dict[str, torch.Tensor]:
    ids = torch.stack([torch.randint(count, (rows,)) for count in (USERS, ITEMS, 7)], dim=1)
    history = torch.randint(1, ITEMS, (rows, HISTORY)) * (torch.arange(HISTORY) < torch.randint(HISTORY + 1, (rows, 1)))
    return {"ids": ids, "history": history, "price": torch.rand(rows, 1)}


def train() -> ClickModel:
    model, keenness, appeal = ClickModel(), torch.randn(USERS, 1), torch.randn(ITEMS, 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(400):
        batch = requests(1024)
        odds = keenness[batch["ids"][:, 0]] + appeal[batch["ids"][:, 1]] - 2 * batch["price"]
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy(model(**batch), torch.bernoulli(torch.sigmoid(odds))).backward()
        optimizer.step()
    model.eval()
    return model


def drop_stack_traces(graph: onnx.GraphProto) -> None:
    """The exporter records one for each node, with the paths of the machine that it ran on."""
    for node in graph.node:
        node.ClearField("metadata_props")
        for attribute in node.attribute:
            drop_stack_traces(attribute.g)


def main() -> None:
    torch.manual_seed(0)
    model, example, path = train(), requests(4), HERE / "clicks.onnx"
    batch = torch.export.Dim("batch")
    torch.onnx.export(
        model,
        tuple(example.values()),
        path,
        input_names=list(example),
        output_names=["click"],
        dynamic_shapes=[{0: batch}] * len(example),
        dynamo=True,
        external_data=False,
    )
    exported = onnx.load(path)
    drop_stack_traces(exported.graph)
    onnx.save(exported, path)

    held_out = requests(100)
    np.savez(HERE / "inputs.npz", **{name: tensor.numpy() for name, tensor in held_out.items()})
    np.savez(HERE / "expected.npz", click=model(**held_out).detach().numpy())


if __name__ == "__main__":
    main()

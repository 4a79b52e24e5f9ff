"""A checkpoint with the bags of MLPerf's DLRM-DCNv2, and hardly any network."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from harness import WIDTH

BAGS = [3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1]


def write_network(folder: Path, rng: np.random.Generator) -> Any:
    """Sums of vectors, and one output from them. Returns the weights of that."""
    sparse = {"top": "keys", "slot_num": len(BAGS), "nnz_per_slot": BAGS, "is_fixed_length": True}
    table = {"combiner": "sum", "embedding_vec_size": WIDTH}
    label, dense = {"top": "label", "label_dim": 1}, {"top": "dense", "dense_dim": 0}
    layers = [
        {"type": "Data", "label": label, "dense": dense, "sparse": [sparse]},
        {
            "type": "DistributedSlotSparseEmbeddingHash",
            "bottom": "keys",
            "top": "emb",
            "sparse_embedding_hparam": table,
        },
        {"type": "Reshape", "bottom": "emb", "top": "flat", "leading_dim": len(BAGS) * WIDTH},
        {"type": "InnerProduct", "bottom": "flat", "top": "logit", "fc_param": {"num_output": 1}},
        {"type": "BinaryCrossEntropyLoss", "bottom": ["logit", "label"], "top": "loss"},
    ]
    (folder / "bags.json").write_text(json.dumps({"layers": layers}))
    head = rng.normal(0, 0.05, len(BAGS) * WIDTH).astype("<f4")
    np.append(head, np.float32(0)).tofile(folder / "bags_dense_1.model")
    return head

"""Graphs in the form that graph_to_json writes."""

DISTRIBUTED = "DistributedSlotSparseEmbeddingHash"
LOCALIZED = "LocalizedSlotSparseEmbeddingHash"


def data(dense_dim=3, **nnz_by_input):
    return {
        "type": "Data",
        "label": {"top": "label", "label_dim": 1},
        "dense": {"top": "dense", "dense_dim": dense_dim},
        "sparse": [
            {"top": name, "slot_num": len(nnz), "nnz_per_slot": list(nnz), "is_fixed_length": False}
            for name, nnz in nnz_by_input.items()
        ],
    }


def embedding(bottom="keys", top="emb", width=4, combiner="sum", kind=DISTRIBUTED):
    return layer(kind, bottom, top, sparse_embedding_hparam={"embedding_vec_size": width, "combiner": combiner})


def layer(kind, bottom, top, **params):
    return {"type": kind, "bottom": bottom, "top": top, **params}


def fc(bottom, top, width):
    return layer("InnerProduct", bottom, top, fc_param={"num_output": width})


def loss(bottom, label="label", kind="BinaryCrossEntropyLoss"):
    return layer(kind, [bottom, label], f"loss_{label}")


def graph(*layers):
    return {"layers": list(layers)}


def dlrm(nnz=(1, 1, 1), combiner="sum", kind=DISTRIBUTED, width=4, dense_dim=3):
    return graph(
        data(dense_dim, keys=nnz),
        embedding(width=width, combiner=combiner, kind=kind),
        layer("MLP", "dense", "bottom", mlp_param={"num_outputs": [8, width], "activation": "Relu"}),
        layer("Interaction", ["bottom", "emb"], "interaction"),
        fc("interaction", "hidden", 8),
        layer("ReLU", "hidden", "relu"),
        fc("relu", "logit", 1),
        loss("logit"),
    )


def bare_embedding(nnz, **keywords):
    """A model whose output, "out", is its pooled vectors."""
    return graph(data(0, keys=nnz), embedding(**keywords), layer("Reshape", "emb", "out"))


def one_table_collection(width=4, nnz=1, combiner="sum", **table):
    """Its output, "out", is the result of its one lookup."""
    entry = {
        "type": "EmbeddingCollection",
        "tables": [{"name": "users", "embedding_vec_size": width, **table}],
        "lookups": [{"bottom": "keys", "table": "users", "combiner": combiner}],
        "top": "emb",
    }
    return graph(data(0, keys=[nnz]), entry, layer("Reshape", "emb", "out"))

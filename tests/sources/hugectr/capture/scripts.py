"""Small training scripts, put together from parts."""

import textwrap

from migrate.sources.hugectr.capture import record_script

PRELUDE = """\
import hugectr
from hugectr import Layer_t as L, Activation_t as Act

def start(solver={}, reader={}, sparse=(("keys", 2, False, 3),), labels=None):
    reader = {"data_reader_type": hugectr.DataReaderType_t.Parquet, **reader}
    global model
    model = hugectr.Model(
        hugectr.CreateSolver(**solver),
        hugectr.DataReaderParams(source=["a"], eval_source="b", check_type=hugectr.Check_t.Non, **reader),
        hugectr.CreateOptimizer())
    model.add(hugectr.Input(
        **(labels or {"label_dim": 1, "label_name": "label"}), dense_dim=6, dense_name="dense",
        data_reader_sparse_param_array=[hugectr.DataReaderSparseParam(*s) for s in sparse]))

def embed(kind="DistributedSlotSparseEmbeddingHash"):
    model.add(hugectr.SparseEmbedding(getattr(hugectr.Embedding_t, kind), 3, 4, "mean", "emb", "keys"))

def add(kind, bottoms, tops, **keys):
    model.add(hugectr.DenseLayer(kind, bottoms.split(), tops.split(), **keys))

def finish(bottom="dense", width=1):
    add(L.InnerProduct, bottom, "logit", num_output=width)
    add(L.BinaryCrossEntropyLoss, "logit label", "loss")
    model.compile()

def table(name, width=8, rows=10):
    return hugectr.EmbeddingTableConfig(name, rows, width)

def start_collection(solver={}, reader={}, **keys):
    start({"use_embedding_collection": True, **solver}, reader, [("a", 3, True, 1), ("b", 2, True, 1)])
    return hugectr.EmbeddingCollectionConfig(**keys)
"""
FIRST_LINE = PRELUDE.count("\n") + 1
SAVE = "\nmodel.fit(max_iter=10, snapshot=10, snapshot_prefix='m')\n"


def write(folder, body):
    folder.mkdir(parents=True, exist_ok=True)
    script = folder / "train.py"
    script.write_text(PRELUDE + textwrap.dedent(body).lstrip("\n"), encoding="utf-8")
    return script


def by_top(graph):
    """Each layer under the name of its first top."""
    tops = [layer.get("top", layer["type"]) for layer in graph["layers"]]
    return {t[0] if isinstance(t, list) else t: layer for t, layer in zip(tops, graph["layers"], strict=True)}


def width(recording):
    return by_top(recording.graph)["logit"]["fc_param"]["num_output"]


def recorder(folder):
    return lambda body, *args, **options: record_script(write(folder, body), args, **options)

"""Checkpoints in HugeCTR's formats, with random weights and small tables."""

import json
import shutil
import struct
from pathlib import Path

import numpy as np

from migrate.sources.hugectr.graph import read_graph

KEYS_PER_SLOT = 10


def write_checkpoint(folder, graph, seed=0, iteration=1000):
    """Write model.json and its files. Slot s of a table owns keys 10s to 10s + 9."""
    folder, rng = Path(folder), np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.json").write_text(json.dumps(graph, indent=1))
    parsed = read_graph(graph, "model.json")

    dense = folder / f"model_dense_{iteration}.model"
    weights = [_random_weight(rng, shape) for node in parsed.nodes for shape in node.weight_shapes]
    dense.write_bytes(b"".join(weight.astype("<f4").tobytes() for weight in weights))
    widths = [node.shapes[0][-1] for node in parsed.nodes if node.layer.uses_statistics]
    if widths:
        entries = [{"mean": rng.normal(0, 0.3, n).tolist(), "var": rng.uniform(0.5, 2, n).tolist()} for n in widths]
        Path(f"{dense}.ntp.json").write_text(json.dumps({"layers": entries}))

    collections = [layer for layer in parsed.embedding_layers if layer.type == "EmbeddingCollection"]
    for number, layer in enumerate(collections):
        tables = [(np.arange(KEYS_PER_SLOT), rng.normal(0, 0.2, (KEYS_PER_SLOT, n))) for n in layer.stored_widths]
        write_dump(folder / "embeddings" / f"embedding_collection_{number}", tables)
    for number, layer in enumerate(layer for layer in parsed.embedding_layers if layer not in collections):
        keys = rng.permutation(KEYS_PER_SLOT * len(layer.embeddings[0].lookups[0].slots))
        vectors = rng.normal(0, 0.2, (len(keys), layer.tables[0].width))
        slots = keys // KEYS_PER_SLOT if layer.localized else None
        write_table(folder / f"model{number}_sparse_{iteration}.model", keys, vectors, slots)
    return folder


def write_table(folder, keys, vectors, slots=None):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    np.asarray(keys, "<i8").tofile(folder / "key")
    np.asarray(vectors, "<f4").tofile(folder / "emb_vector")
    if slots is not None:
        np.asarray(slots, "<u8").tofile(folder / "slot_id")
    return folder


def write_dump(folder, tables, key_dtype="<u4"):
    """What embedding_dump writes for a list of (keys, vectors)."""
    folder.mkdir(parents=True, exist_ok=True)
    count = len(tables)
    sizes = [len(keys) for keys, _ in tables] + [np.shape(vectors)[1] for _, vectors in tables]
    header = (count, int(key_dtype == "<i8"), 0, 0, 0, *range(count))
    (folder / "meta_data").write_bytes(struct.pack(f"<{5 + count}i{count}Q{count}i", *header, *sizes))
    for number, (keys, vectors) in enumerate(tables):
        for kind, name, array in (1, "key", np.asarray(keys, key_dtype)), (2, "weight", np.asarray(vectors, "<f4")):
            (folder / f"{name}{number}").write_bytes(struct.pack("<2i120x", kind, number) + array.tobytes())
    return folder


def writable_copy(source, target):
    shutil.copytree(source, target, copy_function=shutil.copyfile)
    for path in [target, *target.rglob("*")]:
        path.chmod(0o755 if path.is_dir() else 0o644)
    return target


def snapshot(folder):
    """Everything under a folder, to show that it hasn't changed."""
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def _random_weight(rng, shape):
    return rng.normal(0, shape[0] ** -0.5 if len(shape) == 2 else 0.2, shape)

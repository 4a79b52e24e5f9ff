"""Graphs that other people wrote, from v2.0 to 25.03."""

import re

import pytest

import migrate
from migrate.common.json_files import read_json
from migrate.sources.hugectr.dense import dense_bytes
from migrate.sources.hugectr.graph import read_graph
from tests.support.checkpoints import write_checkpoint
from tests.support.converting import convert
from tests.support.environment import shared

DLRM, DCN, DEEPFM, WDL = 9_479_684, 5_986_088, 1_910_976, 5_963_780
SIZES_AND_SUMMARIES = {
    "backend-dcn-v3.0.1": (666_404, None),
    "backend-deepfm-v3.0.1": (DEEPFM, "deepfm"),
    "backend-dlrm-v3.0": (DLRM, "dlrm-innerproduct"),
    "dcn-v24.06": (DCN, "dcn"),
    "dcnv2-localized-v24.06": (11_242_196, None),
    "deepfm-multiply-v2.3": (DEEPFM, "deepfm"),
    "deepfm-v24.06": (DEEPFM, "deepfm"),
    "dlperf-wdl-7x1024-v2.2": (26_955_780, None),
    "dlrm-fused-onehot-v23.09": (DLRM, None),
    "dlrm-innerproduct-v24.06": (DLRM, "dlrm-innerproduct"),
    "dlrm-mlp-v24.06": (DLRM, "dlrm-mlp"),
    "dnn-inference-sigmoid-v24.06": (666_404, None),
    "dnn-multihot-one-slot-v24.06": (374_404, None),
    "ecommerce-dlrm-9-slots-v3.0": (8_218_116, "ecommerce-dlrm-9-slots"),
    "gcp-dcn-inference-v3.0": (DCN, "dcn"),
    "movielens-dlrm-fused-v3.0": (7_173_380, "movielens-dlrm-fused"),
    "movielens-no-dense-v3.0": (83_460, "movielens-no-dense"),
    "two-tables-mean-v25.03": (1_076_804, None),
    "wdl-one-wide-slot-v24.06": (WDL, "wdl-one-wide-slot"),
    "wdl-reducesum-v24.06": (WDL, "wdl-reducesum"),
}
# The run that printed this summary gave its wide branch other names.
RENAMED = {("wdl-reducesum", "reshape2"): "wide_reshape", ("wdl-reducesum", "wide_redn"): "reshape2"}
REFUSED = {
    "dcn-embedding-collection-invalid-v24.06": r"layer 1 \(EmbeddingCollection 'sparse_embedding1'\) reads 'data2'",
    "din-dotproduct-v3.3.1": r"layer \d+ \(ReduceSum 'reduce_ih'\): axis is missing",
    "din-v24.06": r"layer \d+ \(ReduceSum 'reduce_ih'\): axis is missing",
    "dnn-batchnorm-v2.0": r"layer 0 \(SparseEmbeddingHash 'sparse_embedding1'\).*v2.0",
    "wdl-fp16-cast-v2.2": r"layer \d+ \(Reshape 'reshape2'\).*\[B, 1, 1\]",
}


def document(name):
    return read_json(shared("corpus", "graphs", f"{name}.json"))


def test_every_graph_is_listed():
    assert {path.stem for path in shared("corpus", "graphs").glob("*.json")} == {*SIZES_AND_SUMMARIES, *REFUSED}


@pytest.mark.parametrize("name", SIZES_AND_SUMMARIES)
def test_graph_converts_with_the_recorded_size_and_shapes(name, tmp_path, repo):
    size, summary = SIZES_AND_SUMMARIES[name]
    graph = read_graph(document(name), name)
    assert dense_bytes(graph) == size
    (model,) = convert(write_checkpoint(tmp_path / "checkpoint", document(name)), repo).models
    assert model.comparison.worst_error < 1e-5
    assert migrate.build(repo, runtime="rtx").engine_bytes > size / 2

    if summary:
        ours = {each.top: each.shape for layer in graph.embedding_layers for each in layer.embeddings}
        ours |= {tensor: shape for node in graph.nodes for tensor, shape in node.outputs.items()}
        text = shared("corpus", "graphs", "summaries", f"{summary}.txt").read_text()
        rows = re.findall(r"^[A-Z]\w+ +\S+ +(\S+) +\(\w+, ?([\d, ]+)\)", text, re.MULTILINE)
        rows = [(RENAMED.get((summary, tensor), tensor), dims) for tensor, dims in rows]
        printed = {tensor: tuple(map(int, dims.split(","))) for tensor, dims in rows if tensor in ours}
        assert len(printed) >= 3
        assert {tensor: ours[tensor][1:] for tensor in printed} == printed


@pytest.mark.parametrize("name", REFUSED)
def test_faulty_graph_is_refused_at_its_place(name):
    with pytest.raises(migrate.InputError, match=REFUSED[name]):
        read_graph(document(name), name)

"""Small ONNX recommenders, written by hand."""

import json

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import migrate
from tests.support.checkpoints import write_table
from tests.support.environment import PROJECT

SAMPLE = PROJECT / "sample_models" / "pytorch"
EXPORTS = PROJECT / "tests" / "sources" / "onnx" / "exports"


class Graph:
    def __init__(self, seed=0, opset=17):
        self.rng, self.opset = np.random.default_rng(seed), opset
        self.nodes, self.inputs, self.constants = [], [], []

    def input(self, name, dtype, *shape):
        self.inputs.append(helper.make_tensor_value_info(name, onnx_type(dtype), shape))
        return name

    def constant(self, value, name=None):
        self.constants.append(numpy_helper.from_array(np.asarray(value), name or f"c{len(self.constants)}"))
        return self.constants[-1].name

    def random(self, name, *shape, dtype="float32", scale=1.0):
        return self.constant((self.rng.standard_normal(shape) * scale).astype(dtype), name)

    def op(self, op, *inputs, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = f"{op.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [f"{name}:0"], name, **attributes))
        return f"{name}:0"

    def head(self, vectors, width):
        return self.op(
            "Sigmoid", self.op("MatMul", self.op("Flatten", vectors), self.random(None, width, 1, scale=0.3))
        )

    def save(self, path, output, dtype="float32", **how):
        nodes = [*self.nodes, helper.make_node("Identity", [output], ["score"])]
        outputs = [helper.make_tensor_value_info("score", onnx_type(dtype), None)]
        graph = helper.make_graph(nodes, "model", self.inputs, outputs, self.constants)
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(
            helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=8), path, **how
        )
        return path


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def one_table(path, rows=300, seed=0, scale=1.0, columns=3, keys="int64", **how):
    """keys [B, columns] to the table `items`, of width 4."""
    graph = Graph(seed)
    table = graph.random("items", rows, 4, scale=scale)
    vectors = graph.op("Gather", table, graph.input("keys", keys, "batch", columns))
    return graph.save(path, graph.head(vectors, 4 * columns), **how)


def with_plugin(folder, keys=range(0, 600, 2), ps="served.json", **settings):
    """As NVIDIA's notebooks leave it. Returns the model's path and the table's rows."""
    graph, keys = Graph(), np.array(keys, np.int64)
    rows = graph.rng.standard_normal((len(keys), 4)).astype(np.float32)
    write_table(folder / "rows.model", keys, rows)
    entry = {"model": "ctr", "sparse_files": ["/old/host/rows.model"], "embedding_vecsize_per_table": [4]}
    entry |= {"default_value_for_each_table": [1.0], "max_batch_size": 48} | settings
    (folder / ps).write_text(json.dumps({"supportlonglong": False, "models": [entry]}))
    names = {"ps_config_file": f"{ps}\0", "model_name": "ctr\0"}
    vectors = graph.op("HPS_TRT", graph.input("keys", "int32", "unknown", 2), table_id=0, emb_vec_size=4, **names)
    return graph.save(folder / "model.onnx", vectors), rows


def convert(source, repository, **options):
    usual = {"name": "m", "engine": "skip", "max_batch_size": 64, "min_table_size": 100}
    return migrate.convert(source, repository, **usual | options)


def score(repository, **request):
    return migrate.predict(repository, request).outputs["score"]


def original(path, **request):
    return onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"]).run(None, request)[0]


def exported(name):
    """One of the exports of PyTorch, a request and PyTorch's answer."""
    arrays = dict(np.load(EXPORTS / f"{name}.npz"))
    answer = arrays.pop("score")
    return EXPORTS / f"{name}.onnx", arrays, answer

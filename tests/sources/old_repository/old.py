"""Old repositories, old clients, and the answers that they should get."""

import json

import numpy as np

from migrate.options import make_options
from migrate.sources.base import Source
from migrate.sources.hugectr.checkpoint import load_checkpoint
from migrate.sources.hugectr.reference import ReferenceRunner
from tests.support import graphs as g
from tests.support.checkpoints import write_checkpoint

# No table stores it and no test sends it, so the right answers can be had for requests that hold -1.
PADDING = -(10**15)


def two_tables(dense_dim=2, combiner="mean"):
    """Slots of 2 and 1 keys, then of 1, 3 and 1."""
    return g.graph(
        g.data(dense_dim, wide=(2, 1), deep=(1, 3, 1)),
        g.embedding("wide", "wide_vectors", 2, combiner),
        g.embedding("deep", "deep_vectors", 4, combiner),
        g.layer("Reshape", "wide_vectors", "wide_flat", leading_dim=4),
        g.layer("Reshape", "deep_vectors", "deep_flat", leading_dim=12),
        g.layer("Concat", ["wide_flat", "deep_flat", *["dense"] * bool(dense_dim)], "all"),
        g.fc("all", "logit", 1),
        g.loss("logit"),
    )


def tables_out_of_order():
    """One-hot inputs of 1 and 2 slots, whose tables are the other way round."""
    return g.graph(
        g.data(3, wide=(1,), deep=(1, 1)),
        g.embedding("deep", "deep_vectors", 4, "sum"),
        g.embedding("wide", "wide_vectors", 2, "sum"),
        g.layer("Reshape", "wide_vectors", "wide_flat", leading_dim=2),
        g.layer("Reshape", "deep_vectors", "deep_flat", leading_dim=8),
        g.layer("Concat", ["wide_flat", "deep_flat", "dense"], "all"),
        g.fc("all", "logit", 1),
        g.loss("logit"),
    )


def add_model_out_of_order(repository, name):
    """Its keys have the offsets of three slots of 10, in the order of the inputs."""
    add_old_model(repository, name, tables_out_of_order())
    np.arange(10, 30, dtype="<i8").tofile(repository / name / "1/model0_sparse_1000.model/key")
    return repository


def old_config(name, key_type="INT64", backend="hugectr", max_batch_size=64, more=""):
    return f"""
        name: "{name}" backend: "{backend}" max_batch_size: {max_batch_size}
        input [ {{ name: "DES" data_type: TYPE_FP32 dims: [ -1 ] }},
                {{ name: "CATCOLUMN" data_type: TYPE_{key_type} dims: [ -1 ] }},
                {{ name: "ROWINDEX" data_type: TYPE_INT32 dims: [ -1 ] }} ]
        output [ {{ name: "OUTPUT0" data_type: TYPE_FP32 dims: [ -1 ] }} ]
        {more}
    """


def add_old_model(repository, name, graph=None, versions=(1,), entry=None, **config):
    """Each version has other weights. ps.json names the last one's, by another machine's paths."""
    for number in versions:
        folder = write_checkpoint(repository / name / str(number), graph or g.dlrm(), seed=number)
    (repository / name / "config.pbtxt").write_text(old_config(name, **config))
    home = f"/srv/elsewhere/{name}/{versions[-1]}"
    files = {
        "network_file": f"{home}/model.json",
        "dense_file": f"{home}/model_dense_1000.model",
        "sparse_files": [f"{home}/{path.name}" for path in sorted(folder.glob("*_sparse_*"))],
    }
    models = read_ps(repository)["models"] if (repository / "ps.json").exists() else []
    edit_ps(repository, models=[*models, {"model": name, **files, **(entry or {})}])
    return repository


def read_ps(repository):
    return json.loads((repository / "ps.json").read_text())


def edit_ps(repository, **blocks):
    document = read_ps(repository) if (repository / "ps.json").exists() else {"supportlonglong": "true"}
    (repository / "ps.json").write_text(json.dumps(document | blocks))


def add_model(repository, name, config, files=None):
    (repository / name / "1").mkdir(parents=True)
    (repository / name / "config.pbtxt").write_text(f'name: "{name}" {config}')
    for path, text in (files or {}).items():
        (repository / name / "1" / path).parent.mkdir(parents=True, exist_ok=True)
        (repository / name / "1" / path).write_text(text)


def add_ensemble(repository, model, columns, step_files, parameters=None, key_type="INT64"):
    """As NVTabular exported it: MODEL_nvt and MODEL_ens. `columns` has each raw column's Triton type."""
    inputs = " ".join(f'input {{ name: "{name}" data_type: TYPE_{kind} dims: -1 }}' for name, kind in columns.items())
    kinds = {"DES": "FP32", "CATCOLUMN": key_type, "ROWINDEX": "INT32"}
    outputs = " ".join(f'output {{ name: "{name}" data_type: TYPE_{kind} dims: -1 }}' for name, kind in kinds.items())
    settings = " ".join(
        f'parameters {{ key: "{key}" value {{ string_value: {json.dumps(json.dumps(value))} }} }}'
        for key, value in (parameters or {}).items()
    )
    step = f'backend: "python" max_batch_size: 64 {inputs} {outputs} {settings} instance_group {{ kind: KIND_CPU }}'
    add_model(repository, f"{model}_nvt", step, step_files)

    def mapped(role, names, suffix=""):
        return " ".join(f'{role}_map {{ key: "{name}" value: "{name}{suffix}" }}' for name in names)

    first = f'model_name: "{model}_nvt" model_version: -1 {mapped("input", columns)} {mapped("output", kinds, "_nvt")}'
    second = f'model_name: "{model}" model_version: -1 {mapped("input", kinds, "_nvt")} {mapped("output", ["OUTPUT0"])}'
    add_model(
        repository,
        f"{model}_ens",
        f"""platform: "ensemble" max_batch_size: 64 {inputs} output {{ name: "OUTPUT0" data_type: TYPE_FP32 dims: -1 }}
        ensemble_scheduling {{ step {{ {first} }} step {{ {second} }} }}""",
    )


class Samples:
    """`keys[sample][table][slot]` is a list of stored keys. Everything here is done one key at a time."""

    def __init__(self, folder, count, seed=0, keys=None):
        rng = np.random.default_rng(seed)
        self.folder = folder
        checkpoint = _load(folder)
        self.inputs = checkpoint.model.inputs
        self.tables = [layer.embeddings[0].lookups[0].input for layer in checkpoint.graph.embedding_layers]
        self.dense = rng.uniform(0, 3, (count, self.inputs.dense_width)).astype(np.float32)
        self.keys = keys or [
            [
                [
                    rng.integers(10 * slot, 10 * slot + 12, rng.integers(width > 1, width + 1)).tolist()
                    for slot, width in enumerate(table.nnz_per_slot)
                ]
                for table in self.tables
            ]
            for _ in range(count)
        ]
        if keys is None and count > 1:
            self.keys[-1][0][0] = []

    def request(self, key_dtype=np.int64):
        keys = [key for sample in self.keys for table in sample for slot in table for key in slot]
        pointers = []
        for table in range(len(self.tables)):
            pointers.append(0)
            for sample in self.keys:
                for slot in sample[table]:
                    pointers.append(pointers[-1] + len(slot))
        return {
            "DES": self.dense.reshape(1, -1),
            "CATCOLUMN": np.array([keys], key_dtype),
            "ROWINDEX": np.array([pointers], np.int32),
        }

    def answers(self, folder=None):
        """The checkpoint's own forward pass, flat."""
        tensors = {self.inputs.dense_name: self.dense}
        for number, table in enumerate(self.tables):
            rows = [zip(sample[number], table.nnz_per_slot, strict=True) for sample in self.keys]
            padded = [[key for slot, width in row for key in (slot + [PADDING] * width)[:width]] for row in rows]
            tensors[table.name] = np.array(padded, np.int64)
        outputs = ReferenceRunner(_load(folder or self.folder).model, make_options(padding_key=PADDING)).predict(
            tensors
        )
        return np.hstack(list(outputs.values())).reshape(-1)


def _load(folder):
    return load_checkpoint(Source(folder), make_options())


def assert_scores(found, expected):
    assert found.shape == expected.shape
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)


def has(messages, *words):
    return any(all(word in message for word in words) for message in messages)

"""Faults and harmless changes to put into a healthy repository."""

import json
import shutil

from migrate.common.checksums import checksum
from tests.diagnosis import logs
from tests.diagnosis.repositories import (
    BATCHING,
    OLD_INPUTS,
    chain,
    engine_model,
    ensemble,
    python_model,
    step,
    write_model,
)
from tests.support.checkpoints import write_table
from tests.support.editing import edit, edit_ps


def foreign(repo):
    """An ensemble, and an engine for NVIDIA's plugin, that this package didn't write."""
    python_model(repo, "prep")
    engine_model(repo, "net", BATCHING + "instance_group { count: 2 kind: KIND_GPU }")
    chain(repo, "flow", "prep", "net")
    engine_model(repo, "hps", "instance_group { kind: KIND_GPU gpus: 0 }", kind="INT32")
    write_table(repo / "hps" / "1" / "table", [1, 2], [[0.5] * 4] * 2)
    entry = {
        "model": "clicks",
        "sparse_files": ["/models/hps/1/table"],
        "embedding_vecsize_per_table": [4],
        "maxnum_catfeature_query_per_table_per_sample": [4],
        "default_value_for_each_table": [0],
        "deployed_device_list": [0],
        "hit_rate_threshold": 1,
    }
    (repo / "ps.json").write_text(json.dumps({"supportlonglong": False, "models": [entry]}))


def misspelt_graph(repo):
    """As the first release would have kept it."""
    path, manifest_path = repo / "m/1/graph.json", repo / "m/1/manifest.json"
    graph, manifest = json.loads(path.read_text()), json.loads(manifest_path.read_text())
    graph["layers"].insert(1, {"type": "Concat", "bottom": ["dense", "dense"], "top": "both", "Axis": 1})
    path.write_text(json.dumps(graph))
    manifest["checksums"]["graph.json"] = checksum(path)
    manifest_path.write_text(json.dumps(manifest))


def config(name, old, new):
    return lambda repo: edit(repo / name / "config.pbtxt", old, new)


def added(name, text):
    return config(name, "max_batch_size", f"{text}\nmax_batch_size")


def ps(**settings):
    return lambda repo: edit_ps(repo, **settings)


def redis(**settings):
    return ps(top={"volatile_db": {"type": "redis_cluster", "num_partitions": 16} | settings})


def tls(**settings):
    names = "tls_ca_certificate", "tls_client_certificate", "tls_client_key", "tls_server_name_identification"
    return redis(enable_tls=True, **dict.fromkeys(names, "") | settings)


def unserved_entry(**settings):
    def add(repo):
        document = json.loads((repo / "ps.json").read_text())
        document["models"].append(document["models"][0] | {"model": "m-v2"} | settings)
        (repo / "ps.json").write_text(json.dumps(document))

    return add


def removed(path):
    return lambda repo: shutil.rmtree(repo / path) if (repo / path).is_dir() else (repo / path).unlink()


def written(path, text):
    return lambda repo: (repo / path).write_text(text)


def logged(text):
    return written("../log", text)


def accelerator(kind, name):
    return f'optimization {{ execution_accelerators {{ {kind}_execution_accelerator {{ name: "{name}" }} }} }}'


def circle(repo):
    ensemble(repo, "loop", step("prep", "x", "y"), step("prep", "a", "b"), step("net", "b", "a"))


def images(repo):
    python_model(repo, "resize", dims="3, 640, 640")
    ensemble(repo, "camera", step("resize", "x", "y"), dims="3, 640, 640")


def foreign_engine(repo):
    manifest = json.loads((repo / "m/1/manifest.json").read_text())
    (repo / "m/1/manifest.json").write_text(json.dumps(manifest | {"engine": None}))


def other_table(repo):
    shutil.copytree(repo / "m/1/tables/0", repo / "m/retrained")
    edit_ps(repo, sparse_files=["m/retrained"])


def renumbered(repo):
    (repo / "m/1").rename(repo / "m/5")
    edit(repo / "m/config.pbtxt", "versions: [1]", "versions: [5]")


FIRST_PLUGIN = "\x7fELF hps-migrate plugin for TensorRT 10\0"
E, W = "error", "warning"
SLOW_FLOW = (
    logs.metrics("flow", 99, 99, 0, 160) + logs.metrics("prep", 99, 30, 100, 50) + logs.metrics("net", 99, 99, 0, 9)
)
BATCH_INPUT = 'batch_input { kind: BATCH_ELEMENT_COUNT target_name: "n" data_type: TYPE_FP32 source_input: "%s" }'
ON_CPU = logs.instance("net_0_1", "CPU")
# The rule, its severity, the model that it names, the healthy repository, the fault, and words of the finding.
FAULTS = [
    (
        "hugectr-backend",
        E,
        "old",
        "foreign",
        lambda r: write_model(r, "old", f'backend: "hugectr" {OLD_INPUTS}'),
        "convert",
    ),
    (
        "hps-with-hugectr-inputs",
        E,
        "old",
        "foreign",
        lambda r: write_model(r, "old", f'backend: "hps" {OLD_INPUTS}'),
        "convert",
    ),
    ("platform-as-backend", E, "net", "foreign", config("net", "platform", "backend"), 'backend: "tensorrt"'),
    ("python-imports-hugectr", E, "prep", "foreign", written("prep/1/model.py", "\nimport hugectr"), "training script"),
    (
        "python-imports-hugectr",
        E,
        "prep",
        "foreign",
        written("prep/1/model.py", "from hugectr.inference import A"),
        "line 1",
    ),
    ("stray-folder", E, "tables", "cpu", lambda r: (r / "tables/0").mkdir(parents=True), "every folder"),
    ("stray-folder", E, ".ipynb_checkpoints", "cpu", lambda r: (r / ".ipynb_checkpoints").mkdir(), "every folder"),
    ("config-invalid", E, "prep", "foreign", added("prep", "batches: 2"), "batches"),
    ("config-invalid", E, "prep", "foreign", added("prep", 'name: "other"'), "'other'"),
    ("config-invalid", E, "prep", "foreign", config("prep", "200", "200 preferred_batch_size: 9"), "has 9"),
    ("config-invalid", E, "net", "foreign", config("net", "KIND_GPU", "KIND_CPU"), "only on a GPU"),
    ("config-invalid", E, "flow", "foreign", added("flow", "instance_group { count: 2 }"), "instance_group"),
    ("version-missing", E, "flow", "foreign", removed("flow/1"), "no version folder"),
    ("version-missing", E, "m", "cpu", config("m", "versions: [1]", "versions: [7]"), "version 7"),
    ("model-file-missing", E, "m", "cpu", removed("m/1/model.py"), "hang"),
    ("model-file-missing", E, "prep", "foreign", lambda r: (r / "prep/2").mkdir(), "2/model.py"),
    ("batch-input-source", E, "net", "foreign", added("net", BATCH_INPUT % "boxes"), "'boxes'"),
    ("engine-missing", E, "m", "bundled", removed("m/1/model.plan"), "hps-migrate build"),
    ("engine-missing", E, "net", "foreign", added("net", 'default_model_filename: "a.trt"'), "a.trt"),
    ("engine-other-tensorrt", E, "m", "bundled", logged(logs.server_version("2.47.0")), "24.06 has 10.1."),
    ("plugin-not-loaded", E, "m", "bundled", removed("libhps_plugin.so"), "libhps_plugin.so"),
    (
        "plugin-not-loaded",
        E,
        "m",
        "merlin",
        logged(logs.failure("Cannot deserialize plugin", "m")),
        "merlin.so tritonserver",
    ),
    ("ensemble-step-missing", E, "flow", "foreign", removed("prep"), "'prep'"),
    ("ensemble-step-missing", E, "flow", "foreign", config("flow", "version: -1", "version: 2"), "version 2"),
    ("ensemble-wiring", E, "flow", "foreign", config("net", '"x"', '"image"'), "'image' of net"),
    ("ensemble-wiring", E, "flow", "foreign", config("flow", 'value: "y"', 'value: "z"'), "writes its tensor 'y'"),
    ("ensemble-wiring", E, "loop", "foreign", circle, "circle"),
    ("ensemble-type", E, "flow", "foreign", config("net", "FP32", "FP16"), "TYPE_FP16 as x of net"),
    ("ensemble-shape", E, "flow", "foreign", config("net", "[4]", "[5]"), "[-1, 5] as x of net"),
    ("ensemble-batch-size", E, "flow", "foreign", config("flow", "size: 8", "size: 16"), "only 8"),
    ("ps-invalid", E, "m", "bundled", removed("ps.json"), "missing"),
    ("ps-invalid", E, None, "cpu", written("ps.json", "{"), "not valid JSON"),
    ("ps-invalid", E, None, "cpu", written("ps.json", "[]"), "list of"),
    ("ps-invalid", E, "m", "bundled", ps(model="m-v9"), "'m-v1'"),
    ("ps-invalid", E, "m", "cpu", ps(embedding_vecsize_per_table=[None]), "embedding_vecsize_per_table"),
    ("ps-invalid", E, "m", "bundled", ps(embedding_vecsize_per_table=["8"]), "quoted"),
    ("ps-invalid", E, "m", "bundled", lambda r: edit(r / "ps.json", "\n  ]\n}", "],}"), "strict"),
    ("ps-invalid", E, "m", "merlin", ps(top={"fuse_embedding_table": True}), "fuse"),
    ("ps-table-path", E, "m", "bundled", ps(sparse_files=["gone"]), "gone"),
    ("ps-table-path", E, "m", "bundled", other_table, "trained with"),
    ("ps-table-path", E, "m", "bundled", ps(sparse_files=[]), "0 tables"),
    ("ps-table-path", W, "m", "merlin", ps(sparse_files=["m/1/tables/0"]), "working directory"),
    ("ps-table-path", W, "hps", "foreign", ps(sparse_files=["/mnt/elsewhere"]), "this machine"),
    ("ps-table-path", E, "hps", "foreign", removed("hps/1/table/key"), "lacks the file key"),
    ("ps-other-tables", W, "m", "cpu", ps(table_identities=["0" * 32 + ":"]), "from the model's folder"),
    ("ps-other-tables", E, "m", "bundled", renumbered, "for 'm-v1'"),
    ("plugin-outdated", W, "m", "bundled", written("libhps_plugin.so", FIRST_PLUGIN), "first release"),
    ("ps-width", E, "m", "bundled", ps(embedding_vecsize_per_table=[99]), "[99]"),
    ("ps-width", E, "hps", "foreign", ps(embedding_vecsize_per_table=[2]), "vectors of 4 floats"),
    ("ps-key-limit", E, "m", "merlin", ps(max_batch_size=32), "64 x 3"),
    ("ps-key-limit", W, "m", "bundled", ps(maxnum_catfeature_query_per_table_per_sample=[2]), "ignore"),
    ("ps-key-limit", E, "hps", "foreign", config("hps", "size: 8", "size: 65"), "65 x 4"),
    ("ps-devices", E, "m", "merlin", ps(deployed_device_list=[1]), "GPU 0"),
    ("ps-devices", W, "hps", "foreign", config("hps", "gpus: 0", ""), "every GPU"),
    ("ps-key-type", E, "m", "merlin", ps(top={"supportlonglong": True}), "INT32"),
    ("ps-key-type", E, "m", "bundled", ps(top={"supportlonglong": False}), "INT64"),
    ("ps-key-type", E, "hps", "foreign", lambda r: write_table(r / "hps/1/table", [2**32], [[0] * 4]), "4294967296"),
    ("ps-hit-rate", E, "m", "merlin", ps(hit_rate_threshold=0.9), "0.9"),
    ("ps-hit-rate", W, "m", "bundled", ps(hit_rate_threshold=0.9), "ignore"),
    ("ps-default-value", E, "m", "cpu", ps(default_value_for_each_table=[1.0]), "zeros"),
    ("ps-default-value", W, "hps", "foreign", ps(default_value_for_each_table=[1.0]), "zeros"),
    ("ps-buffer-pool", E, "m", "merlin", ps(num_of_worker_buffer_in_pool=257), "of 257"),
    ("ps-buffer-pool", E, "m", "merlin", unserved_entry(num_of_worker_buffer_in_pool=300), "'m-v2'"),
    ("ps-buffer-pool", E, "hps", "foreign", ps(num_of_refresher_buffer_in_pool=300), "refresher"),
    ("ps-redis-settings", E, "hps", "foreign", redis(num_partitions=4), "of 5 by default"),
    ("ps-redis-settings", E, "hps", "foreign", redis(num_node_connections=17), "aborts"),
    ("ps-redis-settings", E, "hps", "foreign", redis(num_partitions="16"), "no quotes"),
    ("ps-redis-settings", E, "hps", "foreign", redis(password=None), "volatile_db.password"),
    ("ps-redis-settings", W, "hps", "foreign", ps(top={"volatile_db": {"type": "redis"}}), "under 16 cores"),
    ("ps-redis-settings", E, "m", "merlin", redis(enable_tls=True), "cacertbundle.crt"),
    ("ps-redis-settings", W, "hps", "foreign", redis(enable_tls=True), "client_key.pem"),
    ("ps-redis-settings", E, "hps", "foreign", tls(tls_client_certificate="/both.pem"), "both or neither"),
    ("ps-redis-settings", W, "hps", "foreign", tls(tls_ca_certificate="ca.crt"), "working directory"),
    ("files-changed", E, "m", "cpu", written("m/1/model.onnx", "other"), "model.onnx"),
    ("files-changed", E, "m", "bundled", written("m/1/model.plan", "other"), "model.plan"),
    ("files-changed", E, "m", "cpu", written("m/1/manifest.json", "{}"), "damaged"),
    ("checkpoint-misread", W, "m", "cpu", misspelt_graph, "'Axis'"),
    ("engine-unverified", W, "m", "bundled", foreign_engine, "never checked"),
    ("config-against-model", E, "m", "bundled", config("m", "max_batch_size: 64", "max_batch_size: 65"), "64 rows"),
    ("config-against-model", E, "m", "cpu", config("m", "TYPE_INT64", "TYPE_INT32"), "keys TYPE_INT64 [3]"),
    ("wrong-device", E, "net", "foreign", logged(ON_CPU), "proxy"),
    ("wrong-device", W, "net", "foreign", logged("/root/.cache/pytriton/workspace_a1\n" + ON_CPU), "bound function"),
    ("batching-off", W, "a", "foreign", lambda r: python_model(r, "a", rows=0), "does nothing"),
    ("batching-off", W, "a", "foreign", lambda r: engine_model(r, "a", rows=0, dims="-1, 4"), "alone"),
    (
        "no-queue-delay",
        W,
        "a",
        "foreign",
        lambda r: engine_model(r, "a", "dynamic_batching {} instance_group { count: 8 }"),
        "8 ",
    ),
    ("python-instances", W, "prep", "foreign", added("prep", "instance_group { count: 9 kind: KIND_CPU }"), "8 cores"),
    ("large-python-tensors", W, "resize", "foreign", images, "4.9 MB"),
    ("variable-dims", W, "prep", "foreign", config("prep", "[4]", "[-1]"), "allow_ragged_batch"),
    ("ignored-accelerator", W, "prep", "foreign", added("prep", accelerator("cpu", "openvino")), "openvino"),
    ("ignored-accelerator", W, "net", "foreign", added("net", accelerator("gpu", "tensorrt")), "tensorrt backend"),
    ("slow-ensemble", W, "flow", "foreign", logged(SLOW_FLOW), "150.0 in prep"),
    (
        "small-queue",
        W,
        "prep",
        "foreign",
        config("prep", "200", "200 default_queue_policy { max_queue_size: 2 }"),
        "of 2",
    ),
]
# Changes that come close to a fault.
HARMLESS = [
    added("net", BATCH_INPUT % "x"),
    added("prep", "instance_group { count: 8 kind: KIND_CPU }"),
    config("prep", "200", "200 default_queue_policy { max_queue_size: 512 }"),
    written(
        "prep/1/model.py", "from nvtabular.workflow import hugectr\ntry:\n  import hugectr\nexcept ImportError:\n  pass"
    ),
    written("prep/1/model.py", "import hugectr2onnx  # import hugectr\nraise SystemExit('doctor ran this')"),
    written("prep/1/manifest.json", '{"files": []}'),
    written("README.md", "Files in the root are ignored."),
    lambda repo: (repo / "prep/0").mkdir(),
    lambda repo: (repo / "prep/.staging/a").mkdir(parents=True),
    lambda repo: python_model(repo, "a", dims="-1", ragged=True),
    lambda repo: python_model(repo, "a", "", rows=0),
    lambda repo: python_model(repo, "a", dims="3, 640, 640"),
    lambda repo: write_model(repo, "a", 'backend: "onnxruntime"' + accelerator("cpu", "openvino"), {"model.onnx": ""}),
    removed("net/config.pbtxt"),
    ps(num_of_worker_buffer_in_pool=256),
    redis(num_partitions=2, num_node_connections=2),
    tls(tls_ca_certificate="/ca.crt"),
    ps(hit_rate_threshold=0.5, gpucache=False),
    ps(hit_rate_threshold=0.5, embedding_cache_type="static"),
    logged(logs.instance("prep_0_0", "CPU") + logs.instance("net_0_0", "GPU") + logs.GPU_SEEN),
    logged(SLOW_FLOW.replace("891000", "8910000")),
]

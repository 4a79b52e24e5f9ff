"""Logs in the wording of Triton, TensorRT, HPS and the profilers, and what happens to them on the way to a report."""

import html
import json
import textwrap


def glog(*messages, level="E"):
    return "".join(f"{level}0314 09:26:53.589793 7 model_lifecycle.cc:638] {message}\n" for message in messages)


def failure(reason, model="ranker"):
    return glog(f"failed to load '{model}' version 1: {reason}")


def tensorrt(message):
    return glog(message) + failure("Internal: unable to create TensorRT engine")


def analyzer(*messages):
    return "".join(f"[Model Analyzer] {message}\n" for message in messages)


def api_versions(backend, server, own):
    lines = f"Triton TRITONBACKEND API version: {server}", f"'{backend}' TRITONBACKEND API version: {own}"
    return glog(f"TRITONBACKEND_Initialize: {backend}", *lines, level="I")


def instance(name, kind):
    return glog(f"TRITONBACKEND_ModelInstanceInitialize: {name} ({kind} device 0)", level="I")


def server_version(number):
    return f"+----------------+--------+\n| server_id      | triton |\n| server_version | {number} |\n+---------+\n"


def metrics(model, requests, executions, queue_ms, compute_ms):
    values = {
        "request_success": requests,
        "count": requests,
        "exec_count": executions,
        "request_duration_us": requests * 1000 * (queue_ms + compute_ms),
        "queue_duration_us": requests * 1000 * queue_ms,
        "compute_infer_duration_us": requests * 1000 * compute_ms,
    }
    return "".join(
        f'# TYPE nv_inference_{name} counter\nnv_inference_{name}{{model="{model}",version="1"}} {value}\n'
        for name, value in values.items()
    )


def measured(executions):
    return (
        "Request concurrency: 8\n  Client:\n    Request count: 900\n  Server:\n    Inference count: 900\n"
        f"    Execution count: {executions}\n    Successful request count: 900\n    Avg request latency: 32100 usec "
        "(overhead 40 usec + queue 28000 usec + compute input 20 usec + "
        "compute infer 4000 usec + compute output 40 usec)\n"
    )


GPU_SEEN = glog("Collecting metrics for GPU 0: NVIDIA L4", level="I")
HEALTHY = (
    GPU_SEEN
    + api_versions("onnxruntime", "1.13", "1.13")
    + api_versions("python", "1.13", "1.11")
    + instance("tokens_0_0", "CPU")
    + instance("ranker_0", "GPU")
    + glog("successfully loaded 'ranker'", level="I")
    + "+--------+---------+-----------------------+\n| ranker | 2       | READY                 |\n"
    + "| ranker | 1       | UNAVAILABLE: unloaded |\n+--------+---------+-----------------------+\n"
    + server_version("2.36.0")
    + metrics("ranker", 5000, 800, 9, 3)
    + metrics("tokens", 5000, 5000, 0, 3)
    + measured(200)
)
API_MISMATCH = (
    api_versions("pytorch", "1.13", "1.12")
    + api_versions("hps", "1.13", "1.16")
    + api_versions("python", "1.13", "1.13")
    + failure("Unsupported: Triton backend API version does not support this backend")
)
NO_HUGECTR = "Internal: ModuleNotFoundError: No module named 'hugectr'\n\nAt:\n  /models/prep/1/model.py(2): <module>\n"
IN_ENSEMBLE = "Invalid argument: in ensemble flow, ensemble tensor between: inconsistent "
HCTR = "[HCTR][09:26:53.589][ERROR][RK0][tid #1403]: "

# For each rule that reads logs: the model that it should name, and a log.
FAILING = [
    (
        "hugectr-backend",
        "ranker",
        failure("Invalid argument: unable to find 'libtriton_hugectr.so' for model 'ranker'"),
    ),
    ("hps-with-hugectr-inputs", "ranker", failure("Invalid argument: expect 2 input, got 3")),
    ("backend-api-version", "ranker", API_MISMATCH),
    ("ps-redis-settings", None, "\tExpression: params.num_partitions >= params.num_node_connections\n"),
    ("ps-redis-settings", None, "  what():  failed to create TLS context: Failed to load client certificate\n"),
    (
        "backend-api-version",
        "ranker",
        failure(
            "Unsupported: Triton TRITONBACKEND API version: 1.9 does not support 'fil' TRITONBACKEND API version: 1.10"
        ),
    ),
    ("backend-missing", "ranker", failure("Invalid argument: unable to find backend library for backend 'fil', try")),
    ("python-imports-hugectr", "prep", failure(NO_HUGECTR, "prep")),
    ("python-imports-hugectr", "prep", glog(f"Failed to initialize Python stub: {NO_HUGECTR[10:]}", level="I")),
    ("python-module-missing", "ranker", failure("Internal: ModuleNotFoundError: No module named 'hugectr2onnx'")),
    (
        "stray-folder",
        "backup",
        glog("Poll failed for model directory 'backup': failed to open text file for read /m/backup/config.pbtxt"),
    ),
    ("config-invalid", "ranker", glog("Poll failed for model directory 'ranker': failed to read text proto from /m/c")),
    (
        "version-missing",
        "ranker",
        glog("at least one version must be available under the version policy of model 'ranker'"),
    ),
    (
        "batch-input-source",
        "ranker",
        glog("Poll failed for model directory 'ranker': unknown source input name 'boxes'"),
    ),
    (
        "engine-missing",
        "ranker",
        failure("Unavailable: unable to find '/m/ranker/1/model.plan' for model instance 'r_0'"),
    ),
    (
        "engine-other-tensorrt",
        "ranker",
        tensorrt(
            "Error Code 1: Serialization (assertion failed.Version tag does not match. Note: Current Version: 239)"
        ),
    ),
    (
        "engine-other-gpu",
        "ranker",
        tensorrt(
            "The engine plan file is generated on an incompatible device, expecting compute 8.9 got compute 8.0, please"
        ),
    ),
    ("engine-damaged", "ranker", tensorrt("Serialization assertion failed.Magic tag does not match")),
    ("plugin-not-loaded", "ranker", tensorrt("3: getPluginCreator could not find plugin: HPS_TRT version: 1")),
    ("plugin-not-loaded", "ranker", tensorrt("API Usage Error (Cannot find plugin: HPS_TRT, version: 1, namespace:.)")),
    ("plugin-failed", "ranker", "[HPS_TRT] error: table 0: In /m/ps.json: models is missing.\n" + tensorrt("failed")),
    (
        "ensemble-step-missing",
        "flow",
        glog("Invalid argument: ensemble flow contains models that are not available: prep"),
    ),
    (
        "ensemble-wiring",
        "flow",
        glog("Poll failed for model directory 'flow': output 'y' for ensemble 'flow' is not written"),
    ),
    ("ensemble-type", "flow", glog(IN_ENSEMBLE + "data type: TYPE_FP32 is inferred from model a while TYPE_FP16 is")),
    ("ensemble-shape", "flow", glog(IN_ENSEMBLE + "shape: [-1,4] is inferred from model a while [-1,5] is")),
    (
        "ensemble-batch-size",
        "flow",
        glog("Invalid argument: ensemble flow allows maximum batch size 64, but it contains"),
    ),
    (
        "ensemble-step-failed",
        "flow",
        glog("Invalid argument: ensemble 'flow' depends on 'prep' which has no loaded version"),
    ),
    ("ps-invalid", None, HCTR + "Cannot find the model ranker in HPS\n"),
    ("ps-width", None, HCTR + "emb_vec_size must be equal to 16\n"),
    ("ps-key-limit", None, HCTR + "num_keys must be no larger than 1664\n"),
    ("ps-devices", None, HCTR + "Model ranker is NOT deployed on the device 1\n"),
    ("ps-key-type", None, HCTR + "i64_input_key must be false for HPS TensorRT plugin.\n"),
    (
        "config-against-model",
        "ranker",
        failure("Internal: configuration specified max-batch 64 but TensorRT engine only supports max-batch 8"),
    ),
    (
        "gpu-unavailable",
        "ranker",
        glog("instance group ranker_0 of model ranker has kind KIND_GPU but no GPUs are available"),
    ),
    ("pytriton-proxy", None, "2025-03-14 09:26:50 - INFO - pytriton.triton: starting\n" + instance("ranker_0", "CPU")),
    ("gpu-unused", None, GPU_SEEN + instance("ranker_0_0", "CPU")),
    ("load-failed", "ranker", failure("Not found: unable to load shared library: libzstd.so.1")),
    ("load-failed", "ranker", analyzer("Model r_config_0 load failed: failed to load 'ranker', failed to poll")),
    ("load-failed", None, "error: creating server: Internal - failed to load all models\n"),
    ("batches-not-forming", "ranker", metrics("ranker", 5000, 5000, 40, 4)),
    ("batches-not-forming", None, measured(900)),
    ("queue-full", None, "tritonclient.utils.InferenceServerException: [503] Exceeds maximum queue size\n"),
    (
        "profiler-needs-shapes",
        None,
        "error: input ids contains dynamic shape, provide shapes to send along with the request\n",
    ),
    (
        "profiler-requests-failed",
        None,
        "Failed to maintain requested inference load.\nThread [0] had error: index 7 is out of range\n",
    ),
    ("profiler-no-output", None, analyzer("perf_analyzer took very long to exit, killing perf_analyzer")),
    ("profiler-no-output", None, analyzer("perf_analyzer did not produce any output. It was likely terminated")),
    ("profiler-unstable", None, "No valid requests recorded within time interval. Please use a larger time window.\n"),
]


def _each_line(change):
    return lambda text: "".join(f"{change(line)}\n" for line in text.splitlines())


def _broken_at(width):
    return _each_line(lambda line: "\n".join(line[at : at + width] for at in range(0, len(line), width)))


def _in_new_format(header):
    def change(text):
        messages = text.split(glog("")[1:-1])
        if len(messages) == 1:
            return text
        quoted = [f"{header} 7 server.cc:1] {json.dumps(message[:-1].rstrip())}\n" for message in messages[1:]]
        return messages[0][:-1] + "".join(quoted)

    return lambda text: change(text + "I")


PASTES = {
    "as it is": lambda text: text,
    "new format": _in_new_format("E0314 09:26:53.589793"),
    "ISO 8601 format": _in_new_format("2025-03-14T09:26:53Z E"),
    "in a report": lambda text: (
        f"**Description**\nIt fails. Don't know why | help\n```shell\n{text}```\n2 GPUs, thanks!\n"
    ),
    "wrapped at words": _each_line(lambda line: textwrap.fill(line, 72)),
    "wrapped within words": _broken_at(61),
    "wrapped and quoted": lambda text: _each_line(lambda line: f"> > {line}")(_broken_at(80)(text)),
    "double spaced": lambda text: text.replace("\n", "\n\n"),
    "on one line": lambda text: " ".join(text.split()),
    "compose": _each_line(lambda line: f"\x1b[36mtriton-1  |\x1b[0m {line}"),
    "kubectl": lambda text: _each_line(lambda line: f"[pod/t-5d/triton] 2025-03-14T09:26:53.58Z {line}")(
        _broken_at(90)(text)
    ),
    "containerd": _each_line(lambda line: f"2025-03-14T09:26:53.589793238+01:00 stderr F {line}"),
    "docker json": _each_line(lambda line: json.dumps({"log": f"{line}\n", "stream": "stderr"})),
    "journal": _each_line(lambda line: f"Mar 14 09:26:53 gpu01 tritonserver[7]: {line}"),
    "mpi": _each_line(lambda line: f"[1,0]<stderr>:{line}"),
    "unknown prefix": _each_line(lambda line: f"(ServeReplica pid=41) {line}"),
    "coloured words": lambda text: text.replace(" to ", " \x1b[1;31mto\x1b[0m ").replace(" not ", " ^[[1mnot^[[0m "),
    "html": lambda text: html.escape(text).replace("\n", "<br>"),
    "markdown": lambda text: text.replace("_", "\\_").replace("[", "\\["),
    "smart quotes": lambda text: text.replace(" '", " \u2018").replace("'", "\u2019"),
    "python string": repr,
    "notebook": lambda text: json.dumps(text.splitlines(keepends=True), indent=1),
    "windows": lambda text: text.replace("\n", "\r\n"),
}

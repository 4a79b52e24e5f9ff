"""Logs in the wording of Triton, TensorRT, HPS and the profilers."""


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
NO_DRIVER = "CUDA driver version is insufficient for CUDA runtime version"
WITHOUT_GPU = (
    "WARNING: The NVIDIA Driver was not detected.  GPU functionality will not be available.\n"
    + glog(f"Unable to allocate pinned system memory, pinned memory pool will not be available: {NO_DRIVER}", level="W")
    + glog(f"failed to allocate pinned system memory: {NO_DRIVER}", "CudaDriverHelper has not been initialized.")
    + glog(f"unable to create stream for flow: {NO_DRIVER}")
    + glog("Failed to set config modification time: model_config_content_name_ is empty")
    + glog("loading: tokens:1", level="I")
    + "/lib/merlin/dtypes/tf.py:52: UserWarning: mappings did not load due to an error: No module named 'tensorflow'\n"
    + "2025-03-14 09:26:53.589793: E tensorflow/cuda_driver.cc:268] failed call to cuInit: UNKNOWN ERROR (303)\n"
    + glog("successfully loaded 'tokens'", level="I")
    + "find: '/usr/lib/ssl/private': Permission denied\n"
    + "Error: Failed to initialize NVML\n"
    + glog("DCGM unable to start: DCGM initialization error", level="W")
)
HEALTHY = (
    WITHOUT_GPU
    + GPU_SEEN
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
    + "Signal (15) received.\n"
    + glog("Timeout 30: Found 0 model versions that have in-flight inferences", level="I")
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

CLIENT = 'Traceback (most recent call last):\n  File "ask.py", line 9\ntritonclient.utils.InferenceServerException: '
NO_LIBRARY = "Not found: unable to load shared library: "

STACK = "\n\nAt:\n  /m/ranker/1/model.py(12): run\n"
_LOAD_REASONS = [
    ("Convert the repository", "hugectr-backend", "Invalid argument: expected DES input datatype as TYPE_FP32, got X"),
    ("older than the CUDA", "driver-too-old", "Internal: the provided PTX was compiled with an unsupported toolchain."),
    ("folders above it", "permission-denied", "failed to open text file for read /m/a/config.pbtxt: Permission denied"),
    ("is full", "disk-full", f"Internal: OSError: [Errno 28] No space left on device{STACK}"),
    ("more memory", "host-out-of-memory", f"Internal: OSError: [Errno 12] Cannot allocate memory{STACK}"),
    ("another NumPy", "library-mismatch", f"Internal: ImportError: numpy.core.multiarray failed to import{STACK}"),
    ("conda-pack", "python-environment", "Internal: Path /tmp/env/0/bin/activate does not exist. Make sure"),
    ("a.b that is installed has no C", "python-package-version", "ImportError: cannot import name 'C' from 'a.b' (/a)"),
    (
        "needs Age",
        "python-package-version",
        f"Internal: AttributeError: Can't get attribute 'Age' on <module 'a'>{STACK}",
    ),
    ("version of Python", "python-package-version", f"Internal: ValueError: unsupported pickle protocol: 5{STACK}"),
    ("--backend cpu", "onnx-operator-unknown", "failed:Fatal error: HPS_TRT(-1) is not a registered function/op"),
    ("Runtime lacks", "onnx-operator-unknown", "failed:Fatal error: my:Bag(-1) is not a registered function/op"),
    ("operator Lookup", "plugin-not-loaded", "Not found: Op type not registered 'Lookup' in binary running on a"),
    ("JSON file", "hugectr-file", "Internal: file_stream.is_open() failed: /m/ps.json"),
    ("convert it", "hugectr-file", "Internal: [Parser] No Such Key: layers"),
    (
        "NVTabular raised KeyError at /p/nvtabular/a.py, line 3",
        "workflow-failed",
        "Internal: KeyError: 'a'\nAt:\n/p/nvtabular/a.py(3): f",
    ),
    (
        "raised KeyError while it loaded, at /m/ranker/1/model.py, line 12",
        "load-failed",
        f"Internal: KeyError: 'a'{STACK}",
    ),
    ("doesn't say why", "load-failed", "Internal: unable to load plan file to auto complete config: /m/model.plan"),
]
_LINES = [
    ("between the image", "server-command", "/opt/entry.sh: line 7: exec: --: invalid option"),
    ("-sdk", "server-command", "bash: tritonserver: command not found"),
    ("no option --fast", "server-command", "tritonserver: unrecognized option '--fast=1'"),
    ("without a repository", "server-command", "--model-repository must be specified"),
    ("uname -m", "wrong-architecture", "exec /opt/entry.sh: exec format error"),
    ("Container Toolkit", "driver-unusable", "docker: Error response from daemon: nvidia-container-cli: device error"),
    (
        "support matrix",
        "gpu-unsupported",
        "[E] Error Code 9: Target GPU SM 70 is not supported by this TensorRT release",
    ),
    ("Restart the server", "gpu-fault", "[E] Error Code 1: Cuda Runtime (an illegal memory access was encountered)"),
    ("ulimit", "too-many-files", "OSError: [Errno 24] Too many open files"),
    ("s3://HOST", "repository-unreachable", "error: creating server: Internal - Could not get MetaData for bucket b"),
    (
        "nvtabular 1.2.0, and the server has 1.8.1",
        "workflow-other-version",
        "/p/a.py:3: UserWarning: Loading workflow generated with nvtabular version 1.2.0 - but we are running "
        "nvtabular 1.8.1. This might cause issues",
    ),
    (
        "hps-migrate build",
        "onnx-operator-unknown",
        "[E] [TRT] getPluginCreator could not find plugin: HPS_TRT version: 1\n"
        "[E] [TRT] Plugin not found, are the plugin name, version, and namespace correct?\n"
        "[E] Failed to parse onnx file",
    ),
    (
        "raise the workspace",
        "engine-build-failed",
        "[E] Error Code 10: Internal Error (Could not find any implementation for node a.)\n[E] Engine set up failed",
    ),
    ("no entry", "ps-invalid", f"{HCTR}The model_name is not in the parameter server configurations"),
    ("needs 'dense_file'", "ps-invalid", "error: The parameter 'dense_file' is mandatory. Please confirm that"),
    ("convert it", "ps-invalid", "error: max_batch_size should equal to 8 (configured in Parameter Server json file)"),
    ("missing or empty", "ps-table-path", f"{HCTR}Error: embeddings key file is empty"),
    ("don't fit", "ps-width", f"{HCTR}Error: embeddings vector file size is not correct"),
    ("deployed_device_list", "ps-devices", f"{HCTR}The device id is not in the list of deployed devices."),
    (
        "volatile_db",
        "redis-unreachable",
        "ConnectionRefusedError: [Errno 111] Connection refused\nredis.exceptions.ConnectionError: Error 111",
    ),
    ("operator a.Clip of", "workflow-failed", "Failed to transform operator <a.Clip object at 0x7f00>"),
    ("array is FP64", "request-type", f"{CLIENT}got unexpected datatype FP64 from numpy array, expected FP32"),
    ("array's own shape", "request-shape", f"{CLIENT}got unexpected numpy array shape [2], expected [3]"),
    ('Send {"inputs"', "request-malformed", '{"error":"failed to parse the request JSON buffer: Invalid value. at 0"}'),
    ("outside its table", "request-id-range", f"{CLIENT}indices element out of data bounds, idx=90 must be within"),
    ("more bytes", "request-too-large", f"{CLIENT}Received message larger than max (9000000 vs. 4194304)"),
    (
        "engine's profile",
        "request-outside-profile",
        "[E] Set dimension [9,2] does not satisfy any optimization profiles",
    ),
    (
        "mode=explicit",
        "model-control-off",
        f"{CLIENT}explicit model load / unload is not allowed if polling is enabled",
    ),
    ("doesn't say why", "request-timed-out", f"{CLIENT}[StatusCode.DEADLINE_EXCEEDED] Deadline Exceeded"),
    ("another protocol", "server-unreachable", f"{CLIENT}[StatusCode.UNAVAILABLE] Trying to connect an http1.x server"),
    (
        "raised KeyError at /m/ranker/1/model.py, line 12",
        "python-exception",
        f"{CLIENT}in ensemble 'a', KeyError: 'b'{STACK}",
    ),
    (
        "a_0 raised KeyError",
        "python-exception",
        f"{CLIENT}Failed to process the request(s) for model 'a_0', message: KeyError: 1",
    ),
]

# Words that the finding should have, the rule, the model that it should name, and a log.
EXPLAINED = [
    (
        "version of nvtabular",
        "python-module-missing",
        "ranker",
        failure("ImportError: No module named 'nvtabular.old'"),
    ),
    ("ir_version", "onnx-too-new", "ranker", failure("onnx runtime error 2: Unknown model file format version")),
    ("Git LFS", "onnx-damaged", "ranker", failure("Load model from /m/model.onnx failed:Protobuf parsing failed.")),
    ("still up", "server-unreachable", None, "[StatusCode.UNAVAILABLE] Socket closed\n"),
    ("doesn't say why", "process-crashed", None, "[node:41] Signal: Bus error (7)\n"),
    (
        'backend is "onnxruntime"',
        "platform-as-backend",
        "ranker",
        failure("unable to find backend library for backend 'onnxruntime_onnx', try"),
    ),
    ("convert it", "backend-missing", "ranker", failure("unable to find 'libtriton_hps.so' for model 'ranker'")),
    (
        "525.60.13, is too old",
        "driver-too-old",
        None,
        "NVIDIA Release 25.01\nERROR: This container was built for NVIDIA Driver Release 570.86 or later, but\n"
        " version 525.60.13 was detected and compatibility mode is UNAVAILABLE.\n",
    ),
    (
        "nvidia-smi",
        "driver-unusable",
        "ranker",
        failure(f"Internal: unable to get number of CUDA devices: {NO_DRIVER}"),
    ),
    (
        "compute capability",
        "gpu-unsupported",
        None,
        CLIENT + "no kernel image is available for execution on the device\n",
    ),
    ("--gpu-cache", "gpu-out-of-memory", "ranker", tensorrt("Error Code 1: Cuda Runtime (out of memory)")),
    ("--gpu-cache", "gpu-out-of-memory", None, HCTR + "Runtime error: out of memory\n"),
    ("memory limit", "host-out-of-memory", None, "Last State: Terminated\n  Reason: OOMKilled\n"),
    (
        "--shm-size",
        "shared-memory-full",
        "ranker",
        failure("Internal: Unable to initialize shared memory key 'a' to requested size"),
    ),
    (
        "Port 8002",
        "port-in-use",
        None,
        glog("failed to start Metrics service: Unavailable - Socket '[::1]:8002' already in use"),
    ),
    (
        "convert it",
        "library-mismatch",
        "ranker",
        failure(f"{NO_LIBRARY}/b/libtriton_hugectr.so: undefined symbol: _Z1f"),
    ),
    (
        "/p/lib.so doesn't fit",
        "library-mismatch",
        None,
        "python3: symbol lookup error: /p/lib.so: undefined symbol: _Z1f\n",
    ),
    (
        "GLIBCXX_3.4.32",
        "library-mismatch",
        "ranker",
        failure("Internal: ImportError: /e/libstdc++.so.6: version `GLIBCXX_3.4.32' not found"),
    ),
    (
        "convert it",
        "library-missing",
        "ranker",
        failure(f"{NO_LIBRARY}libhuge_ctr_hps.so: cannot open shared object file"),
    ),
    (
        "libpython3.12.so.1.0",
        "library-missing",
        None,
        "stub: error while loading shared libraries: libpython3.12.so.1.0: cannot open shared object file\n",
    ),
    (
        "own model.py",
        "python-model-unreadable",
        "ranker",
        failure("Internal: ModuleNotFoundError: No module named '3'"),
    ),
    (
        "PYTHONHOME",
        "python-environment",
        "ranker",
        failure("Internal: ModuleNotFoundError: No module named 'encodings'"),
    ),
    ("imports scipy", "python-module-missing", None, glog("ModuleNotFoundError: No module named 'scipy'", level="I")),
    (
        "its parent",
        "repository-path",
        "20",
        glog("Poll failed for model directory '20': failed to open text file for read /m/20/config.pbtxt"),
    ),
    ("inside the container", "repository-path", None, "error: creating server: Internal - failed to stat file /m\n"),
    (
        "line 12",
        "config-invalid",
        "ranker",
        "[libprotobuf ERROR t.cc:3] Error parsing text-format inference.ModelConfig: 12:4: Expected integer\n"
        + glog("Poll failed for model directory 'ranker': failed to read text proto from /m/c"),
    ),
    (
        "version's folder",
        "model-file-missing",
        "prep",
        glog("Python model file not found in '/m/prep/2/model.py'", level="I"),
    ),
    (
        "IR version 12",
        "onnx-too-new",
        "ranker",
        failure("Internal: Unsupported model IR version: 12, max supported IR version: 9"),
    ),
    (
        "opset 23",
        "onnx-too-new",
        "ranker",
        failure("Internal: Opset 23 is under development and support for this is limited."),
    ),
    (
        "as FP16, and config.pbtxt says FP32",
        "config-against-model",
        "ranker",
        failure("unexpected datatype TYPE_FP16 for inference output 'y', expecting TYPE_FP32 for ranker_0"),
    ),
    (
        "as INT64, and config.pbtxt says INT32",
        "config-against-model",
        "ranker",
        failure("configuration expects datatype TYPE_INT32 for input 'x', model provides TYPE_INT64"),
    ),
    (
        "[-1,4], and config.pbtxt makes it [-1,1,4]",
        "config-against-model",
        "ranker",
        failure(
            "tensor 'x': the model expects 2 dimensions (shape [-1,4]) but the model configuration specifies "
            "3 dimensions (an initial batch dimension because max_batch_size > 0 "
            "followed by the explicit tensor shape, making complete shape [-1,1,4])"
        ),
    ),
    (
        "[512,3] of 'x'",
        "config-against-model",
        "ranker",
        failure("trt failed to set binding dimension to [512,3] for input 'x' for r"),
    ),
    (
        "dims of 'x'",
        "config-against-model",
        "ranker",
        failure("model configuration specified invalid shape for input 'x' for model r"),
    ),
    (
        "not free",
        "config-against-model",
        "ranker",
        failure("model does not support batching while non-zero max_batch_size is specified"),
    ),
    (
        "output 'z'",
        "config-against-model",
        "ranker",
        failure("unexpected inference output 'z', allowed outputs are: y"),
    ),
    ("3 inputs", "config-against-model", "ranker", failure("configuration expects 3 inputs, model provides 2")),
    (
        "as FP64, and the model takes FP32",
        "request-type",
        "m",
        CLIENT + "inference input 'x' data-type is 'FP64', but model 'm' expects 'FP32'\n",
    ),
    (
        "[4], and the model takes [-1,4]",
        "request-shape",
        "m",
        CLIENT + "unexpected shape for input 'x' for model 'm'. Expected [-1,4], got [4]\n",
    ),
    (
        "size",
        "request-shape",
        "m",
        CLIENT + "input byte size mismatch for input 'x' for model 'm'. Expected 16, got 32\n",
    ),
    ("at most 64", "request-too-large", "m", CLIENT + "inference request batch-size must be <= 64 for 'm'\n"),
    (
        "2 to 30 in dimension 1",
        "request-outside-profile",
        None,
        CLIENT + "request specifies invalid shape for input 'x' for m_0. Error details: "
        "model expected the shape of dimension 1 to be between 2 and 30 but received 31\n",
    ),
    ("input 'z'", "request-tensor-names", "m", CLIENT + "unexpected inference input 'z' for model 'm'\n"),
    ("takes 2 inputs", "request-tensor-names", "m", CLIENT + "expected 2 inputs but got 1 inputs for model 'm'\n"),
    ("version", "request-unknown-model", "m", CLIENT + "Request for unknown model: 'm' is not found\n"),
    ("8001", "server-unreachable", None, CLIENT + "[StatusCode.UNAVAILABLE] failed to connect to all addresses\n"),
    ("doesn't say why", "python-process-died", None, glog("Stub process is unhealthy and it will be restarted.")),
    ("convert it", "process-crashed", None, "Signal (11) received.\n 2# Execute in /b/hugectr/libtriton_hugectr.so\n"),
    ("doesn't say why", "process-crashed", None, "Signal (6) received.\n 0# 0x55 in tritonserver\n"),
    (
        "load generator",
        "profiler-rate",
        None,
        "[WARNING] Perf Analyzer was not able to keep up with the desired request rate.\n",
    ),
    *((words, rule, "ranker", failure(reason)) for words, rule, reason in _LOAD_REASONS),
    *((words, rule, None, f"{line}\n") for words, rule, line in _LINES),
    (
        "no folder of that",
        "model-not-found",
        "a",
        glog("failed to poll model 'a': model not found in any model repository."),
    ),
    ("still missing", "ensemble-wiring", "flow", f"{CLIENT}in ensemble 'flow', unexpected deadlock, at least one\n"),
    (
        "'ids' has another",
        "request-shape",
        "a",
        f"{CLIENT}input 'ids' batch size does not match other inputs for 'a'\n",
    ),
    ("no rule explains", "log-error", None, glog("the widget has come loose")),
    ("convert it", "log-error", None, HCTR + "the widget has come loose\n"),
]

# For each rule that reads logs: the model that it should name, and a log.
FAILING = [
    *(each[1:] for each in EXPLAINED),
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
    (
        "plugin-failed",
        "ranker",
        "[HPS_TRT] error: table 0: In /m/ps.json: models is missing.\n" + tensorrt("Error Code 1: Myelin (failed)"),
    ),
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
    ("ps-invalid", None, HCTR + "fuse_embedding_table must be false\n"),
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

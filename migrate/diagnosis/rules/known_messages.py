"""The table of log messages whose words alone give the cause. A new kind of failure is a new row here."""

from migrate.diagnosis import advice
from migrate.diagnosis.advice import build_command, convert_command, export_command
from migrate.diagnosis.log import ENGINE_FAILURE
from migrate.diagnosis.rules.message_rules import KnownMessage as Row

MISSING_PLUGIN = (
    r"(?:could not|cannot) find plugin:? (?P<plugin>\w{1,80}?) ,? version",
    r"(?:iplugincreator not found in plugin registry|cannot deserialize plugin)(?P<plugin>)",
)
PARSER_LACKS_PLUGIN = r"plugin not found, are the plugin name"
OWN_MODULE = r"(?:model|\d{1,9}(?:\.model)?)['\"`]"
BACKEND_MODULE = r"(?:encodings|triton_python_backend_utils|c_python_backend_utils)['\"`]"

_ANY_MISSING_PLUGIN = r"(?:could not|cannot) (?:find|deserialize) plugin | iplugincreator not found"
_PLATFORM = (
    r"(?P<platform>(?P<backend>tensorrt|onnxruntime|pytorch|tensorflow)_(?:plan|onnx|libtorch|savedmodel|graphdef))"
)
_OTHER_BACKEND = r"(?!(?:hugectr|hps|[a-z]{7,11}_(?:plan|onnx|libtorch|savedmodel|graphdef))[.'])(?P<backend>\w{1,80})"
_LOADER = r"(?:unable to load (?:shared|backend|custom) library | symbol lookup error | importerror | oserror):"
_UNRESOLVED = r": (?:undefined symbol | version [`'][\w.]{1,40}' not found)"
_IN_ENSEMBLE = r"in ensemble (?P<model>[^,\n]{1,200}),"
_NO_REDIS = r"failed to connect to redis", r"redis\.exceptions\.connectionerror"
_TENSOR = r"'(?P<tensor>[^'\n]{1,200})'"
_MODEL = r"'(?P<model>[^'\n]{1,200})'"
_SHAPE = r"\[[\d,-]{0,200}\]"
_RANGE = (
    r"[^\n]{1,250}? dimension (?P<axis>\d{1,2}) to be between (?P<least>\d{1,12}) and (?P<most>\d{1,12})"
    r" but received"
)
_EXCEPTION = r"(?P<exception>[a-z]{1,40}?(?:error|exception)):"
_BEFORE_EXCEPTION = "internal:", "message:", "stub:", "',"
_MEND_THE_CODE = "Read that line with the quoted message, and try the code outside Triton with the server's Python."
_CHECK_THE_WORKFLOW = (
    "Check that the server has the NVTabular that saved the workflow, and the request's columns and their types. "
    "For an ensemble around a HugeCTR model, convert compiles the workflow to a step that needs no NVTabular."
)
_UPGRADE_DRIVER = "Upgrade the driver on the host, or use an older image and build the engines again in it."
_RAISE_MEMORY_LIMIT = "Raise the container's memory limit, or load fewer models and instances."
_ADD_THE_GPU = "Add the GPU to deployed_device_list, or take it out of the gpus of instance_group."
_SEE_THE_MODEL = "The server shows what the model takes at /v2/models/NAME/config."
_WIDEN_PROFILE = "build the engine for larger shapes (for a converted model, convert with a higher --max-batch-size)"


def _no_backend(name: str) -> tuple[str, str]:
    return (
        rf"unable to find (?:backend library)? 'libtriton_{name}\.so'",
        rf"unable to find backend library for backend '{name}'",
    )


def _raised(where: str = "") -> str:
    """The Python backend ends an exception with its stack, innermost frame first."""
    return rf"{_EXCEPTION} [^\n]{{0,2000}}? at: {where} (?P<file>/[^\n(]{{1,300}}) \((?P<line>\d{{1,6}})\):"


def _no_config(name: str) -> tuple[str, str]:
    return (
        rf"could not determine backend for model '(?P<model>{name})'",
        rf"failed to open text file for read [^\n]{{0,300}}?/(?P<model>{name})/config\.pbtxt (?!:perm)",
    )


KNOWN_MESSAGES = (
    # Backends
    Row("hugectr-backend", _no_backend("hugectr"), advice.NEEDS_HUGECTR, advice.CONVERT, convert_command),
    Row(
        "hps-with-hugectr-inputs",
        [r"expect 2 input, got 3", r"keys and numkeys, but got (?:des|catcolumn|rowindex)"],
        advice.OLD_INPUTS_ON_HPS,
        advice.CONVERT,
        convert_command,
    ),
    Row(
        "hugectr-backend",
        [
            r"expected (?:des|catcolumn|rowindex) input datatype as",
            r"expected input name as des, catcolumn and rowindex",
            r"expected at least one categorical feature",
        ],
        "The hugectr backend, which was removed after release 23.08, refuses its inputs.",
        f"{advice.CONVERT} Otherwise, give config.pbtxt and the request what the message expects.",
        convert_command,
    ),
    Row("platform-as-backend", _no_backend(_PLATFORM), advice.PLATFORM_AS_BACKEND, advice.NAME_THE_BACKEND),
    Row(
        "backend-missing",
        _no_backend("hps"),
        "This Triton has no hps backend.",
        f"{advice.CONVERT_INSTEAD} For lookups alone, use a Merlin image, which has the backend.",
        convert_command,
    ),
    Row(
        "backend-missing",
        _no_backend(_OTHER_BACKEND),
        "This Triton has no {backend} backend.",
        "Check the name. Then use an image that has it, or name the folder that holds it with --backend-directory.",
    ),
    # The machine
    Row(
        "server-command",
        [r"exec: --: invalid option"],
        "The container was given Triton's options without the program's name.",
        "Put tritonserver between the image and the options: docker run IMAGE tritonserver --model-repository=...",
    ),
    Row(
        "server-command",
        [r"tritonserver: (?:command)? not found", r"tritonserver\"?: executable file not found"],
        "There is no tritonserver on the PATH.",
        "Use a server image, not one that ends in -sdk or -min, or run /opt/tritonserver/bin/tritonserver.",
    ),
    Row(
        "server-command",
        [r"tritonserver: unrecognized option '(?P<option>[^'=\n]{1,80})['=]"],
        "This Triton has no option {option}.",
        "Check it against tritonserver --help in this image. Docker's own options go before the image's name.",
    ),
    Row(
        "server-command",
        [r"--model-repository must be specified"],
        "Triton was started without a repository.",
        "Add --model-repository=FOLDER.",
    ),
    Row(
        "wrong-architecture",
        [r"exec format error"],
        "The system can't run the program: it is for another kind of CPU, or is a script without a #! line.",
        "Compare uname -m with the image's architecture, which docker image inspect shows.",
    ),
    Row(
        "driver-too-old",
        [
            r"built for nvidia driver release (?P<needed>[\d.]{1,12}) or later, but version (?P<found>[\d.]{1,12})"
            r" was detected and compatibility mode is unavailable"
        ],
        "The host's NVIDIA driver, {found}, is too old for this image, which needs {needed} or later.",
        _UPGRADE_DRIVER,
    ),
    Row(
        "driver-too-old",
        [r"ptx was compiled with an unsupported toolchain", r"cuda_error_unsupported_ptx_version"],
        "The host's NVIDIA driver is older than the CUDA that this code was compiled with.",
        _UPGRADE_DRIVER,
        not_in_warnings=True,
    ),
    Row(
        "driver-unusable",
        [
            r"cuda driver version is insufficient"
            r" (?<!beavailable:cudadriverversionisinsufficient) (?<!systemmemory:cudadriverversionisinsufficient)",
            r"no cuda-capable device is detected"
            r" (?<!beavailable:nocuda-capabledeviceisdetected) (?<!systemmemory:nocuda-capabledeviceisdetected)",
            r"driver is present, but cuda failed to initialize",
            r"driver/library version mismatch",
            r"unsupported display driver / cuda driver combination",
            r"could not select device driver",
            r"invalid runtime name: nvidia",
            r"nvidia-container-cli: (?:initialization|device|detection) error",
            r"forward compatibility was attempted on non supported"
            r" (?<!beavailable:forwardcompatibilitywasattemptedonnonsupported)",
            r"cuda initialization failure with error:? (?:35|100|80[34]) (?!\d)",
            r"found no nvidia driver on your system",
            r"couldn't communicate with the nvidia driver",
            r"unsatisfied condition: cuda>=",
            r"libcuda\.so\.1: cannot open shared object file",
        ],
        "CUDA can't use the GPU: the process sees no NVIDIA driver or device, or a driver that doesn't fit the image.",
        "Run nvidia-smi in the container. If it fails, check the host's driver, the NVIDIA Container Toolkit and "
        "docker run --gpus. If it shows an older CUDA version than the image's, upgrade the driver.",
        not_in_warnings=True,
    ),
    Row(
        "gpu-unsupported",
        [r"no kernel image is available for execution"],
        "A library has no code for this GPU's compute capability.",
        "Use an image that supports this GPU. If the library is a plugin, build it again on this GPU.",
        not_in_warnings=True,
    ),
    Row(
        "gpu-unsupported",
        [r"target gpu sm \d{1,3} is not supported", r"unsupported sm: 0x", r"no supported gpu\(s\) detected to run"],
        "This TensorRT, or this image, doesn't support the GPU.",
        "Use a release whose support matrix lists the GPU: an older one for an old GPU, a newer one for a new GPU.",
        precedes=ENGINE_FAILURE,
    ),
    Row(
        "gpu-fault",
        [
            r"illegal memory access was encountered",
            r"cuda_?error_?illegal_?address",
            r"device-side assert triggered",
            r"unspecified launch failure",
            r"misaligned address",
        ],
        "Code on the GPU failed, and every later CUDA call of that process fails too. The message doesn't name it.",
        "Restart the server. To find the model, serve each alone with CUDA_LAUNCH_BLOCKING=1, and check the last "
        "request for ids outside a table, and for sizes that differ from its shapes.",
        not_in_warnings=True,
    ),
    Row(
        "gpu-out-of-memory",
        [
            r"cuda (?:runtime \( | (?:runtime)? error:? | failure 2: | _error_)? out_?of_?memory",
            r"cuda (?:errormemoryallocation | malloc [^\n]{0,80}? out of memory)",
            r"error code 2: outofmemory",
            r"runtime error: out of memory",
            r"cu(?:blas|dnn)_status_alloc_failed",
            r"cuda error in \w{1,40}: 2 \(out of memory",
            r"rmm failure [^\n]{0,200}? maximum pool size exceeded",
            r"oom when allocating tensor [^\n]{0,200}? device:gpu",
        ],
        "The GPU ran out of memory.",
        "See with nvidia-smi what else is using it. Lower the count in instance_group or the batch size, or keep less "
        "of each table on the GPU: convert with a lower --gpu-memory or --gpu-cache, which are gpu_rows_per_table and "
        "gpucacheper in ps.json.",
        precedes=ENGINE_FAILURE,
        not_in_warnings=True,
    ),
    Row(
        "host-out-of-memory",
        [r"oomkilled (?!\"?:false)", r"out of memory: killed process"],
        "The system killed the process for using too much memory.",
        _RAISE_MEMORY_LIMIT,
    ),
    Row(
        "host-out-of-memory",
        [r"cannot allocate memory (?!instatic)", r"memoryerror: unable to allocate"],
        "The system refused to give the process more memory.",
        _RAISE_MEMORY_LIMIT,
        is_general=True,
    ),
    Row(
        "shared-memory-full",
        [r"failed to increase the shared memory pool size", r"unable to initialize shared memory key"],
        "The Python backend could not get shared memory, as happens when /dev/shm is full. Docker's is only 64 MB.",
        "Raise it with docker run --shm-size=1g or more. In Kubernetes, mount an emptyDir with medium: Memory there.",
        unless=r"shared memory region size\. [^\n]{0,200}? error: (?:permission denied|file exists|no such file)",
    ),
    Row(
        "port-in-use",
        [
            r"socket '[^'\n]{0,100}:(?P<port>\d{1,5})' already in use",
            r"bind for [\d.]{7,15}:(?P<port>\d{1,5}) failed: port is already allocated",
            r":(?P<port>\d{1,5}): bind: address already in use",
        ],
        "Port {port} is taken by another process, often an earlier Triton.",
        "Stop that process (ss -ltnp shows it), or choose another --http-port, --grpc-port or --metrics-port.",
    ),
    Row(
        "disk-full",
        [r"no space left on device"],
        "A file system is full.",
        "df -h in the container shows which. Triton writes to /dev/shm, and to /tmp for a repository in the cloud.",
        is_general=True,
    ),
    Row(
        "permission-denied",
        [r"permission denied"],
        "The process's user isn't allowed to use a file or folder.",
        "Give that user access to it and to the folders above it. In a container, see also --user and SELinux's :z.",
        is_general=True,
    ),
    Row(
        "too-many-files",
        [r"too many open files"],
        "The process has reached its limit of open files and connections.",
        "Raise it with ulimit -n or docker run --ulimit nofile=65536, and have clients reuse their connections.",
        is_general=True,
    ),
    # Shared libraries
    Row(
        "library-mismatch",
        [
            rf"{_LOADER} [^\n]{{0,300}}?"
            rf" (?P<library>lib(?:triton_hps|triton_hugectr|huge_?ctr\w{{0,20}})\.so){_UNRESOLVED}"
        ],
        "{library} doesn't fit this image: it was built against other libraries than those here.",
        f"{advice.CONVERT_INSTEAD} To keep the backend, run it in the Merlin image that it came with.",
        convert_command,
    ),
    Row(
        "library-mismatch",
        [rf"{_LOADER} (?P<library>[^:\n]{{1,300}}): undefined symbol"],
        "{library} doesn't fit this image: it was built against other libraries than those here, and needs a symbol "
        "that they lack.",
        "Build it inside the serving image, or use the image that it was built for. ldd -r lists what it can't find.",
    ),
    Row(
        "library-mismatch",
        [r"version [`'](?P<version>(?:glibc|glibcxx|cxxabi)_[\d.]{1,12})' not found"],
        "A library needs {version}, and the C or C++ runtime that was loaded is older.",
        "Build the library inside the serving image. If the runtime is a conda environment's, update it there.",
        not_in_warnings=True,
    ),
    Row(
        "library-mismatch",
        [r"numpy\.core\.\w{1,20} failed to import", r"numpy\.(?:dtype|ndarray) size changed, may indicate binary"],
        "A Python package was built against another NumPy than the one that is installed.",
        "Go back to the NumPy that the image came with, or upgrade the package that the stack names.",
        is_general=True,
    ),
    Row(
        "library-missing",
        [rf"{_LOADER} (?P<library>[^:\n]{{0,300}}libhuge_?ctr[\w.]{{1,30}}): cannot open shared object"],
        "{library}, a part of HugeCTR, is not in this image.",
        advice.CONVERT_INSTEAD,
        convert_command,
    ),
    Row(
        "library-missing",
        [
            rf"(?:{_LOADER} | error while loading shared libraries:) (?!libcuda\.so) (?P<library>[^:\n]{{1,300}}):"
            r" cannot open shared object",
            r"object '(?P<library>[^'\n]{1,300})' from ld_preload cannot be preloaded \(cannot open",
        ],
        "The library {library} could not be found or opened.",
        "Correct its path, install it in the serving image, or add its folder to LD_LIBRARY_PATH.",
        unless=_ANY_MISSING_PLUGIN,
        not_in_warnings=True,
    ),
    # Python models
    Row(
        "python-model-unreadable",
        [rf"error: no module named ['\"`]{OWN_MODULE}"],
        "The server cannot import the model's own model.py. No package is missing.",
        "Check that model.py is in the version's folder, as in MODEL/1/model.py, and that the server's user can read "
        "it. If the code itself says `import model`, put that module beside it under another name.",
    ),
    Row(
        "python-environment",
        [rf"error: no module named ['\"`]{BACKEND_MODULE}"],
        "Python can't find a module that comes with Python itself or with Triton's Python backend.",
        "Don't install it with pip. Run model.py only through Triton, and check that PYTHONHOME and the model's "
        "EXECUTION_ENV_PATH have the Python version that triton_python_backend_stub was built for.",
    ),
    Row(
        "python-environment",
        [r"bin/activate does not exist", r"archive_read_open_filename\(\) failed", r"failed to get the canonical path"],
        "The file that EXECUTION_ENV_PATH names is missing, or is no packed environment.",
        "Make it with conda-pack, and give its path as the server sees it.",
    ),
    Row(
        "python-package-version",
        [r"importerror: cannot import name '(?P<name>\w{1,80})' from '(?P<module>[\w.]{1,200})'"],
        "The {module} that is installed has no {name}, so the code expects another version of it.",
        "Install the version that the code was written for. For an exported model, that is the one that exported it.",
    ),
    Row(
        "python-package-version",
        [r"can't get attribute '(?P<name>[\w.]{1,80})' on <module '(?P<module>[\w.]{1,200})'"],
        "A pickle needs {name}, which the {module} here doesn't have.",
        "Install the version that saved the pickle. If it is your own class, put it in a module that the server has.",
    ),
    Row(
        "python-package-version",
        [r"unsupported pickle protocol", r"typeerror: code\(\) (?:takes|argument)", r"typeerror: code expected at"],
        "A pickle was saved by another version of Python.",
        "Save it again with the server's version of Python.",
    ),
    Row(
        "workflow-other-version",
        [
            r"loading workflow generated with (?P<package>nvtabular|cudf) version (?P<saved>[^\n]{1,60}?)"
            r" - but we are running (?P=package) (?P<running>[^\n]{1,60}?) \. this might"
        ],
        "A workflow was saved with {package} {saved}, and the server has {running}.",
        "If it fails or answers wrongly, serve it with {package} {saved}. For an ensemble around a HugeCTR model, "
        "convert compiles the workflow to a step that needs no NVTabular.",
        severity="warning",
    ),
    # The repository
    Row(
        "repository-path",
        _no_config(r"\d{1,9}"),
        "Triton took a version's folder for a model, so --model-repository names one model's folder.",
        "Give its parent, so that the files are at REPOSITORY/MODEL/1/. With Docker, check the -v mount too.",
    ),
    Row(
        "repository-path",
        [r"creating server: internal - failed to stat file", r"repository path is not a valid directory"],
        "The server can't find the folder given as --model-repository.",
        "Give the path as the server sees it. With Docker, that is the path inside the container.",
    ),
    Row(
        "repository-unreachable",
        [
            r"unable to create (?:s3|gcs|azure) (?:filesystem)? client",
            r"could not get metadata for (?:bucket|object)",
        ],
        "Triton can't read the repository in the cloud.",
        "From inside the container, check the bucket and the path, the credentials, the region and the network. "
        "For a private S3, write s3://HOST:PORT/BUCKET/PATH.",
    ),
    Row(
        "model-not-found",
        [rf"failed to poll model {_MODEL}: model not found in any model repository"],
        "Triton was asked to load it, and the repository has no folder of that name.",
        "Check the name in --load-model, the load request or the ensemble's step, and check --model-repository.",
    ),
    Row(
        "stray-folder",
        [
            *_no_config(r"(?!\d{1,9}['/])[^'/\n]{1,200}"),
            r"poll failed for model directory '(?P<model>\.[^'\n]{1,200})'",
        ],
        advice.STRAY_FOLDER,
        advice.MOVE_FOLDER,
    ),
    Row(
        "config-invalid",
        [r"error parsing text-format [\w.]{1,40}modelconfig: (?P<line>\d{1,6}):"],
        "Its config.pbtxt doesn't parse, at line {line}.",
        advice.CORRECT_CONFIG,
        precedes="failed to read text proto",
    ),
    Row(
        "config-invalid",
        [
            r"failed to read text proto from",
            r"directory name must equal model name",
            r"dynamic batching preferred size must be",
            r"(?:should not|can not) be specified for ensemble",
            r"must specify '(?:name|dims|data_type|platform|backend)'",
            r"dimension must be integer >= 1",
            r"'max_batch_size' must be non-negative",
            r"has different size for dims and reshape",
            r"unexpected platform type",
            r"unexpected 'platform' and 'backend'",
        ],
        "Triton refuses its config.pbtxt.",
        advice.CORRECT_CONFIG,
    ),
    Row(
        "version-missing",
        [
            rf"must be available under the version policy of model {_MODEL}",
            r"\|(?P<model>[^|\n]{1,200})\|-?\| not loaded: no model version was found",
        ],
        "It has no version that its policy allows.",
        advice.ADD_VERSION,
    ),
    Row(
        "model-file-missing",
        [
            r"python model file not found in (?:'[^'\n]{0,300}/(?P<model>[^/'\n]{1,200})/\d{1,9}/[^/'\n]{1,100}')?",
            r"model\.py does not exist in the model repository path",
            r"unable to find '[^'\n]{1,300}\.(?:onnx|pt|savedmodel|graphdef|xml)' for model",
        ],
        "The file that holds the model is not in the version's folder.",
        advice.ADD_MODEL_FILE,
    ),
    Row(
        "batch-input-source",
        [r"unknown source input name '(?P<source>[^'\n]{0,200})'"],
        "The source_input '{source}' of a batch_input or batch_output is none of its inputs.",
        advice.NAME_SOURCE_INPUT,
    ),
    # Engines and ONNX files
    Row(
        "onnx-too-new",
        [r"unsupported model ir version: (?P<version>\d{1,3}), max supported ir version"],
        "The ONNX file has IR version {version}, which is newer than this server's ONNX Runtime reads.",
        "Save it with the ir_version that the message ends with, or use a newer Triton image.",
    ),
    Row(
        "onnx-too-new",
        [r"opset (?P<version>\d{1,3}) is under development and support for this is limited"],
        "The ONNX file uses opset {version}, which is newer than this server's ONNX Runtime supports.",
        "Export it with an older opset, or use a newer Triton image.",
        not_in_warnings=True,
    ),
    Row(
        "onnx-too-new",
        [r"unknown model file format version"],
        "The ONNX file's format is newer than this server's ONNX Runtime reads.",
        "Save it with a lower ir_version, or use a newer Triton image.",
    ),
    Row(
        "onnx-damaged",
        [r"failed: protobuf parsing failed"],
        "The file is not a whole ONNX model. It may be cut short, or a Git LFS pointer.",
        "Compare its size with the original's, and copy it again (git lfs pull, for a pointer).",
    ),
    Row(
        "onnx-operator-unknown",
        [r"hps_trt (?:\(-?\d{1,3}\))? is not a registered function", r"no op registered for hps_trt"],
        "ONNX Runtime was given a graph with HPS_TRT lookups, which only TensorRT can run.",
        "Serve the engine that hps-migrate build makes. Without a GPU, convert with --backend cpu.",
    ),
    Row(
        "onnx-operator-unknown",
        [r"is not a registered function/op", r"no op registered for", r"could not find an implementation for"],
        "The graph has an operator that this ONNX Runtime lacks, at least for that opset or type.",
        "Export the model without it, load the library that has it (model_operations), or use a newer image.",
        is_general=True,
    ),
    Row(
        "onnx-operator-unknown",
        [PARSER_LACKS_PLUGIN, MISSING_PLUGIN[0] + rf"(?=[\s\S]{{0,9000}}?{PARSER_LACKS_PLUGIN})"],
        "The graph has an operator that TensorRT's parser lacks, and no plugin of that name is loaded.",
        "For HPS_TRT, use hps-migrate build, which loads the plugin. For another plugin, give trtexec "
        "--staticPlugins=LIBRARY. Otherwise export the model without that operator, or use a newer TensorRT.",
    ),
    Row(
        "engine-build-failed",
        [r"could not find any implementation for node"],
        "TensorRT found no way to run a layer. It says the same whether it lacks memory or support for the layer.",
        "If earlier lines skip tactics for lack of memory, free the GPU, raise the workspace or lower the largest "
        "batch. Otherwise try another precision or a newer TensorRT.",
        not_in_warnings=True,
    ),
    Row(
        "engine-missing",
        [
            r"unable to find '[^'\n]{1,300}\.(?:plan|trt|engine)'",
            r"failed to open (?:binary|text) file for read [^\n]{0,300}?\.(?:plan|trt|engine): no such file",
        ],
        "Its engine file is missing.",
        advice.BUILD,
        build_command,
    ),
    Row(
        "engine-other-gpu",
        [
            r"generated on an incompatible device, expecting compute (?P<here>\d{1,2}\.\d)"
            r" got compute (?P<built>\d{1,2}\.\d)"
        ],
        "Its engine was built on another kind of GPU. It is for compute capability {built}, and the server has {here}.",
        advice.REBUILD,
        build_command,
        precedes=ENGINE_FAILURE,
    ),
    Row(
        "engine-other-gpu",
        [r"generated on an incompatible device"],
        "Its engine was built on another kind of GPU.",
        advice.REBUILD,
        build_command,
        precedes=ENGINE_FAILURE,
    ),
    Row(
        "engine-damaged",
        [
            r"magic tag does not match",
            r"plan_magic_tag failed",
            r"incompatible serialization version",
            r"size specified in header does not match archive size",
        ],
        "The file is no engine that this TensorRT knows. It may be from a very different TensorRT version, cut short, "
        "a renamed ONNX file or a Git LFS pointer.",
        advice.REBUILD,
        build_command,
        precedes=ENGINE_FAILURE,
    ),
    Row(
        "plugin-not-loaded",
        [r"op type not registered '(?P<op>\w{1,80})'", r"unable to find opdef for (?P<op>init|lookup)"],
        "The TensorFlow model uses the operator {op}, whose library the server hasn't loaded.",
        "Start Triton with LD_PRELOAD=LIBRARY. HPS's Init and Lookup are in libhierarchical_parameter_server.so.",
    ),
    Row(
        "plugin-failed",
        [r"\[hps_trt\] error:"],
        "The bundled HPS_TRT plugin reported an error.",
        "Do as the plugin's message says. HPS_PS_CONFIG tells it where ps.json is, if the repository has moved.",
        precedes=ENGINE_FAILURE,
    ),
    # Ensembles
    Row(
        "ensemble-wiring",
        [
            _IN_ENSEMBLE
            + r"[^\n]{1,400}? (?:non-existing (?:in|out)put|is not mapped to any|mapped to (?:multiple|the))",
            r"for ensemble '?(?P<model>[^'\n]{1,200})' is not (?:used|written)",
            rf"(?:is unused in|only once for) ensemble {_MODEL}",
        ],
        "Its steps are not connected properly.",
        advice.CORRECT_MAPS,
    ),
    Row(
        "ensemble-type",
        [_IN_ENSEMBLE + r"[^\n]{1,300}? inconsistent data type"],
        "Two steps give one tensor different types.",
        advice.ALIGN_TYPES,
    ),
    Row(
        "ensemble-shape",
        [_IN_ENSEMBLE + r"[^\n]{1,300}? inconsistent shape"],
        "Two steps give one tensor different shapes.",
        advice.ALIGN_DIMS,
    ),
    Row(
        "ensemble-batch-size",
        [r"ensemble (?P<model>[\w.-]{1,200}?) allows maximum batch size"],
        "It takes larger batches than one of its steps.",
        advice.ALIGN_BATCHES,
    ),
    Row(
        "ensemble-wiring",
        [rf"in ensemble {_MODEL}, [^\n]{{0,60}}? unexpected deadlock"],
        "No step could run any more, and an output was still missing.",
        "Check that each step returns every output that its output_map names.",
    ),
    # NVIDIA's HPS
    Row(
        "ps-invalid",
        [r"cannot find the model (?P<entry>[\w-]{1,120}?) in hps"],
        f"The ps.json that HPS read has no entry for '{{entry}}'. {advice.UNWRITTEN}",
        "Add the entry. One file holds the entries of all of a server's models.",
    ),
    Row(
        "ps-invalid",
        [r"fuse_embedding_table must be false", r"table_id for [\w-]{1,120}? should be from"],
        f"ps.json doesn't describe the engine's tables. {advice.UNWRITTEN}",
        "List each of the engine's tables in the model's entry, and leave fuse_embedding_table false.",
    ),
    Row(
        "ps-invalid",
        [
            r"model_name is not in the parameter server configurations",
            r"parameter server unknown model name",
            r"no model configurations in json",
        ],
        "The ps.json that HPS read has no entry for the model.",
        "Add the entry, under the model's name in Triton. One file holds the entries of all of a server's models.",
    ),
    Row(
        "ps-invalid",
        [r"the parameter '(?P<key>\w{1,80})' is mandatory\. please confirm"],
        "The hugectr or hps backend needs '{key}', which ps.json or config.pbtxt lacks.",
        f"{advice.CONVERT_INSTEAD} Otherwise, add it.",
        convert_command,
    ),
    Row(
        "ps-invalid",
        [
            r"\(configured in parameter server json",
            r"inconsistent with parameter server json",
            r"configured in the parameter server json",
        ],
        "config.pbtxt and ps.json disagree, which the hugectr and hps backends refuse.",
        f"{advice.CONVERT_INSTEAD} Otherwise, give the setting that the message names one value in both.",
        convert_command,
    ),
    Row(
        "hugectr-file",
        [r"file_stream\.is_open\(\) failed"],
        "HugeCTR or HPS can't open a JSON file: ps.json, or a model's graph.",
        "Give its path as the server sees it. With Docker, that is the path inside the container.",
    ),
    Row(
        "hugectr-file",
        [r"\[parser\] no such key"],
        "ps.json or the model's graph lacks a key that this release of HugeCTR needs.",
        f"{advice.CONVERT_INSTEAD} Otherwise, add the key that the message names.",
    ),
    Row(
        "ps-table-path",
        [r"embeddings (?:key|vector|meta)? file (?:not open|is empty)", r"not open for reading: [^\n]{0,300}?/key"],
        "HPS can't read a table: its files are missing or empty.",
        "Each of sparse_files in ps.json must be a folder with key and emb_vector, as the server sees it.",
    ),
    Row(
        "ps-width",
        [r"embeddings (?:key|vector) file size is not correct", r"num_key != num_float_val_in_vec_file"],
        "The sizes of a table's files don't fit each other, or the width in ps.json.",
        "Set embedding_vecsize_per_table to each table's trained width, or copy the table again.",
    ),
    Row(
        "ps-devices",
        [r"device id is not in the list of deployed devices", r"list of deployed devices is empty"],
        "An instance runs on a GPU that ps.json lacks.",
        _ADD_THE_GPU,
    ),
    Row(
        "redis-unreachable",
        _NO_REDIS,
        "Redis didn't answer.",
        "Check that it is up, and that the server can reach the address in volatile_db of ps.json.",
        not_in_warnings=True,
    ),
    Row(
        "ps-width",
        [r"emb_vec_size must be equal to"],
        f"The engine and ps.json differ on a table's width. {advice.UNWRITTEN}",
        "Set embedding_vecsize_per_table to each table's trained width.",
    ),
    Row(
        "ps-key-limit",
        [r"num_keys must be no larger than"],
        f"A batch had more keys than ps.json allows. {advice.UNWRITTEN}",
        "Raise max_batch_size or maxnum_catfeature_query_per_table_per_sample in ps.json.",
    ),
    Row(
        "ps-devices",
        [r"is not deployed on the device"],
        f"An instance runs on a GPU that ps.json lacks. {advice.UNWRITTEN}",
        _ADD_THE_GPU,
    ),
    Row(
        "ps-key-type",
        [r"i64_input_key must be false", r"dtype should be consistent with hps configuration"],
        f"The key type in ps.json is not the model's. {advice.UNWRITTEN}",
        "supportlonglong must be true for INT64 keys, and false for INT32 keys, which Merlin's plugin needs.",
    ),
    Row(
        "ps-redis-settings",
        [r"num_partitions >= params\.num_node_connections", r"num_node_connections > 0"],
        "HPS aborted, as num_node_connections (5 by default) is not between 1 and num_partitions.",
        advice.SET_NODE_CONNECTIONS,
    ),
    Row(
        "ps-redis-settings",
        [r"failed to create tls context"],
        "HPS could not load its certificates for Redis.",
        advice.WRITE_TLS_KEYS,
    ),
    # The configuration against the model. TensorRT's backend calls the engine's type the unexpected one.
    Row(
        "config-against-model",
        [
            rf"unexpected datatype type_(?P<real>\w{{1,8}}) for inference (?:in|out)put {_TENSOR},"
            r" expecting type_(?P<declared>\w{1,8}?) for",
            rf"configuration expects datatype type_(?P<declared>\w{{1,8}}) for (?:in|out)put {_TENSOR},"
            r" model provides type_(?P<real>u?int(?:8|16|32|64)|[bf][fp](?:16|32|64)|bool|bytes|string)",
        ],
        "The model has '{tensor}' as {real}, and config.pbtxt says {declared}.",
        "Set its data_type to TYPE_{real} and send that type, or build the model again for {declared}.",
    ),
    Row(
        "config-against-model",
        [
            rf"tensor {_TENSOR}: the model expects \d{{1,2}} dimensions \(shape (?P<real>{_SHAPE})\) but the model"
            rf" configuration specifies [^\n]{{1,200}}? shape (?P<declared>{_SHAPE})"
        ],
        "The model has '{tensor}' with the shape {real}, and config.pbtxt makes it {declared}.",
        advice.ALIGN_DIMS,
    ),
    Row(
        "config-against-model",
        [rf"failed to set binding dimension to (?P<shape>{_SHAPE}) for input {_TENSOR}"],
        "The shape {shape} of '{tensor}' is outside the engine's profile.",
        f"Keep max_batch_size and dims within the profile, which polygraphy inspect model shows, or {_WIDEN_PROFILE}.",
    ),
    Row(
        "config-against-model",
        [rf"configuration specified invalid shape for input {_TENSOR}"],
        "The dims of '{tensor}' in config.pbtxt are outside the engine's profile.",
        f"Set max_batch_size and dims to what the message allows, or {_WIDEN_PROFILE}.",
    ),
    Row(
        "config-against-model",
        [r"configuration specified max-batch \d{1,12} but tensorrt engine only supports"],
        "Its max_batch_size is above the engine's profile.",
        f"Lower it, or {_WIDEN_PROFILE}.",
    ),
    Row(
        "config-against-model",
        [
            r"for the model to support batching,? the shape should have",
            r"model does not support batching while non-zero",
        ],
        "config.pbtxt has a max_batch_size above 0, and the model's first dimension is not free.",
        "Set max_batch_size: 0 and give the whole shape in dims, or export the model with a free first dimension.",
    ),
    Row(
        "config-against-model",
        [rf"unexpected inference (?P<side>input|output) {_TENSOR}, allowed"],
        "config.pbtxt declares the {side} '{tensor}', which the model doesn't have.",
        "Use the model's own tensor names, which the message lists.",
    ),
    Row(
        "config-against-model",
        [r"configuration expects (?P<declared>\d{1,6}) inputs, model provides"],
        "config.pbtxt declares {declared} inputs, and the model has another number.",
        "Declare exactly the model's inputs.",
    ),
    Row(
        "gpu-unavailable",
        [
            r"of model (?P<model>[\w.-]{1,200}?) has kind kind_gpu but"
            r" (?:no gpus are available|server does not support)",
            r"of model (?P<model>[\w.-]{1,200}?) specifies invalid or unsupported gpu id",
        ],
        "It asks for a GPU that Triton can't see.",
        "Give the container the GPU (docker run --gpus), and check nvidia-smi in it and the gpus of instance_group.",
    ),
    # A Python model's own code
    Row(
        "workflow-failed",
        [r"failed to transform operator < (?P<operator>[\w.]{1,200}?) object"],
        "The operator {operator} of an NVTabular workflow failed. The exception after this line says how.",
        _CHECK_THE_WORKFLOW,
    ),
    Row(
        "workflow-failed",
        [start + _raised(r"(?=[^(]{0,300}?/nvtabular/)") for start in _BEFORE_EXCEPTION],
        "NVTabular raised {exception} at {file}, line {line}.",
        _CHECK_THE_WORKFLOW,
        is_general=True,
    ),
    Row(
        "load-failed",
        [rf"version \d{{1,9}} (?:is at unavailable state)?: internal: {_raised()}"],
        "Its Python code raised {exception} while it loaded, at {file}, line {line}.",
        _MEND_THE_CODE,
        is_general=True,
    ),
    Row(
        "load-failed",
        [r"version \d{1,9}: internal: unable to (?:create tensorrt engine|load plan file)"],
        "TensorRT could not load its engine. Triton's message doesn't say why.",
        "TensorRT's own error, just before it in the log, does. An engine loads only with the TensorRT version, the "
        "kind of GPU and the plugins that it was built with.",
        is_general=True,
    ),
    # Requests
    Row(
        "request-type",
        [
            rf"inference input {_TENSOR} data-type is '(?P<sent>\w{{1,12}})', (?:but)? model (?:{_MODEL})?"
            r" expects '(?P<wanted>\w{1,12})'"
        ],
        "The client sends '{tensor}' as {sent}, and the model takes {wanted}.",
        "Convert the array to {wanted} in the client, and name that type in the request. Triton never casts.",
        is_symptom=True,
    ),
    Row(
        "request-type",
        [r"got unexpected datatype (?P<sent>\w{1,12}) from numpy array, expected"],
        "The client's array is {sent}, and its InferInput names another type.",
        "Convert the array with astype().",
        is_symptom=True,
    ),
    Row(
        "request-shape",
        [
            rf"unexpected shape for input {_TENSOR} for model {_MODEL}\. expected (?P<wanted>{_SHAPE}),"
            rf" got (?P<sent>{_SHAPE})"
        ],
        "The client sends '{tensor}' with the shape {sent}, and the model takes {wanted}.",
        "Send that shape, in which -1 is any size. With a max_batch_size above 0, the first dimension is the batch.",
        is_symptom=True,
    ),
    Row(
        "request-shape",
        [rf"input byte size mismatch for input {_TENSOR} for model {_MODEL}"],
        "The data sent for '{tensor}' doesn't have the size that its shape and type give.",
        "Check that the array's type and shape are those that the request names.",
        is_symptom=True,
    ),
    Row(
        "request-shape",
        [r"got unexpected numpy array shape", r"unexpected total byte size", r"unexpected size for input"],
        "An input's data doesn't have the shape or the size that the request names.",
        "Build each InferInput from its array's own shape and type.",
        is_symptom=True,
    ),
    Row(
        "request-shape",
        [rf"input {_TENSOR} batch size does not match other inputs for {_MODEL}"],
        "'{tensor}' has another number of rows than the request's other inputs.",
        "Give every input the same first dimension. Inputs of different lengths need max_batch_size: 0.",
        is_symptom=True,
    ),
    Row(
        "request-malformed",
        [r"failed to parse the request json buffer", r"unable to parse '(?:data|shape|inputs|datatype)'"],
        "The request's body isn't the JSON that Triton expects.",
        'Send {{"inputs": [{{"name": ..., "shape": [...], "datatype": ..., "data": [...]}}]}}, with data that fits '
        "the shape and the type. Binary data needs the Inference-Header-Content-Length header.",
        is_symptom=True,
    ),
    Row(
        "request-id-range",
        [r"indices element out of data bounds, idx=(?:-?\d{1,20}) must be", r"index out of range in self"],
        "A lookup was given an index outside its table.",
        "Encode the ids as training did, with the same vocabulary, and map unknown ones to a row that the table has.",
        is_symptom=True,
    ),
    Row(
        "request-too-large",
        [rf"inference request batch-size must be <= (?P<most>\d{{1,12}}) for {_MODEL}"],
        "A request has more rows than the model's max_batch_size of {most}.",
        "Send at most {most} rows at a time, or raise max_batch_size (for a converted model, with --max-batch-size).",
        is_symptom=True,
    ),
    Row(
        "request-too-large",
        [r"message larger than max", r"request json size [^\n]{0,40}? exceeds the maximum"],
        "A request or its answer has more bytes than the client, a proxy or the server accepts.",
        "Send fewer rows at a time, or raise grpc.max_receive_message_length or Triton's --http-max-input-size.",
        is_symptom=True,
    ),
    Row(
        "request-outside-profile",
        [rf"request specifies invalid shape for input {_TENSOR} {_RANGE}"],
        "A request is outside the engine's profile, which allows {least} to {most} in dimension {axis} of '{tensor}'.",
        f"Keep requests and max_batch_size within that, or {_WIDEN_PROFILE}.",
        is_symptom=True,
    ),
    Row(
        "request-outside-profile",
        [r"does not satisfy any optimization profiles", r"exceed min ~ max range at index"],
        "An input's shape is outside the engine's profile.",
        f"Keep requests and max_batch_size within the range in the message, or {_WIDEN_PROFILE}.",
        is_symptom=True,
    ),
    Row(
        "request-tensor-names",
        [rf"unexpected inference (?P<side>input|output) {_TENSOR} for model {_MODEL}"],
        "A request names the {side} '{tensor}', which the model doesn't have.",
        f"Correct the name in the client. {_SEE_THE_MODEL}",
        is_symptom=True,
    ),
    Row(
        "request-tensor-names",
        [rf"expected (?P<wanted>\d{{1,6}}) inputs but got (?P<sent>\d{{1,6}}) inputs for model {_MODEL}"],
        "The model takes {wanted} inputs, and a request has {sent}.",
        f"Send each input once. {_SEE_THE_MODEL}",
        is_symptom=True,
    ),
    Row(
        "request-unknown-model",
        [rf"request for unknown model: {_MODEL}"],
        "A request names a model or version that the server doesn't have ready.",
        "Check the name and the version. If they are right, the server's log says why it didn't load.",
        is_symptom=True,
    ),
    Row(
        "model-control-off",
        [r"explicit model load / unload is not allowed"],
        "A client asked to load or unload a model, and the server doesn't take such requests.",
        "Start Triton with --model-control-mode=explicit, and --load-model for what it should serve from the start.",
        is_symptom=True,
    ),
    Row(
        "request-timed-out",
        [r"deadline_?exceeded", r"request timeout expired", r"timeout (?:error)?: timed out"],
        "A request took longer than the client or the model's queue allows. This message doesn't say why.",
        "Give doctor the server's log. If a model is only slow to load, raise the client's timeout (network_timeout "
        "for HTTP, which is 60 seconds). If requests queue, send fewer at once or add instances.",
        unless="had error:",
        is_general=True,
        is_symptom=True,
    ),
    Row(
        "server-unreachable",
        [r"trying to connect an http1\.x server", r"httpparseerror", r"received http/0\.9 when not allowed"],
        "The port answers in another protocol than the client's.",
        "By default HTTP is on port 8000 and gRPC on 8001.",
        is_symptom=True,
    ),
    Row(
        "server-unreachable",
        [
            r"failed to connect to all addresses",
            r"connectionrefusederror",
            r"couldn't connect to server",
            r"curl: \(7\) failed to connect",
            r"dns resolution failed",
        ],
        "The client could not connect.",
        "Check that the server is up, and the address. By default HTTP is on port 8000 and gRPC on 8001.",
        unless="|".join(_NO_REDIS),
        is_symptom=True,
    ),
    Row(
        "server-unreachable",
        [r"unavailable\] (?:socket closed|connection reset)"],
        "The connection broke during a request. This message doesn't say why.",
        "Check that the server is still up, and give doctor its log.",
        is_symptom=True,
    ),
    Row(
        "python-exception",
        [start + _raised() for start in _BEFORE_EXCEPTION],
        "A Python model's code raised {exception} at {file}, line {line}.",
        _MEND_THE_CODE,
        is_general=True,
        is_symptom=True,
    ),
    Row(
        "python-exception",
        [rf"process the request\(s\) for model (?:instance)? '(?P<instance>[^'\n]{{1,200}})', message: {_EXCEPTION}"],
        "The Python code of {instance} raised {exception}.",
        "Try the code outside Triton, with the server's Python and the same inputs.",
        is_general=True,
        is_symptom=True,
    ),
    # Crashes
    Row(
        "python-process-died",
        [r"stub process (?:'[^'\n]{1,200}')? is (?:not|un) healthy", r"stub process exited unexpectedly"],
        "A Python model's process died or stopped answering. This message doesn't say why.",
        "Read the lines before it. If there are none, look for a lack of memory (dmesg) or of space in /dev/shm, and "
        "run the model's code outside Triton.",
        is_symptom=True,
    ),
    Row(
        "process-crashed",
        [r"\d\# [^\n]{0,400}? in /[\w/.-]{1,200}/lib(?:triton_hugectr|huge_?ctr\w{0,20})\.so"],
        "The server crashed inside HugeCTR's code. The stack doesn't say why.",
        advice.CONVERT_INSTEAD,
        convert_command,
        is_symptom=True,
    ),
    Row(
        "process-crashed",
        [
            r"signal \((?:[4678]|11)\) received",
            r"signal: (?:bus error|aborted)",
            r"segmentation fault",
            r"\(core dumped\)",
            r"double free or corruption",
            r"\(\): invalid (?:pointer|size|next size)",
        ],
        "The process crashed. This message doesn't say why.",
        "Read the error before it, if there is one, and the stack after it, which names the library that was running.",
        is_symptom=True,
    ),
    # Profilers
    Row(
        "profiler-needs-shapes",
        [r"contains dynamic shape, provide shapes"],
        "An input has a variable dimension, so perf_analyzer can't make a request up.",
        "Give it --shape NAME:DIMS, or input data with shapes.",
        export_command,
        is_symptom=True,
    ),
    Row(
        "profiler-unstable",
        [r"no valid requests recorded within", r"failed to obtain stable measurement"],
        "perf_analyzer's windows held too few requests, or differed too much, to give a measurement.",
        "Lengthen --measurement-interval, use --measurement-mode count_windows, or raise --stability-percentage.",
        severity="warning",
        is_symptom=True,
    ),
    Row(
        "profiler-rate",
        [r"not able to keep up with the desired request rate"],
        "perf_analyzer sent its requests later than planned, so the figures show the load generator's limit, and "
        "not the server's.",
        "Use --async or a higher --max-threads, give perf_analyzer cores of its own, or lower the rate.",
        severity="warning",
        is_symptom=True,
    ),
)

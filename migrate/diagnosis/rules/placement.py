"""Models that don't run where, or as, their configuration says."""

from collections.abc import Iterator

from migrate.common.text import listing
from migrate.diagnosis.case import Case
from migrate.diagnosis.findings import Problem
from migrate.diagnosis.models import ExaminedModel
from migrate.diagnosis.rules.base import Rules
from migrate.triton.config import CONFIG_FILE

rules = Rules()

_PROXY = (
    "Under PyTriton, the model inside Triton is a proxy that always reports CPU, and PyTriton writes its own "
    f"{CONFIG_FILE}. The function given to bind runs in your Python process, and chooses the device."
)
_CHOOSE = (
    'With PyTriton, choose the device in the bound function, as in migrate.load(REPO, device="gpu"), and confirm it '
    "with nvidia-smi."
)


@rules.add("wrong-device", "error")
def wrong_device(case: Case) -> Iterator[Problem]:
    for name, model in case.on_disk.items():
        source = "the server" if name in case.live else "the log"
        if "KIND_GPU" not in model.kinds or not _runs_on_cpu(case, name) or _is_unclear(case, model):
            continue
        cause = f"Its {CONFIG_FILE} says KIND_GPU, and {source} says CPU."
        if _is_proxy(case, name):
            yield Problem(name, f"{cause} {_PROXY}", _CHOOSE, mild=True)
        else:
            cause += (
                f" Triton is using another configuration: an older one, another repository's, or PyTriton's. {_PROXY}"
            )
            yield Problem(name, cause, f"Check --model-repository, and load the model again. {_CHOOSE}")


@rules.add("pytriton-proxy", "info")
def pytriton_proxy(case: Case) -> Iterator[Problem]:
    names = [name for name in dict.fromkeys([*case.live, *case.logged_devices]) if not _is_reported(case, name)]
    if proxies := [name for name in names if _runs_on_cpu(case, name) and _is_proxy(case, name)]:
        yield Problem(None, f"Triton reports CPU for {listing(proxies)}, which says nothing. {_PROXY}", _CHOOSE)
    elif case.server and "triton-access-token" in (case.server.refusal or "") and not case.on_disk:
        yield Problem(None, f"The server restricts its API as PyTriton's does. {_PROXY}", _CHOOSE)


@rules.add("gpu-unused", "info")
def gpu_unused(case: Case) -> Iterator[Problem]:
    devices = case.logged_devices
    if case.on_disk or not devices or any(kinds != {"CPU"} for kinds in devices.values()) or case.found:
        return
    if hit := case.log.first(r"kind: kind_gpu", r"collecting metrics for gpu \d"):
        cause = f"There is a GPU, and every instance in the log is on the CPU ({listing(devices)}). {_PROXY}"
        fix = f"For a model that belongs on the GPU, set kind: KIND_GPU in its instance_group. {_CHOOSE}"
        yield Problem(None, cause, fix, evidence=hit.quote)


@rules.add("server-out-of-date", "warning")
def server_out_of_date(case: Case) -> Iterator[Problem]:
    for model in case.models if case.on_disk and case.server else ():
        if case.server is None or model.name not in case.live or _is_reported(case, model.name):
            continue
        disk, live = _settings(model), _settings(case.live[model.name])
        disk["version"], live["version"] = list(model.served), sorted(case.server.ready_versions[model.name])
        # Triton fills in what the file leaves out.
        changes = [f"{key} {live[key]}, not {value}" for key, value in disk.items() if value and value != live[key]]
        if changes and not _is_proxy(case, model.name):
            fix = "Load the model again, or restart Triton. It reads a repository only once unless told to poll."
            yield Problem(model.name, f"The server differs from the files: it has {'; '.join(changes)}.", fix)


def _settings(model: ExaminedModel) -> dict[str, object]:
    config = model.config
    return {
        "max_batch_size": config.max_batch_size,
        "dynamic_batching": model.batches_dynamically,
        "max_queue_delay_microseconds": config.dynamic_batching.max_queue_delay_microseconds,
        "instance count": sum(g.count for g in config.instance_group) * all(g.count for g in config.instance_group),
    }


def _runs_on_cpu(case: Case, name: str) -> bool:
    return case.live[name].kinds == {"KIND_CPU"} if name in case.live else case.logged_devices.get(name) == {"CPU"}


def _is_unclear(case: Case, model: ExaminedModel) -> bool:
    """A log may show only the CPU instances of a model that has both kinds."""
    return model.name not in case.live and "KIND_CPU" in model.kinds


def _is_proxy(case: Case, name: str) -> bool:
    if name in case.live:
        return bool({"workspace-path", "shared-memory-socket"} & set(case.live[name].config.parameters))
    # PyTriton's wheel also serves as a plain Triton, so its name in a library's path proves nothing.
    marks = r"pytriton/workspace_", r"workspace_\w+/model-store", r"pytriton\.\w", r"infer function available as model"
    return case.log.first(*marks, r"(?:from|import) pytriton") is not None


def _is_reported(case: Case, name: str) -> bool:
    return any(finding.model == name and finding.rule == "wrong-device" for finding in case.found)

"""Why batches don't form, and why an ensemble is slower than its model."""

from collections.abc import Iterator
from math import prod
from typing import Any

from migrate.common.text import listing, size
from migrate.diagnosis.case import Case
from migrate.diagnosis.findings import Problem
from migrate.diagnosis.models import ExaminedModel
from migrate.diagnosis.rules.base import Rules
from migrate.triton.models import type_name

rules = Rules()

MANY_INSTANCES = 4
LARGE_TENSOR_BYTES = 1_000_000
ENOUGH_REQUESTS = 50
_NO_ACCELERATORS = ("python", "tensorrt", "pytorch")


@rules.add("batching-off", "warning")
def batching_off(case: Case) -> Iterator[Problem]:
    fix = "Set max_batch_size above 0, take the batch dimension out of dims, and add dynamic_batching."
    for model in case.models:
        config = model.config
        if config.max_batch_size or model.steps or not config.input or _must_run_alone(model):
            continue
        if config.HasField("dynamic_batching"):
            yield Problem(model.name, "It has max_batch_size: 0, so its dynamic_batching does nothing.", fix)
        elif model.folder and (model.name in case.steps or all(_has_free_batch(each) for each in config.input)):
            yield Problem(model.name, "It has max_batch_size: 0, so Triton runs each request alone.", fix)


@rules.add("no-queue-delay", "warning")
def no_queue_delay(case: Case) -> Iterator[Problem]:
    for model in case.models:
        waits = model.config.dynamic_batching.max_queue_delay_microseconds > 0
        if model.batches_dynamically and not waits and model.instances >= MANY_INSTANCES and not _is_adapter(model):
            cause = (
                f"It has {model.instances} instances and no queue delay. A request goes to a free instance at once, "
                "so no batch forms until all of them are busy."
            )
            fix = "Use one or two instances, and set max_queue_delay_microseconds, starting from 100 to 1000."
            yield Problem(model.name, cause, fix)


@rules.add("python-instances", "warning")
def python_instances(case: Case) -> Iterator[Problem]:
    # One or two instances of each of many models mostly take turns.
    python = [model for model in case.models if model.backend == "python" and not _is_adapter(model)]
    crowds = [model for model in python if model.instances > min(2, case.cores)]
    if (total := sum(model.instances for model in crowds)) > case.cores:
        counts = listing(f"{model.name} has {model.instances}" for model in crowds)
        cause = f"{total} Python instances, each a process of its own, compete for {case.cores} cores: {counts}."
        fix = "Lower the counts in instance_group. If the server has more cores than that, say so with --cores."
        yield Problem(crowds[0].name if len(crowds) == 1 else None, cause, fix)


@rules.add("large-python-tensors", "warning")
def large_python_tensors(case: Case) -> Iterator[Problem]:
    for model in case.models:
        tensors = [*model.config.input, *model.config.output]
        large = [f"{each.name} ({size(_bytes(each))})" for each in tensors if _bytes(each) >= LARGE_TENSOR_BYTES]
        if large and model.backend == "python" and model.name in case.steps:
            cause = f"Each sample's {listing(large)} is copied between Triton and this step's Python process."
            fix = "Move the step into the model's graph, join neighbouring Python steps, or pass smaller types."
            yield Problem(model.name, cause, fix)


@rules.add("variable-dims", "warning")
def variable_dims(case: Case) -> Iterator[Problem]:
    for model in case.models:
        variable = [each.name for each in model.config.input if -1 in each.dims and not each.allow_ragged_batch]
        if variable and model.batches_dynamically and not _must_run_alone(model):
            cause = f"The shape of {listing(variable)} varies, and Triton batches only requests of equal shape."
            fix = "Pad to fixed dims, or set allow_ragged_batch: true on the input and handle ragged batches."
            yield Problem(model.name, cause, fix)


@rules.add("ignored-accelerator", "warning")
def ignored_accelerator(case: Case) -> Iterator[Problem]:
    for model in case.models:
        block = model.config.optimization.execution_accelerators
        names = [each.name for each in (*block.cpu_execution_accelerator, *block.gpu_execution_accelerator)]
        if names and model.backend in _NO_ACCELERATORS:
            cause = (
                f"It asks for the execution accelerator {listing(names)}, which the {model.backend} backend ignores."
            )
            fix = "Remove execution_accelerators. It is for the ONNX Runtime and TensorFlow backends."
            yield Problem(model.name, cause, fix)


@rules.add("batches-not-forming", "warning")
def batches_not_forming(case: Case) -> Iterator[Problem]:
    for name, seen in case.statistics.items():
        model = case.live.get(name or "") or case.on_disk.get(name or "")
        if seen.requests < ENOUGH_REQUESTS or not 0 < seen.per_execution(seen.requests) < 1.05:
            continue
        if model and (model.steps or _must_run_alone(case.on_disk.get(model.name, model))):
            continue
        rows, queue, compute = (seen.per_request(total) for total in (seen.rows, seen.queue_ms, seen.compute_ms))
        delay = model.config.dynamic_batching.max_queue_delay_microseconds / 1000 if model else 0
        # Requests that came one at a time, or that fill a batch on their own, had nothing to join.
        if queue > delay + max(compute, 1) and not (model and 0 < model.config.max_batch_size < 2 * rows):
            cause = (
                f"{seen.requests:,.0f} requests ran as {seen.executions:,.0f} executions, although each waited "
                f"{queue:,.1f} ms in the queue, against {compute:,.1f} ms of computing."
            )
            fix = (
                "If its rows are independent, give it a max_batch_size above 1, dynamic_batching, and requests of one "
                "shape or ragged batching. Otherwise add instances."
            )
            yield Problem(name, cause, fix)


@rules.add("slow-ensemble", "warning")
def slow_ensemble(case: Case) -> Iterator[Problem]:
    known = {model.name: model for model in case.models} | case.live
    for ensemble in case.models:
        seen = {name: case.statistics[name] for name in (ensemble.name, *ensemble.steps) if name in case.statistics}
        times = {name: each.per_request(each.total_ms) for name, each in seen.items()}
        whole = times.pop(ensemble.name, 0)
        on_gpu = [name for name in times if name in known and _is_on_gpu(known[name])]
        if not on_gpu or not whole or seen[ensemble.name].requests < ENOUGH_REQUESTS:
            continue
        slowest, model_time = max(times, key=times.__getitem__), sum(times[name] for name in on_gpu)
        if slowest not in on_gpu and whole >= 3 * model_time > 0:
            cause = (
                f"A request takes {whole:,.1f} ms, of which {model_time:,.1f} are in {listing(on_gpu)} on the GPU "
                f"and {times[slowest]:,.1f} in {slowest}."
            )
            yield Problem(
                ensemble.name, cause, f"Speed up {slowest}. hps-migrate bench shows whether it waits or works."
            )


def _must_run_alone(model: ExaminedModel) -> bool:
    config = model.config
    return (
        any(not version.manifest.is_batched for version in model.converted)
        or model.speaks_legacy_protocol
        or model.backend in ("hps", "hugectr")
        or config.HasField("sequence_batching")
        or config.model_transaction_policy.decoupled
    )


def _is_adapter(model: ExaminedModel) -> bool:
    """Its instances wait for the converted model, in whose queue their calls meet."""
    return model.backend == "python" and model.takes_legacy_inputs


def _has_free_batch(tensor: Any) -> bool:
    return len(tensor.dims) > 1 and bool(tensor.dims[0] == -1)


def _is_on_gpu(model: ExaminedModel) -> bool:
    return model.backend == "tensorrt" or "KIND_GPU" in model.kinds


def _bytes(tensor: Any) -> int:
    """The least that one sample can have."""
    bits = "".join(filter(str.isdigit, type_name(tensor.data_type))) or "8"
    return int(prod(max(1, dim) for dim in tensor.dims)) * int(bits) // 8

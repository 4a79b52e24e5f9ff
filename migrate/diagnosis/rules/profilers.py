"""Why perf_analyzer or Model Analyzer hangs, or gives nothing."""

from collections.abc import Iterator
from dataclasses import replace

from migrate.common.reports import command_line
from migrate.diagnosis.case import Case
from migrate.diagnosis.findings import Problem
from migrate.diagnosis.models import ExaminedModel
from migrate.diagnosis.rules.base import Rules

rules = Rules()

SMALL_QUEUE = 64
_RANDOM = (
    "Without --input-data, perf_analyzer sends random numbers and strings, which a model that expects keys, tokens "
    "or encoded data rejects."
)
_REAL_INPUTS = "Profile with real inputs. bench sends one request first, and shows the server's own error."
# Errors that say why a request failed, so that random inputs are not to blame.
_STATED_FAILURES = (
    (r"exceeds maximum queue size", "The queue was full.", "See queue-full."),
    (
        r"out of memory|failed to allocate|bad_alloc|failed to increase the shared memory pool",
        "The server ran out of memory.",
        "Lower the batch size, the concurrency or the instance count. For Python models, raise Docker's --shm-size.",
    ),
    (
        r"timeout expired|deadline exceeded|deadline_exceeded",
        "They timed out.",
        "Lower the concurrency, or raise default_timeout_microseconds in the queue policy or the client's timeout.",
    ),
    (
        r"request for unknown model",
        "The server didn't have the model ready.",
        "Check the model's name, and give doctor the server's log.",
    ),
    (
        r"broken pipe|connection re|socket closed|failed to connect",
        "The server dropped the connection.",
        "Look in the server's log for a crash or a lack of memory, and lower the concurrency.",
    ),
)


@rules.add("queue-full", "error")
def queue_full(case: Case) -> Iterator[Problem]:
    if hit := case.log.first(r"exceeds maximum queue size"):
        cause = "Triton rejected requests because more were waiting than max_queue_size allows."
        if concurrency := _concurrency(case):
            cause += f" The concurrency went up to {concurrency}."
        limited = [model for model in case.models if _queue_limit(model)]
        cause += "".join(f" {model.name} allows {_queue_limit(model)}." for model in limited)
        fix = (
            "Remove max_queue_size from default_queue_policy while profiling, or keep the concurrency below it "
            "(run_config_search_max_concurrency in Model Analyzer)."
        )
        yield Problem(limited[0].name if len(limited) == 1 else None, cause, fix, evidence=hit.quote)


@rules.add("small-queue", "warning")
def small_queue(case: Case) -> Iterator[Problem]:
    concurrency = _concurrency(case)
    for model in () if any(finding.rule == "queue-full" for finding in case.found) else case.models:
        limit, rows = _queue_limit(model), model.config.max_batch_size
        if 0 < limit < max(concurrency, min(rows, SMALL_QUEUE)):
            need = f"the concurrency of {concurrency}" if limit < concurrency else f"a batch of {rows} single rows"
            cause = f"Its max_queue_size of {limit} is below {need}. Triton rejects the rest, which ends a profiler."
            yield Problem(model.name, cause, "Raise max_queue_size above the highest concurrency, or remove it.")


@rules.add("profiler-needs-shapes", "error")
def profiler_needs_shapes(case: Case) -> Iterator[Problem]:
    if hit := case.log.first(r"contains dynamic shape, provide shapes"):
        cause = "An input has a variable dimension, so perf_analyzer can't make a request up."
        yield Problem(None, cause, "Give it --shape NAME:DIMS, or input data with shapes.", _export(case), hit.quote)


@rules.add("profiler-requests-failed", "error")
def profiler_requests_failed(case: Case) -> Iterator[Problem]:
    thread = case.log.first(r"thread \[\d+\] had error:")
    if hit := thread or case.log.first(
        r"failed to maintain requested inference", r"failed to retrieve results from inf"
    ):
        cause = "perf_analyzer stopped because its requests failed."
        if known := _stated_failure(case):
            yield replace(known, cause=f"{cause} {known.cause}")
        else:
            cause += f" {_RANDOM} A max_queue_size below the concurrency does the same."
            yield Problem(None, cause, _REAL_INPUTS, _export(case), hit.quote)


@rules.add("profiler-no-output", "error")
def profiler_no_output(case: Case) -> Iterator[Problem]:
    if hit := case.log.first(r"took very long to exit", r"did not produce any output"):
        if known := _stated_failure(case):
            cause = f"Model Analyzer got nothing from perf_analyzer, whose requests failed. {known.cause}"
            yield Problem(None, cause, known.fix, evidence=hit.quote)
            return
        cause = (
            "Model Analyzer got nothing from perf_analyzer, which usually means that the requests fail or never "
            f"return. {_RANDOM} A max_queue_size below the concurrency does the same."
        )
        fix = (
            f"{_REAL_INPUTS} Set perf_output: true and triton_output_path to see both logs. Raise "
            "perf_analyzer_timeout only if the model is really that slow."
        )
        yield Problem(None, cause, fix, _export(case), hit.quote)


@rules.add("profiler-unstable", "warning")
def profiler_unstable(case: Case) -> Iterator[Problem]:
    if hit := case.log.first(r"no valid requests recorded within", r"failed to obtain stable measurement"):
        cause = "perf_analyzer's windows held too few requests, or differed too much, to give a measurement."
        fix = "Lengthen --measurement-interval, use --measurement-mode count_windows, or raise --stability-percentage."
        yield Problem(None, cause, fix, evidence=hit.quote)


def _stated_failure(case: Case) -> Problem | None:
    for words, cause, fix in _STATED_FAILURES:
        if hit := case.log.first(rf"had error: [^\n]{{0,300}}? (?:{words})"):
            return Problem(None, cause, fix, evidence=hit.quote)
    return None


def _queue_limit(model: ExaminedModel) -> int:
    batcher = model.config.dynamic_batching
    policies = (batcher.default_queue_policy, *batcher.priority_queue_policy.values())
    return min((int(policy.max_queue_size) for policy in policies if policy.max_queue_size), default=0)


def _concurrency(case: Case) -> int:
    hits = case.log.find(r"concurrency (?:[:=]|-range'?[,=]?'?(?:\d+:)?) (?P<count>\d{1,6})")
    return max((int(hit["count"].split()[0]) for hit in hits), default=0)


def _export(case: Case) -> str:
    return command_line("hps-migrate", "bench", case.repository or "REPO", "--export", "profiling")

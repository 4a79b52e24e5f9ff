"""Why perf_analyzer or Model Analyzer hangs, or gives nothing."""

from collections.abc import Iterator

from migrate.diagnosis.advice import export_command
from migrate.diagnosis.case import Case
from migrate.diagnosis.findings import Problem
from migrate.diagnosis.models import ExaminedModel
from migrate.diagnosis.rules.base import Rules

rules = Rules()

SMALL_QUEUE = 64
_RANDOM = (
    "Without --input-data, perf_analyzer sends random numbers and strings, which a model that expects keys, tokens "
    "or encoded data may reject."
)
_REAL_INPUTS = "Profile with real inputs. bench sends one request first, and shows the server's own error."
_THREAD_ERROR = r"thread \[\d{1,9}\] had error:"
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
        r"broken pipe|connection re|socket closed|failed to connect|couldn't connect",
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


@rules.add("profiler-requests-failed", "error")
def profiler_requests_failed(case: Case) -> Iterator[Problem]:
    stopped = case.log.first(
        _THREAD_ERROR, r"failed to maintain requested inference", r"failed to retrieve results from inf"
    )
    if stopped is None:
        return
    cause = "perf_analyzer stopped because its requests failed."
    if known := _stated_failure(case):
        yield Problem(None, f"{cause} {known.cause}", known.fix, known.command, known.evidence)
    else:
        fix = "Check that the server is still up, and give doctor its log. perf_analyzer -v may say more."
        yield Problem(None, f"{cause} This log gives no reason.", fix, evidence=stopped.quote)


@rules.add("profiler-no-output", "error")
def profiler_no_output(case: Case) -> Iterator[Problem]:
    for hit in case.log.find(r"took very long to exit", r"did not produce any output", most=1):
        if known := _stated_failure(case):
            cause = f"Model Analyzer got nothing from perf_analyzer, whose requests failed. {known.cause}"
            yield Problem(None, cause, known.fix, known.command, hit.quote)
            continue
        cause = "Model Analyzer got nothing from perf_analyzer, and this log gives no reason."
        fix = (
            "Set perf_output: true and triton_output_path to see whether the requests fail or never return. Check that "
            "max_queue_size is above the concurrency, and raise perf_analyzer_timeout only if the model is that slow."
        )
        if _has_input_data(case):
            yield Problem(None, cause, fix, evidence=hit.quote)
        else:
            yield Problem(None, cause, f"{fix} {_RANDOM} {_REAL_INPUTS}", export_command(case), hit.quote)


def _stated_failure(case: Case) -> Problem | None:
    """What the error of one of perf_analyzer's threads says."""
    if (thread := case.log.first(_THREAD_ERROR)) is None:
        return None
    for words, cause, fix in _STATED_FAILURES:
        if hit := case.log.first(rf"had error: [^\n]{{0,300}}? (?:{words})"):
            return Problem(None, cause, fix, evidence=hit.quote)
    for finding in case.found:
        if "had error:" in (finding.evidence or "") and not finding.rule.startswith("profiler-"):
            return Problem(None, finding.cause, f"See {finding.rule}.", evidence=thread.quote)
    cause = "The server or the model rejected them, with the error that is quoted."
    if _has_input_data(case):
        fix = "Check --shape and -b against the data in --input-data, and that data against what the model takes."
        return Problem(None, cause, fix, evidence=thread.quote)
    fix = f"Act on that error. {_RANDOM} {_REAL_INPUTS}"
    return Problem(None, cause, fix, export_command(case), thread.quote)


def _has_input_data(case: Case) -> bool:
    return case.log.first(r"successfully read data for", r"-input-data (?![=',]{0,3}(?:random|zero))") is not None


def _queue_limit(model: ExaminedModel) -> int:
    batcher = model.config.dynamic_batching
    policies = (batcher.default_queue_policy, *batcher.priority_queue_policy.values())
    return min((int(policy.max_queue_size) for policy in policies if policy.max_queue_size), default=0)


def _concurrency(case: Case) -> int:
    hits = case.log.find(r"concurrency (?:[:=]|-range'?[,=]?'?(?:\d+:)?) (?P<count>\d{1,6})")
    return max((int(hit["count"].split()[0]) for hit in hits), default=0)

"""One point of a sweep, with where its time went."""

from collections.abc import Iterator, Mapping

from migrate.benchmark.load import Timing
from migrate.benchmark.workload import Workload, calls
from migrate.common.reports import Block, Grid, Report
from migrate.common.schema import Schema
from migrate.diagnosis.models import ExaminedModel
from migrate.diagnosis.statistics import Statistics


class Step(Schema):
    """Triton's own figures for one model. The times are means for a request to that model."""

    model: str
    requests: int
    requests_per_execution: float
    batch_size: float | None
    """Rows in an execution. None where Triton can't count rows, and bench can't tell either."""
    queue_ms: float
    compute_ms: float
    """For an adapter, without the time that it waits for the converted model."""


class Bottleneck(Schema):
    model: str | None
    """None where the time goes outside every model."""
    part: str
    """queue, compute or transport."""
    share: float
    """Of a request's mean latency."""
    advice: str

    def __str__(self) -> str:
        place = {"queue": f"the queue of {self.model}", "compute": f"computing in {self.model}"}.get(self.part)
        share = f"{self.share:.0%} of the latency"
        return f"{place or 'the client, the network and Triton itself'} ({share}). {self.advice}"


class Measurement(Report):
    batch_size: int
    """Rows in a request."""
    concurrency: int
    rows_per_second: float
    requests_per_second: float
    p50_ms: float
    p99_ms: float
    achieved_batch_size: float | None
    """Rows in an execution of the model that computes longest."""
    steps: tuple[Step, ...]
    bottleneck: Bottleneck | None

    def blocks(self) -> Iterator[Block]:
        rows = [
            (
                step.model,
                _number(step.batch_size),
                *map(_number, (step.requests_per_execution, step.queue_ms, step.compute_ms)),
            )
            for step in self.steps
        ]
        if rows:
            yield Grid(("model", "achieved batch", "requests in it", "queue ms", "compute ms"), rows)
        if self.bottleneck:
            yield f"The bottleneck is {self.bottleneck}"


def sweep_grid(measurements: tuple[Measurement, ...]) -> Grid:
    return Grid(
        ("batch", "concurrency", "rows/s", "p50 ms", "p99 ms", "achieved batch", "most time in"),
        [
            (
                each.batch_size,
                each.concurrency,
                f"{each.rows_per_second:,.0f}",
                *map(_number, (each.p50_ms, each.p99_ms, each.achieved_batch_size)),
                " ".join(filter(None, (each.bottleneck.model, each.bottleneck.part))) if each.bottleneck else "-",
            )
            for each in measurements
        ],
    )


def measurement(
    workload: Workload,
    models: Mapping[str, ExaminedModel],
    rows: int,
    concurrency: int,
    timing: Timing,
    spent: Mapping[str, Statistics],
) -> Measurement:
    """`spent` is what each model's statistics gained meanwhile."""
    workers = {name: seen for name, seen in spent.items() if seen.requests and not models[name].steps}
    steps = tuple(_step(models[name], models, spent, workload, rows) for name in workers)
    whole = spent.get(workload.model.name, Statistics())
    # Little's law gives the mean, which the shares need, from either generator's figures.
    mean_ms = 1000 * concurrency / timing.requests_per_second if timing.requests_per_second else 0
    return Measurement(
        batch_size=rows,
        concurrency=concurrency,
        rows_per_second=timing.requests_per_second * rows,
        requests_per_second=timing.requests_per_second,
        p50_ms=timing.p50_ms,
        p99_ms=timing.p99_ms,
        achieved_batch_size=max(steps, key=lambda step: step.compute_ms).batch_size if steps else None,
        steps=steps,
        bottleneck=_bottleneck(steps, models, mean_ms, whole.per_request(whole.total_ms)) if steps else None,
    )


def _step(
    model: ExaminedModel,
    models: Mapping[str, ExaminedModel],
    spent: Mapping[str, Statistics],
    workload: Workload,
    rows: int,
) -> Step:
    seen, inner = spent[model.name], [spent[name] for name in calls(model, models) if name in spent]
    merged = seen.per_execution(seen.requests)
    batch_size: float | None = None
    if model.config.max_batch_size > 0 and not model.speaks_legacy_protocol:
        batch_size = seen.per_execution(seen.rows)
    elif model.name == workload.model.name or model.speaks_legacy_protocol or model.converted:
        batch_size = merged * rows
    return Step(
        model=model.name,
        requests=int(seen.requests),
        requests_per_execution=merged,
        batch_size=batch_size,
        queue_ms=seen.per_request(seen.queue_ms),
        compute_ms=max(0, seen.per_request(seen.compute_ms) - sum(each.per_request(each.total_ms) for each in inner)),
    )


def _bottleneck(
    steps: tuple[Step, ...], models: Mapping[str, ExaminedModel], mean_ms: float, server_ms: float
) -> Bottleneck:
    whole = max(mean_ms, server_ms, 1e-9)
    times: list[tuple[float, str, Step | None]] = [(whole - server_ms, "transport", None)]
    times += [(time, part, s) for s in steps for time, part in ((s.queue_ms, "queue"), (s.compute_ms, "compute"))]
    time, part, step = max(times, key=lambda each: each[0])
    advice = _advice(part, step, models[step.model]) if step else "Try larger requests, gRPC or shared memory."
    return Bottleneck(model=step.model if step else None, part=part, share=min(1, time / whole), advice=advice)


def _advice(part: str, step: Step, model: ExaminedModel) -> str:
    if part == "compute":
        if model.backend == "python":
            return "More instances help if cores are free. Otherwise the step must do less."
        return "Larger batches or --precision fp16 may raise its throughput."
    if step.queue_ms < 1.5 * model.config.dynamic_batching.max_queue_delay_microseconds / 1000:
        return "Requests wait out the queue delay for others. Lower max_queue_delay_microseconds."
    if step.requests_per_execution < 1.05 and not model.batches_dynamically:
        return "It runs each request alone. Add instances, or dynamic_batching if its rows are independent."
    return "Requests arrive faster than it answers them. Add instances, or speed it up."


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.{0 if value >= 1000 else 1 if value >= 10 else 2}f}"

"""Measures a model at each batch size and concurrency."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Literal, get_args

from migrate.benchmark.client_load import ClientLoad
from migrate.benchmark.keys import Distribution
from migrate.benchmark.load import Generator, Plan, SharedMemory
from migrate.benchmark.measurements import Measurement, measurement
from migrate.benchmark.perf_analyzer import PerfAnalyzerLoad, find_perf_analyzer
from migrate.benchmark.workload import Workload, parts
from migrate.common.progress import progress
from migrate.common.text import listing
from migrate.diagnosis.models import ExaminedModel
from migrate.diagnosis.statistics import available_statistics
from migrate.errors import CheckError, InputError, MachineError, with_kind_of
from migrate.triton.client import Connection, TritonError
from migrate.triton.credentials import HEADERS_VARIABLE, TOKEN_VARIABLE, auth_headers

GeneratorChoice = Literal["auto", "perf_analyzer", "tritonclient"]
_BATCH_SIZES = (1, 32, 1024)
_CONCURRENCIES = (1, 4, 16)
_MOST_CONCURRENCY = 1024
_MOST_ROWS = 1 << 20


def send_one_request(connection: Connection, workload: Workload) -> None:
    """A load generator hides the server's error, or hangs on it."""
    try:
        connection.call("infer", workload.model.name, connection.encode(workload.request(1)))
    except TritonError as error:
        message = (
            f"The first request to {workload.model.name} failed. {error}\n"
            f"It had {workload.description}, and a --timeout of {connection.deadline:g} s."
        )
        raise with_kind_of(error, CheckError(message)) from error


def sweep(
    connection: Connection,
    generator: Generator,
    workload: Workload,
    models: Mapping[str, ExaminedModel],
    batch_sizes: Sequence[int],
    concurrencies: Sequence[int],
) -> Iterator[Measurement]:
    """Raises MachineError at the first point that fails, since more load would only make that worse."""
    names = [name for name in parts(workload.model, models) if name in models]
    with progress(f"Measuring {workload.model.name}", len(batch_sizes) * len(concurrencies)) as advance:
        for rows, concurrency in ((rows, count) for rows in batch_sizes for count in concurrencies):
            before = available_statistics(connection, names)
            try:
                timing = generator.run(workload, rows, concurrency)
            except MachineError as error:
                point = f"At batch size {rows} and concurrency {concurrency}"
                raise MachineError(f"{point}: {error}{_hint(str(error))}") from error
            after = available_statistics(connection, names)
            spent = {name: after[name] - before[name] for name in names if name in before and name in after}
            yield measurement(workload, models, rows, concurrency, timing, spent)
            advance(1)


def check_options(distribution: str, shared_memory: str, generator: str, seconds: float, timeout: float) -> None:
    for flag, value, choices in (
        ("--distribution", distribution, get_args(Distribution)),
        ("--shared-memory", shared_memory, get_args(SharedMemory)),
        ("--generator", generator, get_args(GeneratorChoice)),
    ):
        if value not in choices:
            raise InputError(f"{flag} should be one of {listing(choices)}, not {value!r}.")
    for flag, duration in ("--seconds", seconds), ("--timeout", timeout):
        if not 0 < duration <= 86_400:
            raise InputError(f"{flag} should be above 0 and at most a day, not {duration:g}.")


def _counts(values: Sequence[int], flag: str, most: int) -> list[int]:
    if not len(values) or not all(isinstance(value, Integral) and 0 < value <= most for value in values):
        raise InputError(f"{flag} should be whole numbers from 1 to {most:,}; found {listing(values) or 'none'}.")
    return sorted(set(map(int, values)))


def choose_concurrencies(asked: Sequence[int] | None) -> list[int]:
    return _counts(_CONCURRENCIES if asked is None else asked, "--concurrency", _MOST_CONCURRENCY)


def choose_batch_sizes(asked: Sequence[int] | None, workload: Workload) -> list[int]:
    if asked is None:
        return sorted({min(size, workload.most_rows) for size in _BATCH_SIZES})
    return _counts(asked, f"For {workload.model.name}, --batch-sizes", min(workload.most_rows, _MOST_ROWS))


def choose_generator(choice: GeneratorChoice, plan: Plan, notes: list[str]) -> Generator:
    program, reason = (None, "--generator rules it out.") if choice == "tritonclient" else find_perf_analyzer()
    if program and not auth_headers():
        return PerfAnalyzerLoad(program, plan)
    if program:
        reason = "perf_analyzer isn't given your headers: on its command line, other users could read them."
    if choice == "perf_analyzer" or plan.shared_memory == "cuda":
        need = "--generator perf_analyzer" if choice == "perf_analyzer" else "--shared-memory cuda"
        if program:
            raise InputError(f"{need} can't be used with {TOKEN_VARIABLE} or {HEADERS_VARIABLE}. {reason}")
        raise MachineError(f"{need} needs perf_analyzer, which is in Triton's SDK image. {reason}")
    if program or "doesn't run" in reason:
        notes.append(reason)
    return ClientLoad(plan)


def _hint(failure: str) -> str:
    if "Exceeds maximum queue size" in failure:
        return "\nThe model's max_queue_size is below this concurrency. Raise or remove it, or lower --concurrency."
    if "No valid requests" in failure or "stable measurement" in failure:
        return "\nToo few requests ended in that time. Raise --seconds."
    return ""

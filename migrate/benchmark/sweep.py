"""Measures a model at each batch size and concurrency."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from migrate.benchmark.load import Generator
from migrate.benchmark.measurements import Measurement, measurement
from migrate.benchmark.workload import Workload, parts
from migrate.common.progress import progress
from migrate.diagnosis.models import ExaminedModel
from migrate.diagnosis.statistics import Statistics, server_statistics
from migrate.errors import CheckError, MachineError
from migrate.triton.client import Connection, TritonError


def send_one_request(connection: Connection, workload: Workload) -> None:
    """A load generator hides the server's error, or hangs on it."""
    try:
        connection.call("infer", workload.model.name, connection.encode(workload.request(1)))
    except TritonError as error:
        raise CheckError(
            f"The first request to {workload.model.name} failed. {error}\n"
            f"It had {workload.description}, and a --timeout of {connection.deadline:g} s."
        ) from error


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
            before = _statistics(connection, names)
            try:
                timing = generator.run(workload, rows, concurrency)
            except MachineError as error:
                raise MachineError(f"At batch size {rows} and concurrency {concurrency}: {error}") from error
            after = _statistics(connection, names)
            spent = {name: after[name] - before[name] for name in names if name in before and name in after}
            yield measurement(workload, models, rows, concurrency, timing, spent)
            advance(1)


def _statistics(connection: Connection, names: list[str]) -> dict[str, Statistics]:
    # A server can be built without statistics, or restrict them.
    with suppress(TritonError):
        return {name: server_statistics(connection, name) for name in names}
    return {}

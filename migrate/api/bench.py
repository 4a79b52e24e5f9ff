"""`bench`: latency, throughput and achieved batch size under load."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from migrate.benchmark.client_load import ClientLoad
from migrate.benchmark.keys import Distribution
from migrate.benchmark.load import Plan, SharedMemory
from migrate.benchmark.measurements import Bottleneck, Measurement, sweep_grid
from migrate.benchmark.page import render_page
from migrate.benchmark.profiler_files import check_export_folder, export_files
from migrate.benchmark.sweep import (
    GeneratorChoice,
    check_options,
    choose_batch_sizes,
    choose_concurrencies,
    choose_generator,
    send_one_request,
    sweep,
)
from migrate.benchmark.workload import choose_model, make_workload, parts
from migrate.common.arrays import Arrays, NpzFile
from migrate.common.files import StrPath, absolute, file_named, replace_text
from migrate.common.notes import Notes
from migrate.common.paths import check_local, check_output_file
from migrate.common.reports import Block, Command, Report, noted
from migrate.diagnosis.models import read_models
from migrate.errors import ErrorKind, InputError, MachineError, os_errors_as
from migrate.triton.client import Connection
from migrate.triton.credentials import auth_headers


class Benchmark(Report):
    name: str
    requests: str
    """What they were made of."""
    url: str | None
    generator: str | None
    shared_memory: SharedMemory
    passed: bool
    failure_kind: ClassVar[ErrorKind] = MachineError.kind
    failure: str | None
    """Why the sweep ended early."""
    measurements: tuple[Measurement, ...]
    bottleneck: Bottleneck | None
    """At the highest throughput."""
    page: Path | None
    exported: Path | None
    next_commands: tuple[str, ...]
    """Those that use the exported files."""
    notes: Notes

    def blocks(self) -> Iterator[Block]:
        if self.url:
            memory = "" if self.shared_memory == "none" else f" through {self.shared_memory} shared memory"
            yield f"{self.name} at {self.url}, under load from {self.generator}{memory}. Requests: {self.requests}."
        if best := _best(self.measurements):
            yield sweep_grid(self.measurements)
            yield f"At the highest throughput, with batch size {best.batch_size} and concurrency {best.concurrency}:"
            yield from best.blocks()
        if self.failure:
            yield f"FAILED. {self.failure}"
        yield from noted(self.notes)
        if self.page:
            yield f"The plot is in {self.page}"
        if self.exported:
            yield f"Wrote requests for {self.name} ({self.requests}) into {self.exported}. Against a running Triton:"
            yield Command(self.next_commands[0])
            yield "Model Analyzer starts a Triton of its own:"
            yield Command(self.next_commands[1])


def bench(
    repository: StrPath,
    *,
    url: str | None = None,
    name: str | None = None,
    batch_sizes: Sequence[int] | None = None,
    concurrency: Sequence[int] | None = None,
    distribution: Distribution = "power-law",
    inputs: Arrays | None = None,
    shared_memory: SharedMemory = "none",
    generator: GeneratorChoice = "auto",
    seconds: float = 3,
    timeout: float = 30,
    html: StrPath | None = None,
    export: StrPath | None = None,
) -> Benchmark:
    """Measure a model on the Triton at `url`, write files for NVIDIA's profilers into `export`, or both.

    Each pair of a batch size and a concurrency runs for `seconds`, and a request may take `timeout`. Raises CheckError
    if the first request fails. A failure under load raises nothing: read the result's `passed`.
    """
    if url is None and export is None:
        raise InputError("Give bench --url URL to measure a running Triton, or --export DIR for NVIDIA's profilers.")
    check_options(distribution, shared_memory, generator, seconds, timeout)
    concurrencies = choose_concurrencies(concurrency)
    check_local(html, inputs)
    root, folder = absolute(repository), None if export is None else absolute(export)
    page = file_named(html, "--html") if html is not None and url is not None else None
    models = read_models(root)
    model = choose_model(models, name)
    given = inputs if isinstance(inputs, Mapping | None) else NpzFile(absolute(inputs))
    if folder:
        check_export_folder(folder, root)
    if page:
        check_output_file(page, "--html", "HTML", (".html", ".htm"))

    notes, measurements, commands = list[str](), list[Measurement](), list[str]()
    failure = load = None
    with ExitStack() as resources:
        connection = None if url is None else resources.enter_context(closing(Connection(url, timeout)))
        if connection:
            url = connection.url if "://" in connection.url else f"{connection.scheme}://{connection.url}"
            load = choose_generator(generator, Plan(url, shared_memory, seconds, timeout), notes)
            # The files may say less than the server knows, or have changed since it read them.
            for part in (part for part in parts(model, models) if part in models):
                models[part] = replace(models[part], config=connection.model_config(part))
        workload = make_workload(models[model.name], models, given, distribution)
        sizes = choose_batch_sizes(batch_sizes, workload)
        if connection and load:
            send_one_request(connection, workload)
            try:
                for each in sweep(connection, load, workload, models, sizes, concurrencies):
                    measurements.append(each)
            except MachineError as error:
                failure = str(error)
    if folder:
        commands = export_files(folder, root, workload, models, sizes, concurrencies, url)
        if url and auth_headers():
            notes.append("The perf_analyzer command leaves out your headers, which are secret. Add each with -H.")

    best = _best(measurements)
    if best and best.bottleneck and best.bottleneck.part == "transport" and isinstance(load, ClientLoad):
        notes.append("Python threads made this load, and may be the limit. Install perf_analyzer to find out.")
    result = Benchmark(
        name=model.name,
        requests=workload.description,
        url=url,
        generator=load.name if load else None,
        shared_memory=shared_memory,
        passed=failure is None,
        failure=failure,
        measurements=tuple(measurements),
        bottleneck=best.bottleneck if best else None,
        page=None,
        exported=folder,
        next_commands=tuple(commands),
        notes=tuple(notes),
    )
    if page and measurements:
        with os_errors_as(MachineError, f"write {page}"):
            replace_text(page, render_page(f"{model.name} under load", result._repr_html_(), measurements))
        return result.model_copy(update={"page": page})
    return result


def _best(measurements: Sequence[Measurement]) -> Measurement | None:
    return max(measurements, key=lambda each: each.rows_per_second, default=None)

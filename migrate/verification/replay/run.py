"""Sends each request to the model, and compares its answers with the other side's."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import chain

import numpy as np

from migrate.common.arrays import Arrays, Tensors
from migrate.common.progress import progress
from migrate.errors import InputError, MigrateError
from migrate.repository.versions import Version, served_version
from migrate.runners.base import Runner, predict_in_batches
from migrate.runners.cpu import CpuRunner
from migrate.sources.base import SourceModel
from migrate.sources.kinds import reload_source
from migrate.sources.old_repository.adapter import read_adapter
from migrate.sources.old_repository.ensembles import Ensemble
from migrate.sources.old_repository.old_request import check_loaded
from migrate.sources.old_repository.raw_request import RawRequest
from migrate.tables.store import TableStore
from migrate.triton.client import Connection, TritonError
from migrate.verification.comparison import Comparison, tolerance_for
from migrate.verification.probe import Batch
from migrate.verification.replay.live import LiveModel
from migrate.verification.replay.recorded import RecordedReplies, ReplyReading
from migrate.verification.replay.report import Replay, Trait
from migrate.verification.replay.requests import Replayed, ReplayInput
from migrate.verification.replay.tally import RowErrors, Tally
from migrate.verification.replay.traits import TraitSearch
from migrate.verification.request_files import DataTable, DecimalMark
from migrate.verification.rounding import RoundingTotal
from migrate.verification.slot_audit import misplaced_keys
from migrate.verification.source_graph import unrounded_source
from migrate.verification.stored_reference import stored_reference

_ROWS_WORTH_AN_INDEX = 8192


@dataclass(frozen=True)
class ReplayPlan:
    """What the answers are compared with, and how many rows may differ."""

    expected: Arrays | DataTable | None = None
    expected_columns: Sequence[str] | None = None
    against: str | None = None
    against_name: str | None = None
    max_differing: float = 0
    decimal_mark: DecimalMark | None = None

    def check(self, inputs: object) -> None:
        if self.expected is not None and inputs is None:
            raise InputError("--expected needs the --input that it was recorded from.")
        if self.expected is not None and self.against is not None:
            raise InputError("Give --expected or --against, not both.")
        if self.expected_columns and self.expected is None:
            raise InputError("--expected-columns needs --expected.")
        if self.against_name is not None and self.against is None:
            raise InputError("--against-name needs --against.")
        if not 0 <= self.max_differing < 1:
            raise InputError(
                f"--max-differing should be from 0 to under 1, such as 0.001 for 0.1%, not {self.max_differing}."
            )
        if self.is_asked_for and inputs is None:
            raise InputError("--against and --max-differing need the requests to replay, as --input.")

    @property
    def is_asked_for(self) -> bool:
        return self.expected is not None or self.against is not None or self.max_differing > 0


def replay(
    store: TableStore,
    runner: Runner,
    ensemble: Ensemble | None,
    url: str | None,
    given: ReplayInput,
    plan: ReplayPlan,
    tolerance: float | None,
    notes: list[str],
    *,
    allow_dynamic_dump: bool,
) -> tuple[Comparison, Replay]:
    version, manifest = store.version, store.version.manifest
    stream = given.read(version, ensemble, url, plan.against, notes)
    if (first := next(stream, None)) is None:
        raise InputError("--input has no rows, so there is nothing to compare.")
    tally, rounding = Tally(manifest, tolerance_for(version, runner, tolerance)), RoundingTotal(store, runner)
    sizes = set[int]()
    with ExitStack() as stack, progress("Replaying the requests") as advance:
        other: _OtherSide
        if plan.expected is not None:
            reading = ReplyReading(version, ensemble, plan.expected_columns, plan.decimal_mark)
            other, model = RecordedReplies(plan.expected, reading, given.archives, notes), unrounded_source(version)
        elif plan.against is not None:
            names = [plan.against_name] if plan.against_name else _names(version, first)
            second = stack.enter_context(closing(Connection(plan.against, flag="--against")))
            other = LiveModel(second, names, version)
            model = unrounded_source(version)
        else:
            model = _source_of(version, allow_dynamic_dump=allow_dynamic_dump)
            other = _SourceAnswers(model)
        reference = stack.enter_context(stored_reference(version, model)) if model else None
        is_single = given.only_one is not None and plan.against is None
        with _stopping_at(first):
            asked, answer = _own_side(stack, version, url, runner, first, other, notes, is_single=is_single)
        for request in chain([first], stream):
            if isinstance(runner, CpuRunner) and tally.rows <= _ROWS_WORTH_AN_INDEX < tally.rows + request.rows:
                runner.prepare_to_serve()
            with _stopping_at(request):
                found, theirs = answer(request), other.answer(request)
            batch = Batch.of(request.inputs, theirs, reference) if reference else Batch(request.inputs, theirs)
            rounding.add(batch)
            compared = RowErrors.between(found, batch.expected, request.rows, manifest)
            if isinstance(other, LiveModel) and batch.unrounded:  # That server's rows may be rounded too, or not.
                compared = compared.or_less(RowErrors.between(found, theirs, request.rows, manifest))
            tally.add(request, compared)
            sizes.add(min(request.rows, manifest.options.max_batch_size))
            advance(request.rows)
        other.finish()

    report, rounded = _report(store, runner, tally, plan.max_differing, notes), rounding.result()
    notes += misplaced_keys(manifest, first.inputs) if not report.passed else ()
    comparison = Comparison(
        runner=asked,
        against=reference.describe(other.description) if reference else other.description,
        batch_sizes=tuple(sorted(sizes)),
        tolerance=tally.tolerance,
        worst_error=tally.worst_error,
        rounding=rounded,
        passed=report.passed and not (rounded and rounded.lookups_wrong),
    )
    return comparison, report


@contextmanager
def _stopping_at(request: Replayed) -> Iterator[None]:
    try:
        yield
    except TritonError as error:
        raise type(error)(f"The replay stopped at {request}. {error}") from error


class _SourceAnswers:
    def __init__(self, model: SourceModel) -> None:
        self._reference, self.description = model.reference, model.reference.description

    def answer(self, request: Replayed) -> Tensors:
        return self._reference.predict(request.inputs)

    def finish(self) -> None:
        pass


_OtherSide = RecordedReplies | LiveModel | _SourceAnswers


def _source_of(version: Version, *, allow_dynamic_dump: bool) -> SourceModel:
    if model := reload_source(version, allow_dynamic_dump=allow_dynamic_dump):
        return model
    raise InputError(
        f"The source at {version.manifest.source.folder} is gone or has been overwritten, so --input needs "
        "--expected or --against."
    )


def _names(version: Version, first: Replayed) -> list[str]:
    """Those that a second server may know the model by. Only an ensemble checks the workflow."""
    if isinstance(first.client, RawRequest):
        return [first.client.name]
    if first.client:
        return [first.client.name, version.name]
    return [version.name, *([adapter.name] if (adapter := read_adapter(version)) else ())]


def _own_side(
    stack: ExitStack,
    version: Version,
    url: str | None,
    runner: Runner,
    first: Replayed,
    other: _OtherSide,
    notes: list[str],
    *,
    is_single: bool,
) -> tuple[str, Callable[[Replayed], Tensors]]:
    """A server is asked as its clients will ask it: by the ensemble's name or the old one, if they used that."""
    client = first.client
    name = client.name if client else version.name
    if not client and isinstance(other, LiveModel) and other.protocol == "old" and (adapter := read_adapter(version)):
        name = adapter.name
    if version != served_version(version.repository, version.name):
        name = version.name
    if url is not None:
        connection = stack.enter_context(closing(Connection(url)))
        if isinstance(other, LiveModel) and other.is_at(connection, name, first):
            raise InputError(f"--url and --against both reach {other.description}, which would always match itself.")
        # The first release checked one old request against the converted model, so it needed no more to be loaded.
        if is_single and client and not isinstance(client, RawRequest) and not connection.call("is_model_ready", name):
            notes.append(f"{name} isn't ready on that server, so old clients would fail. {version.name} was asked.")
        elif name != version.name:
            check_loaded(connection, version, name)
            live = LiveModel(connection, [name], version)
            return live.description, live.answer
    most = version.manifest.batch_rows
    return runner.description, lambda request: predict_in_batches(runner, request.inputs, most)


def _report(store: TableStore, runner: Runner, tally: Tally, max_differing: float, notes: list[str]) -> Replay:
    search, unknown = TraitSearch(store), np.zeros((len(tally.worst), 0), bool)
    traits: tuple[Trait, ...] = ()
    try:
        unknown, traits = search.unknown(tally.worst), search.traits(tally, runner)
    except MigrateError as error:  # The counts stand without it.
        notes.append(f"The search for what the differing rows have in common failed. {error}")
    return Replay(
        requests=tally.requests,
        differing_requests=tally.differing_requests,
        rows=tally.rows,
        differing_rows=tally.differing_rows,
        not_finite_rows=tally.not_finite_rows,
        max_differing=max_differing,
        percentiles=tally.percentiles(),
        worst_rows=tuple(tally.worst_rows(unknown)),
        in_common=traits,
        passed=not tally.not_finite_rows and tally.differing_rows / tally.rows <= max_differing,
    )

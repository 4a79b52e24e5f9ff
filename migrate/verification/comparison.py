"""Compares a runner's answers with the right ones, and finds the layer where they part."""

from collections.abc import Iterator
from math import inf

import numpy as np

from migrate.common.arrays import Array, Tensors, take_rows
from migrate.common.reports import Block, Report
from migrate.common.text import listing
from migrate.errors import CheckError, InputError
from migrate.repository.versions import PROBE_FILE, Version
from migrate.runners.base import Runner, predict_in_batches
from migrate.runners.cpu import CpuRunner
from migrate.sources.base import InnerTensor, Reference
from migrate.sources.kinds import reload_source
from migrate.tables.store import TableStore
from migrate.verification.probe import Batch, make_probe, read_probe
from migrate.verification.rounding import Rounding, rounding_of
from migrate.verification.saved_lookups import read_lookups
from migrate.verification.stored_reference import stored_reference

TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2}
_LAYER_SLACK = 10
"""Inner tensors get more room than outputs. They are checked because a saturated sigmoid hides any error."""
_TRACED_ROWS = 64


class Comparison(Report):
    runner: str
    against: str
    batch_sizes: tuple[int, ...]
    tolerance: float
    worst_error: float
    """Infinite (null in JSON) where an answer was NaN or had another shape."""
    first_divergent_layer: str | None = None
    rounding: Rounding | None = None
    passed: bool

    def blocks(self) -> Iterator[Block]:
        outputs_match = self.worst_error <= self.tolerance
        verdict = "match" if outputs_match and not self.first_divergent_layer else "DO NOT MATCH"
        if outputs_match and self.first_divergent_layer:
            verdict += " in an inner layer, though the outputs do"
        if self.passed and not outputs_match:
            verdict = "match, but for the rows that may differ"
        yield (
            f"The numbers {verdict}: worst error {self.worst_error:.1e}, tolerance {self.tolerance:.0e}.\n"
            f"Compared {self.runner} with {self.against}, at batch size {listing(self.batch_sizes)}."
        )
        if self.first_divergent_layer:
            yield f"The first to diverge is {self.first_divergent_layer}."
        yield from self.rounding.blocks() if self.rounding else ()

    def require(self, subject: object) -> None:
        if not self.passed:
            raise CheckError(f"{subject} failed its check and was not published.\n{self}", comparison=self)


def error_between(found: Array, expected: Array, unit: Array | float | None = None) -> float:
    """The largest difference, in `unit`s. By default that is the largest expected value, where that is above 1."""
    if found.shape != expected.shape or not (np.isfinite(found).all() and np.isfinite(expected).all()):
        return inf
    if unit is None:
        unit = float(np.abs(expected).max(initial=1)) if expected.dtype.kind == "f" else 1.0
    return float((np.abs(found.astype(np.float64) - expected) / unit).max(initial=0))


def tolerance_for(version: Version, runner: Runner, given: float | None) -> float:
    on_cpu, precision = (
        isinstance(runner, CpuRunner) or not version.target.has_engine,
        version.manifest.options.precision,
    )
    return TOLERANCES["fp32" if on_cpu and precision == "tf32" else precision] if given is None else given


def compare(
    version: Version,
    runner: Runner,
    batches: list[Batch],
    against: str,
    *,
    tolerance: float | None = None,
    layers: Reference | None = None,
) -> Comparison:
    """With `layers` and the CPU's runner, inner tensors are compared too."""
    manifest, options = version.manifest, version.manifest.options
    limit = tolerance_for(version, runner, tolerance)
    errors = []
    for batch in batches:
        answers = predict_in_batches(runner, batch.inputs, manifest.batch_rows)
        errors.append(max(error_between(answers[name], expected) for name, expected in batch.expected.items()))
    passed, layer = max(errors) <= limit, None

    if layers and isinstance(runner, CpuRunner):
        inputs = batches[0 if passed else np.argmax(errors)].inputs
        inputs = take_rows(inputs, 0, _TRACED_ROWS) if passed and manifest.batch_rows else inputs
        layer = _first_divergent_layer(
            runner, inputs, layers.inner_tensors(inputs), limit * (_LAYER_SLACK if passed else 1)
        )
    return Comparison(
        runner=runner.description,
        against=against,
        batch_sizes=tuple(sorted({min(manifest.rows_in(batch.inputs), options.max_batch_size) for batch in batches})),
        tolerance=limit,
        worst_error=max(errors),
        first_divergent_layer=layer,
        passed=passed and layer is None,
    )


def _first_divergent_layer(
    runner: CpuRunner, inputs: Tensors, expected: dict[str, InnerTensor], limit: float
) -> str | None:
    for name, found in runner.trace(inputs, list(expected)).items():
        place, values, unit = expected[name]
        if (error := error_between(found, values, unit)) > limit:
            return f"{place}, by {error:.1e}"
    return None


def with_rounding(comparison: Comparison, store: TableStore, runner: Runner, batches: list[Batch]) -> Comparison:
    rounding = rounding_of(store, runner, batches)
    passed = comparison.passed and not (rounding and rounding.lookups_wrong)
    return comparison.model_copy(update={"rounding": rounding, "passed": passed})


def compare_with_source(
    store: TableStore,
    runner: Runner,
    inputs: Tensors | None,
    tolerance: float | None,
    notes: list[str],
    *,
    allow_dynamic_dump: bool = False,
) -> Comparison:
    version = store.version
    if model := reload_source(version, allow_dynamic_dump=allow_dynamic_dump):
        with stored_reference(version, model) as reference:
            given = [Batch.of(inputs, model.reference.predict(inputs), reference)] if inputs else None
            batches = given or make_probe(model, reference)
            found = compare(version, runner, batches, reference.description, tolerance=tolerance, layers=reference)
        return with_rounding(found, store, runner, batches)
    record = version.manifest.source
    state = "is read from object storage only once" if record.is_in_storage else "is gone or has been overwritten"
    absent = f"The source at {record.folder} {state}"
    if inputs:
        raise InputError(f"{absent}, so --input needs --expected or --against.")
    notes.append(f"{absent}, so the answers that it gave at conversion stand in for it.")
    probe = read_probe(version.folder / PROBE_FILE)
    found = compare(version, runner, probe, "the source's saved answers", tolerance=tolerance)
    if isinstance(runner, CpuRunner) and (
        layer := _first_divergent_layer(runner, *read_lookups(version.folder), found.tolerance * _LAYER_SLACK)
    ):
        found = found.model_copy(update={"first_divergent_layer": layer, "passed": False})
    return with_rounding(found, store, runner, probe)

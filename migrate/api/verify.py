"""`verify`: whether a converted model gives the right answers."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from migrate.api.predict import Arrays, as_arrays
from migrate.common.arrays import Tensors, row_count
from migrate.common.files import StrPath
from migrate.common.reports import Block, Report, noted
from migrate.common.text import listing
from migrate.deploy.writer import source_checksums
from migrate.errors import CheckError, InputError
from migrate.repository.versions import GRAPH_FILE, PROBE_FILE, Version, open_version
from migrate.runners.base import Runner, conforming
from migrate.runners.devices import Device, open_runner
from migrate.sources.hugectr.checkpoint import Source, load_checkpoint
from migrate.sources.hugectr.model import TrainedModel
from migrate.sources.hugectr.reference import ReferenceRunner
from migrate.sources.old_repository.old_request import OldRequest, is_old_request
from migrate.tables.redis.files import changed_needed_files
from migrate.tables.redis.settings import is_reading_files, redis_tables
from migrate.verification.comparison import Comparison, compare
from migrate.verification.data_score import DataScore, DataSet, score
from migrate.verification.probe import Batch, make_probe, read_probe


class Verification(Report):
    name: str
    version: int
    passed: bool
    comparison: Comparison | None
    """None where files have changed so much that the model no longer runs."""
    changed_files: tuple[Path, ...]
    data: DataScore | None
    notes: tuple[str, ...]

    def blocks(self) -> Iterator[Block]:
        for part in filter(None, (self.comparison, self.data)):
            yield from part.blocks()
        if self.changed_files:
            yield f"Missing or changed since the conversion: {listing(self.changed_files)}."
        yield from noted(self.notes)
        yield f"{self.name} version {self.version} {'passed' if self.passed else 'FAILED'}."


def verify(
    repository: StrPath,
    *,
    name: str | None = None,
    model_version: int | None = None,
    device: Device = "cpu",
    url: str | None = None,
    inputs: Arrays | None = None,
    expected: Arrays | None = None,
    tolerance: float | None = None,
    data: StrPath | None = None,
    min_auc: float | None = None,
    label_columns: Sequence[str] | None = None,
    dense_columns: Sequence[str] | None = None,
    key_columns: Sequence[str] | None = None,
) -> Verification:
    """Check a model against its checkpoint's forward pass, or against `inputs` and `expected` from HugeCTR.

    `data` also scores labelled Parquet data. A mismatch raises nothing: read the result's `passed`.
    """
    version = open_version(repository, name, model_version)
    data_set = DataSet.of(data, min_auc, label_columns, dense_columns, key_columns)
    if expected is not None and inputs is None:
        raise InputError("--expected needs the --input that it was recorded from.")
    if tolerance is not None and not 0 <= tolerance < np.inf:
        raise InputError(f"--tolerance should be a number from 0 up, not {tolerance}.")
    arrays = None if inputs is None else as_arrays(inputs)
    request = OldRequest(arrays, version) if arrays is not None and is_old_request(arrays, version) else None
    given = request.inputs if request else None if arrays is None else conforming(arrays, version.manifest)
    recorded = None
    if given is not None and expected is not None:
        answers = as_arrays(expected)
        recorded = _recorded_batch(version, given, request.outputs_of(answers) if request else answers)

    changed, notes = changed_needed_files(version), list[str]()
    if version.manifest.options.redis and not is_reading_files() and (tables := redis_tables(version)):
        notes.append(f"Its tables are in the Redis Cluster at {listing(tables.settings.seeds)}.")
    comparison = scored = None
    try:
        with open_runner(version, device, url) as runner:
            if recorded:
                comparison = compare(version, runner, [recorded], "the recorded predictions", tolerance=tolerance)
            else:
                comparison = _against_checkpoint(version, runner, given, tolerance, notes)
            scored = score(version, runner, data_set) if data_set else None
    except (InputError, CheckError) as error:
        if not changed:
            raise
        notes.append(str(error))
    return Verification(
        name=version.name,
        version=version.number,
        passed=not changed and all(part.passed for part in (comparison, scored) if part),
        comparison=comparison,
        changed_files=tuple(changed),
        data=scored,
        notes=tuple(notes),
    )


def _recorded_batch(version: Version, inputs: Tensors, arrays: Mapping[str, ArrayLike]) -> Batch:
    answers, rows = {}, row_count(inputs)
    for spec in version.manifest.outputs:
        if spec.name not in arrays:
            raise InputError(f"--expected lacks the output {spec.name!r}. It has: {listing(map(repr, arrays))}.")
        array = np.asarray(arrays[spec.name])
        if array.dtype.kind != "f" or array.shape not in ((rows, spec.width), (rows * spec.width,)):
            found = f"{array.dtype} {list(array.shape)}"
            raise InputError(f"--expected has {spec.name!r} as {found}; expected floats [{rows}, {spec.width}].")
        answers[spec.name] = array.reshape(rows, spec.width)
    return Batch(inputs, answers)


def _against_checkpoint(
    version: Version,
    runner: Runner,
    inputs: Tensors | None,
    tolerance: float | None,
    notes: list[str],
) -> Comparison:
    options = version.manifest.options
    if model := _checkpoint_model(version):
        reference = ReferenceRunner(model, options)
        batches = [Batch(inputs, reference.predict(inputs))] if inputs else make_probe(model, options, reference)
        return compare(version, runner, batches, reference.description, tolerance=tolerance, layers=(model, reference))
    absent = f"The checkpoint at {version.manifest.source.folder} is gone or has been overwritten"
    if inputs:
        raise InputError(f"{absent}, so --input needs --expected.")
    notes.append(f"{absent}, so the answers that it gave at conversion stand in for it.")
    probe = read_probe(version.folder / PROBE_FILE)
    return compare(version, runner, probe, "the checkpoint's saved answers", tolerance=tolerance)


def _checkpoint_model(version: Version) -> TrainedModel | None:
    """None if the checkpoint is gone, or a later training run has written over it."""
    record = version.manifest.source
    source = Source.of(
        record.folder, None, record.sparse, graph=version.folder / GRAPH_FILE, dense=record.dense, ntp=record.ntp
    )
    if not all(Path(path).exists() for path in (record.folder, record.dense, *record.sparse, record.ntp) if path):
        return None
    if any(digest != record.checksums[role] for role, digest in source_checksums(source).items()):
        return None
    return load_checkpoint(source, version.manifest.options).model

"""`verify`: whether a converted model gives the right answers."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from migrate.api.predict import as_arrays
from migrate.common.arrays import Arrays
from migrate.common.files import StrPath
from migrate.common.paths import check_local
from migrate.common.reports import Block, Report, noted
from migrate.common.text import listing
from migrate.errors import CheckError, InputError
from migrate.repository.versions import open_version
from migrate.runners.base import conforming
from migrate.runners.devices import Device, open_runner
from migrate.sources.old_repository.old_request import OldRequest, is_old_request
from migrate.tables.store import changed_files, store_to_read
from migrate.verification.comparison import Comparison, compare_with_recorded, compare_with_source
from migrate.verification.data_score import DataScore, DataSet, score
from migrate.verification.probe import recorded_batch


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
        verdict = "FAILED" if not self.passed else self.data.conclusion() if self.data else "passed"
        yield f"{self.name} version {self.version} {verdict}."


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
    allow_dynamic_dump: bool = False,
    data: StrPath | None = None,
    min_auc: float | None = None,
    label_columns: Sequence[str] | None = None,
    dense_columns: Sequence[str] | None = None,
    key_columns: Sequence[str] | None = None,
) -> Verification:
    """Check a model against its checkpoint's forward pass, or against `inputs` and `expected` from HugeCTR.

    `data` also scores labelled Parquet data. A mismatch raises nothing: read the result's `passed`.
    """
    check_local(inputs, expected)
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
        recorded = recorded_batch(version, given, request.outputs_of(answers) if request else answers)

    changed, notes = changed_files(version), list[str]()
    comparison = scored = None
    try:
        if (store := store_to_read(version)).addresses:
            notes.append(f"Its tables are in the Redis Cluster at {listing(store.addresses)}.")
        store.allows_changes = bool(changed)
        with open_runner(version, device, url, allow_changes=bool(changed)) as runner:
            if recorded:
                comparison = compare_with_recorded(store, runner, recorded, tolerance)
            else:
                comparison = compare_with_source(
                    store, runner, given, tolerance, notes, allow_dynamic_dump=allow_dynamic_dump
                )
            scored = score(store, runner, data_set) if data_set else None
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

"""`predict`: a converted model's answers."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike
from pydantic import Field

from migrate.common.arrays import Arrays, NpzFile, Tensors, write_npz
from migrate.common.files import StrPath, absolute
from migrate.common.paths import check_local, check_output_file
from migrate.common.reports import Block, Grid, Report, noted
from migrate.common.text import counted
from migrate.errors import InputError
from migrate.runners.base import conforming, finite, predict_in_batches
from migrate.runners.cpu import CpuRunner
from migrate.runners.devices import Device, open_runner
from migrate.sources.old_repository.ensembles import open_model
from migrate.verification.ensemble_check import translated
from migrate.verification.slot_audit import misplaced_keys

_MANY_BATCHES = 8


class Prediction(Report):
    name: str
    version: int
    runner: str
    rows: int
    output: Path | None
    notes: tuple[str, ...]
    outputs: dict[str, Any] = Field(exclude=True)
    """An array for each output, of its type and shape. The old protocol's one output is flat."""

    def blocks(self) -> Iterator[Block]:
        saved = f", saved in {self.output}" if self.output else ""
        yield f"{counted(self.rows, 'prediction')} from {self.name} version {self.version} ({self.runner}){saved}."
        yield Grid(
            ("output", "shape", "least", "mean", "most"),
            [
                (name, list(array.shape), *(f"{value:.4g}" for value in (array.min(), array.mean(), array.max())))
                for name, array in self.outputs.items()
            ],
        )
        yield from noted(self.notes)


def as_arrays(arrays: Arrays) -> Mapping[str, ArrayLike]:
    return arrays if isinstance(arrays, Mapping) else NpzFile(absolute(arrays))


def predict(
    repository: StrPath,
    inputs: Arrays,
    output: StrPath | None = None,
    *,
    name: str | None = None,
    model_version: int | None = None,
    device: Device = "cpu",
    url: str | None = None,
) -> Prediction:
    """Run the version being served: its ONNX on the CPU, its engine with `device="gpu"`, or a Triton at `url`.

    A model from an old repository also takes DES, CATCOLUMN and ROWINDEX, and then answers in the old protocol.
    The `name` of its NVTabular ensemble takes raw columns.
    """
    target = None if output is None else _writable(absolute(output), inputs)
    (version, ensemble), arrays = open_model(repository, name, model_version), as_arrays(inputs)
    request = translated(arrays, version, ensemble, url)
    tensors = request.inputs if request else conforming(arrays, version.manifest)
    with open_runner(version, device, url) as runner:
        if (
            isinstance(runner, CpuRunner)
            and version.manifest.rows_in(tensors) > _MANY_BATCHES * version.manifest.options.max_batch_size
        ):
            runner.prepare_to_serve()
        outputs: Tensors
        if request and url is not None:
            outputs = request.send(url, model_version)
        else:
            outputs = predict_in_batches(runner, tensors, version.manifest.batch_rows)
            outputs = request.reply(outputs) if request else outputs
    finite(outputs, version.manifest)
    if target:
        write_npz(target, outputs)
    return Prediction(
        name=request.name if request else version.name,
        version=version.number,
        runner=runner.description,
        rows=version.manifest.rows_in(tensors),
        output=target,
        notes=(*version.manifest.problems, *misplaced_keys(version.manifest, tensors)),
        outputs=outputs,
    )


def _writable(target: Path, inputs: Arrays) -> Path:
    check_local(inputs)
    check_output_file(target, "--output", "NumPy's .npz", (".npz", ".zip"))
    if target.exists() and not isinstance(inputs, Mapping) and target.samefile(absolute(inputs)):
        raise InputError(f"--output {target} would overwrite the inputs.")
    return target

"""Commands that ask a converted model for answers."""

from pathlib import Path
from typing import Annotated

import migrate
from migrate.cli import arguments as arg
from migrate.cli.arguments import option
from migrate.cli.output import run


def predict(
    repository: arg.Repository,
    inputs: Annotated[Path, option("--input", metavar="IN.npz", help="One array for each of the model's inputs.")],
    output: Annotated[
        Path, option("--output", "-o", metavar="OUT.npz", help="Where to save one array for each output.")
    ],
    name: arg.Name = None,
    model_version: arg.ModelVersion = None,
    device: arg.Device = "cpu",
    url: arg.Url = None,
    as_json: arg.Json = False,
) -> None:
    """Run a converted model."""
    run(migrate.predict, locals())


def verify(
    repository: arg.Repository,
    name: arg.Name = None,
    model_version: arg.ModelVersion = None,
    device: arg.Device = "cpu",
    url: arg.Url = None,
    inputs: Annotated[Path | None, option("--input", metavar="IN.npz", help="Default: sampled requests.")] = None,
    expected: Annotated[
        Path | None, option(metavar="OUT.npz", help="HugeCTR's predictions for --input. Default: the checkpoint's.")
    ] = None,
    tolerance: Annotated[float | None, option(metavar="ERROR", help="Default: 1e-4, or 1e-2 for fp16.")] = None,
    data: arg.Data = None,
    min_auc: arg.MinAuc = None,
    label_columns: arg.LabelColumns = None,
    dense_columns: arg.DenseColumns = None,
    key_columns: arg.KeyColumns = None,
    as_json: arg.Json = False,
) -> None:
    """Check a model's answers, and score it on labelled data."""
    run(migrate.verify, locals())

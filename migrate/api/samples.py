"""`samples`: the small models that the manual's commands run on."""

from collections.abc import Iterator
from pathlib import Path

from migrate.common.files import StrPath, absolute
from migrate.common.paths import check_output_folder
from migrate.common.reports import Block, Report
from migrate.common.sample_models import copy_sample_models


class Samples(Report):
    output: Path

    def blocks(self) -> Iterator[Block]:
        yield f"Copied the sample models to {self.output}. Each has a README.md that describes its files."


def samples(output: StrPath) -> Samples:
    """Copy the sample checkpoint, old repositories and ONNX model into the new folder `output`."""
    folder = absolute(output)
    check_output_folder(folder, "--output")
    copy_sample_models(folder)
    return Samples(output=folder)

"""Follows what a script saves, and when, to see what its embedding_dump calls would do to that."""

import os
from pathlib import Path

from .releases import evidence, span
from .report import report

_MOST_FILES = 1000


class Saves:
    def __init__(self) -> None:
        self._files: dict[Path, str] = {}
        self._steps = 0
        self._saved_at: int | None = None
        self._dumped_at: int | None = None
        self._deletes: list[str] | None = None

    def facts(self) -> dict[str, object]:
        apart = None not in (self._saved_at, self._dumped_at) and self._saved_at != self._dumped_at
        return {"dump_deletes": self._deletes, "trains_between_snapshot_and_dump": apart}

    def holds(self, path: object, what: str) -> None:
        if isinstance(path, str) and len(self._files) < _MOST_FILES:
            self._files.setdefault(_real(path), what)

    def train(self) -> None:
        self._steps += 1

    def fit(self, prefix: str, interval: int, iterations: int | None) -> bool:
        """Whether it takes a snapshot. `iterations` is None for training by epochs, where the data decides."""
        self.train()
        # Up to 23.08 snapshot N is taken after N + 1 iterations, and from 23.09 after N.
        lags = [lag for lag, releases in ((1, span(until="23.08")), (0, span("23.09"))) if evidence.allows(releases)]
        if interval <= 0 or (iterations is not None and iterations < interval + min(lags)):
            return False
        self.snapshot(prefix)
        if iterations is not None and all((iterations - lag) % interval for lag in lags):
            self.train()
        return True

    def snapshot(self, prefix: str) -> None:
        self._saved_at = self._steps
        self.holds(f"{prefix}_dense", "the snapshots with the dense weights")

    def dump(self, path: str) -> None:
        self._dumped_at, folder = self._steps, _real(path)
        lost = dict.fromkeys(what for file, what in self._files.items() if file.is_relative_to(folder))
        if lost and not self._deletes:
            self._deletes = [report.place(), path, *lost]
            report.write()


def _real(path: str) -> Path:
    return Path(os.path.realpath(report.original_path(str(Path(path).absolute()))))

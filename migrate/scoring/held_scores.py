"""Scores that stay in memory for a Python caller."""

from dataclasses import dataclass, field
from typing import Any

from migrate.common.arrays import Tensors, join_rows
from migrate.errors import InputError
from migrate.scoring.scorer import ScoredBatch


@dataclass
class HeldScores:
    batches: list[ScoredBatch] = field(default_factory=list)

    def add(self, batch: ScoredBatch) -> ScoredBatch:
        self.batches.append(batch)
        return batch

    def outputs(self) -> Tensors:
        return join_rows([batch.outputs for batch in self.batches]) if self.batches else {}

    def table(self) -> Any:
        from migrate.scoring.score_tables import joined_table

        if not self.batches:
            raise InputError("These scores were streamed into the output file, and aren't in memory. Read that file.")
        return joined_table(self.batches)

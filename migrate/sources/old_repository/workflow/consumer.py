"""The old model that a workflow step feeds."""

from dataclasses import dataclass
from itertools import count

from migrate.sources.hugectr.checkpoint import Checkpoint
from migrate.sources.old_repository.standalone.old_protocol import Layout


@dataclass(frozen=True)
class Consumer:
    layout: Layout
    checkpoint: Checkpoint
    slot_sizes: tuple[int, ...] | None
    """As given by the user."""

    @property
    def slot_count(self) -> int:
        return self.checkpoint.model.inputs.slot_count

    @property
    def slot_columns(self) -> list[int]:
        """The column for each of the protocol's slots. Columns follow the graph's inputs, as the reader's did."""
        columns = count()
        own = {each.name: [next(columns) for _ in each.nnz_per_slot] for each in self.checkpoint.model.inputs.sparse}
        return [column for table in self.layout.tables for column in own[table.name]]

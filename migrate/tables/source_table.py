"""Lookups in a table as its source has it, in any layout."""

import numpy as np

from migrate.common.arrays import Array
from migrate.tables.key_index import KeyIndex, index_keys
from migrate.tables.scan import SCANS_WORTH_AN_INDEX, ScanningLookup
from migrate.tables.table import Table


class SourceTable(ScanningLookup):
    """It turns to an index once it has scanned often, as it will for a data set."""

    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self._indexed: tuple[KeyIndex, Array] | None = None

    def find(self, keys: Array) -> Array:
        if self._indexed is None and self.scans == SCANS_WORTH_AN_INDEX:
            stored, rows = map(np.concatenate, zip(*(block[:2] for block in self._table.key_blocks()), strict=True))
            self._indexed = (index_keys(stored), rows) if len(stored) else None
        if self._indexed is None:
            return super().find(keys)
        index, rows = self._indexed
        places = index.find(keys)
        return np.where(places < 0, -1, rows[places])

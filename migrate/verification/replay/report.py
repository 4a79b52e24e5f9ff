"""What a replay found."""

from collections.abc import Iterator
from typing import Literal

from migrate.common.reports import Block, Grid, Report
from migrate.common.schema import Schema
from migrate.common.text import counted, listing


class DifferingRow(Schema):
    source: str
    """The file that has it."""
    row: int
    """Within that, from 0."""
    error: float
    output: str
    found: float
    expected: float
    """These two are the values that lie furthest apart. NaN and infinity are null in JSON."""
    unknown_slots: tuple[int, ...] = ()
    """Those in which the row has a key that the table lacks."""


class Trait(Schema):
    """Something that differing rows have in common, and that other rows have too seldom for it to be chance."""

    kind: Literal["cache_miss", "unknown_key", "empty_slot", "key"]
    text: str
    slot: int | None = None
    key: int | None = None
    differing: float
    matching: float | None
    """The shares of the differing and of the matching rows that have it, from a sample of each."""


class Replay(Report):
    requests: int
    differing_requests: int
    rows: int
    differing_rows: int
    not_finite_rows: int
    """Those of the differing rows that have NaN or infinity on either side. No share allows for them."""
    max_differing: float
    percentiles: dict[str, float]
    """Of all rows' errors, rounded up by 1.2% at most."""
    worst_rows: tuple[DifferingRow, ...]
    in_common: tuple[Trait, ...]
    passed: bool

    def blocks(self) -> Iterator[Block]:
        yield f"Replayed {counted(self.rows, 'row')} in {counted(self.requests, 'request')}. {self._verdict()}"
        if self.not_finite_rows:
            yield f"NaN or infinity is in {counted(self.not_finite_rows, 'row')}, which no share allows for."
        yield Grid(("percentile", *self.percentiles), [("error", *(f"{e:.1e}" for e in self.percentiles.values()))])
        if not self.differing_rows:
            return
        yield Grid(
            ("worst rows", "row", "output", "answer", "expected", "error", "slots with unknown keys"),
            [
                (
                    *(each.source, each.row, each.output, f"{each.found:.6g}", f"{each.expected:.6g}"),
                    *(f"{each.error:.1e}", listing(each.unknown_slots) or "-"),
                )
                for each in self.worst_rows
            ],
        )
        if self.in_common:
            yield Grid(
                ("in common", "differing rows", "matching rows"),
                [
                    (each.text, f"{each.differing:.0%}", "-" if each.matching is None else f"{each.matching:.0%}")
                    for each in self.in_common
                ],
            )
        if 2 * self.differing_rows > self.rows:
            yield (
                "Most rows differ. Check that the replies belong to these requests, in this order, and to this "
                "snapshot, and then --slot-sizes, --dense-log1p and --tolerance."
            )
        elif not self.in_common:
            yield "No key or slot was found that sets the differing rows apart from the others."

    def _verdict(self) -> str:
        if not self.differing_rows:
            return "No row differs."
        count, share = self.differing_rows, 100 * self.differing_rows / self.rows
        found = f"{count:,} differ{'s' * (count == 1)} ({share:.3g}%), in {counted(self.differing_requests, 'request')}"
        if not self.max_differing:
            return f"{found}. None may, without --max-differing."
        relation = "within" if count / self.rows <= self.max_differing else "MORE THAN"
        return f"{found}, which is {relation} the {100 * self.max_differing:g}% that may."

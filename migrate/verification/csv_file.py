"""One CSV file's columns. Every cell is read as text, and becomes a number only where the model wants one."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from migrate.common.text import counted, listing, without_marks
from migrate.errors import InputError, os_errors_as
from migrate.verification.column_file import ArrowColumns, Cells, ColumnFile
from migrate.verification.csv_cells import BadCell, could_group_thousands, parse_cells
from migrate.verification.request_files import COMPRESSIONS, DecimalMark

_BLOCK = 1 << 20
_LONGEST_ROW = 16 << 20
_DELIMITERS = ",;\t|"
_QUOTING = 'A cell that holds a quote should be in quotes, with its own doubled: "5"" disk".'


class CsvFile(ColumnFile):
    path: Path

    def __init__(self, path: Path, decimal_mark: DecimalMark | None = None) -> None:
        self.path, self._mark = path, decimal_mark
        with self._text() as text:
            header = self._header(text)
        if "\0" in header:
            raise InputError(f"{path} is not UTF-8 text. It may be UTF-16. Save it as CSV in UTF-8.")
        self._delimiter = max(_DELIMITERS, key=re.sub('"[^"]*"', "", header).count)
        try:
            names = next(csv.reader([header], delimiter=self._delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"{path} should start with a line of column names: {error}.") from None
        self.names = [without_marks(name).strip() for name in names]
        self._doubts: dict[str, Counter[str]] = {}

    def require(self, columns: Sequence[str], advice: str = "") -> None:
        super().require(columns, f"A CSV file's first line should name its columns. {advice}")

    def batches(self, columns: Sequence[str], rows: int) -> Iterator[ArrowColumns]:
        self._doubts.clear()
        places, waiting = [self.names.index(name) for name in columns], []
        for block in self._blocks():
            waiting.append(block.select(places))
            while sum(map(len, waiting)) >= rows:
                joined = pa.concat_tables(waiting)
                yield self._strings(joined.slice(0, rows), columns)
                waiting = [joined.slice(rows)]
        if sum(map(len, waiting)):
            yield self._strings(pa.concat_tables(waiting), columns)

    def typed(self, batch: ArrowColumns, wanted: Mapping[str, Cells], start: int) -> ArrowColumns:
        typed = {}
        for name, cells in wanted.items():
            try:
                typed[name] = parse_cells(batch[name], cells, self._mark or "point")
                if cells.kind == "text":
                    self._look_at_text(name, batch[name])
            except BadCell as bad:
                cell = batch[name][bad.row].as_py()
                found = f"has {cell[:60]!r}" if cell else "is empty"
                raise InputError(
                    f"{self}, column {name!r}, row {start + bad.row + 1:,} after the header, {found}. {bad.reason}"
                ) from None
            self._count("taken as missing, for being empty or a word such as NaN", name, typed[name].null_count)
        if self._mark is None and self._delimiter == ";":
            self._settle_mark({name: batch[name] for name, cells in wanted.items() if cells.kind == "numbers"})
        return typed

    def notes(self) -> list[str]:
        return [
            f"In {self}, cells were {what}: {listing(f'{count:,} of {name}' for name, count in counts.items())}."
            for what, counts in self._doubts.items()
        ]

    def _look_at_text(self, name: str, column: Any) -> None:
        """To a vocabulary, " a" is not "a", and no error would follow."""
        padded = pc.not_equal(column, pc.utf8_trim_whitespace(column))
        if padded.true_count:
            raise BadCell.first(padded, "Remove the spaces around it. If training's value had them too, give Parquet.")
        self._count('taken as the empty string, for being ""', name, pc.equal(column, "").true_count)

    def _count(self, what: str, name: str, count: int) -> None:
        if count:
            self._doubts.setdefault(what, Counter())[name] += count

    def _settle_mark(self, numbers: ArrowColumns) -> None:
        """Semicolons come from places where 1.234 is over a thousand."""
        dotted = {name: column.filter(pc.match_substring(column, ".")) for name, column in numbers.items()}
        dotted = {name: column for name, column in dotted.items() if len(column)}
        if dotted and all(map(could_group_thousands, dotted.values())):
            name, column = next(iter(dotted.items()))
            raise InputError(
                f"{self}, column {name!r}, has {column[0].as_py()!r}. In a file with semicolons, the point may group "
                "thousands. If it does, write the numbers without it. If not, give --decimal-mark point."
            )
        self._mark = "point" if dotted else None

    def _strings(self, table: Any, columns: Sequence[str]) -> ArrowColumns:
        strings = {}
        for name, column in zip(columns, table.columns, strict=True):
            try:
                strings[name] = column.combine_chunks().cast(pa.string())
            except pa.ArrowInvalid:
                raise InputError(f"{self}, column {name!r}, is not UTF-8. Save the file as CSV in UTF-8.") from None
        return strings

    def _blocks(self) -> Iterator[Any]:
        """Arrow's own streaming reader reads far ahead on other threads, and takes a quote that is never closed."""
        places = [str(place) for place in range(len(self.names))]
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self._delimiter, newlines_in_values=True, ignore_empty_lines=len(places) > 1
        )
        converting = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(places, pa.binary()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        with self._text() as text:
            self._header(text)
            while lines := self._whole_rows(text.read(_BLOCK) + text.readline(), text):
                data = lines.encode(errors="surrogateescape")
                reading = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=places)
                try:
                    block = pyarrow.csv.read_csv(pa.BufferReader(data), reading, parsing, converting)
                except pa.ArrowInvalid as error:
                    cause = re.sub(r"CSV parse error: (Row #\d+: )?", "", str(error))
                    raise InputError(
                        f"{self} has a line that doesn't fit its header. {cause}\nA cell that holds "
                        f"{self._delimiter!r} should be in quotes."
                    ) from None
                if '"' in lines:
                    self._check_no_rows_in_cells(block)
                self._check_no_empty_rows(block)
                yield block

    def _check_no_empty_rows(self, block: Any) -> None:
        """Spreadsheets leave them, and a workflow would score them as samples whose values are all missing."""
        if len(self.names) > 1 and all(column.null_count for column in block.columns):
            empty = reduce(pc.and_, (column.is_null() for column in block.columns))
            if pc.any(empty).as_py():
                line = self._delimiter * (len(self.names) - 1)
                raise InputError(f"{self} has a row of only empty cells, {line[:20]!r}. Remove such rows.")

    def _check_no_rows_in_cells(self, block: Any) -> None:
        """Two stray quotes make one cell of all the rows between them."""
        for name, column in zip(self.names, block.columns, strict=True):
            data = np.frombuffer(column.chunk(0).buffers()[2] or b"", np.uint8) if len(column) else np.empty(0)
            if ((data == ord("\n")) | (data == ord("\r"))).any():
                cells = column.filter(pc.match_substring_regex(column, "[\r\n]"))
                if pc.max(pc.count_substring(cells, self._delimiter)).as_py() >= max(len(self.names) - 1, 1):
                    raise InputError(
                        f"{self}, column {name!r}, has a quoted cell that seems to hold whole rows, of "
                        f"{counted(len(self.names), 'column')}. {_QUOTING} If the cell is right, give Parquet."
                    )

    def _header(self, text: IO[str]) -> str:
        while (line := text.readline(_LONGEST_ROW)).isspace():
            pass
        if not line:
            raise InputError(f"{self} is empty. A CSV file's first line should name its columns.")
        return line if "\0" in line else self._whole_rows(line, text)

    def _whole_rows(self, lines: str, text: IO[str]) -> str:
        """With as many more lines as it takes to close a quoted cell."""
        more, quotes, length = [], lines.count('"'), 0
        while quotes % 2:
            more.append(line := text.readline(_LONGEST_ROW))
            quotes, length = quotes + line.count('"'), length + len(line)
            if not line or length > _LONGEST_ROW:
                odd = [each for each in lines.splitlines() if each.count('"') % 2][-1]
                raise InputError(f"{self} has a quote that isn't closed, in the line {odd[:80]!r}. {_QUOTING}")
        return "".join([lines, *more])

    @contextmanager
    def _text(self) -> Iterator[IO[str]]:
        """Bytes that aren't UTF-8 pass, since they may be in a column that nobody wants."""
        with os_errors_as(InputError, f"read {self}"), self.path.open("rb") as file:
            codec = COMPRESSIONS.get(self.path.suffix.lower())
            stream = pa.CompressedInputStream(file, codec) if codec else file
            with io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape", newline="") as text:
                yield text

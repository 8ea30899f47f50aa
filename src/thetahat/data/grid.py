"""The cells under a file's header, and the table over them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from thetahat.arrays import Floats, Integers, Mask
from thetahat.data.file import File
from thetahat.data.numerals import Strings, decimal_marks
from thetahat.data.table import Table
from thetahat.data.text import Text, point_only

_EVIDENCE = 2000  # rows of the other columns searched for a decimal mark


@dataclass(frozen=True)
class Grid:
    """Columns of text, and which of their rows are data."""

    file: File
    source: str  # as in "line 3 of {source}"
    unit: str  # "line" or "row"
    columns: Sequence[Strings]
    lines: Integers  # the number that the user sees, for each row of `columns`
    rows: Integers
    sep: str | None = None
    typed: Sequence[Floats | None] | None = None  # a workbook's stored numbers

    def cells(self, column: int) -> Strings:
        cells = self.columns[column]
        return pc.utf8_trim_whitespace(cells if len(cells) == len(self.rows) else cells.take(self.rows))

    def row(self, row: int) -> list[str]:
        return [column[int(self.rows[row])].as_py().strip() for column in self.columns]

    def place(self, row: int) -> str:
        return f"{self.unit} {self.lines[self.rows[row]]} of {self.source}"

    def keep(self, rows: Mask | slice) -> "Grid":
        return replace(self, rows=self.rows[rows])

    def equal_to(self, cells: Sequence[str]) -> Mask:
        """Which rows hold exactly these cells. Each column is read only where the ones before it matched."""
        found = np.arange(len(self.rows))
        for column, cell in zip(self.columns, cells, strict=False):
            part = column if len(found) == len(column) else column.take(self.rows[found])
            found = found[np.asarray(pc.equal(pc.utf8_trim_whitespace(part), cell), dtype=bool)]
            if not len(found):
                break
        mask = np.zeros(len(self.rows), dtype=bool)
        mask[found] = True
        return mask

    def text(self, column: int) -> Text:
        typed = self.typed[column] if self.typed else None
        return Text(
            self.cells(column),
            from_file=True,
            decimal=self.file.decimal or ("." if self.sep == "," and not self._has_commas else None),
            tiebreak=self._decimal_mark,
            typed=None if typed is None else typed[self.rows],
        )

    def _decimal_mark(self, mark: str) -> str | None:
        """The decimal mark behind cells such as 1,234: as the other columns prove, else as the separator suggests."""
        if self.sep == "," and mark == "." and "," in self._proved_marks:
            return None  # A quoted "1,2" may be a list of answers, which is too weak a reason to read 1.234 as 1234.
        if self._proved_marks:
            return next(iter(self._proved_marks)) if len(self._proved_marks) == 1 else None
        if self.sep == ";":
            return "," if mark == "," else None
        return "." if self.sep == "," else point_only(mark)

    @cached_property
    def _has_commas(self) -> bool:
        return any(b"," in bytes(column.buffers()[2] or b"") for column in self.columns)

    @cached_property
    def _proved_marks(self) -> set[str]:
        sample = self.keep(slice(None, None, len(self.rows) // _EVIDENCE + 1))
        marks: set[str] = set()
        for column in range(len(self.columns)):
            # A workbook's stored numbers say nothing of how its text is written.
            typed = self.typed[column] if self.typed else None
            written = sample if typed is None else sample.keep(np.isnan(typed[sample.rows]))
            marks |= decimal_marks(written.cells(column))
        return marks


class GridTable(Table):
    """A delimited file or a sheet."""

    from_file = True

    def __init__(self, names: Sequence[str], grid: Grid, notes: Sequence[str]) -> None:
        super().__init__(names)
        self._grid = grid
        self.notes = tuple(notes)

    def __len__(self) -> int:
        return len(self._grid.rows)

    def place(self, row: int) -> str:
        return self._grid.place(row)

    def _load(self, position: int) -> Text:
        return self._grid.text(position)

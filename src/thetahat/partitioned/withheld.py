"""Rows that can be counted, and not read."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from thetahat.data import Table
from thetahat.data.table import Stored
from thetahat.errors import NeedsRowsError
from thetahat.objective import Rows
from thetahat.partitioned.reading import Reading
from thetahat.partitioned.source import Source


def refuse(source: Source, subject: str = "For this") -> NoReturn:
    raise NeedsRowsError(
        f"{subject}, the rows themselves are needed, but this data is seen only through sums over its partitions. "
        f"{source.mend}"
    )


@dataclass(frozen=True)
class Counts:
    size: int
    total_weight: float
    censored: Mapping[str, int]

    @staticmethod
    def of(rows: Rows) -> "Counts":
        return Counts(rows.size, rows.total_weight, rows.censored)


class WithheldRows(Rows):
    source: Source

    def __init__(self, source: Source, counts: Counts) -> None:
        vars(self).update(vars(counts), source=source)

    def __repr__(self) -> str:
        return f"WithheldRows({self.size})"

    def _refuse(self) -> Any:
        refuse(self.source)

    columns = matrices = weights = property(_refuse)


class WithheldTable(Table):
    """The usable rows of all partitions, which can still be told apart by place."""

    def __init__(self, source: Source, reading: Reading, sizes: Mapping[int, int]) -> None:
        super().__init__(reading.header)
        self.from_file, self._source, self._reading, self._sizes = reading.from_file, source, reading, sizes

    def __len__(self) -> int:
        return sum(self._sizes.values())

    def require_unchanged(self) -> None:
        self._source.watch()

    def _load(self, position: int) -> Stored:
        refuse(self._source)

    def place(self, row: int) -> str:
        for index, size in self._sizes.items():
            if row < size:
                return next(filter(None, self._source.map(partial(_place, self._reading, index, row))))
            row -= size
        raise IndexError(row)


def _place(reading: Reading, wanted: int, row: int, index: int, partition: Table) -> str:
    return reading.usable(partition).table.place(row) if index == wanted else ""

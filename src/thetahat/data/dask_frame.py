"""Dask data frames, whose rows stay where they are."""

from typing import Any

from thetahat.data.table import Stored, Table
from thetahat.errors import NeedsRowsError


class DaskTable(Table):
    """A Dask data frame. A fit sends work to its partitions; nothing brings them here."""

    MEND = "Call .compute() on the Dask frame, or on a sample of it, and pass the result."

    def __init__(self, frame: Any) -> None:
        super().__init__(frame.columns)
        self.frame = frame

    def __len__(self) -> int:
        raise self._refusal()

    def _load(self, position: int) -> Stored:
        raise self._refusal()

    def _refusal(self) -> NeedsRowsError:
        return NeedsRowsError(f"This needs the rows in memory, and only a fit works through partitions. {self.MEND}")

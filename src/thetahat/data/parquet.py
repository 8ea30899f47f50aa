"""Parquet files, read one column at a time."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from thetahat.data.convert import from_arrow
from thetahat.data.memory import ArrayTable
from thetahat.data.table import Stored, Table
from thetahat.errors import DataError


class ParquetTable(Table):
    """Files with the same columns, one after another. Folders named like `year=2020` under `root` add a column."""

    from_file = True

    def __init__(self, paths: Sequence[Path], root: Path) -> None:
        self._labels = [path.relative_to(root).as_posix() for path in paths]
        self._source = paths[0].name if len(paths) == 1 else f"the Parquet files in {root}"
        files = [path.absolute().as_posix() for path in paths]
        options = {"format": "parquet", "partitioning": "hive", "partition_base_dir": root.absolute().as_posix()}
        try:
            found = ds.dataset(files, **options)
            parts = list(found.get_fragments())
            # Arrow would go by the first file alone, and miss a column that is whole there and fractional later.
            schemas = [found.schema, *(part.physical_schema for part in parts)]
            self.dataset = ds.dataset(files, pa.unify_schemas(schemas, promote_options="permissive"), **options)
            self._ends = np.cumsum([part.metadata.num_rows for part in parts])
        except (pa.ArrowException, OSError) as error:
            raise self._unreadable(error) from None
        super().__init__(self.dataset.schema.names)

    def __len__(self) -> int:
        return int(self._ends[-1])

    def place(self, row: int) -> str:
        part = int(np.searchsorted(self._ends, row, side="right"))
        return f"row {row - (self._ends[part - 1] if part else 0) + 1} of {self._labels[part]}"

    def _load(self, position: int) -> Stored:
        name = self.names[position]
        try:
            values = self.dataset.to_table(columns={name: ds.field(name)}).column(0)
        except (pa.ArrowException, OSError) as error:
            raise self._unreadable(error) from None
        # A dictionary that pandas wrote is in its Categorical's order; any other follows the order of the rows.
        return from_arrow(values, declared_order=self.dataset.schema.pandas_metadata is not None)

    def _unreadable(self, error: Exception) -> DataError:
        return DataError(f"Cannot read {self._source} as one Parquet table: {error}")


def parquet_in_memory(content: bytes, name: str) -> Table:
    """Parquet that came through a pipe or out of an archive."""
    try:
        columns = pq.read_table(pa.BufferReader(content))
    except pa.ArrowException as error:
        raise DataError(f"Cannot read {name} as Parquet: {error}") from None
    table = ArrayTable(columns.column_names, columns.columns)
    table.from_file = True
    return table

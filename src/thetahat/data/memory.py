"""Tables over data that is already in memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from thetahat.arrays import Numbers
from thetahat.data.columns import Factor
from thetahat.data.convert import from_arrow, from_numpy, from_pandas, from_sequence
from thetahat.data.dask_frame import DaskTable
from thetahat.data.table import Stored, Table
from thetahat.errors import DataError

_RUN = 128  # columns
COPIED_CELLS = 100_000


class PandasTable(Table):
    """A pandas frame, read directly: on a small fit, narwhals' cost for each column would show."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._labels = frame.columns.tolist()
        super().__init__(self._labels)
        self._frame = frame.copy(deep=False)  # pandas then copies a column before the user's edit changes it
        self._runs: dict[int, Numbers | None] = {}

    def __len__(self) -> int:
        return len(self._frame)

    def index(self) -> "pd.Index[Any]":
        return self._frame.index

    def place(self, row: int) -> str:
        label = self._frame.index[row : row + 1].tolist()[0]
        return super().place(row) if str(label) == str(row) else f"row {row} (counting from 0; index {label!r})"

    def _load(self, position: int) -> Stored:
        if len(self._labels) >= 2 * _RUN and len(self) <= 50_000 and (run := self._run(position // _RUN)) is not None:
            return run[:, position % _RUN]
        series = self._frame[self._labels[position]]
        return from_pandas(series if isinstance(series, pd.Series) else self._frame.iloc[:, position])

    def _run(self, number: int) -> Numbers | None:
        """Neighbouring columns of floats at once: in a wide, short frame, a Series for each costs more than a copy."""
        if number not in self._runs:
            part = self._frame.iloc[:, number * _RUN : (number + 1) * _RUN]
            self._runs[number] = part.to_numpy() if set(part.dtypes) == {np.dtype(float)} else None
        return self._runs[number]


class FrameTable(Table):
    """An eager frame of Polars, or of any other library that narwhals knows."""

    def __init__(self, frame: "nw.DataFrame[Any]") -> None:
        super().__init__(frame.columns)
        self._frame = frame

    def __len__(self) -> int:
        return len(self._frame)

    def _load(self, position: int) -> Stored:
        return _from_narwhals(self._frame.get_column(self.names[position]))


class ArrayTable(Table):
    """Named arrays, lists or series of any library. Rows are matched by position."""

    def __init__(self, names: Sequence[object], columns: Sequence[Any]) -> None:
        super().__init__(names)
        columns = [column.copy(deep=False) if isinstance(column, pd.Series) else column for column in columns]
        self._columns = [_one_dimensional(name, column) for name, column in zip(self.names, columns, strict=True)]
        for name, column in zip(self.names, self._columns, strict=True):
            if len(column) != len(self):
                raise DataError(
                    f"Column {name!r} has {len(column)} values, but {self.names[0]!r} has {len(self)}. "
                    "Every column needs one value for each row."
                )

    def __len__(self) -> int:
        return len(self._columns[0]) if self._columns else 0

    def index(self) -> "pd.Index[Any]":
        return next((column.index for column in self._columns if isinstance(column, pd.Series)), super().index())

    def _load(self, position: int) -> Stored:
        values = self._columns[position]
        if isinstance(values, np.ndarray):
            # A fit keeps its rows, which a later edit must not change. Only large data is worth that risk.
            return from_numpy(values.copy() if len(values) * len(self._columns) <= COPIED_CELLS else values)
        if isinstance(values, Factor):
            return values
        if isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
            return from_pandas(pd.Series(values, copy=False))
        if isinstance(values, pa.Array | pa.ChunkedArray):
            return from_arrow(values)
        if nw.dependencies.is_into_series(values):
            return _from_narwhals(nw.from_native(values, series_only=True))
        return from_numpy(np.asarray(values)) if hasattr(values, "__array__") else from_sequence(values)


def memory_table(data: Any, response: str) -> Table:
    """The table over a frame, a mapping or a structured array. One array is the column `response`."""
    if isinstance(data, pd.DataFrame):
        return PandasTable(data)
    if isinstance(data, Mapping):
        return ArrayTable(list(data), list(data.values()))
    if isinstance(data, pa.Table | pa.RecordBatch):
        return ArrayTable(data.column_names, data.columns)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return ArrayTable(data.dtype.names, [data[name] for name in data.dtype.names])
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        names = list(dict.fromkeys(name for row in data for name in row))
        return ArrayTable(names, [[row.get(name) for row in data] for name in names])
    if (dask := nw.dependencies.get_dask_dataframe()) and isinstance(data, dask.DataFrame | dask.Series):
        return DaskTable(data.to_frame(response) if isinstance(data, dask.Series) else data)
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        # Collected once and whole, because a query need not give its rows in the same order twice.
        return memory_table(frame.collect().to_native(), response)
    if isinstance(frame, nw.DataFrame):
        return FrameTable(frame)
    if not _is_array(data):
        raise DataError(
            f"Cannot read data of type {type(data).__name__}. "
            "Give a data frame, a dict of columns, one array or the path of a file."
        )
    return ArrayTable([response], [data])


def _is_array(values: object) -> bool:
    return hasattr(values, "__len__") and hasattr(values, "__getitem__") and not isinstance(values, str | bytes)


def _one_dimensional(name: str, values: Any) -> Any:
    if isinstance(values, Factor):
        return values
    if isinstance(values, Mapping):  # as DataFrame.to_dict() gives
        raise DataError(f"Column {name!r} is a dict. Give it as an array or a list, with one value for each row.")
    shape = getattr(values, "shape", (None,))
    if not _is_array(values) or not shape:
        raise DataError(f"Column {name!r} is a single {type(values).__name__}. Give it one value for each row.")
    if isinstance(values, np.ndarray) and shape[1:] == (1,):
        return (np.asarray(values) if isinstance(values, np.matrix) else values)[:, 0]
    if len(shape) > 1:
        raise DataError(
            f"The array for {name!r} has shape {tuple(shape)}, but a column has one dimension. "
            'Name each column, as in {"y": y, "x1": X[:, 0], "x2": X[:, 1]}.'
        )
    return values


def _from_narwhals(series: "nw.Series[Any]") -> Stored:
    if series.dtype == nw.Object:
        return from_sequence(series.to_list())
    if series.dtype in (nw.Int128, nw.UInt128):
        series = series.cast(nw.Float64)
    return from_arrow(series.to_arrow(), declared_order=series.dtype == nw.Enum)

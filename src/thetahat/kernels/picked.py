"""Some rows of a column, without a copy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from thetahat.arrays import Integers, Numbers


@dataclass(frozen=True, eq=False)
class Picked(NDArrayOperatorsMixin):
    """Stands for `column[rows]`. Compiled code reads it in place, and NumPy makes the copy when it needs one."""

    column: Numbers
    rows: Integers

    @property
    def strides(self) -> tuple[int, ...]:
        return self.column.strides

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        return self.column[self.rows[index]]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Numbers:
        return np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*(x[:] if isinstance(x, Picked) else x for x in inputs), **options)

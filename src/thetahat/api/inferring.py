"""The part of a Fit that says how uncertain its estimates are."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd

from thetahat.api.estimates import Estimates
from thetahat.arrays import Floats
from thetahat.errors import ModelError
from thetahat.inference.covariance import least_squares_root


class Inferring(Estimates):
    @cached_property
    def se(self) -> pd.Series[float]:
        """Standard errors from the observed information. NaN where that theory fails; the summary says why."""
        return self.std_errors()

    def _root(self, kind: str) -> Floats:
        if kind not in ("observed", "least_squares"):
            raise ModelError(f'There is no covariance of kind {kind!r}. The kinds are "observed" and "least_squares".')
        solution = self.solution
        root = solution.root if kind == "observed" else least_squares_root(solution, self.evidence.objective)
        return solution.natural_root(root)

    def covariance(self, kind: str = "observed") -> pd.DataFrame:
        root = self._root(kind)
        return pd.DataFrame(root @ root.T, self._names, self._names)

    def std_errors(self, kind: str = "observed") -> pd.Series[float]:
        return pd.Series(np.hypot.reduce(self._root(kind), axis=1, initial=0), self._names, name="se")

    def to_frame(self) -> pd.DataFrame:
        """One row for each estimate."""
        return pd.concat([self.params, self.se], axis=1).reset_index()

"""`Fit`: a maximum, and all that can be asked of it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from thetahat.api import summarising
from thetahat.api.provenance import Provenance
from thetahat.api.request import Request
from thetahat.arrays import Floats
from thetahat.certify import Certificate, Solution
from thetahat.data import Table
from thetahat.errors import DataError, ModelError
from thetahat.inference.covariance import least_squares_root
from thetahat.language import Model
from thetahat.objective import Objective
from thetahat.present.summary import Summary

if TYPE_CHECKING:
    from thetahat.derivation import Derivation


@dataclass(frozen=True)
class Evidence:
    """The rows that a fit used."""

    objective: Objective
    table: Table


class Fit:
    """The result of `thetahat.fit`."""

    def __init__(self, request: Request, solution: Solution, provenance: Provenance, evidence: Evidence | None) -> None:
        self.request, self.solution, self.provenance, self._evidence = request, solution, provenance, evidence

    @property
    def evidence(self) -> Evidence:
        if self._evidence is None:
            raise DataError("This needs the rows, which a saved fit does not keep. Use thetahat.load(path, data=...).")
        return self._evidence

    @property
    def model(self) -> Model:
        return self.solution.layout.unknowns.model

    @cached_property
    def _names(self) -> pd.Index[str]:
        return pd.Index(self.solution.layout.names, dtype=object, name="parameter")

    @cached_property
    def params(self) -> pd.Series[float]:
        """The estimates: plain parameters on their natural scale, and coefficients on their link's."""
        return pd.Series(self.solution.estimates, self._names, name="estimate", copy=True)

    @cached_property
    def se(self) -> pd.Series[float]:
        """Standard errors from the observed information. NaN where that theory fails; the summary says why."""
        return self.std_errors()

    @property
    def fixed(self) -> dict[str, float]:
        """The values that were given as known. They are not in `params`."""
        return dict(self.request.fixed)

    @property
    def certificate(self) -> Certificate:
        """`.status` is "global", "local" or "boundary", and `.reason` says why."""
        return self.solution.certificate

    @property
    def loglik(self) -> float:
        """With all constants, and without the prior."""
        return float(self.solution.loglik)

    @property
    def logposterior(self) -> float:
        """The log-likelihood plus the log-prior."""
        return float(self.solution.logposterior)

    @property
    def nobs(self) -> float:
        """The number of rows used, or the sum of their weights."""
        nobs = self.provenance.nobs
        return int(nobs) if float(nobs).is_integer() else nobs

    @property
    def dropped(self) -> int:
        """The number of rows left out for a missing value."""
        return self.provenance.dropped

    @property
    def df(self) -> int:
        """The number of free parameters."""
        return int(self.solution.layout.free.sum())

    @property
    def aic(self) -> float:
        return 2 * self.df - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.nobs) * self.df - 2 * self.loglik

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

    def summary(self) -> Summary:
        """Text in a terminal, and a table in a notebook."""
        return Summary(summarising.contents(self))

    def derive(self) -> Derivation:
        """This model's estimator, worked out step by step."""
        from thetahat.derivation import derive_model

        seen = self.request.scheme
        if seen.right_censored or seen.left_censored or seen.upper or any(end is not None for end in seen.truncated):
            raise ModelError("Derivations are for rows that are neither censored nor truncated.")
        return derive_model(self.model)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

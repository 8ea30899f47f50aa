"""Choosing how a set of rows is summed over."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from thetahat.arrays import Floats
from thetahat.graph import Node
from thetahat.objective.array_sums import ArraySums
from thetahat.objective.layout import Layout
from thetahat.objective.rows import Rows, Sums
from thetahat.symbolic.expansion import Expansion
from thetahat.symbolic.unknowns import RESPONSE

Summer = Callable[[Floats, int], Sums]  # (point, order of derivatives)


def summer(expansion: Expansion, layout: Layout, rows: Rows, constants: Mapping[Node, Any], whole_size: int) -> Summer:
    """`whole_size` is the number of rows in the fit, of which these may be a sample."""
    if layout.unknowns.model.family.support.discrete and not rows.matrices and len(rows.columns) == 1:
        rows = _tallied(rows)
    return ArraySums(expansion, layout, rows, constants)


def _tallied(rows: Rows) -> Rows:
    """Without covariates, how often each count occurs is sufficient."""
    values = rows.columns[RESPONSE]
    if values.min() >= 0 and values.max() < rows.size:
        tally = np.bincount(values.astype(np.intp), rows.weights)
        distinct = np.flatnonzero(tally)
        return Rows(len(distinct), {RESPONSE: distinct}, {}, tally[distinct].astype(float))
    return rows

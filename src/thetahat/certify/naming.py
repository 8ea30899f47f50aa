"""From directions in working coordinates to the names of the estimates that move along them."""

import numpy as np
import pandas as pd

from thetahat.arrays import Floats, Mask
from thetahat.objective import Layout


def involved(layout: Layout, directions: Floats, coordinates: Mask) -> list[str]:
    """The estimates that move along any column of `directions`, whose entries matter only at `coordinates`.

    A formula's working coordinates mix its coefficients, so those are judged on their own scale.
    """
    moving = coordinates.copy()
    for block, predictor in layout.linear:
        if coordinates[block].any():
            basis = layout.bases[predictor.parameter.name]
            shares = np.abs(basis.natural(directions[block])) * np.hypot(basis.centre, basis.scale)[:, None]
            spreads = np.abs(basis.natural(directions[block])) * basis.scale[:, None]
            kin = layout.coordinates_under(p.variable for p in layout.predictors if p.parameter is predictor.parameter)
            noise = 1e-7 * np.abs(directions[kin]).max(axis=0)
            moving[block] = (spreads > 1e-4 * spreads[1:].max(axis=0, initial=0) + noise).any(axis=1)
            moving[block.start] = (shares[0] > 1e-4 * shares.max(axis=0) + noise).any()
    return [name for name, moves in zip(layout.coordinates, moving & layout.free, strict=True) if moves]


def limit_of(layout: Layout, point: Floats, unsettled: list[str]) -> "pd.Series[float] | None":
    """The estimates other than those that do not settle."""
    estimates = pd.Series(layout.natural(point), index=layout.names).drop(unsettled)
    return estimates if len(estimates) else None

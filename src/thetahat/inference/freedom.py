"""How many parameters a posterior mode spends, for AIC and BIC."""

import numpy as np

from thetahat.certify import Solution
from thetahat.objective.prior import LogPrior, terms_of
from thetahat.symbolic.likelihood import Observation, row_likelihood


def effective_parameters(solution: Solution) -> float:
    """The trace of the likelihood's information over the posterior's.

    An estimate with a prior counts for the share of its precision that the data supply. So one on
    a corner counts for nothing and the lasso's others in full (Zou, Hastie and Tibshirani).
    """
    layout = solution.layout
    prior, likelihood = LogPrior(layout, terms_of(layout)), row_likelihood(layout.unknowns, Observation())
    shares = layout.free.astype(float)
    if prior.corners is not None:
        shares[prior.corners.holds(solution.point)] = 0
        if not (likelihood.kinks or likelihood.walls):  # the others without curvature are spare, on a flat top
            shares[prior.corners.present & ~solution.regular & ~layout.bounded] = 0
    curved = [
        (term, term.coordinates[solution.regular[term.coordinates]]) for term in prior.terms if term.density.curved
    ]
    if any(len(regular) for _, regular in curved):
        estimates, variances = np.zeros((2, layout.size))
        estimates[layout.free] = solution.estimates
        variances[layout.free] = (layout.push(solution.point, solution.root) ** 2).sum(axis=1)
        for term, regular in curved:
            curvatures = term.density(estimates[regular], layout.constants, 2)[2]
            shares[regular] = np.clip(1 + curvatures * variances[regular], 0, 1)
    return float(shares.sum())

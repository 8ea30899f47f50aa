"""How many parameters a posterior mode spends, for AIC and BIC."""

import numpy as np

from thetahat.certify import Solution
from thetahat.objective.prior import terms_of


def effective_parameters(solution: Solution) -> float:
    """The trace of the likelihood's information over the posterior's.

    An estimate with a prior counts for the share of its precision that the data supply. So one on
    a corner counts for nothing and the lasso's others in full (Zou, Hastie and Tibshirani).
    """
    layout = solution.layout
    count, estimates = float(layout.free.sum()), np.zeros(layout.size)
    estimates[layout.free] = solution.estimates
    variances = None
    for term in terms_of(layout):
        regular = term.coordinates[solution.regular[term.coordinates]]
        count -= len(term.coordinates) - len(regular)
        if term.density.curved and len(regular):
            if variances is None:
                variances = np.zeros(layout.size)
                variances[layout.free] = (layout.push(solution.point, solution.root) ** 2).sum(axis=1)
            curvatures = term.density(estimates[regular], layout.constants, 2)[2]
            count += float(np.maximum(curvatures * variances[regular], -1).sum())
    return count

"""`lr_test`: the likelihood-ratio test of one fit against a larger one."""

import contextlib
import math
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from thetahat.api.estimates import Estimates
from thetahat.api.questions import check_whole
from thetahat.api.quiet import quiet
from thetahat.api.sameness import require_same_rows
from thetahat.errors import DataError, ModelError
from thetahat.inference.nesting import embedding, simulated_statistics
from thetahat.language.spelling import listing
from thetahat.objective import Objective
from thetahat.objective.prepare import objective_over, rows_of
from thetahat.present.numbers import number
from thetahat.symbolic.likelihood import FROM, LEFT, RIGHT, TO, UPPER
from thetahat.symbolic.unknowns import RESPONSE


@dataclass(frozen=True)
class LikelihoodRatio:
    statistic: float  # twice the gain in log-likelihood
    df: int
    p_value: float
    method: str  # "chi-squared", "chi-squared mixture" or "bootstrap"
    reason: str = ""  # why it is not plain chi-squared

    def __repr__(self) -> str:
        test = f"Likelihood ratio {number(self.statistic)} on {self.df} df: p = {self.p_value:.3g} ({self.method})."
        return f"{test} {self.reason}".strip()


@quiet
def lr_test(small: Estimates, large: Estimates, *, replicates: int = 199, seed: int = 0) -> LikelihoodRatio:
    """Tests whether the larger model fits better than chance would allow, were the smaller one true.

    If the smaller model puts one parameter of the larger at the end of its range, as a Poisson does a
    NegativeBinomial's size, the statistic follows an even mixture of two chi-squareds. If it puts several there, or
    leaves some undetermined, as one component does a mixture of two, the p-value is by `replicates` seeded draws.

    Raises:
        DataError: The fits are to different rows.
        ModelError: The models are not nested, or are not plain likelihoods.
    """
    if not isinstance(small, Estimates) or not isinstance(large, Estimates):
        raise ModelError("`lr_test` takes two results of `fit`: the smaller model, and then the larger.")
    replicates, seed = check_whole("replicates", replicates, 19), check_whole("seed", seed, 0)
    inner, outer = _on_the_same_rows(small, large)
    for fit in (small, large):
        if fit.model.priors or fit.request.firth or math.isinf(fit.loglik):
            cause = "is perfect" if math.isinf(fit.loglik) else "has a prior or Firth's penalty"
            raise ModelError(f"The test compares two finite maxima of the likelihood, but one of these fits {cause}.")
    df, statistic = round(large.df - small.df), 2 * (large.loglik - small.loglik)
    if df <= 0:
        mend = "Give the smaller model first" if df else "Use `compare` to rank them"
        raise ModelError(
            f"The second fit needs more parameters than the first, but has {large.df} to {small.df}. {mend}."
        )
    if small.model.family.support.discrete != large.model.family.support.discrete:
        raise ModelError("One model gives probabilities and the other a density, so they cannot be compared.")
    nested = statistic > -1e-6 - 1e-12 * abs(small.loglik)
    if not nested or (found := embedding(inner, small.solution, outer, large.solution)) is None:
        raise ModelError(
            "The models are not nested: no values of the larger one's parameters give the smaller one's fit. "
            "Use `compare` to rank them by AIC."
        )
    statistic = statistic if statistic > 1e-7 + 1e-13 * abs(small.loglik) else 0.0
    if not found.regular or len(found.at_ends) > 1:
        simulated = np.array(simulated_statistics(inner, small.solution, outer, replicates, seed))
        p_value = (1 + int(np.count_nonzero(simulated >= statistic - 1e-6))) / (1 + replicates)
        reason = f"The smaller model is not a regular point of the larger, so this is from {replicates:,} replicates."
        return LikelihoodRatio(statistic, df, p_value, "bootstrap", reason)
    if not found.at_ends:
        return LikelihoodRatio(statistic, df, _tail(df, statistic), "chi-squared")
    reason = f"The smaller model puts {listing(found.at_ends)} at the end of its range."
    p_value = (_tail(df - 1, statistic) + _tail(df, statistic)) / 2
    return LikelihoodRatio(statistic, df, p_value, "chi-squared mixture", reason)


def _tail(df: int, statistic: float) -> float:
    return float(chdtrc(df, statistic)) if df else float(statistic == 0)


def _on_the_same_rows(small: Estimates, large: Estimates) -> tuple[Objective, Objective]:
    """The two objectives, over rows in one order."""
    require_same_rows(small, large)
    inner, outer = small.evidence.objective, large.evidence.objective
    for objective in (inner, outer):
        objective.require_rows("To check that the models are nested")
    if _agree(inner, outer):
        return inner, outer
    # They are in another order. If they are the same rows, the smaller fit has the same likelihood on the larger's.
    table = large.evidence.table
    with contextlib.suppress(DataError, ModelError):
        _, scheme = small.request.resolved(table.names, table.from_file)
        inner = objective_over(inner.layout, rows_of(inner.layout, table, scheme))
    value = inner.without_prior(small.solution.point, 0).value
    if not (_agree(inner, outer) and math.isclose(value, small.loglik, rel_tol=1e-10, abs_tol=1e-8)):
        raise DataError("The rows of the two fits cannot be matched up. Fit both models to one table.")
    return inner, outer


def _agree(first: Objective, second: Objective) -> bool:
    pairs = [(first.rows.columns.get(v), second.rows.columns.get(v)) for v in (RESPONSE, LEFT, RIGHT, UPPER, FROM, TO)]
    return all(np.array_equal(a, b) for a, b in [*pairs, (first.rows.weights, second.rows.weights)])  # type: ignore[arg-type]

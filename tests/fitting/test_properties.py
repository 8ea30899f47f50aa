"""Seeded properties of fits of every family. THETAHAT_TRIALS=300 runs them at 100 times the size."""

import os
import warnings
import zlib

import numpy as np
import pytest
from scipy import stats
from scipy_families import BY_NAME

import thetahat

TRIALS = int(os.environ.get("THETAHAT_TRIALS", "3"))
SAMPLE_SIZES = (4, 400)


def samples(name, count, sizes=SAMPLE_SIZES):
    counterpart = BY_NAME[name]
    for trial in range(count):
        rng = np.random.default_rng([zlib.crc32(name.encode()), trial])
        truth = counterpart.frozen(*counterpart.draw(rng, 10 ** rng.uniform(-9, 9)))
        size = int(np.exp(rng.uniform(*np.log(sizes))))
        yield trial, truth, truth.rvs(size, random_state=rng).astype(float)


def in_degenerate_corner(name, rival, y):
    """Whether SciPy's fit went where the likelihood is unbounded, and thetahat by design does not go."""
    if name == "StudentT":
        return rival.args[2] < 1e-3 * np.diff(np.sort(y)).min() or rival.args[0] < 0.5
    xi = {"GEV": -rival.args[0], "GPD": rival.args[0]}.get(name, 0)
    return xi < -1 or (name == "GEV" and xi > 2.5)


def slopes_into_corner(name, truth, y):
    """Whether SciPy, climbing from the true parameters, meets no peak before that corner."""
    if name != "StudentT":
        return False
    df, mu, sigma = truth.args
    with warnings.catch_warnings(action="ignore"):
        return in_degenerate_corner(name, stats.t(*stats.t.fit(y, df, loc=mu, scale=sigma)), y)


@pytest.mark.parametrize("name", BY_NAME)
def test_no_fit_is_below_the_truth_or_scipy(name):
    counterpart, faults = BY_NAME[name], []
    for trial, truth, y in samples(name, TRIALS):
        try:
            fit = thetahat.fit(f"y ~ {counterpart.call}", y)
        except (thetahat.NoMaximumError, thetahat.NotIdentifiedError) as error:
            # A few values, or a few distinct ones, can leave a flexible family without a maximum.
            if len(np.unique(y)) > (15 if name in ("GEV", "StudentT") else len(counterpart.names)):
                faults.append((trial, len(y), str(error)))
            continue
        rivals = [] if slopes_into_corner(name, truth, y) else [truth]
        if counterpart.fit:
            with warnings.catch_warnings(action="ignore"):
                rivals += [rival for rival in [counterpart.fit(y)] if not in_degenerate_corner(name, rival, y)]
        best = np.nanmax([-np.inf, *(counterpart.loglik(rival, y) for rival in rivals)])
        if not fit.loglik >= best - 1e-7 * (1 + abs(best)):
            faults.append((trial, len(y), fit.loglik, best, fit.params.to_dict()))
        if fit.certificate.status != "boundary":
            at_estimate = counterpart.loglik(counterpart.frozen(*fit.params), y)
            if fit.loglik != pytest.approx(at_estimate, rel=1e-7, abs=1e-6):
                faults.append((trial, len(y), "reported", fit.loglik, at_estimate, fit.params.to_dict()))
    assert not faults


@pytest.mark.parametrize("name", BY_NAME)
def test_row_order_does_not_matter(name):
    for _, _, y in samples(name, 1, (60, 200)):
        first, second = (thetahat.fit(f"y ~ {BY_NAME[name].call}", values) for values in (y, np.sort(y)[::-1]))
        np.testing.assert_allclose(first.params, second.params, rtol=1e-7)
        np.testing.assert_allclose(first.se, second.se, rtol=1e-5)


LOCATION_SCALE = ["Normal", "Cauchy", "Laplace", "Logistic", "Gumbel", "StudentT", "GEV"]
POWERS_OF_THE_UNIT = {
    "Gamma": (0, 1),
    "Weibull": (0, 1),
    "LogLogistic": (0, 1),
    "Pareto": (0, 1),
    "Exponential": (-1,),
    "InverseGaussian": (1, 1),
    "Rayleigh": (1,),
    "GPD": (1, 0),
    "Uniform": (1, 1),
}


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("name", [*LOCATION_SCALE, *POWERS_OF_THE_UNIT])
def test_estimates_follow_the_responses_units_and_origin(name, unit):
    counterpart, rng = BY_NAME[name], np.random.default_rng(11)
    y = counterpart.frozen(*counterpart.draw(rng, 1.0)).rvs(81, random_state=rng)
    origin = 1e4 * unit if name in LOCATION_SCALE else 0
    plain, moved = (thetahat.fit(f"y ~ {counterpart.call}", values) for values in (y, origin + unit * y))
    powers = POWERS_OF_THE_UNIT.get(name) or [key not in ("df", "xi") for key in counterpart.names]
    factors = unit ** np.array(powers, dtype=float)
    np.testing.assert_allclose(
        (moved.params - origin * (moved.params.index == "mu")) / factors, plain.params, rtol=1e-6
    )
    np.testing.assert_allclose(moved.se / factors, plain.se, rtol=1e-5)
    assert moved.loglik == pytest.approx(plain.loglik - len(y) * np.log(unit), abs=1e-6)
    assert moved.certificate.status == plain.certificate.status


@pytest.mark.parametrize(
    "family", ["Normal", "Bernoulli", "Poisson", "NegativeBinomial", "Gamma", "Weibull", "Laplace"]
)
@pytest.mark.parametrize(("origin", "unit"), [(0, 1e-9), (0, 1e9), (1.7e9, 60.0)])
def test_slopes_follow_a_covariates_units_and_origin(family, origin, unit):
    rng = np.random.default_rng(5)
    x, g = rng.integers(0, 100, 151).astype(float), rng.choice(list("abc"), 151)
    y = rng.gamma(2, np.exp(x / 80))
    y = {"Bernoulli": y > 3, "Poisson": np.floor(y), "NegativeBinomial": np.floor(y)}.get(family, y)
    plain, moved = (
        thetahat.fit("y ~ g*x", {"y": y, "g": g, "x": values}, family=family) for values in (x, origin + unit * x)
    )
    slopes = plain.params.index[plain.params.index.str.endswith("x]")]
    np.testing.assert_allclose(moved.params[slopes] * unit, plain.params[slopes], rtol=1e-6)
    np.testing.assert_allclose(moved.se[slopes] * unit, plain.se[slopes], rtol=1e-6)
    assert moved.loglik == pytest.approx(plain.loglik, abs=1e-6)


@pytest.mark.parametrize("name", BY_NAME)
def test_weights_stand_for_repeated_rows(name):
    for _, _, y in samples(name, 1, (40, 60)):
        counts = np.random.default_rng(2).integers(0, 4, len(y))
        weighted = thetahat.fit(f"y ~ {BY_NAME[name].call}", {"y": y, "count": counts}, weights="count")
        repeated = thetahat.fit(f"y ~ {BY_NAME[name].call}", np.repeat(y, counts))
        np.testing.assert_allclose(weighted.params, repeated.params, rtol=1e-6)
        np.testing.assert_allclose(weighted.se, repeated.se, rtol=1e-5)
        assert (weighted.nobs, weighted.bic) == pytest.approx((repeated.nobs, repeated.bic))

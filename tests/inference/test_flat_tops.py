"""Intervals where the likelihood has no curvature: plateaus, walls and stairs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import thetahat

DROP = stats.chi2.ppf(0.95, 1) / 2
CHANGE = {"t": np.arange(40), "y": np.array([2, 3, 1, 2] * 5 + [8, 9, 7, 8] * 5)}
FOUR = {"y": np.array([1, 1.2, 2, 2.1]), "x": np.arange(4.0)}


@pytest.mark.parametrize(
    "model",
    [
        "y ~ Poisson(where(t < tau, a, b))",
        "y ~ Poisson(where(t < tau, a, b)); tau in (0, 39)",
        "y ~ Normal(a + c*(t > tau), sigma)",
    ],
)
def test_a_sharp_change_lies_between_two_rows(model):
    assert_allclose(thetahat.fit(model, CHANGE).confint().loc["tau"], [19, 20], atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_a_faint_change_spans_every_split_within_the_cutoff(seed):
    t = np.arange(60)
    y = np.random.default_rng(seed).normal(1.2 * (t >= 30))
    fit = thetahat.fit("y ~ Normal(a + c*(t > tau), sigma)", {"t": t, "y": y})
    logliks = np.array([-30 * np.log((k * y[:k].var() + (60 - k) * y[k:].var()) / 60) for k in range(1, 60)])
    within = np.flatnonzero(logliks - 30 * np.log(2 * np.pi * np.e) >= fit.loglik - DROP)
    found = fit.estimate("tau")
    assert_allclose([found.low, found.high], [within[0], within[-1] + 1], atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_a_change_is_followed_to_where_a_probability_reaches_its_end(seed):
    t = np.arange(40)
    y = (np.random.default_rng(seed).random(40) < np.where(t < 20, 0.15, 0.85)).astype(int)
    fit = thetahat.fit("y ~ Bernoulli(where(t < tau, p, q))", {"t": t, "y": y})
    logliks = [sum(stats.bernoulli.logpmf(part, part.mean()).sum() for part in np.split(y, [k])) for k in t[1:]]
    within = np.flatnonzero(np.array(logliks) >= fit.loglik - DROP)
    found = fit.estimate("tau")
    assert_allclose([found.low, found.high], [within[0], within[-1] + 1], atol=1e-6)


def test_a_change_point_combines_with_a_smooth_parameter():
    def excess(rate):  # 40 events in the first 20 rows
        return 40 * np.log(2 / rate) - 20 * (2 - rate) - DROP

    found = thetahat.fit("y ~ Poisson(where(t < tau, a, b))", CHANGE).estimate("tau + a")
    expected = [19 + optimize.brentq(excess, 1, 2), 20 + optimize.brentq(excess, 2, 4)]
    assert_allclose([found.low, found.high], expected, atol=1e-4)


def test_a_plateau_ends_where_the_likelihood_is_zero():
    assert_allclose(thetahat.fit("y ~ Uniform(m - 1, m + 1)", FOUR).confint(), [[1.1, 2]], atol=1e-6)
    design = np.column_stack([np.ones(4), FOUR["x"]])
    walls = np.vstack([design, -design]), np.r_[FOUR["y"] + 1, 1 - FOUR["y"]]
    expected = [[s * optimize.linprog(s * row, *walls, bounds=(None, None)).fun for s in (1, -1)] for row in np.eye(2)]
    assert_allclose(thetahat.fit("y ~ Uniform(a + b*x - 1, a + b*x + 1)", FOUR).confint(), expected, atol=1e-6)


@pytest.mark.parametrize("size", [1, 2, 3, 7, 20, 50])
def test_a_uniforms_centre_is_within_its_half_width_of_every_row(size):
    y = np.random.default_rng(size).uniform(2.3, 3.7, size)
    found = thetahat.fit("y ~ Uniform(m - 0.7, m + 0.7)", y, start={"m": 3}).confint()
    assert_allclose(found, [[y.max() - 0.7, y.min() + 0.7]], atol=1e-6)


def test_a_width_is_no_less_than_the_range_however_it_is_written():
    widest = 1.1 * 20 ** (1 / 3)  # where N log(width/range) reaches N/(N - 1) log 20
    halves = thetahat.fit("y ~ Uniform(m - h, m + h); h in (0, inf)", FOUR).confint()
    assert_allclose(2 * halves.loc["h"], [1.1, widest], atol=1e-5)
    whole = thetahat.fit("y ~ Uniform(a, a + w)", FOUR).confint()
    assert_allclose(whole, [[2.1 - widest, 1], [1.1, widest]], atol=1e-5)


def test_an_end_that_cannot_be_found_is_never_a_number():
    t, z = np.mgrid[:6, :6].reshape(2, -1)
    rows = {"t": t, "z": z, "y": 9 * (t > 2) + 7 * (z > 3) + np.cos(np.arange(36))}
    fit = thetahat.fit("y ~ Normal(a + b*(t > u) + c*(z > v), 1)", rows)
    assert_allclose(fit.confint().loc[["u", "v"]], [[2, 3], [3, 4]], atol=1e-6)
    with pytest.raises(thetahat.ConvergenceError, match="could not be followed"):
        fit.estimate("v - u")

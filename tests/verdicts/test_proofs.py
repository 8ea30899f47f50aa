"""A fit is called the highest only where each premise of the proof holds."""

import numpy as np
import pytest
from scipy import stats

import thetahat

SYMMETRIC = np.array([-1.0, 0, 1, 0])
AT_THE_MEAN = stats.norm.logpdf(SYMMETRIC).sum()


def claims_the_highest(fit):
    return "is the highest" in fit.certificate.reason


@pytest.mark.parametrize(
    ("mean", "centre", "start"),
    [("a^3 - 3*a", 5, -1.2), ("a^3 - 3*a", -5, 1.2), ("a*sin(a)", -5, 0.1), ("a^2*cos(a)", 9, 0.5)],
)
def test_a_map_that_folds_proves_nothing(mean, centre, start):
    fit = thetahat.fit(f"y ~ Normal({mean}, 1)", SYMMETRIC + centre, start={"a": start})
    assert fit.loglik == pytest.approx(AT_THE_MEAN)
    assert not claims_the_highest(fit)


@pytest.mark.parametrize("mean", ["exp(a)", "1/a", "a^3 - 3*a; a in (1.5, 9)", "a + a^3"])
def test_a_map_that_folds_nowhere_keeps_the_proof(mean):
    fit = thetahat.fit(f"y ~ Normal(m, 1); m = {mean}", SYMMETRIC + 5)
    assert (fit.certificate.status, fit.loglik) == ("global", pytest.approx(AT_THE_MEAN))


@pytest.mark.parametrize(("low", "high", "end"), [(-3, 2, -3), (-2.5, 2.8, 2.8)])
def test_an_arc_has_a_peak_at_each_end(low, high, end):
    y = np.array([2.9, 3.0, 3.1, -3.1, 2.8, 3.05])
    fit = thetahat.fit(f"y ~ VonMises(mu, kappa); mu in ({low}, {high})", y)
    assert fit.params["mu"] == end
    assert not claims_the_highest(fit)


def test_a_peak_inside_an_arc_is_still_the_highest():
    fit = thetahat.fit("y ~ VonMises(mu, kappa); mu in (-3, 2)", [0.9, 1.0, 1.1])
    assert (fit.certificate.status, fit.params["mu"]) == ("global", pytest.approx(1))


def test_a_range_across_a_fold_has_a_peak_at_each_end():
    fit = thetahat.fit("y ~ Normal(0, sigma=s^2); s in (-3, 1)", [-4, 4], start={"s": 0.9})
    assert fit.params["s"] == pytest.approx(-2)


def test_concave_pieces_on_both_sides_of_a_pole_are_no_proof():
    x = np.arange(-4.0, 5)
    y = (2 * x + 1) ** 2
    fit = thetahat.fit("y ~ Poisson(rate); sqrt(rate) ~ x", {"x": x, "y": y})
    at_least = stats.poisson.logpmf(y, y).sum()
    assert fit.loglik == pytest.approx(at_least)
    assert not claims_the_highest(fit)


def test_a_start_where_the_slope_has_underflowed_does_not_end_a_proved_search():
    fit = thetahat.fit("y ~ Logistic(mu, s)", SYMMETRIC, start={"mu": 1e9, "s": 1e-9})
    assert fit.params["mu"] == pytest.approx(0, abs=1e-9)

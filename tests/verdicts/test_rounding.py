"""Rounding and underflow make no peak, no wall and no ridge."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import thetahat
from thetahat import NoMaximumError

VALUES, WINDOW = np.array([0.4, 0.5]), (0.36, 0.73)


def truncated_loglik(density):
    return np.log(density(VALUES) / integrate.quad(density, *WINDOW)[0]).sum()


@pytest.mark.parametrize("a", [1e-2, 1e-5, 1e-7])
def test_a_truncated_beta_of_small_shape_keeps_its_digits(a):
    fit = thetahat.fit(f"y ~ Beta({a}, 0.27)", VALUES, truncated=WINDOW)
    assert fit.loglik == pytest.approx(truncated_loglik(lambda y: y ** (a - 1) * (1 - y) ** -0.73), abs=1e-9)


@pytest.mark.parametrize("mean", [1, 1e4, 1e9])
def test_a_truncated_inverse_gaussian_of_large_mean_keeps_its_digits(mean):
    fit = thetahat.fit(f"y ~ InverseGaussian({mean}, 0.5)", VALUES, truncated=WINDOW)
    wanted = truncated_loglik(lambda y: y**-1.5 * np.exp(-0.25 * (y / mean - 1) ** 2 / y))
    assert fit.loglik == pytest.approx(wanted, abs=1e-9)


def test_a_huge_base_in_a_curve_is_not_infinity():
    x = np.array([0, 1, 1e30])
    fit = thetahat.fit("y ~ Normal(1/(1 + (x/c)^2)^p, 1)", {"x": x, "y": [1, 1, 0.3]}, fixed={"c": 1})
    best = optimize.minimize_scalar(lambda p: (((1 + x**2) ** -p - [1, 1, 0.3]) ** 2).sum(), bounds=(0, 0.05))
    assert fit.params["p"] == pytest.approx(best.x, rel=1e-2)


@pytest.mark.parametrize("unit", [1e-3, 1, 1e4])
def test_a_curve_that_only_nears_a_power_law_has_no_maximum_in_any_units(unit):
    x = np.repeat(np.geomspace(0.1, 5, 7), 2)
    y = 9 - x**0.9 - 0.02 * x**2 + np.resize([0.5, -0.5], 14)
    with pytest.raises(NoMaximumError):
        thetahat.fit("y ~ Normal(base + (top - base)/(1 + (x/ec)^hill), 1)", {"x": x * unit, "y": y})


def test_an_error_says_where_the_search_got_to():
    with pytest.raises(NoMaximumError) as caught:
        thetahat.fit("y ~ x", {"y": [0, 0, 1, 1], "x": [1, 2, 3, 4]}, family="Bernoulli")
    intercept, slope = caught.value.reached
    assert slope > 10
    assert 2 < -intercept / slope < 3


def test_a_range_that_closes_on_one_row_is_left_aside():
    # The line can pass through the lowest value at the last x, where the density then has no bound.
    x, y = np.arange(8.0), np.array([5, 2, 4.5, 3, 4, 1.5, 2.5, 1])
    try:
        fit = thetahat.fit("y ~ Uniform(low, high); high ~ x", {"x": x, "y": y})
    except NoMaximumError as error:
        assert "kept growing" in str(error)
    else:
        widths = fit.params["high[Intercept]"] + fit.params["high[x]"] * x - fit.params["low"]
        assert widths.min() > 0.1
        assert "rose higher" in fit.certificate.reason


def test_a_peak_on_a_kink_that_no_row_places():
    y = np.array([-1.0, -2, 0.5])
    fit = thetahat.fit("y ~ Normal(abs(u), s)", y)
    assert fit.loglik == pytest.approx(stats.norm.logpdf(y, 0, np.sqrt(np.mean(y**2))).sum())


def test_awkward_bounds_do_not_stall_a_proof():
    fit = thetahat.fit("y ~ Normal(exp(u), s); u in (-2.1, 5.4)", [2, 3, 4])
    assert (fit.certificate.status, fit.params["u"]) == ("global", pytest.approx(np.log(3)))

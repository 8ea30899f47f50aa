from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

from thetahat import DataError, ModelError, fit, lr_test


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    x, z, v = rng.normal(size=(3, 60))
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "v": v,
            "y": x + rng.standard_t(4, 60),
            "k": rng.negative_binomial(4, 0.6, 60),
            "of8": stats.betabinom.rvs(8, 5, 5, size=60, random_state=rng),
            "t": rng.weibull(1.3, 60),
            "c": rng.random(60) < 0.3,
            "g": rng.choice(["a", "b", "c"], 60),
        }
    )


def test_nested_regressions_agree_with_statsmodels(table):
    wanted = smf.ols("y ~ x + z + g", table).fit().compare_lr_test(smf.ols("y ~ x", table).fit())
    for rows in (table, table[::-1]):
        found = lr_test(fit("y ~ x", table), fit("y ~ x + z + g", rows))
        assert (found.statistic, found.p_value, found.df) == pytest.approx(wanted)
        assert found.method == "chi-squared"


@pytest.mark.parametrize(
    ("small", "large", "options"),
    [
        ("t ~ Exponential(rate)", "t ~ Weibull(shape, scale)", {"right_censored": "c"}),
        ("t ~ Exponential(rate)", "t ~ Gamma(shape, rate)", {}),
        ("y ~ Gumbel(mu, sigma)", "y ~ GEV(mu, sigma, xi)", {}),
        ("k ~ Geometric(p)", "k ~ NegativeBinomial(mean, size)", {}),
        ("y ~ I(x + z)", "y ~ x + z", {}),
        ("y ~ Laplace(mu, b); mu ~ x", "y ~ Laplace(mu, b); mu ~ x + z", {}),
        ("g ~ Categorical(pi)", "g ~ Categorical(pi); pi ~ x", {}),
    ],
)
def test_nesting_is_found_however_it_is_written(table, small, large, options):
    found = lr_test(fit(small, table, **options), fit(large, table, **options))
    assert (found.method, found.p_value) == ("chi-squared", pytest.approx(stats.chi2.sf(found.statistic, found.df)))


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("k ~ Poisson(rate)", "k ~ NegativeBinomial(mean, size)"),
        ("k ~ Poisson(rate)", "k ~ ZeroInflatedPoisson(rate, zero)"),
        ("of8 ~ Binomial(8, p)", "of8 ~ BetaBinomial(8, a, b)"),
        ("y ~ Normal(mu, sigma); mu ~ x", "y ~ StudentT(df, mu, sigma); mu ~ x"),
    ],
)
def test_a_null_on_the_boundary_halves_the_p_value(table, small, large):
    found = lr_test(fit(small, table), fit(large, table))
    assert found.statistic > 0
    assert (found.method, found.p_value) == (
        "chi-squared mixture",
        pytest.approx(stats.chi2.sf(found.statistic, 1) / 2),
    )


def test_a_boundary_with_a_further_parameter_and_with_no_gain(table):
    found = lr_test(fit("k ~ Poisson(rate)", table), fit("k ~ x", table, family="NegativeBinomial"))
    assert found.p_value == pytest.approx(stats.chi2.sf(found.statistic, [1, 2]).mean())
    even = [2, 3, 2, 3, 2, 3]
    assert lr_test(fit("y ~ Poisson(rate)", even), fit("y ~ NegativeBinomial(mean, size)", even)).p_value == 1


def test_a_boundary_that_both_models_are_free_to_reach_is_not_the_null():
    data = {"y": [2, 3, 2, 3, 3, 4], "x": range(6)}
    found = lr_test(fit("y ~ NegativeBinomial(mean, size)", data), fit("y ~ x", data, family="NegativeBinomial"))
    assert found.p_value == pytest.approx(stats.chi2.sf(found.statistic, 1))


def test_a_further_component_is_tested_by_simulation():
    y = np.random.default_rng(0).poisson(np.resize([2, 15], 40))
    one, two = fit("y ~ Poisson(a)", y), fit("y ~ Mixture(w, Poisson(a), Poisson(b))", y)
    found = lr_test(one, two, replicates=19)
    assert (found.method, found.p_value) == ("bootstrap", 1 / 20)


@pytest.mark.parametrize(
    ("small", "large", "message"),
    [
        ("y ~ z", "y ~ x + v", "not nested"),
        ("t ~ Rayleigh(sigma)", "t ~ Gamma(shape, rate)", "not nested"),
        ("y ~ Normal(mu, sigma)", "y ~ Logistic(mu, s); mu ~ x", "not nested"),
        ("y ~ x + z", "y ~ x", "smaller model first"),
        ("y ~ z", "y ~ x", "compare"),
        ("k ~ Poisson(rate)", "k ~ Normal(mu, sigma)", "density"),
        ("y ~ x", "y ~ Normal(mu, sigma); mu ~ x + z; mu[*] ~ Normal(0, 1)", "prior"),
    ],
)
def test_models_that_cannot_be_tested(table, small, large, message):
    with pytest.raises(ModelError, match=message):
        lr_test(fit(small, table), fit(large, table))


def test_different_rows_are_refused(table):
    gaps = table.assign(z=table.z.where(table.index > 2))
    for small, large in [(fit("y ~ x", gaps), fit("y ~ x + z", gaps)), (fit("y ~ x", table), fit("t ~ x + z", table))]:
        with pytest.raises(DataError, match="different rows"):
            lr_test(small, large)


@pytest.mark.parametrize(
    "larger", ["NegativeBinomial(mean, size); mean ~ age; size", "ZeroInflatedPoisson(rate, zero); rate ~ age; zero"]
)
def test_a_formula_can_be_at_the_end_of_its_range(larger):
    births = Path(__file__).parents[2] / "examples" / "births.csv"
    small = fit("ftv ~ age", births, family="Poisson")
    found = lr_test(small, fit(f"ftv ~ {larger} ~ 1", births))
    assert found.p_value == pytest.approx(stats.chi2.sf(found.statistic, 1) / 2)
    assert lr_test(small, fit(f"ftv ~ {larger} ~ smoke", births), replicates=19).method == "bootstrap"

"""Profile intervals against SciPy's densities and optimisers, and against mathematics."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from scipy_families import BY_NAME

import thetahat

EXAMPLES = Path(__file__).parents[2] / "examples"
DROP = stats.chi2.ppf(0.95, 1) / 2


def maximum(function, start):
    """By Nelder and Mead, restarted, since nothing of the code under test may be used."""
    start = np.atleast_1d(np.asarray(start, float))
    with np.errstate(all="ignore"):
        nearby = start * np.random.default_rng(0).lognormal(0, 0.4, (60, len(start)))
        start = max([start, *nearby], key=lambda x: np.nan_to_num(function(x), nan=-np.inf))
    if not len(start):
        return function(start)
    for _ in range(2):
        with np.errstate(all="ignore"):
            found = optimize.minimize(
                lambda x: -np.nan_to_num(function(x), nan=-1e100, neginf=-1e100),
                start,
                method="Nelder-Mead",
                options={"xatol": 1e-5, "fatol": 1e-7, "maxfev": 4000},
            )
        start = found.x
    return -found.fun


def assert_ends_drop(fit, ends, held, start, tolerance=2e-4):
    """`held(value, others)` is the log-likelihood with the target at that value."""
    assert ends[0] < ends[1]
    for end in ends:
        drop = fit.loglik - maximum(lambda x, end=end: held(end, x), start)
        assert drop < DROP if end == 0 else drop == pytest.approx(DROP, abs=tolerance)


@pytest.mark.parametrize(
    "family",
    ["Poisson", "Geometric", "NegativeBinomial", "ZeroInflatedPoisson", "Cauchy", "Laplace", "Gamma", "Beta", "GPD"],
)
def test_each_parameter_of_a_family(family):
    rng, counterpart = np.random.default_rng(3), BY_NAME[family]
    y = counterpart.frozen(*counterpart.draw(rng, 1)).rvs(size=80, random_state=rng)
    fit = thetahat.fit(f"y ~ {counterpart.call}", y)
    for k, ends in enumerate(fit.confint(method="profile").to_numpy()):

        def held(value, others, k=k):
            if family == "ZeroInflatedPoisson":  # whose counterpart takes a negative share of zeros
                others = np.abs(others)
            return counterpart.loglik(counterpart.frozen(*np.insert(others, k, value)), y)

        assert_ends_drop(fit, ends, held, np.delete(fit.params.to_numpy(), k))


@pytest.mark.parametrize("q", [0.99, 0.9999])
def test_far_return_levels(q):
    y = pd.read_csv(EXAMPLES / "nidd.csv").flow.to_numpy()
    fit = thetahat.fit("y ~ GEV(mu, sigma, xi)", y)
    found = fit.quantile(q, method="profile")

    def held(level, x):
        mu, xi = x
        return stats.genextreme.logpdf(y, -xi, mu, (level - mu) / stats.genextreme.ppf(q, -xi)).sum()

    assert_ends_drop(fit, [found.low, found.high], held, [100, 0.4])


def test_a_censored_quantile_that_has_no_closed_form():
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    lives = rng.gamma(3, np.exp(x / 2))
    y, running = np.minimum(lives, 5), lives > 5
    fit = thetahat.fit("y ~ Gamma(shape, scale); scale ~ x", {"y": y, "x": x, "c": running}, right_censored="c")
    found = fit.quantile(0.1, at={"x": 2.5}, method="profile")

    def held(value, others):
        shape, slope = others
        scale = value / stats.gamma.ppf(0.1, shape) * np.exp(slope * (x - 2.5))
        return np.where(running, stats.gamma.logsf(y, shape, 0, scale), stats.gamma.logpdf(y, shape, 0, scale)).sum()

    assert_ends_drop(fit, [found.low, found.high], held, [3, 0.5])


def test_a_ratio_of_coefficients():
    rng = np.random.default_rng(1)
    x = rng.normal(5, 1, 60)
    y = rng.random(60) < special.expit(2 * (x - 5.5))
    fit = thetahat.fit("y ~ x", {"y": y, "x": x}, family="Bernoulli")
    found = fit.estimate("-p[Intercept]/p[x]", method="profile")
    assert_ends_drop(
        fit, [found.low, found.high], lambda ed50, b: stats.bernoulli.logpmf(y, special.expit(b * (x - ed50))).sum(), 2
    )


def test_a_ratio_whose_divisor_may_be_zero_is_unbounded():
    x = np.arange(10.0)
    fit = thetahat.fit("y ~ x", {"x": x, "y": 5 + 0.1 * x + np.resize([1, -1, -1, 1], 10)})
    assert fit.confint().loc["mu[x]", "low"] < 0
    for ratio in ("mu[Intercept]/mu[x]", "1/mu[x]", "(mu[Intercept] - 4)/mu[x]"):
        found = fit.estimate(ratio)
        assert (found.low, found.high) == (-np.inf, np.inf)
    assert fit.estimate("1/mu[x]**2").low > 0


def test_a_mixture_weight_of_three_components():
    rng = np.random.default_rng(2)
    y = rng.normal(rng.choice([0, 4, 8], 150))
    fit = thetahat.fit("y ~ Mixture(v, w, Normal(0, 1), Normal(m, 1), Normal(8, 1))", y)

    def held(w, others):
        weights = np.array([others[0], w, 1 - w - others[0]])
        return np.log(stats.norm.pdf(y[:, None], [0, others[1], 8]) @ weights).sum()

    assert_ends_drop(fit, fit.confint(method="profile").loc["w"].to_numpy(), held, [0.3, 4])


def test_median_regression():
    rng = np.random.default_rng(4)
    x = rng.normal(size=30)
    y = x + rng.laplace(size=30)
    fit = thetahat.fit("y ~ Laplace(mu, b); mu ~ x", {"x": x, "y": y})
    for slope in fit.confint().loc["mu[x]"]:
        residuals = y - slope * x
        spread = np.abs(residuals - np.median(residuals)).mean()
        assert 30 * np.log(spread / fit.params["b"]) == pytest.approx(DROP, abs=1e-4)


def test_a_parameter_at_infinity_and_the_others_beside_it():
    y = np.array([1, 2, 3, 2, 0, 4, 2, 5, 1, 0, 3, 2])
    fit = thetahat.fit("y ~ NegativeBinomial(mean, size)", y)
    table = fit.confint()
    assert fit.params["size"] == table.loc["size", "high"] == np.inf

    def loglik(mean, size):
        return stats.nbinom.logpmf(y, size, size / (size + mean)).sum()

    assert fit.loglik - loglik(y.mean(), table.loc["size", "low"]) == pytest.approx(DROP, abs=1e-5)
    # Away from the sample's mean, a finite size does better than the Poisson.
    assert_ends_drop(fit, table.loc["mean"].to_numpy(), lambda mean, x: loglik(mean, 1 / (1e-7 + x[0] ** 2)), 0.3)
    inverse, root = fit.estimate("1/size"), fit.estimate("sqrt(size)")
    assert (inverse.value, inverse.low, root.value, root.high) == (0, 0, np.inf, np.inf)
    assert [1 / inverse.high, root.low**2] == pytest.approx([table.loc["size", "low"]] * 2, rel=1e-5)
    assert "do not rule out the end of the range for size" in fit.summary()


def test_an_end_is_infinite_where_the_profile_levels_off():
    y = [0, 1, 5, 2, 0, 4, 2, 6, 1, 0, 3, 2]
    fit = thetahat.fit("y ~ NegativeBinomial(mean, size)", y)
    assert 0 < fit.loglik - stats.poisson.logpmf(y, np.mean(y)).sum() < DROP
    assert fit.confint(method="profile").loc["size", "high"] == np.inf
    assert fit.estimate("1/size", method="profile").low == 0


def test_no_events_gives_the_mid_p_bound():
    assert thetahat.fit("y ~ Bernoulli(p)", [0] * 20).confint().loc["p"].tolist() == pytest.approx([0, 1 - 0.05**0.05])
    assert thetahat.fit("y ~ Bernoulli(p)", [1] * 20).confint().loc["p"].tolist() == pytest.approx([0.05**0.05, 1])
    assert thetahat.fit("y ~ Poisson(rate)", [0] * 7).confint().loc["rate", "high"] == pytest.approx(np.log(20) / 7)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_the_ends_of_a_support_have_their_exact_intervals(unit):
    y = unit * np.random.default_rng(0).uniform(1, 3, 10)
    one = thetahat.fit("y ~ Uniform(0, high)", y).confint()
    assert one.loc["high"].to_numpy() / y.max() == pytest.approx([1, 0.05 ** (-1 / 10)])
    # The range over the distance from the smallest value to `high` is the largest of nine uniform draws.
    both, width = thetahat.fit("y ~ Uniform(low, high)", y).confint(), np.ptp(y) * 0.05 ** (-1 / 9)
    assert both.to_numpy() / unit == pytest.approx(
        np.array([[y.max() - width, y.min()], [y.max(), y.min() + width]]) / unit, abs=1e-5
    )
    pareto, total = thetahat.fit("y ~ Pareto(alpha, xmin)", y).confint(), np.log(y / y.min()).sum()
    lowest = np.exp(-stats.f.ppf(0.95, 2, 18) * total / 90)
    assert pareto.loc["xmin"].to_numpy() / y.min() == pytest.approx([lowest, 1])
    assert pareto.loc["alpha"].to_numpy() == pytest.approx(stats.gamma.ppf([0.025, 0.975], 9) / total, rel=1e-3)


def test_the_end_of_a_support_is_never_left_to_wald():
    y = np.random.default_rng(0).random(6000)
    row = thetahat.fit("y ~ Uniform(0, high)", y).to_frame().iloc[0]
    assert (row.method, row.high / y.max() - 1) == ("profile", pytest.approx(0.05 ** (-1 / 6000) - 1, rel=1e-4))


def test_a_perfect_fit():
    line = thetahat.fit("y ~ x", {"x": [1, 2, 3], "y": [3, 5, 7]}).confint()
    assert line.to_numpy() == pytest.approx(np.array([[1, 1], [2, 2], [0, 0]]))
    saturated = thetahat.fit("y ~ x", {"x": [1, 2], "y": [3, 5]}).confint()
    assert saturated.to_numpy().tolist() == [[-np.inf, np.inf], [-np.inf, np.inf], [0, np.inf]]
    assert thetahat.fit("y ~ Weibull(shape, scale)", [2, 2, 2]).to_frame().method.tolist() == ["none", "none"]


def test_firth_profiles_the_penalised_likelihood():
    x = np.linspace(-1, 1, 12)
    fit, design = thetahat.fit("y ~ x", {"x": x, "y": x > 0}, family="Bernoulli", firth=True), np.c_[np.ones(12), x]

    def penalised(coefficients):
        eta = design @ coefficients
        information = design.T * stats.logistic.pdf(eta) @ design
        return special.log_expit(np.where(x > 0, eta, -eta)).sum() + np.linalg.slogdet(information)[1] / 2

    table = fit.confint()
    assert set(table.attrs["method"].values()) == {"penalised profile"}
    for slope in table.loc["p[x]"]:
        best = max(penalised([a, slope]) for a in np.linspace(0, 3, 601))
        assert penalised(fit.params.to_numpy()) - best == pytest.approx(DROP, abs=1e-4)


def test_a_normal_prior_gives_the_normal_posterior():
    y = np.array([1.2, 0.3, 2.5, 1.9])
    fit = thetahat.fit("y ~ Normal(mu, 1); mu ~ Normal(0, 2)", y)
    precision = 4 + 1 / 4
    assert fit.confint().loc["mu"].tolist() == pytest.approx(
        stats.norm.interval(0.95, y.sum() / precision, precision**-0.5)
    )
    assert "describe the posterior" in fit.summary()
    assert fit.to_frame().p_value.isna().all()


def test_lasso_coefficients_get_no_interval():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 30))
    fit = thetahat.fit(
        "y ~ Normal(mu, 1); mu ~ x + z; mu[*] ~ Laplace(0, 0.1)", {"x": x, "z": z, "y": x + rng.normal(size=30)}
    )
    assert fit.confint().isna().all(axis=1).tolist() == [False, True, True]
    assert fit.estimate("mu[x] + mu[z]", method="bootstrap").method == "none"


def test_the_quantile_of_a_count():
    y = np.random.default_rng(0).poisson(40, 6)
    fit = thetahat.fit("y ~ Poisson(rate)", y)
    found = fit.quantile(0.9)
    assert [found.low, found.value, found.high] == stats.poisson.ppf(
        0.9, np.insert(fit.confint().loc["rate"], 1, y.mean())
    ).tolist()


def test_nothing_to_estimate():
    known = thetahat.fit("y ~ Normal(1, 2)", [0.3, 2.0])
    found = known.quantile(0.9)
    assert [found.low, found.value, found.high] == pytest.approx([stats.norm.ppf(0.9, 1, 2)] * 3)
    assert known.confint().empty
    assert thetahat.fit("y ~ Categorical(pi)", ["a", "a"]).to_frame().estimate.tolist() == [1]


def test_a_distant_origin_only_shifts_the_interval():
    y = np.random.default_rng(0).integers(0, 300, 35)
    near, far = (thetahat.fit("y ~ Uniform(low, high)", y + origin).quantile(0.9) for origin in (0, 1e9))
    assert [far.low - 1e9, far.high - 1e9] == pytest.approx([near.low, near.high], abs=1e-3)


def test_a_p_value_is_not_taken_from_the_mirror_image_of_the_peak():
    """Negating the slope swaps the floor and the top, so a top of zero fits as well as a floor of zero."""
    model = "rootl ~ Normal(mu, sigma); mu = floor + (top - floor)/(1 + (conc/ed50)**slope)"
    frame = thetahat.fit(model, EXAMPLES / "dose_response.csv").to_frame().set_index("parameter")
    higher, lower = frame.loc[["floor", "top"]].sort_values("estimate", ascending=False).p_value
    assert higher < 1e-4 < lower
    assert set(frame.method) == {"rstar"}

"""Posterior modes, against closed forms, linear programs and densities from SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import thetahat


def test_a_beta_prior_gives_the_mode_in_p_itself():
    fit = thetahat.fit("y ~ Bernoulli(p); p ~ Beta(2, 5)", [1, 0, 0, 1, 1, 0, 0])
    assert fit.params["p"] == pytest.approx(4 / 12)
    assert fit.loglik == pytest.approx(3 * np.log(1 / 3) + 4 * np.log(2 / 3))
    assert fit.logposterior - fit.loglik == pytest.approx(stats.beta(2, 5).logpdf(1 / 3))


@pytest.mark.parametrize(("b", "expected"), [(0.01, 0.3), (1, 2 - 1 / 4)])
def test_a_plain_parameter_is_soft_thresholded(b, expected):
    fit = thetahat.fit(f"y ~ Normal(mu, 1); mu ~ Laplace(0.3, {b})", [1.0, 2.5, 1.5, 3.0])
    assert fit.params["mu"] == (expected if b < 1 else pytest.approx(expected))
    assert np.isnan(fit.se["mu"]) == (b < 1)


def test_a_positive_parameter_stays_exactly_on_its_kink():
    # The score at 1.7 is 10/1.7 - 4 = 1.88, so a slope of 2 holds it and one of 1 does not.
    counts = [2, 3, 1, 4]
    assert thetahat.fit("y ~ Poisson(rate); rate ~ Laplace(1.7, 0.5)", counts).params["rate"] == 1.7
    assert thetahat.fit("y ~ Poisson(rate); rate ~ Laplace(1.7, 1)", counts).params["rate"] == pytest.approx(10 / 5)


def weibull(y, eta, p):
    law = stats.weibull_min(p["k"], scale=np.exp(eta))
    return np.where(y >= 2, law.logsf(y), law.logpdf(y))


LIKELIHOODS = {
    "Normal(m, s)": (lambda e, r: r.normal(e), lambda y, e, p: stats.norm(e, p["s"]).logpdf(y)),
    "Bernoulli(m)": (lambda e, r: 1 * (r.logistic(size=len(e)) < e), lambda y, e, p: y * e - np.logaddexp(0, e)),
    "Poisson(m)": (lambda e, r: r.poisson(np.exp(e / 2)), lambda y, e, p: stats.poisson(np.exp(e)).logpmf(y)),
    "NegativeBinomial(m, k)": (
        lambda e, r: r.negative_binomial(2, 1 / (1 + np.exp(e))),
        lambda y, e, p: stats.nbinom(p["k"], p["k"] / (p["k"] + np.exp(e))).logpmf(y),
    ),
    "Cauchy(m, s)": (lambda e, r: e + r.standard_t(1, len(e)), lambda y, e, p: stats.cauchy(e, p["s"]).logpdf(y)),
    "Weibull(k, m)": (lambda e, r: np.minimum(np.exp(e) * r.weibull(1.5, len(e)), 2), weibull),
    "logdensity(y*m - exp(m) - lgamma(y + 1), 0, inf)": (
        lambda e, r: r.poisson(np.exp(e / 2)),
        lambda y, e, p: stats.poisson(np.exp(e)).logpmf(y),
    ),
}


def assert_no_neighbour_is_higher(height, estimates):
    for name in estimates.index:
        for move in (1e-5, -1e-5):
            assert height(estimates.mask(estimates.index == name, estimates + move)) < height(estimates) + 1e-11


@pytest.mark.parametrize("family", LIKELIHOODS)
@pytest.mark.parametrize("centre", [0, 0.03])
def test_the_lasso_for_any_likelihood(design, family, centre):
    x, signal, rng = design(150, 8)
    draw, logdensity = LIKELIHOODS[family]
    y = draw(signal, rng)
    options = {"right_censored": "y >= 2"} if "Weibull" in family else {}
    model = f"y ~ {family.replace('logdensity', 'logmass')}; m ~ {' + '.join(x)}; m[*] ~ Laplace({centre}, 0.05)"
    fit = thetahat.fit(model, x.assign(y=y), **options)
    names = [f"m[{name}]" for name in x]

    def height(p):
        eta = p["m[Intercept]"] + x.to_numpy() @ p[names].to_numpy()
        return logdensity(y, eta, p).sum() + stats.laplace(centre, 0.05).logpdf(p[names]).sum()

    assert fit.logposterior == pytest.approx(height(fit.params), rel=1e-10)
    assert_no_neighbour_is_higher(height, fit.params)
    assert 0 < (fit.params[names] == centre).sum() < 8
    assert fit.se[names].isna().all()


def test_the_lasso_for_a_softmax_over_many_columns(design):
    x, signal, rng = design(90, 100)
    y = np.digitize(signal + rng.logistic(size=90), [-0.7, 0.7])
    fit = thetahat.fit("y ~ Categorical(pi); pi ~ .; pi[*] ~ Laplace(0, 0.2)", x.assign(y=y))
    table, columns = fit.params.to_numpy().reshape(2, -1).T, np.c_[np.ones(90), x]
    score = columns.T @ (np.eye(3)[y] - special.softmax(np.c_[np.zeros(90), columns @ table], axis=1))[:, 1:]
    assert score[0] == pytest.approx(0, abs=1e-8)
    chosen = table[1:] != 0
    assert score[1:][chosen] == pytest.approx(5 * np.sign(table[1:][chosen]))
    assert chosen.any()
    assert (np.abs(score[1:][~chosen]) < 5).all()


@pytest.mark.parametrize("shape", [(60, 8), (25, 60)])
@pytest.mark.parametrize("seed", range(3))
def test_median_regression_with_a_lasso_is_the_linear_program(design, shape, seed):
    x, signal, rng = design(*shape, seed)
    y, (rows, count) = signal + rng.laplace(size=len(x)), shape
    fit = thetahat.fit("y ~ Laplace(mu, 1); mu ~ .; mu[*] ~ Laplace(0, 0.2)", x.assign(y=y))
    terms = np.c_[np.ones(rows), x, np.eye(rows)]
    costs = np.r_[0, np.full(count, 5), np.ones(rows)]
    best = optimize.linprog(np.r_[costs, costs], A_eq=np.c_[terms, -terms], b_eq=y)
    expected = np.subtract(*best.x.reshape(2, -1))[: count + 1]
    assert fit.params.to_numpy() == pytest.approx(expected, abs=1e-7)
    assert ((fit.params == 0) == (expected == 0)).all()
    assert fit.df == np.count_nonzero(expected)


def test_a_uniform_prior_is_least_squares_in_a_box(design):
    x, signal, rng = design(60, 6)
    y = signal + rng.standard_normal(60)
    fit = thetahat.fit("y ~ Normal(mu, 1); mu ~ .; mu[*] ~ Uniform(-0.1, 0.3)", x.assign(y=y))
    bounds = np.r_[-np.inf, np.full(6, -0.1)], np.r_[np.inf, np.full(6, 0.3)]
    expected = optimize.lsq_linear(np.c_[np.ones(60), x], y, bounds, method="bvls")
    assert fit.params.to_numpy() == pytest.approx(expected.x)
    assert (fit.params.isin([-0.1, 0.3]) == (expected.active_mask != 0)).all()
    assert (fit.se.isna() == (expected.active_mask != 0)).all()
    assert fit.certificate.status == "boundary"


@pytest.mark.parametrize(
    ("prior", "logdensity"),
    [
        ("Exponential(10)", stats.expon(scale=0.1).logpdf),
        ("Weibull(1, 0.1)", stats.expon(scale=0.1).logpdf),
        ("Gamma(2, 5)", stats.gamma(2, scale=0.2).logpdf),
        ("Beta(1, 3)", stats.beta(1, 3).logpdf),
        ("Pareto(2, 0.1)", stats.pareto(2, scale=0.1).logpdf),
        ("Cauchy(0, 0.1)", stats.cauchy(0, 0.1).logpdf),
        (
            "Mixture(0.5, Laplace(0, 0.02), Laplace(1, 1))",
            lambda w: np.logaddexp(stats.laplace(0, 0.02).logpdf(w), stats.laplace(1, 1).logpdf(w)) - np.log(2),
        ),
    ],
)
def test_a_prior_from_any_family(design, prior, logdensity):
    x, signal, rng = design(60, 5)
    y = signal + rng.standard_normal(60)
    fit = thetahat.fit(f"y ~ Normal(mu, 1); mu ~ .; mu[*] ~ {prior}", x.assign(y=y))

    def height(p):
        w = p.to_numpy()
        return stats.norm(w[0] + x.to_numpy() @ w[1:]).logpdf(y).sum() + logdensity(w[1:]).sum()

    assert fit.logposterior == pytest.approx(height(fit.params))
    assert_no_neighbour_is_higher(height, fit.params)


@pytest.mark.parametrize("shape", [(50, 6), (30, 200)])
def test_ridge_has_its_closed_form_errors_and_effective_parameters(design, shape):
    x, signal, rng = design(*shape)
    y, columns = signal + rng.standard_normal(len(x)), np.c_[np.ones(len(x)), x]
    fit = thetahat.fit("y ~ Normal(mu, 2); mu ~ .; mu[*] ~ Normal(0, 0.3)", x.assign(y=y))
    covariance = np.linalg.inv(columns.T @ columns / 4 + np.diag(np.r_[0, np.full(shape[1], 1 / 0.09)]))
    assert fit.params.to_numpy() == pytest.approx(covariance @ columns.T @ y / 4)
    assert fit.se.to_numpy() == pytest.approx(np.sqrt(covariance.diagonal()))
    assert fit.df == pytest.approx(np.trace(columns @ covariance @ columns.T) / 4)
    assert "posterior's curvature" in " ".join(fit.summary().split())


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_the_lasso_does_not_depend_on_units_origin_or_order(design, unit):
    x, signal, rng = design(50, 10)
    data = x.assign(y=signal + rng.standard_normal(50))
    model = "y ~ Normal(mu, s); mu ~ .; mu[*] ~ Laplace(0, b)"
    plain = thetahat.fit(model, data, fixed={"s": 1, "b": 0.1}).params.iloc[1:]
    moved = (data + 1000).assign(y=(data.y + 1000) * unit).iloc[::-1]
    other = thetahat.fit(model, moved, fixed={"s": unit, "b": 0.1 * unit}).params.iloc[1:]
    assert (other / unit).to_numpy() == pytest.approx(plain.to_numpy(), rel=1e-8, abs=0)


def test_weights_are_repeats_and_factors_are_columns():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": rng.integers(200, size=600).astype(str), "n": rng.integers(1, 4, 600)})
    data["y"] = rng.poisson(np.exp(data.g.astype(int) % 3 - 1))
    model = "y ~ Poisson(rate); rate ~ {}; rate[*] ~ Laplace(0, 0.15)"
    coded = thetahat.fit(model.format("g"), data, weights="n")
    repeated = data.loc[data.index.repeat(data.n)]
    dense = pd.get_dummies(repeated.drop(columns="n"), drop_first=True, dtype=float)
    assert coded.params.to_numpy() == pytest.approx(thetahat.fit(model.format("."), dense).params.to_numpy())


def test_the_higher_of_two_peaks_is_found():
    # One peak explains y as noise, with a slope near 0. The other, far higher, has the true slope.
    rng = np.random.default_rng(0)
    x = rng.standard_normal(100)
    data = {"x": x, "y": 20 * x + 0.01 * rng.standard_normal(100)}
    for prior in ("Normal(0, 1)", "Laplace(0, 0.05)"):
        fit = thetahat.fit(f"y ~ Normal(mu, sigma); mu ~ x; mu[*] ~ {prior}", data)
        assert fit.params["mu[x]"] == pytest.approx(20, abs=0.01)


def test_a_wide_lasso_predicts_saves_and_summarises(design, tmp_path):
    x, signal, rng = design(40, 300)
    data = x.assign(y=signal + rng.standard_normal(40))
    fit = thetahat.fit("y ~ Normal(mu, 1); mu ~ .; mu[*] ~ Laplace(0, 0.1)", data)
    expected = fit.params.iloc[0] + x.to_numpy() @ fit.params.to_numpy()[1:]
    fit.save(tmp_path / "fit.json")
    for each in (fit, thetahat.load(tmp_path / "fit.json")):
        assert each.predict(x).to_numpy()[:, 0] == pytest.approx(expected)
        assert each.df == np.count_nonzero(fit.params)
        assert "Lasso(alpha=0.25)" in each.summary()
    assert fit.confint().iloc[1:].isna().all(axis=None)


@pytest.mark.parametrize("prior", ["Laplace(0, 1e4)", "Normal(0, 1e4)"])
def test_huge_coefficients_that_cancel_have_not_run_off(prior):
    rng = np.random.default_rng(0)
    common, contrast = rng.standard_normal((2, 200))
    data = {"a": common, "b": common + 1e-3 * contrast, "y": rng.poisson(np.exp(1 + contrast))}
    fit = thetahat.fit(f"y ~ Poisson(rate); rate ~ a + b; rate[*] ~ {prior}", data)
    assert fit.params["rate[b]"] == pytest.approx(1000, rel=0.1)

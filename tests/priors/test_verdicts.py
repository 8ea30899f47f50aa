"""When a posterior has no mode, or more than one."""

import numpy as np
import pytest

import thetahat
from thetahat import ModelError, NoMaximumError, NotIdentifiedError

LASSO = "y ~ Normal(mu, 1); mu ~ .; mu[*] ~ Laplace(0, 0.05)"


@pytest.mark.parametrize("sign", [1, -1])
def test_twin_columns_make_the_top_flat(design, sign):
    x, signal, rng = design(80, 5)
    data = x.assign(y=signal + rng.standard_normal(80))
    single, twins = thetahat.fit(LASSO, data), thetahat.fit(LASSO, data.assign(z=sign * x.x0))
    assert "flat" not in single.certificate.reason
    assert twins.certificate.status == "global"
    assert "top is flat: the columns of mu[x0] and mu[z]" in twins.certificate.reason
    assert twins.params["mu[x0]"] + sign * twins.params["mu[z]"] == pytest.approx(single.params["mu[x0]"])
    assert twins.df == single.df


def test_dependent_columns_that_cost_more_leave_it_sharp(design):
    x, signal, rng = design(80, 5)
    fit = thetahat.fit(LASSO, x.assign(y=signal + rng.standard_normal(80), half=x.x0 / 2, same=3.0, none=0.0))
    assert "flat" not in fit.certificate.reason
    assert (fit.params[["mu[half]", "mu[same]", "mu[none]"]] == 0).all()


def test_ridge_shares_between_twins(design):
    x, signal, _ = design(40, 3)
    fit = thetahat.fit("y ~ Laplace(mu, 1); mu ~ .; mu[*] ~ Normal(0, 0.1)", x.assign(y=signal, z=x.x0))
    assert fit.params["mu[z]"] == pytest.approx(fit.params["mu[x0]"])


@pytest.mark.parametrize("prior", ["Normal", "Laplace"])
def test_a_prior_elsewhere_does_not_identify(design, prior):
    x, signal, _ = design(40, 3)
    with pytest.raises(NotIdentifiedError, match=r"mu\[z\]"):
        thetahat.fit(f"y ~ Normal(mu, 1); mu ~ .; mu[x1] ~ {prior}(0, 1)", x.assign(y=signal, z=x.x0))
    with pytest.raises(NotIdentifiedError, match="a and c"):
        thetahat.fit(f"y ~ Normal(a + c + k*x0, 1); k ~ {prior}(0, 1)", x.assign(y=signal))


@pytest.mark.parametrize("prior", ["Normal", "Laplace"])
@pytest.mark.parametrize("columns", [4, 200])
def test_separation_is_cured_only_where_there_is_a_prior(design, prior, columns):
    x, _, _ = design(40, columns)
    model = f"y ~ Bernoulli(p); p ~ .; p[*] ~ {prior}(0, 100)"
    assert thetahat.fit(model, x.assign(y=x.x0 > 0)).certificate.status == "global"
    with pytest.raises(NoMaximumError, match=r"separation.*p\[Intercept\]"):
        thetahat.fit(model, x.assign(y=1))
    with pytest.raises(NoMaximumError, match=r"separation.*p\[x0\]"):
        thetahat.fit(f"y ~ Bernoulli(p); p ~ x0 + x1; p[x1] ~ {prior}(0, 1)", x.assign(y=x.x0 > 0))


@pytest.mark.parametrize("prior", ["Normal(0, 0.001)", "Laplace(0, 0.001)"])
@pytest.mark.parametrize("more", ["", "; sigma ~ Exponential(1)", "; sigma ~ 1"])
def test_columns_that_can_reproduce_y_leave_no_mode_though_there_is_a_peak(design, prior, more):
    model = f"y ~ Normal(mu, sigma); mu ~ .; mu[*] ~ {prior}{more}"
    wide, signal, rng = design(20, 30)
    narrow, exact, _ = design(50, 4)
    for data in (wide.assign(y=signal + rng.standard_normal(20)), narrow.assign(y=exact)):
        with pytest.raises(NoMaximumError, match=r"reproduce y exactly.*Fix sigma"):
            thetahat.fit(model, data)


def test_wide_columns_that_cannot_reproduce_y_have_a_mode(design):
    x, signal, rng = design(20, 30)
    x.iloc[1] = x.iloc[0]
    fit = thetahat.fit("y ~ Normal(mu, sigma); mu ~ .; mu[*] ~ Normal(0, 1)", x.assign(y=signal + rng.normal(size=20)))
    assert fit.params["sigma"] > 0


def test_a_prior_that_vanishes_holds_sigma(design):
    x, signal, rng = design(20, 30)
    y = signal + rng.standard_normal(20)
    model = "y ~ Normal(mu, sigma); mu ~ .; mu[*] ~ Laplace(0, 0.2); sigma ~ LogNormal(0, 0.2)"
    fit = thetahat.fit(model, x.assign(y=y))
    sigma, squares = fit.params["sigma"], ((y - fit.predict().to_numpy()[:, 0]) ** 2).sum()
    assert squares / sigma**2 - 20 == pytest.approx(1 + np.log(sigma) / 0.04)


def test_a_prior_with_a_pole_has_no_mode_unless_the_data_rule_the_pole_out():
    with pytest.raises(NoMaximumError, match="infinite at 0"):
        thetahat.fit("y ~ Bernoulli(p); p ~ Beta(0.5, 0.5)", [0, 0, 0])
    with pytest.raises(NoMaximumError, match=r"mu\[\*\] is infinite at 0"):
        thetahat.fit("y ~ Normal(mu, 1); mu ~ x; mu[*] ~ Gamma(0.5, 1)", {"x": [1, 2, 3], "y": [9, 20, 31]})
    assert thetahat.fit("y ~ Bernoulli(p); p ~ Beta(0.5, 0.5)", [0, 1, 0]).params["p"] == pytest.approx(0.25)


def test_a_mode_at_the_end_of_a_prior():
    assert thetahat.fit("y ~ Bernoulli(p); p ~ Beta(1, 3)", [0, 0, 0]).params["p"] == 0
    fit = thetahat.fit("y ~ Poisson(rate); rate ~ Uniform(0, top)", [3, 4, 5], fixed={"top": 1.1})
    assert (fit.params["rate"], fit.certificate.status) == (1.1, "boundary")


def test_a_lasso_beside_a_parameter_at_the_end_of_its_range(design):
    x, signal, rng = design(100, 5)
    data = x.assign(y=rng.binomial(3, 1 / (1 + np.exp(-signal))))
    fit = thetahat.fit("y ~ NegativeBinomial(m, size); m ~ .; m[*] ~ Laplace(0, 0.1)", data)
    limit = thetahat.fit("y ~ Poisson(m); m ~ .; m[*] ~ Laplace(0, 0.1)", data)
    assert fit.params["size"] == np.inf
    assert fit.params.iloc[:-1].to_numpy() == pytest.approx(limit.params.to_numpy())


@pytest.mark.parametrize(
    ("prior", "fixed"),
    [
        ("mu[*] ~ Laplace(0, 0)", {}),
        ("mu[*] ~ Normal(0, b)", {"b": -1}),
        ("mu[*] ~ Laplace(0, b)", {}),
        ("mu[z] ~ Laplace(0, 1)", {}),
        ("nu ~ Normal(0, 1)", {}),
    ],
)
def test_bad_priors(prior, fixed):
    with pytest.raises(ModelError):
        thetahat.fit(f"y ~ Normal(mu, 1); mu ~ x; {prior}", {"x": [1, 2, 3], "y": [1, 3, 2]}, fixed=fixed)


@pytest.mark.parametrize("prior", ["Normal(0, 1)", "Laplace(0, 1)"])
def test_a_prior_that_vanishes_too_slowly_does_not_hold_sigma(design, prior):
    x, signal, _ = design(20, 200)
    with pytest.raises(NoMaximumError, match="too weak near 0"):
        thetahat.fit(f"y ~ Normal(mu, sigma); mu ~ .; mu[*] ~ {prior}; sigma ~ Gamma(2, 1)", x.assign(y=signal))


def test_a_median_is_still_a_midpoint_beside_a_ridge():
    data = {"x": [1, -1, 2, 0.5], "y": [0, 10, 20, 30]}
    fit = thetahat.fit("y ~ Laplace(mu, 1); mu ~ x; mu[*] ~ Normal(0, 0.1)", data)
    # Two rows pull each way, so the slope is 0.1² (2 + 0.5 - 1 + 1), and the line may lie anywhere between them.
    assert fit.params.tolist() == pytest.approx([(10.025 + 19.95) / 2, 0.025])
    assert "flat" in fit.certificate.reason


@pytest.mark.parametrize(("shape", "unbounded"), [(3, True), (9, False)])
def test_the_certificate_says_if_sigmas_prior_loses_in_the_end(shape, unbounded):
    # On the perfect fit, the posterior of five rows goes as sigma^(shape - 1 - 5).
    data = {"x": [-2, -1, 0, 1, 2], "y": [-2, -1, 0, 1, 2]}
    fit = thetahat.fit(f"y ~ Normal(mu, sigma); mu ~ x; mu[*] ~ Normal(0, 0.01); sigma ~ Gamma({shape}, 1)", data)
    assert ("unbounded" in fit.certificate.reason) == unbounded


def test_a_conjugate_gamma_prior_is_proved_concave():
    fit = thetahat.fit("y ~ Poisson(rate); rate ~ Gamma(2, 1)", [1, 2, 3])
    assert (fit.params["rate"], fit.certificate.status) == (pytest.approx(7 / 4), "global")

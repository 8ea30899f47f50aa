"""A fit by sums over partitions is the fit in memory."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import thetahat

MODELS = {
    "linear": ("y ~ x*g + z", {}),
    "logistic": ("success ~ x + g", {"family": "Bernoulli"}),
    "two labels": ("answer ~ x + ordered", {"family": "Bernoulli"}),
    "levels": ("choice ~ z", {"family": "Categorical"}),
    "frequencies": ("choice ~ Categorical(pi)", {"weights": "w"}),
    "counts": ("count ~ x + C(code) + offset(log(z))", {"family": "NegativeBinomial", "weights": "w"}),
    "missing": ("y ~ gappy + patchy", {}),
    "censored": ("time ~ x + g", {"family": "Weibull", "right_censored": 'status == "lost"'}),
    "intervals": ("life ~ x", {"family": "LogNormal", "upper": "until"}),
    "truncated": ("z ~ Exponential(rate); rate ~ x", {"truncated": (1, None), "fixed": {"rate[x]": 0.1}}),
    "centred": ("y ~ center(x) + scale(z) + scale(gappy, center=False, ddof=0)", {}),
    "polynomial": ("y ~ poly(x, 5) + poly(z, 2, raw=True)", {}),
    "nested": ("y ~ scale(center(x)**2) + C(center(z) > 0.5)", {}),
    "splines": ("y ~ bs(x, knots=[-1, 0.5]) + cr(z, knots=[1.5, 2], constraints='center')", {}),
    "declared": ("y ~ C(g, contr.treatment('top')) + C(code, levels=[11, 10, 9, 3, 2, 1])", {}),
    "ill-conditioned": ("y ~ I(z + 30) + I((z + 30)**2) + I((z + 30)**3)", {}),
    "curve": ('y ~ Normal(mu, sigma); mu = a + b*exp(k*z) + c*(status == "lost") + d*x', {"fixed": {"k": -1}}),
    "heavy tails": ("heavy ~ StudentT(df, mu, sigma); mu ~ x", {}),
    "mixture": ("two ~ Mixture(share, Normal(m1, s1), Normal(m2, s2))", {}),
    "support edges": ("z ~ Uniform(low, high)", {}),
    "one edge": ("z ~ Pareto(alpha, xmin)", {}),
    "moving support": ("peak ~ GEV(mu, sigma, xi); mu ~ x + z + g", {}),
    "own density": ("life ~ density(a*exp(-a*life), 0, inf); a in (0, inf)", {}),
    "ridge prior": ("y ~ Normal(mu, sigma); mu ~ x + g; mu[*] ~ Normal(0, 0.05)", {}),
    "lasso": ("success ~ Bernoulli(p); p ~ x + z + gappy; p[*] ~ Laplace(0, 0.02)", {}),
}


ON_DASK_TOO = ["two labels", "levels", "missing", "censored", "nested", "splines", "ill-conditioned", "support edges"]
CASES = [*((name, "parquet") for name in MODELS), *((name, "dask") for name in ON_DASK_TOO)]


@pytest.mark.parametrize(("name", "partitioned"), CASES, indirect=["partitioned"])
def test_models(name, rows, partitioned, assert_same):
    model, options = MODELS[name]
    assert_same(thetahat.fit(model, partitioned(rows), **options), thetahat.fit(model, rows, **options))


@pytest.mark.parametrize("partitioned", ["parquet"], indirect=True)
def test_compiled(rows, partitioned, assert_same, monkeypatch):
    model, options = MODELS["censored"]
    expected = thetahat.fit(model, rows, **options)
    monkeypatch.setenv("THETAHAT_KERNEL", "compiled")
    assert_same(thetahat.fit(model, partitioned(rows), **options), expected)


def test_against_statsmodels(rows, partitioned):
    fit = thetahat.fit("count ~ g + x", partitioned(rows), family="Poisson")
    expected = smf.poisson("count ~ g + x", rows).fit(disp=False, tol=1e-13)
    np.testing.assert_allclose(fit.params, expected.params, rtol=1e-9)
    np.testing.assert_allclose(fit.se, expected.bse, rtol=1e-9)
    assert fit.loglik == pytest.approx(expected.llf, rel=1e-12)


def test_a_rare_value_in_tiny_units(rows, partitioned, assert_same):
    frame = rows.assign(dose=0.0)
    frame.loc[[4000, 4001, 4002], ["dose", "count"]] = [[1e-9, 5], [1e-9, 2], [2e-9, 9]]
    model = "count ~ Poisson(rate); rate ~ x + dose"
    assert_same(thetahat.fit(model, partitioned(frame)), thetahat.fit(model, frame))


@pytest.mark.parametrize(
    ("early", "late"),
    [
        (["1", "2"], ["1.5", "2.5"]),  # numbers, though the first partitions alone would be labels
        (["1.5", "2.5"], ["none of these", "other", "more"]),  # and the reverse
        (["NA"], ["0.5", "7.25"]),
    ],
)
def test_text_is_judged_by_all_its_cells(early, late, rows, partitioned, assert_same):
    rng = np.random.default_rng(0)
    frame = rows.assign(t=np.r_[rng.choice(early, 1600), rng.choice(late, len(rows) - 1600)])
    assert_same(thetahat.fit("y ~ t", partitioned(frame)), thetahat.fit("y ~ t", frame))


def test_booleans_with_a_gap_in_one_partition(rows, partitioned, assert_same):
    frame = rows.assign(flag=rows["success"].astype("boolean").mask(rows.index == 5000))
    assert_same(thetahat.fit("y ~ C(flag)", partitioned(frame)), thetahat.fit("y ~ C(flag)", frame))


def test_times_are_spelt_alike_in_every_partition(rows, partitioned, assert_same):
    frame = rows.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(12 * (rows["code"] == 9), "h"))
    assert_same(thetahat.fit("y ~ C(day)", partitioned(frame)), thetahat.fit("y ~ C(day)", frame))


@pytest.mark.parametrize("seed", range(5))
def test_any_split_gives_the_same_transforms(seed, tmp_path, assert_same):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.lognormal(size=300).round(1)) * 10.0 ** rng.integers(-6, 7)
    frame = pd.DataFrame({"x": x, "z": 1e4 + rng.normal(size=300), "y": rng.normal(size=300)})
    for k, part in enumerate(np.split(np.arange(300), np.sort(rng.integers(0, 40, 8)))):
        frame.iloc[part].to_parquet(tmp_path / f"{k}.parquet")
    model = "y ~ poly(x, 4) + scale(z)"
    assert_same(thetahat.fit(model, tmp_path), thetahat.fit(model, frame))

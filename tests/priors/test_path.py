import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import Lasso, Ridge, lasso_path
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import thetahat
from thetahat import DataError, ModelError, NoMaximumError

LASSO = "y ~ Normal(mu, 1); mu ~ .; mu[*] ~ Laplace(0, b)"


@pytest.fixture
def data(design):
    x, signal, rng = design(60, 6)
    return x.assign(y=signal + rng.standard_normal(60))


@pytest.mark.parametrize("shape", [(200, 12), (400, 170), (30, 60), (30, 200)])
def test_the_automatic_lasso_path_is_scikit_learns(design, shape):
    x, signal, rng = design(*shape)
    y = signal + rng.standard_normal(len(x))
    path = thetahat.path(LASSO, x.assign(y=y), over="b")
    ratio = 1e-3 if shape[0] > shape[1] else 1e-2
    alphas, expected, _ = lasso_path((x - x.mean()).to_numpy(), y - y.mean(), eps=ratio, tol=1e-12, max_iter=10**6)
    assert 1 / (len(y) * path.values) == pytest.approx(alphas)
    assert path.params.to_numpy()[:, 1:] == pytest.approx(expected.T, abs=1e-6)
    assert (path.params.iloc[0, 1:] == 0).all()
    assert {fit.certificate.status for fit in path.fits[::10]} == {"global"}


@pytest.mark.parametrize(
    "model",
    [
        LASSO,
        "y ~ Normal(mu, 1); mu ~ .; mu[*] ~ Normal(0, b)",
        "y ~ Normal(mu, sigma); mu ~ .; mu[*] ~ Laplace(0, b)",
        "y ~ Normal(mu, var); mu ~ .; mu[*] ~ Normal(0, b)",
        "y ~ Normal(mu, 1); mu ~ .; mu[*] ~ Exponential(1/b)",
        "y ~ Normal(mu, 1); mu ~ .; mu[*] ~ Uniform(-b, b)",
        "y ~ Normal(mu, 1); mu ~ .; mu[*] ~ Laplace(b/2, 0.1)",
        "y ~ Logistic(mu, s); mu ~ .; mu[*] ~ Laplace(0, b)",
        "y ~ Normal(mu, b); mu ~ .; mu[*] ~ Laplace(0, 0.1)",
        "y ~ StudentT(3 + b, mu, s); mu ~ x0",
    ],
)
def test_each_fit_is_that_of_a_single_call(data, model):
    values = [0.02, 0.05, 0.3, 0.1, 4.0, 4.0, 0.01]
    path = thetahat.path(model, data, over={"b": values})
    for k, (value, fit) in enumerate(zip(values, path.fits, strict=True)):
        single = thetahat.fit(model, data, fixed={"b": value})
        assert fit.fixed == {"b": value}
        assert fit.params.to_numpy() == pytest.approx(single.params.to_numpy(), rel=1e-7, abs=0)
        assert (path.params.iloc[k] == fit.params).all()
        assert fit.se.to_numpy() == pytest.approx(single.se.to_numpy(), rel=1e-5, nan_ok=True)
        assert (fit.loglik, fit.logposterior, fit.df) == pytest.approx((single.loglik, single.logposterior, single.df))


def test_a_close_fit_keeps_its_digits(design):
    x, signal, rng = design(50, 4)
    data = x.assign(y=1e6 * signal + rng.standard_normal(50))
    for model in (LASSO, LASSO.replace("mu, 1", "mu, sigma")):
        fit, single = (
            thetahat.path(model, data, {"b": [1e-9, 1e6]}).fits[1],
            thetahat.fit(model, data, fixed={"b": 1e6}),
        )
        assert fit.loglik == pytest.approx(single.loglik, abs=1e-6)


def test_a_path_changes_peak_where_another_is_higher():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(100)
    data = {"x": x, "y": 20 * x + 0.01 * rng.standard_normal(100)}
    path = thetahat.path("y ~ Normal(mu, sigma); mu ~ x; mu[*] ~ Normal(0, b)", data, {"b": [0.1, 0.3, 0.7, 1]})
    # The close fit gains 100 log(2000) = 760 in log-likelihood, and costs 200/b² in log-prior.
    assert path.params["mu[x]"].round().tolist() == [0, 0, 20, 20]


def test_a_wide_ridge_path(design):
    x, signal, _ = design(20, 300)
    path = thetahat.path("y ~ Normal(mu, 1); mu ~ .; mu[*] ~ Normal(0, b)", x.assign(y=signal), over="b")
    for k in (0, 50, 99):
        expected = Ridge(path.values[k] ** -2).fit(x, signal).coef_
        assert path.params.to_numpy()[k, 1:] == pytest.approx(expected)
        assert path.fits[k].params.to_numpy()[1:] == pytest.approx(expected)
    assert path.fits[0].df < 4
    assert path.fits[99].df > 19


def test_a_wide_lasso_forms_no_square_matrix(design):
    x, signal, _ = design(20, 2000)
    data = x.assign(y=signal > 0)
    model = "y ~ Bernoulli(p); p ~ .; p[*] ~ Laplace(0, b)"
    thetahat.fit(model, data, fixed={"b": 1})
    tracemalloc.start()
    fit = thetahat.path(model, data, over={"b": [0.3, 1, 3]}).fits[-1]
    errors, peak = fit.se, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert errors.notna().sum() == 1
    assert peak < 2000**2 * 8 / 2


def test_leaving_one_out_learns_transforms_and_keeps_the_penalty_per_row(data):
    data, values = data.iloc[:15], [0.05, 0.3, 5]
    x, y = data[["x0", "x1", "x2"]].to_numpy(), data.y.to_numpy()
    model = "y ~ Normal(mu, 1); mu ~ scale(x0, ddof=0) + scale(x1, ddof=0) + scale(x2, ddof=0); mu[*] ~ Laplace(0, b)"
    path = thetahat.path(model, data, over={"b": values}, cv=15)
    held_out = np.empty((15, 3))
    for k, b in enumerate(values):
        for row in range(15):
            peer = make_pipeline(StandardScaler(), Lasso(1 / (15 * b), tol=1e-12, max_iter=10**5))
            peer.fit(np.delete(x, row, axis=0), np.delete(y, row))
            held_out[row, k] = stats.norm.logpdf(y[row] - peer.predict(x[[row]])[0])
    assert path.scores["cv"].to_numpy() == pytest.approx(held_out.mean(axis=0))
    assert path.scores["cv_se"].to_numpy() == pytest.approx(stats.sem(held_out))
    assert path.best_value == values[held_out.mean(axis=0).argmax()]
    assert path.best.fixed == {"b": path.best_value}
    assert path.best.nobs == 15


def test_folds_cope_with_rare_levels_rare_outcomes_and_splines(data):
    data = data.assign(g=["a", "b"] * 29 + ["c", "d"], y=[1, 1] + [0] * 58)
    model = "y ~ Bernoulli(p); p ~ g + bs(x0, df=4); p[*] ~ Normal(0, b)"
    for seed in range(3):
        assert np.isfinite(thetahat.path(model, data, {"b": [0.1, 1]}, cv=2, seed=seed).scores["cv"]).all()


def test_the_table_and_the_figure(data):
    path = thetahat.path(LASSO, data, over={"b": [0.01, 0.1, 1]}, cv=3)
    frame = path.to_frame()
    assert frame.columns.tolist() == ["b", "parameter", "estimate"]
    assert frame[frame.b == 0.1].estimate.tolist() == path.fits[1].params.tolist()
    estimates, score = path.plot(on_screen=False).axes
    assert any(np.array_equal(line.get_ydata(), path.params["mu[x0]"]) for line in estimates.lines)
    assert np.array_equal(score.lines[0].get_ydata(), path.scores["cv"])
    assert f"b = {path.best_value:g}," in repr(path)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"over": {"b": [1, 0]}}, "b must"),
        ({"over": {"b": []}}, "finite numbers"),
        ({"over": {"b": ["wide"]}}, "finite numbers"),
        ({"over": {"b": [1], "c": [1]}}, "one name"),
        ({"over": "c", "fixed": {"b": 1}}, "`over` names c"),
        ({"over": "mu[x0]", "fixed": {"b": 1}}, "not a coefficient"),
        ({"over": "b", "fixed": {"b": 1}}, "both"),
        ({"over": "b", "cv": 1}, "folds"),
    ],
)
def test_bad_requests(data, options, words):
    with pytest.raises(ModelError, match=words):
        thetahat.path(LASSO, data, **options)


def test_other_refusals(data, design):
    with pytest.raises(DataError, match="folds"):
        thetahat.path(LASSO, data, "b", cv=61)
    with pytest.raises(ModelError, match="cross-validation"):
        _ = thetahat.path(LASSO, data, {"b": [1]}).best
    with pytest.raises(ModelError, match="no automatic grid"):
        thetahat.path("y ~ Normal(mu, b)", data, "b")
    x, signal, _ = design(10, 20)
    with pytest.raises(NoMaximumError, match="Fix sigma"):
        thetahat.path(LASSO.replace("mu, 1", "mu, sigma"), x.assign(y=signal), "b")


def test_the_command(data, tmp_path):
    data.to_csv(tmp_path / "data.csv", index=False)
    command = [sys.executable, "-m", "thetahat", "path", LASSO, "data.csv", "--over", "b=0.02,0.5", "--cv", "3"]
    done = subprocess.run([*command, "--json", "--plot", "path.svg"], cwd=tmp_path, capture_output=True, check=True)
    record = json.loads(done.stdout)
    expected = Lasso(1 / (60 * 0.5), tol=1e-12).fit(data.drop(columns="y"), data.y).coef_
    assert pd.DataFrame(record["params"]).to_numpy()[1, 1:] == pytest.approx(expected)
    assert record["best"]["fixed"] == {"b": record["values"][np.argmax(record["cv"])]}
    assert "<svg" in (tmp_path / "path.svg").read_text()


@pytest.mark.parametrize("prior", ["Laplace", "Normal"])
@pytest.mark.parametrize("term", ["r", "scale(r)", "poly(s, 2)", "C(r)", "scale(r):x", "cr(s, df=3)", "g"])
def test_a_fold_may_make_a_column_constant(term, prior):
    """Under an overwhelming prior, a row that is left out is predicted by the mean of the others."""
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=12), "y": rng.normal(size=12), "r": np.r_[1.1, [0.1] * 11], "g": list("a" + "b" * 11)}
    data["s"] = np.r_[1.1, 2.1, [0.1] * 10]
    path = thetahat.path(f"y ~ Normal(mu, 1); mu ~ x + {term}; mu[*] ~ {prior}(0, b)", data, {"b": [1e-7, 1]}, cv=12)
    errors = data["y"] - (data["y"].sum() - data["y"]) / 11
    assert path.scores.cv.iloc[0] == pytest.approx(np.mean(-(errors**2) / 2) - np.log(2 * np.pi) / 2, rel=1e-6)
    assert path.scores.cv.iloc[1] > -5


@pytest.mark.parametrize("term", ["r", "scale(r)", "C(r)", "g"])
def test_a_fold_may_lack_what_determines_a_coefficient_without_a_prior(term):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=12), "y": rng.normal(size=12), "r": np.r_[1.1, [0.1] * 11], "g": list("a" + "b" * 11)}
    path = thetahat.path(f"y ~ Normal(mu, 1); mu ~ x + {term}; mu[x] ~ Normal(0, b)", data, {"b": [1e-7]}, cv=12)
    common = data["y"][1:]
    errors = np.r_[data["y"][0] - common.mean(), common - (common.sum() - common) / 10]
    assert path.scores.cv.iloc[0] == pytest.approx(np.mean(-(errors**2) / 2) - np.log(2 * np.pi) / 2, rel=1e-6)

import functools
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

import thetahat

matplotlib.use("agg")
EXAMPLES = Path(__file__).parents[2] / "examples"


def _rows():
    rng, size = np.random.default_rng(1), 60
    x, life, trials = rng.uniform(0, 3, size), 10 * rng.weibull(1.5, size), rng.integers(5, 30, size)
    columns = {
        "x": x,
        "g": rng.choice(["$a$", "_b", "<c>"], size),
        "y": 1 + 2 * x + rng.laplace(size=size),
        "life": life,
        "entry": life * rng.uniform(0, 0.3, size),
        "lost": rng.random(size) < 0.3,
        "lo": 3 * np.floor(life / 3),
        "hi": 3 * np.floor(life / 3) + 3,
        "trials": trials,
        "hits": rng.binomial(trials, 1 / (1 + np.exp(1.5 - x))),
        "even": 1 + rng.binomial(6, 0.5, size),
        "label": np.array(["=u", "$v$", "_w"])[(x + rng.normal(0, 0.8, size)).clip(0, 2.9).astype(int)],
        "angle": rng.vonmises(3, 2, size) % (2 * np.pi),
        "share": rng.beta(2, 1, size),
        "humps": rng.normal(6.0 * (rng.random(size) < 0.4)),
        "often": rng.integers(1, 4, size),
        "same": 2.5,
        "line": 1 + 2 * x,
    }
    return pd.DataFrame(columns, index=[f"r{k}" for k in range(size)])


ROWS = _rows()
MODELS = {
    "linear": ("y ~ x + g", {}),
    "transforms": ("life ~ bs(x, df=4) + poly(share, 2) + scale(y) + I(center(y)**2)", {"family": "LogNormal"}),
    "natural spline": ('y ~ cr(x, df=3, constraints="center") + C(often)', {}),
    "curve": ('life ~ Weibull(shape, top*exp(b*x) + where(g == "_b", 1, 0))', {}),
    "binary": ("lost ~ x", {"family": "Bernoulli", "firth": True}),
    "binomial": ("hits ~ Binomial(trials, p); probit(p) ~ x", {}),
    "levels": ("label ~ Categorical(pi); pi ~ x", {}),
    "plain levels": ("label ~ Categorical(pi)", {}),
    "mixture": ("humps ~ Mixture(w, Normal(m1, s), Normal(m2, s))", {}),
    "own": ("share ~ density(a*share**(a - 1), 0, 1); a in (0, inf)", {}),
    "censored": ("life ~ g", {"family": "Weibull", "right_censored": "lost", "truncated": ("entry", None)}),
    "intervals": ("lo ~ Weibull(shape, scale)", {"upper": "hi"}),
    "weighted": ("even ~ Poisson(rate)", {"weights": "often", "truncated": (1, None)}),
    "end of range": ("even ~ NegativeBinomial(mean, size)", {}),
    "edge": ("life ~ Pareto(alpha, xmin)", {}),
    "kink": ("y ~ x", {"family": "Laplace"}),
    "angles": ("angle ~ VonMises(mu, kappa)", {}),
    "lasso": ("y ~ Normal(mu, sigma); mu ~ x + share + g; mu[*] ~ Laplace(0, 0.1)", {}),
    "fixed": ("y ~ x + share", {"fixed": {"sigma": 1.4, "mu[share]": 0.1}}),
    "perfect": ("line ~ x", {}),
    "one value": ("same ~ Gamma(shape, rate)", {}),
}


@functools.cache
def _fitted(name):
    model, options = MODELS[name]
    return thetahat.fit(model, ROWS, **options)


@pytest.fixture
def rows():
    return ROWS.copy()


@pytest.fixture(params=MODELS)
def any_fit(request):
    return _fitted(request.param)


@pytest.fixture
def fitted():
    return _fitted


@pytest.fixture
def example():
    return lambda name: pd.read_csv(EXAMPLES / f"{name}.csv")


@pytest.fixture
def run(monkeypatch, capsys):
    """The command line's exit status, output and errors."""
    from thetahat.cli import main

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["thetahat", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return run

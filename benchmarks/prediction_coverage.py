"""How often the 95% intervals of `predict` miss, on each side. Prints the table of docs/predicting.md.

python benchmarks/prediction_coverage.py [SAMPLES]
"""

import sys

import numpy as np
from scipy import stats

import thetahat

X = 1.0  # where to predict: the end of the covariate's range
MODELS = {
    "Weibull": lambda x: stats.weibull_min(1.5, scale=np.exp(1 + x)),
    "Gamma": lambda x: stats.gamma(2, scale=np.exp(1 + x)),
    "Logistic": lambda x: stats.logistic(1 + x),
    "Poisson": lambda x: stats.poisson(np.exp(3 + x)),
}


def misses(family: str, size: int, samples: int) -> np.ndarray:
    """The truth's chance of falling below and above: the mean's confidence interval, then the prediction interval."""
    rng, x, truth = np.random.default_rng(0), np.linspace(0, 1, size), MODELS[family](X)
    found = []
    for _ in range(samples):
        fit = thetahat.fit("y ~ x", {"x": x, "y": MODELS[family](x).rvs(random_state=rng)}, family=family)
        mean = fit.predict({"x": X}, interval="confidence", method="delta").iloc[0]
        new = fit.predict({"x": X}, interval="prediction").iloc[0]
        below = truth.cdf(np.nextafter(new.low, -np.inf))
        found.append([truth.mean() < mean.low, truth.mean() > mean.high, below, truth.sf(new.high)])
    return np.mean(found, axis=0)


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 400
    print("| Family | N | Mean below | Mean above | New value below | New value above |\n|---|---|---|---|---|---|")
    for name in MODELS:
        for rows in (15, 100):
            print(
                f"| {name} | {rows} | {' | '.join(f'{share:.1%}' for share in misses(name, rows, count))} |", flush=True
            )

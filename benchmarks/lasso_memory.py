"""Peak memory and time of a 100-point lasso path over 200 rows and 5,000 columns.

python benchmarks/lasso_memory.py [Normal|Bernoulli] [FOLDS]
"""

import resource
import sys
import time

import numpy as np
import pandas as pd

import thetahat

ROWS, COLUMNS, LIMIT = 200, 5000, 500  # the last in MB
MODELS = {
    "Normal": "y ~ Normal(mu, 1); mu ~ .; mu[*] ~ Laplace(0, b)",
    "Bernoulli": "y ~ Bernoulli(p); p ~ .; p[*] ~ Laplace(0, b)",
}


def main(family: str = "Normal", folds: str = "") -> int:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((ROWS, COLUMNS))
    y = x[:, :10] @ rng.standard_normal(10) + rng.standard_normal(ROWS)
    data = pd.DataFrame(x, columns=[f"x{j}" for j in range(COLUMNS)]).assign(y=y if family == "Normal" else y > 0)
    began = time.perf_counter()
    path = thetahat.path(MODELS[family], data, over="b", cv=int(folds) if folds else None)
    took = time.perf_counter() - began
    fits = list(path.fits)
    fits[-1].summary()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"{len(fits)} fits, up to {fits[-1].df:.0f} non-zero: {took:.1f} s, and {peak:.0f} MB for the whole process")
    return int(peak > LIMIT)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

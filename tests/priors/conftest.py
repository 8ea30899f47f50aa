import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def design():
    """Correlated columns x0, x1, ... on unequal scales, and a signal that uses the first three."""

    def make(rows, columns, seed=0):
        rng = np.random.default_rng(seed)
        x = rng.standard_normal((rows, columns)) + 0.6 * rng.standard_normal((rows, 1))
        signal = x[:, :3] @ [1.0, -0.7, 0.4]
        x = (x + rng.uniform(-1, 1, columns)) * rng.uniform(0.5, 2, columns)
        return pd.DataFrame(x, columns=[f"x{j}" for j in range(columns)]), signal, rng

    return make

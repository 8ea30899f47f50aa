"""A fit is unmoved by what happens to its data afterwards, and can be copied."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import thetahat


def line(size):
    x = np.linspace(1, 2, size)
    return {"x": x, "y": 3 * x + np.random.default_rng(0).normal(size=size)}


@pytest.mark.parametrize("kind", [dict, pd.DataFrame])
def test_a_later_edit_changes_nothing(kind):
    data = kind(line(50))
    fit, expected = thetahat.fit("y ~ x", data), np.polyval(np.polyfit(data["x"], data["y"], 1), data["x"])
    if kind is dict:
        data["x"] *= 2
    else:
        data.loc[:, "x"] *= 2
    np.testing.assert_allclose(fit.predict()["mean"], expected)


def test_an_edit_of_a_large_shared_array_is_noticed(monkeypatch):
    monkeypatch.setenv("THETAHAT_KERNEL", "numpy")
    data = line(60_000)
    fit = thetahat.fit("y ~ x", data)
    assert len(fit.residuals()) == 60_000
    data["x"] -= 1
    with pytest.raises(thetahat.DataError, match="changed in place"):
        fit.residuals()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda fit: pickle.loads(pickle.dumps(fit))])
def test_a_copy_answers_as_the_original(duplicate):
    fit = thetahat.fit("y ~ Logistic(mu, s); mu ~ x", line(30), right_censored="y > 6")
    other = duplicate(fit)
    pd.testing.assert_frame_equal(other.confint(), fit.confint())
    pd.testing.assert_series_equal(other.residuals(), fit.residuals())

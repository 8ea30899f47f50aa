"""NumPy's floating-point warnings do not reach the user."""

import numpy as np
import pytest

import thetahat


def test_a_curve_that_overflows_along_its_profiles_is_quiet_whatever_numpy_is_set_to():
    x = np.linspace(0.5, 20, 12)
    y = 100 / (1 + np.exp((12 - x) / 3.5)) + 3 * np.random.default_rng(0).normal(size=12)
    with np.errstate(all="raise"):
        fit = thetahat.fit("y ~ Normal(A/(1 + exp((xmid - x)/scal)), sigma)", {"x": x, "y": y})
        assert np.isfinite(fit.to_frame()[["low", "high"]].to_numpy()).all()
        assert fit.predict({"x": [-1e6, 1e6]})["mean"].tolist() == pytest.approx([0, fit.params["A"]])
        assert fit.estimate("exp(-100*A)", method="wald").value == 0
        assert set(np.geterr().values()) == {"raise"}


def test_the_librarys_own_warning_points_at_the_caller():
    fit = thetahat.fit("y ~ Uniform(0, high)", [1.0, 2.0, 4.0, 8.0, 9.0])
    with pytest.warns(UserWarning, match="no standard error") as caught:
        fit.predict(interval="prediction")
    assert caught[0].filename == __file__

"""Empty cells of an interaction are left out, and nothing else is."""

import itertools
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import thetahat


def layout(cells, seed=0, each=4):
    frame = pd.DataFrame([tuple(cell) for cell in cells for _ in range(each)], columns=list("ghk")[: len(cells[0])])
    rng = np.random.default_rng(seed)
    return frame.assign(x=rng.normal(size=len(frame)), y=rng.normal(size=len(frame)))


def indicators(frame, names):
    return pd.get_dummies(frame[list(names)].sum(axis=1)).to_numpy(float)


def assert_least_squares(fit, frame, *blocks):
    design = np.column_stack(blocks)
    np.testing.assert_allclose(fit.predict(frame)["mean"], design @ np.linalg.lstsq(design, frame.y)[0], atol=1e-8)
    assert fit.df == np.linalg.matrix_rank(design) + 1


NESTED = layout(["Aa", "Ab", "Bc", "Bd", "Be", "Cf"])
NO_BASELINE = layout(["av", "aw", "bu", "bv", "bw", "cu", "cv"])


@pytest.mark.parametrize("formula", ["g/h", "g + g:h", "g:h", "h:g", "0 + g:h", "0 + g/h"])
def test_nested_labels(formula):
    assert_least_squares(thetahat.fit(f"y ~ {formula}", NESTED), NESTED, indicators(NESTED, "gh"))


def test_the_first_level_with_rows_is_the_baseline_of_its_group():
    means = NESTED.groupby("h").y.mean()
    expected = {"Intercept": means.a, "g[T.B]": means.c - means.a, "g[T.C]": means.f - means.a}
    expected |= {f"g[{g}]:h[T.{h}]": means[h] - means[first] for g, h, first in ("Aba", "Bdc", "Bec")}
    params = thetahat.fit("y ~ g/h", NESTED).params.drop("sigma")
    assert params.to_dict() == pytest.approx({f"mu[{name}]": value for name, value in expected.items()})


@pytest.mark.parametrize("seed", range(6))
def test_random_empty_cells_of_three_factors(seed):
    cells = list(itertools.product("abc", "uvw", "pq"))
    frame = layout([cells[k] for k in np.random.default_rng(seed).permutation(18)[:11]], seed, each=5)
    x, cells = frame[["x"]].to_numpy(), indicators(frame, "ghk")
    pairs = indicators(frame, "gh")
    for formula, blocks in {
        "g*h*k": [cells],
        "g/h/k": [cells],
        "g*h*k*x": [cells, cells * x],
        "k + g:h:x": [indicators(frame, "k"), pairs * x],
        "g*h*poly(x, 2)": [pairs, pairs * x, pairs * x**2],
    }.items():
        assert_least_squares(thetahat.fit(f"y ~ {formula}", frame), frame, *blocks)


def test_a_level_whose_multiplier_is_always_zero():
    frame = NO_BASELINE.assign(x=lambda d: d.x * (d.g != "a"))
    fit, levels = thetahat.fit("y ~ g*x", frame), indicators(frame, "g")
    assert_least_squares(fit, frame, levels, levels * frame[["x"]].to_numpy())
    with pytest.raises(thetahat.DataError, match="g is 'a' and x is not 0"):
        fit.predict({"g": "a", "x": 1})


def test_many_nested_labels_count_by_their_filled_cells():
    frame = layout([(f"s{k // 5}", f"c{k}") for k in range(300)], each=2)
    assert_least_squares(thetahat.fit("y ~ g/h", frame), frame, indicators(frame, "gh"))


@pytest.mark.parametrize("formula", ["g + h", "g*h", "g/h + w", "g/h + x + I(2*x)", "g:h:x + g:h:I(2*x)", "g/w"])
def test_collinear_terms_are_still_refused(formula):
    with pytest.raises(thetahat.NotIdentifiedError):
        thetahat.fit(f"y ~ {formula}", NESTED.assign(w=1.0 + (NESTED.g == "B")))


def test_a_prior_or_a_fixed_value_keeps_its_column():
    frame, name = layout(["au", "av", "bu"]), "mu[g[T.b]:h[T.v]]"
    means = frame.groupby(["g", "h"]).y.mean()
    additive = means["a", "v"] + means["b", "u"] - means["a", "u"]
    fits = [
        thetahat.fit("y ~ g*h", frame, fixed={name: 2}),
        thetahat.fit(f"y ~ Normal(mu, 1); mu ~ g*h; {name} ~ Normal(2, 1)", frame),
    ]
    for fit in fits:
        assert fit.predict({"g": "b", "h": "v"})["mean"][0] == pytest.approx(additive + 2)
    assert thetahat.fit("y ~ Normal(mu, 1); mu ~ g*h; mu[*] ~ Normal(0, 1)", frame).params[name] == pytest.approx(0)


@pytest.mark.parametrize("route", ["fitted", "saved", "pickled", "streamed"])
def test_an_empty_cell_has_no_prediction(route, tmp_path, monkeypatch):
    data = NO_BASELINE
    if route == "streamed":
        monkeypatch.setenv("THETAHAT_LOAD_MB", "0")
        data = tmp_path
        for k in range(2):
            NO_BASELINE[14 * k : 14 * (k + 1)].to_parquet(tmp_path / f"{k}.parquet", index=False)
    fit = thetahat.fit("y ~ g*h", data)
    fit = thetahat.load(fit.save(tmp_path / "fit.json")) if route == "saved" else fit
    fit = pickle.loads(pickle.dumps(fit)) if route == "pickled" else fit
    assert_least_squares(fit, NO_BASELINE, indicators(NO_BASELINE, "gh"))
    for g, h in ("au", "cw"):
        for ask in (fit.predict, fit.simulate, lambda at: fit.estimate("mu", at=at), lambda at: fit.quantile(0.9, at)):
            with pytest.raises(thetahat.DataError, match=f"g is '{g}' and h is '{h}'"):
                ask({"g": g, "h": h})


@pytest.mark.parametrize("family", ["Normal", "Gumbel"])
def test_plots_leave_a_gap(family):
    fit = thetahat.fit("y ~ g*h", NO_BASELINE, family=family)
    (axes,) = fit.plot("curve", x="g", by="h").axes
    assert [np.isnan(line.get_ydata()).tolist() for line in axes.lines] == [[1, 0, 0], [0, 0, 0], [0, 0, 1]]
    fit = thetahat.fit("y ~ g/h + x", NESTED, family=family)
    assert np.isfinite(fit.plot("curve", by=False).axes[0].lines[0].get_ydata()).all()
    assert len(fit.plot().axes) == 3
    with pytest.raises(thetahat.DataError, match="No row that was fitted"):
        fit.plot("curve", x="x", at={"g": "A", "h": "f"})
    plt.close("all")

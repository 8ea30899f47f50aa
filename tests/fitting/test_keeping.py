"""A result is unmoved by what happens afterwards to its data, or to what it hands out. It can be copied."""

import copy
import os
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import thetahat
from thetahat.data.seals import Seals

LASSO = "y ~ Normal(mu, 1); mu ~ x; mu[*] ~ Laplace(0, b)"
DUPLICATES = [copy.deepcopy, lambda result: pickle.loads(pickle.dumps(result))]


@pytest.fixture(autouse=True)
def _uncompiled(monkeypatch):
    monkeypatch.setenv("THETAHAT_KERNEL", "numpy")


def line(size):
    x = np.linspace(1, 2, size)
    return {"x": x, "y": 3 * x + np.random.default_rng(0).normal(size=size), "site": np.arange(size) % 4.0}


def same_or_refused(ask, expected):
    try:
        answer = ask()
    except thetahat.DataError as error:
        assert "changed" in str(error)
    else:
        np.testing.assert_array_equal(answer, expected)


def by_rows(arrays):
    matrix = np.column_stack(list(arrays.values()))
    arrays.update(zip(list(arrays), matrix.T, strict=True))
    return pd.DataFrame(matrix, columns=list(arrays), copy=False)


HOLDERS = {
    "dict": dict,
    "series": lambda arrays: {name: pd.Series(array, copy=False) for name, array in arrays.items()},
    "masked": lambda arrays: {name: np.ma.array(array) for name, array in arrays.items()},
    "pandas": lambda arrays: pd.DataFrame(arrays, copy=False),
    "by rows": by_rows,
    "nullable": lambda arrays: {k: pd.arrays.FloatingArray(v, np.zeros(len(v), bool)) for k, v in arrays.items()},
    "pandas on arrow": lambda arrays: pa.table(arrays).to_pandas(types_mapper=pd.ArrowDtype),
    "arrow": pa.table,
    "polars": pl.DataFrame,
}
QUESTIONS = [
    lambda fit: fit.residuals(),
    lambda fit: fit.std_errors("robust", cluster="site"),
    lambda fit: fit.confint(0.8, "profile"),
    lambda fit: pickle.loads(pickle.dumps(fit)).std_errors("robust", cluster="site"),
]


@pytest.mark.parametrize("size", [40, 35_000])
@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("name", ["x", "site"])
def test_an_edit_of_one_cell_has_no_effect_or_is_refused(holder, size, name):
    arrays = line(size)
    data = HOLDERS[holder](arrays)
    untouched, fit = thetahat.fit("y ~ x", data), thetahat.fit("y ~ x", data)
    expected = [ask(untouched) for ask in QUESTIONS]
    fit.confint()
    arrays[name][17] += 1
    for ask, answer in zip(QUESTIONS, expected, strict=True):
        same_or_refused(lambda ask=ask: ask(fit), answer)


@pytest.mark.parametrize("size", [40, 35_000])
@pytest.mark.parametrize("kind", [object, "category", "string", "Int64", "datetime64[s]"])
def test_an_edit_through_pandas_has_no_effect_or_is_refused(size, kind):
    frame = pd.DataFrame(line(size)).astype({"site": int}).astype({"site": kind})
    fit = thetahat.fit("y ~ x", frame)
    expected = thetahat.fit("y ~ x", frame.copy()).std_errors("robust", cluster="site")
    frame.loc[0, "site"] = frame.loc[1, "site"]
    same_or_refused(lambda: fit.std_errors("robust", cluster="site"), expected)
    frame.loc[3, "x"] = 9.0
    same_or_refused(lambda: fit.std_errors("robust", cluster="site"), expected)


def test_an_edit_of_a_small_frame_or_of_another_column_is_not_refused():
    wide = pd.DataFrame(line(50) | dict.fromkeys("abcdefgh", 1))
    for data, name in ((pd.DataFrame(line(50)), "x"), (wide, "x"), (line(60_000), "site")):
        fit, expected = thetahat.fit("y ~ x", data), np.polyval(np.polyfit(data["x"], data["y"], 1), data["x"])
        data[name] *= 2
        np.testing.assert_allclose(fit.predict()["mean"], expected)


def test_an_edit_of_a_polars_frame_or_a_list_has_no_effect():
    for data in (pl.DataFrame(line(40)).cast({"site": pl.String}), {k: list(v) for k, v in line(40).items()}):
        fit, expected = (thetahat.fit("y ~ x", data) for _ in range(2))
        expected = expected.std_errors("robust", cluster="site")
        if isinstance(data, dict):
            data["site"][0] = 1.0
        else:
            data[0, "site"], data[0, "x"] = "1.0", 7.0
        np.testing.assert_array_equal(fit.std_errors("robust", cluster="site"), expected)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.int8, np.bool_])
@pytest.mark.parametrize("layout", ["plain", "strided", "with a gap"])
def test_the_checksum_notices_cells_signs_and_orders(dtype, layout):
    rng = np.random.default_rng(1)
    values = rng.integers(2, size=300_001).astype(dtype)[:: 7 if layout == "strided" else 1]
    if layout == "with a gap" and values.dtype.kind == "f":
        values[::1000] = np.nan
    seals, original = Seals({0: [values]}), values.copy()
    zeros, ones = np.flatnonzero(values == 0), np.flatnonzero(values == 1)
    for _ in range(20):
        zero, (one, other) = rng.choice(zeros), rng.choice(ones[:500], 2, replace=False)
        edits = [{zero: 1}, {zero: 1, one: 0}, {len(values) - 1: not values[-1]}]
        edits += [{one: -1, other: -1}] * (dtype is not np.bool_)
        edits += [{one: np.nextafter(dtype(1), dtype(2))}] if values.dtype.kind == "f" else []
        for edit in edits:
            values[list(edit)] = list(edit.values())
            assert not seals.hold([0])
            values[:] = original
        assert seals.hold([0])


def test_the_index_is_kept():
    labels = np.arange(100, 140)
    frame = pd.DataFrame(line(40), pd.Index(labels, name="id", copy=False))
    fit = thetahat.fit("y ~ x", frame)
    labels[0], frame.index.name, fit.residuals().index.name = 7, "other", "another"
    pd.testing.assert_index_equal(fit.residuals().index, pd.Index(np.arange(100, 140), name="id"))


@pytest.mark.parametrize("size", [40, 35_000])
def test_groups_and_paths_that_are_read_late(size):
    data = line(size) | {"half": np.arange(size) // (size // 2)}
    early, late = (thetahat.fit_groups("y ~ x", data, by="half") for _ in range(2))
    first, second = (thetahat.path(LASSO, data, {"b": [0.1, 1]}) for _ in range(2))
    slope, scores = np.polyfit(data["x"][: size // 2], data["y"][: size // 2], 1)[0], first.scores
    group, residuals = early[0], first.fits[1].residuals()
    before = group.params
    data["y"][3] += 50
    assert early[0].params["mu[x]"] == pytest.approx(slope)
    assert np.abs(group.residuals()).max() < 6
    same_or_refused(lambda: late[0].params, before)
    same_or_refused(lambda: second.scores, scores)
    same_or_refused(lambda: second.fits[1].residuals(), residuals)


@pytest.mark.parametrize("limit", ["0", "256"])
def test_a_rewritten_parquet_file_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setenv("THETAHAT_LOAD_MB", limit)
    frame, path = pd.DataFrame(line(40)), tmp_path / "rows.parquet"
    frame.to_parquet(path)
    fit, status = thetahat.fit("y ~ x", path), path.stat()
    frame[::-1].reset_index(drop=True).to_parquet(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(thetahat.DataError, match="has changed"):
        fit.std_errors("robust", cluster=None if limit == "0" else "site")


def test_a_file_that_is_rewritten_behind_dask_is_refused(tmp_path):
    dask = pytest.importorskip("dask.dataframe")
    frame, path = pd.DataFrame(line(40)), tmp_path / "rows.csv"
    frame.round(1).to_csv(path)
    fit = thetahat.fit("y ~ x", dask.read_csv(path))
    assert fit.std_errors("robust")["mu[x]"] > 0
    frame.loc[0, "x"] = 1.5
    frame.round(1).to_csv(path)
    with pytest.raises(thetahat.DataError, match="has changed"):
        fit.std_errors("robust")


def test_what_is_handed_out_is_a_copy():
    fixed, values, data = {"sigma": 1.0}, np.array([0.1, 1]), line(40)
    fit, path = thetahat.fit("y ~ x", data, fixed=fixed), thetahat.path(LASSO, data, {"b": values}, cv=2)
    groups = thetahat.fit_groups("y ~ x", {k: v[:7] for k, v in data.items()}, by="site")
    ranking = thetahat.compare(["y ~ x", "y ~ 1"], data)
    tables = [
        *(lambda: fit.params, lambda: fit.se, fit.covariance, fit.confint, fit.to_frame, fit.residuals, fit.predict),
        *(lambda: path.params, lambda: path.scores, path.to_frame, groups.to_frame, lambda: path.best.params),
    ]
    expected = [copy.deepcopy(ask()) for ask in tables]
    for table in (ask() for ask in tables):
        table.iloc[0] = table.iloc[1]
        table.index.name = "edited"
    fixed["sigma"], fit.fixed["sigma"], values[0], path.values[0] = 2, 3, 4, 5
    groups.errors.clear(), ranking.fits.clear()
    for ask, table in zip(tables, expected, strict=True):
        assert ask().equals(table)
        assert ask().index.name != "edited"
    assert (fit.fixed, path.values[0], list(groups.errors), ranking.best.df) == ({"sigma": 1}, 0.1, [3], 3)


@pytest.mark.parametrize("duplicate", DUPLICATES)
@pytest.mark.parametrize("source", ["dict", "pandas", "polars", "csv", "parquet"])
def test_a_copy_answers_as_the_original(duplicate, source, tmp_path):
    frame, file = pd.DataFrame(line(30)), tmp_path / "rows"
    frame.loc[0, "site"] = 9
    frame.to_csv(file, index=False) if source == "csv" else frame.to_parquet(file)
    data = {"dict": dict(frame.items()), "pandas": frame, "polars": pl.from_pandas(frame)}.get(source, file)
    fit = thetahat.fit("y ~ Logistic(mu, s); mu ~ x", data, right_censored="y > 6")
    groups, path = thetahat.fit_groups("y ~ x", data, by="site"), thetahat.path(LASSO, data, {"b": [0.01, 1]}, cv=3)
    ranking = thetahat.compare(["y ~ x", "y ~ 1"], data)
    file.unlink()
    pd.testing.assert_series_equal(duplicate(fit).residuals(), fit.residuals())
    pd.testing.assert_frame_equal(duplicate(fit).confint(method="profile"), fit.confint(method="profile"))
    for original in (groups, path, ranking):
        assert repr(duplicate(original)) == repr(original)
    pd.testing.assert_series_equal(duplicate(groups)[1].residuals(), duplicate(groups[1]).residuals())
    assert repr(duplicate(groups).errors) == repr(groups.errors)
    pd.testing.assert_frame_equal(duplicate(duplicate(path)).scores, path.scores)
    pd.testing.assert_frame_equal(duplicate(path).params, path.params)
    pd.testing.assert_series_equal(duplicate(path).best.residuals(), path.best.residuals())
    pd.testing.assert_series_equal(duplicate(ranking).best.params, ranking.best.params)


@pytest.mark.parametrize("duplicate", DUPLICATES)
def test_a_streamed_path_and_an_error_are_copied(duplicate, tmp_path, monkeypatch):
    with pytest.raises(thetahat.NoMaximumError) as raised:
        thetahat.fit("y ~ g", {"y": [0, 1, 0, 1, 1], "g": list("aaabb")}, family="Bernoulli")
    assert str(duplicate(raised.value)) == str(raised.value)
    assert duplicate(raised.value).limit["p[Intercept]"] == pytest.approx(np.log(1 / 2))
    monkeypatch.setenv("THETAHAT_LOAD_MB", "0")
    pd.DataFrame(line(30)).to_parquet(tmp_path / "rows")
    path = thetahat.path(LASSO, tmp_path / "rows", {"b": [0.01, 1]})
    pd.testing.assert_frame_equal(duplicate(path).params, path.params)
    pd.testing.assert_frame_equal(duplicate(path).scores, path.scores)

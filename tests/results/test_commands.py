import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose


@pytest.fixture
def file(rows, tmp_path):
    rows.to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


def test_fit_saves_what_predict_reads(run, file, rows, tmp_path):
    assert run("fit", "y ~ x", file, "--save", tmp_path / "fit.json")[0] == 0
    (tmp_path / "new.csv").write_text("id;X\n007;1,5\n008;\n")
    status, out, _ = run("predict", tmp_path / "fit.json", tmp_path / "new.csv", "--keep", "id", "--what", "0.5")
    found = pd.read_csv(io.StringIO(out), dtype={"id": str})
    assert (status, found.id.tolist()) == (0, ["007", "008"])
    assert_allclose(found["median"], [np.polyval(np.polyfit(rows.x, rows.y, 1), 1.5), np.nan])
    _, out, _ = run("predict", tmp_path / "fit.json", tmp_path / "new.csv", "--json", "--interval", "prediction")
    assert json.loads(out)[1] == {"mean": None, "low": None, "high": None}


def test_labels_are_not_formulas_in_the_output(run, file, tmp_path):
    run("fit", "label ~ Categorical(pi); pi ~ x", file, "--save", tmp_path / "fit.json")
    (tmp_path / "new.csv").write_text('x,@note\n-5,"+cmd\t!A1"\n')
    _, out, _ = run(
        "predict", tmp_path / "fit.json", tmp_path / "new.csv", "--what", "class", "--keep", "x", "--keep", "@note"
    )
    assert list(csv.reader(io.StringIO(out))) == [["x", "'@note", "class"], ["-5", "'+cmd\\t!A1", "'=u"]]


@pytest.mark.parametrize("option", ["--save", "--report"])
def test_an_output_cannot_replace_the_data(run, file, option):
    before = file.read_bytes()
    status, _, error = run("fit", "y ~ x", file, option, file)
    assert (status, file.read_bytes()) == (2, before)
    assert "write over the data" in error


def test_predict_refuses_what_is_no_fit(run, file):
    status, _, error = run("predict", file, file)
    assert status == 2
    assert "not a saved fit" in error


def test_compare_prints_strict_json(run, file, rows):
    status, out, _ = run("compare", file, "Life", "--right-censored", "lost", "--json", "--draws", "9")
    found, deaths = json.loads(out), (~rows.lost).sum()
    by_name = {entry["family"]: entry for entry in found["ranking"]}
    assert status == 0
    assert by_name["Exponential"]["loglik"] == pytest.approx(deaths * (np.log(deaths / rows.life.sum()) - 1))
    assert 0 < found["ranking"][0]["gof_p"] <= 1
    assert "Beta" in [entry["family"] for entry in found["failed"]]

import datetime
import gzip
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from thetahat.data import Factor, as_table, read
from thetahat.errors import DataError

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.csv"))


@pytest.fixture
def workbook(tmp_path):
    def workbook(sheet=None, **sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            page = book.create_sheet(name)
            for row in rows:
                page.append(row)
        book.save(tmp_path / "d.xlsx")
        return as_table(read(tmp_path / "d.xlsx", sheet=sheet), response="y", mentioned=["y", "g"])

    return workbook


def test_a_sheet_with_a_title_a_margin_and_totals(workbook):
    rows = [["Results"], [], [None, "g", " y "], [None, "None", 1e-12], [], [None, "b", "2.5"], [None, "b", "NA"]]
    table = workbook(about=[["Made in May"]], data=[*rows, [None, "Total", 2.5]])
    assert_array_equal(table.column("y"), [1e-12, 2.5, np.nan])
    assert table.column("g").levels == ("None", "b")
    assert table.place(1) == "row 6 of sheet 'data' of d.xlsx"


def test_stored_numbers_are_never_reread_in_the_notation_of_text(workbook):
    assert_array_equal(workbook(data=[["y"], [1.234], ["1,5"]]).column("y"), [1.234, 1.5])


def test_booleans_dates_and_strays_in_a_sheet(workbook):
    day = datetime.date(2024, 1, 5)
    table = workbook(data=[["y", "d", "x"], [True, day, 1], [False, day, 2], [True, day, "lost"]])
    assert table.column("y").tolist() == [True, False, True]
    with pytest.raises(DataError, match="is a date"):
        table.column("d")
    with pytest.raises(DataError, match=r"row 4 of sheet 'data'.*'lost'"):
        table.column("x")


def test_a_merged_label_counts_for_each_of_its_rows(tmp_path):
    frame = pd.DataFrame({"g": ["a", "a", "b", "b"], "k": [1, 2, 1, 2], "y": [1.5, 2, 3, 4]})
    frame.set_index(["g", "k"]).to_excel(tmp_path / "d.xlsx", merge_cells=True)
    assert as_table(tmp_path / "d.xlsx", response="y").column("g").codes.tolist() == [0, 0, 1, 1]


def test_several_sheets_that_fit_need_a_choice(workbook):
    sheets = {"May": [["y"], [1]], "June": [["y"], [2]]}
    with pytest.raises(DataError, match=r"'May', 'June'.*--sheet.*sheet="):
        workbook(**sheets)
    for sheet in ("june", 3, "3"):  # openpyxl adds an empty first sheet
        assert workbook(sheet, **sheets).column("y").tolist() == [2]
    with pytest.raises(DataError, match=r"no sheet 'July'.*'June'"):
        workbook("July", **sheets)


def test_parquet_keeps_types_and_declared_order(tmp_path):
    path = tmp_path / "d[1].parquet"
    pd.DataFrame({"y.a": [1.5, None], "g": pd.Categorical(["a", "z"], categories=["z", "a"])}).to_parquet(path)
    table = as_table(path, response="y")
    assert_array_equal(table.column("y.a"), [1.5, np.nan])
    assert table.column("g").levels == ("z", "a")
    (tmp_path / "packed").write_bytes(gzip.compress(path.read_bytes()))
    assert_array_equal(as_table(tmp_path / "packed", response="y").column("y.a"), [1.5, np.nan])


@pytest.mark.parametrize("pattern", ["", "*/*.parquet", "**/p.parquet"])
def test_parquet_folders_and_globs(tmp_path, pattern):
    for site, y in (("b", [2.5]), ("a", [0, 1])):
        (tmp_path / f"site={site}").mkdir()
        pd.DataFrame({"y": y}).to_parquet(tmp_path / f"site={site}" / "p.parquet")
    (tmp_path / "_SUCCESS").touch()
    table = as_table(tmp_path / pattern, response="y")
    assert table.column("y").tolist() == [0, 1, 2.5]
    assert table.column("site").codes.tolist() == [0, 0, 1]
    assert (len(table), table.place(2)) == (3, "row 1 of site=b/p.parquet")


@pytest.mark.parametrize(
    ("content", "target", "message"),
    [
        (b"y\n1\n", "", "is not Parquet"),
        (b"y\n1\n", "*.parquet", "no Parquet file"),
        (b"PAR1\x15 cut short", "d", "Cannot read d"),
        (b"\xd0\xcf\x11\xe0 cut short", "d", "cannot be read as a workbook"),
        (b"PK\x03\x04 cut short", "d", "Cannot read d"),
    ],
)
def test_refusals(tmp_path, content, target, message):
    (tmp_path / "d").write_bytes(content)
    with pytest.raises(DataError, match=message):
        as_table(tmp_path / target, response="y")


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_the_examples_read_as_pandas_reads_them(path):
    expected = pd.read_csv(path, engine="pyarrow")
    table = as_table(path, response=expected.columns[0])
    assert table.names == tuple(expected)
    for name in table.names:
        column = table.column(name)
        assert_array_equal(
            np.array(column.levels)[column.codes] if isinstance(column, Factor) else column, expected[name]
        )

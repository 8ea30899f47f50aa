"""A table as CSV that a spreadsheet or a terminal can safely show."""

import csv
import math
from typing import TextIO

import pandas as pd

from thetahat.present.numbers import printable


def _cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which marks it as text."""
    if not isinstance(value, str):
        return "" if isinstance(value, float) and math.isnan(value) else value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@", "＝", "＋", "－", "＠")) else text


def write_csv(frame: pd.DataFrame, stream: TextIO) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_cell, frame.columns))
    columns = [map(_cell, frame.iloc[:, position].astype(object).tolist()) for position in range(frame.shape[1])]
    writer.writerows(zip(*columns, strict=True))

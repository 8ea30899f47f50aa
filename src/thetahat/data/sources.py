"""Choosing the reader for whatever was passed as data."""

from collections.abc import Collection

from thetahat.data.memory import memory_table
from thetahat.data.table import Table


def as_table(data: object, *, response: str, mentioned: Collection[str] = ()) -> Table:
    """The table over `data`, which is never modified.

    A lone array becomes the column `response`. `mentioned` holds the names in the model, which show where a
    file's header is.
    """
    if isinstance(data, Table):
        return data
    return memory_table(data, response)

from functools import cache

import pytest

import thetahat


@cache
def _derived(model, columns="", fixed=""):
    return thetahat.derive(model, columns=columns.split(), fixed=fixed.split(), time_limit=600)


@pytest.fixture(scope="session")
def derived():
    """derive, remembered, with names given as words. No step may have failed."""

    def run(model, columns="", fixed=""):
        work = _derived(model, columns, fixed)
        assert not any("stop here" in note for note in work.notes), work.notes
        return work

    return run

"""Each compiled function against mpmath, over its whole range."""

import mpmath
import numpy as np
import pytest

from thetahat.kernels.blocks import BLOCK
from thetahat.kernels.program import Program

INF, NAN, TINY, HUGE = np.inf, np.nan, 5e-324, np.finfo(float).max
SOURCE = """
def step(a, work, numbers, cells, start, count):
    for row in range(0, count, LANES):
        put(cells, start + row, {}(get(work, row)))
"""


def compute(name, values):
    program = Program()
    program.load(program.new_slots()[0], np.asarray(values, float))
    program.new_cells(len(values) + BLOCK)
    program.add_source(SOURCE.format(name), operations=1)
    return program.total(np.array(program.numbers), len(values))[: len(values)]


def spanning(low, high):
    return np.exp(np.random.default_rng(0).uniform(np.log(low), np.log(high), 400))


def signed(low, high):
    return np.r_[spanning(low, high), -spanning(low, high)]


def exact_erfcx(x):
    if x > 1e6:
        return (1 - 1 / (2 * x * x)) / (x * mpmath.sqrt(mpmath.pi))
    return mpmath.erfc(x) * mpmath.exp(x * x)


def exact_ndtri(p):
    if p > 1e-10:
        return mpmath.sqrt(2) * mpmath.erfinv(2 * p - 1)
    return mpmath.findroot(lambda x: mpmath.log(mpmath.ncdf(x) / p), -mpmath.sqrt(-2 * mpmath.log(p)))


RANGES = {
    "exp": (mpmath.exp, [signed(1e-20, 709), signed(0.1, 3), -spanning(700, 746), [709.78]], 1.5),
    "expm1": (mpmath.expm1, [signed(1e-320, 709), signed(0.1, 50), [709.78]], 2.5),
    "log": (mpmath.log, [spanning(1e-323, 1e308), 1 + signed(1e-16, 0.9), [TINY, HUGE]], 1.5),
    "log1p": (mpmath.log1p, [spanning(1e-320, 1e308), signed(1e-18, 1), spanning(1e-16, 1) - 1, [HUGE]], 2),
    "erfcx": (exact_erfcx, [spanning(1e-20, 1e300), spanning(0.01, 100), -spanning(1e-5, 2)], 6),
    "ndtri": (exact_ndtri, [spanning(1e-300, 0.5)[:50], 0.5 + signed(1e-15, 0.5)[::4], spanning(0.01, 0.5)], 8),
}
LIMITS = {
    "exp": {-INF: 0, -HUGE: 0, -746: 0, 0: 1, TINY: 1, 709.79: INF, HUGE: INF, INF: INF},
    "expm1": {-INF: -1, -HUGE: -1, -40: -1, -TINY: -TINY, 0: 0, TINY: TINY, 709.79: INF, INF: INF},
    "log": {-INF: NAN, -1: NAN, -TINY: NAN, -0.0: -INF, 1: 0, INF: INF},
    "log1p": {-INF: NAN, -1.5: NAN, -1: -INF, -TINY: -TINY, 0: 0, TINY: TINY, INF: INF},
    "erfcx": {-INF: INF, -27: INF, INF: 0},
    "ndtri": {-0.1: NAN, 0: -INF, 0.5: 0, 1: INF, 1.1: NAN},
}


@pytest.mark.parametrize("name", RANGES)
def test_within_a_few_units_in_the_last_place(name):
    function, ranges, ulps = RANGES[name]
    values = np.concatenate(ranges)
    with mpmath.workdps(60):
        exact = [function(mpmath.mpf(value)) for value in values]
        pairs = zip(compute(name, values), exact, strict=True)
        errors = [abs(mpmath.mpf(got) - want) / np.spacing(abs(float(want))) for got, want in pairs]
    assert all(error <= ulps for error in errors), (max(errors), values[np.argmax(errors)])


@pytest.mark.parametrize("name", LIMITS)
def test_special_values(name):
    np.testing.assert_array_equal(compute(name, [*LIMITS[name], NAN]), [*LIMITS[name].values(), NAN])

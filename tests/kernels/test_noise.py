"""The random streams, as compiled for the CPU's vectors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy import float32, uint32
from oracle import FALSE_ALARM
from scipy import special, stats

from ebm.kernels import noise
from ebm.kernels.compiler.jit import kernel
from ebm.kernels.compiler.primitives import lanes, load, store

LAWS = "uniform", "logistic", "expon", "gumbel_r", "norm"
N = 1 << 20


def _draw_all(first, second, sweep, rows, words, out):
    like = lanes(32)
    for at in range(0, rows.size, 32):
        key, row = noise.subkey((load(first, at, like), load(second, at, like)), sweep), load(rows, at, like)
        store(words, at, noise.word(key, row))
        store(out[0], at, noise.uniform(key, row))
        store(out[1], at, noise.logistic(key, row))
        store(out[2], at, noise.exponential(key, row))
        store(out[3], at, noise.gumbel(key, row))
        store(out[4], at, noise.normal(key, row))


_draw_all = kernel(_draw_all, cache=False)


def draw(key=(1, 2), sweep=0, rows=None):
    """Random words, and a draw of each law, for `N` combinations of keys and rows."""
    rows = np.arange(N) if rows is None else rows
    first, second, rows = (np.broadcast_to(values, N).astype(uint32) for values in (*key, rows))
    words, out = np.empty(N, uint32), np.empty((len(LAWS), N), float32)
    _draw_all(first, second, sweep, rows, words, out)
    return words, out


@pytest.mark.parametrize("law", LAWS)
def test_each_law(law):
    draws = draw()[1][LAWS.index(law)].astype(float)
    assert np.isfinite(draws).all()
    assert stats.kstest(draws, law).pvalue > FALSE_ALARM
    assert stats.kstest(draws * 1.02, law).pvalue < FALSE_ALARM
    in_tail = np.count_nonzero(draws > getattr(stats, law).isf(1e-4))
    assert stats.binomtest(in_tail, N, 1e-4).pvalue > FALSE_ALARM


NEIGHBOURS = {
    "rows": ({}, {"rows": np.arange(N) + 1}),
    "distant rows": ({}, {"rows": np.arange(N) + N}),
    "sweeps": ({}, {"sweep": 1}),
    "sweeps 2**32 apart": ({}, {"sweep": 1 << 32}),
    "first key words": ({"key": (0, 0)}, {"key": (1, 0)}),
    "second key words": ({"key": (0, 0)}, {"key": (0, 1)}),
    "sweeps of many chains": tuple({"key": (np.arange(N), 0), "rows": 0, "sweep": s} for s in (0, 2**20)),
}


@pytest.mark.parametrize("pair", NEIGHBOURS.values(), ids=NEIGHBOURS)
def test_neighbouring_draws_are_independent(pair):
    ours, theirs = (draw(**settings)[0] for settings in pair)
    for shift in (26, 8):
        cells = (ours >> shift & 63) * 64 + (theirs >> shift & 63)
        assert stats.chisquare(np.bincount(cells, minlength=4096)).pvalue > FALSE_ALARM


def test_a_uniform_is_never_zero_or_one():
    lowest, highest = (noise.unit_interval(uint32(bits)) for bits in (0, 0xFFFFFFFF))
    assert 0 < lowest == 1 - highest and highest < 1


@given(st.floats(2**-24, 20, width=32), st.floats(2**-24, 20, width=32))
def test_log_ratio(a, b):
    assert noise.log_ratio(float32(a), float32(b)) == pytest.approx(np.log(a / b), rel=1e-6, abs=3e-7)


@given(st.floats(allow_nan=False, min_value=-(2.0**100), max_value=2.0**100, width=32))
def test_sigmoid(x):
    assert noise.sigmoid(float32(x)) == pytest.approx(special.expit(x), rel=1e-5, abs=1e-17)

"""`minimize` and the Ocean sampler find the same state at any scale, in either form and under any labels."""

import itertools

import dimod
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ebm
from ebm.ocean import SimulatedAnnealingSampler, from_bqm, to_bqm

N = 10
STATES = np.array(list(itertools.product((-1, 1), repeat=N)))
SCALES = st.sampled_from([1e-20, 1e20, 1e-10, 1e10, 1.0])
LABELLINGS = st.sampled_from([lambda i: i, lambda i: 100 + 7 * i, "n{}".format, lambda i: ("n", i)])
few = settings(max_examples=12)


def glass(seed, scale, label):
    """Fields and couplings by label in a random order, and the unscaled energy of each of `STATES`."""
    rng = np.random.default_rng(seed)
    fields, couplings = rng.normal(size=N), np.triu(rng.normal(size=(N, N)), 1)
    order = rng.permutation(N).tolist()
    h = {label(i): scale * fields[i] for i in order}
    J = {(label(j), label(i)): scale * couplings[i, j] for i in order for j in order if i < j}
    return h, J, STATES @ fields + (STATES @ couplings * STATES).sum(axis=1)


def as_spins(state, label):
    return [1 if state[label(i)] > 0 else -1 for i in range(N)]


@pytest.mark.parametrize(
    "sampler", [None, ebm.SimulatedAnnealing(n_sweeps=200)], ids=["default", "annealing"]
)
@few
@given(st.integers(0, 2**32), SCALES, LABELLINGS, st.booleans())
def test_minimize(sampler, seed, scale, label, has_bits):
    h, J, energies = glass(seed, scale, label)
    model = ebm.Model.from_ising(h, J)
    model = ebm.Model.from_qubo(*model.to_qubo()) if has_bits else model
    best = ebm.minimize(model, sampler=sampler, seed=0)
    assert as_spins(best.state, label) == STATES[energies.argmin()].tolist()
    assert best.energy == pytest.approx(scale * energies.min(), rel=1e-9, abs=0)

    pins = pd.Series([1, 1], pd.Index([label(4), label(2)], tupleize_cols=False))
    pinned = ebm.minimize(model, sampler=sampler, seed=0, clamp=pins, start=pd.Series(best.state)[::-1])
    allowed = np.where((STATES[:, [2, 4]] == 1).all(axis=1), energies, np.inf)
    assert as_spins(pinned.state, label) == STATES[allowed.argmin()].tolist()


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_a_large_glass_is_searched_as_well_at_any_scale(scale):
    rng = np.random.default_rng(0)
    J = {(i, (i + step) % 500): rng.normal() for i in range(500) for step in (1, 17, 131)}
    for sampler in (None, ebm.SimulatedAnnealing()):
        plain, scaled = (
            ebm.minimize(ebm.Model.from_ising({}, {e: s * w for e, w in J.items()}), sampler=sampler, seed=0)
            for s in (1, scale)
        )
        assert scaled.energy / scale == pytest.approx(plain.energy, rel=0.01)


@pytest.mark.parametrize("at_random", [False, True])
@few
@given(st.integers(0, 2**32), SCALES, LABELLINGS, st.sampled_from(["SPIN", "BINARY"]))
def test_ocean(at_random, seed, scale, label, vartype):
    h, J, energies = glass(seed, scale, label)
    bqm = dimod.BQM.from_ising(h, J).change_vartype(vartype)
    reads = SimulatedAnnealingSampler().sample(
        bqm, num_reads=64, num_sweeps=200, randomize_order=at_random, seed=0
    )
    assert as_spins(reads.first.sample, label) == STATES[energies.argmin()].tolist()
    assert np.median(reads.record.energy) / scale < np.quantile(energies, 0.01)
    assert to_bqm(from_bqm(bqm)).energy(reads.first.sample) == pytest.approx(
        reads.first.energy, rel=1e-9, abs=0
    )

"""Jumps between modes, with no other move to hide an error, against enumeration and quadrature."""

import numpy as np
import pytest
import zoo
from oracle import FALSE_ALARM, assert_distributed, chi_square, grid_chi_square
from scipy import stats

import ebm
from ebm.samplers import jumps


class Still:
    def advance(self, chains, betas):
        pass


def draw(model, n_chains=20_000, **options):
    sampler = ebm.ModeJumps(Still(), sweeps_per_jump=1)
    return ebm.sample(
        model, n_chains, sampler=sampler, n_chains=n_chains, burn_in=80, thin=1, seed=0, **options
    )


@pytest.mark.parametrize(
    "case",
    [zoo.two_valued("dense"), zoo.two_valued("layers"), zoo.mixed("layers"), zoo.mixed("sparse")],
    ids=["all joined", "two layers", "categories", "factors"],
)
def test_jumps_alone_reach_the_distribution(case, device):
    assert_distributed(case, draw(case.model(), beta=0.8, device=device).states, beta=0.8)


def test_a_unit_of_the_user():
    case = zoo.custom("dense")
    assert_distributed(case, draw(case.model(), beta=1.3).states, beta=1.3)


def test_each_row_of_clamps_keeps_its_own_distribution():
    case, clamps = zoo.mixed("layers"), [{0: 2}, {1: -1, 3: 0}]
    rows = np.array([[clamp.get(unit, np.nan) for unit in range(4)] for clamp in clamps])
    for clamp, states in zip(clamps, draw(case.model(), 10_000, clamp=rows).states, strict=True):
        assert_distributed(case, states, clamp=clamp)


@pytest.mark.parametrize("loop", ["layers", "dense"])
def test_gaussian_units(loop):
    case = zoo.gaussian(loop)

    def energy(*x):
        total = x[0] ** 2 + x[1] ** 2 / 4 - sum(bias * own for bias, own in zip(case.bias, x, strict=True))
        return total - sum(weight * x[a] * x[b] for (a, b), weight in case.edges.items())

    axes = [slice(-6, 6), slice(-11, 11), (-1, 1), (0, 1)]
    assert grid_chi_square(energy, axes, draw(case.model(), beta=1.2).states, beta=1.2) > FALSE_ALARM


def test_a_move_that_forgets_its_proposal_is_caught(monkeypatch):
    monkeypatch.setattr(jumps, "_log_density", lambda *_: 0.0)
    case = zoo.two_valued("dense")
    assert chi_square(case, draw(case.model()).states) < FALSE_ALARM


def test_it_passes_the_check_for_plug_ins():
    ebm.testing.check_sampler(ebm.ModeJumps(), n_chains=4000)


@pytest.mark.parametrize("scale", [1, 1e-20, 1e20])
def test_two_deep_modes_get_their_weights(scale):
    weights = np.full((100, 40), 0.5)
    # With the visible units summed out, only the count of hidden ones that are on matters.
    count = np.arange(41)
    log_weights = stats.binom.logpmf(count, 40, 0.5) - 48.46 * count + 100 * np.logaddexp(0, 0.5 * count)
    chances = np.exp(log_weights - np.logaddexp.reduce(log_weights))
    model = ebm.RBM.from_arrays(scale * weights, np.zeros(100), np.full(40, -48.46 * scale))
    options = {"n_chains": 2000, "burn_in": 200, "thin": 1, "beta": 1 / scale, "seed": 0}
    n_on = ebm.sample(model, 2000, sampler=ebm.ModeJumps(), **options)[model.groups["h"]].sum(axis=1)
    assert 0.1 < chances[20:].sum() < 0.9
    assert stats.binomtest(np.count_nonzero(n_on >= 20), 2000, chances[20:].sum()).pvalue > FALSE_ALARM


def test_a_run_does_not_depend_on_how_it_is_cut():
    model = zoo.two_valued("dense").model()
    options = {"sampler": ebm.ModeJumps(sweeps_per_jump=3), "n_chains": 8, "burn_in": 0, "seed": 0}
    often, once = ebm.sample(model, 80, thin=2, **options), ebm.sample(model, 8, thin=20, **options)
    assert np.array_equal(often.last_states, once.last_states)

"""Every equilibrium sampler, on every kernel, against enumeration or quadrature.

Each check rejects a correct sampler with probability `FALSE_ALARM`, one in a million.
"""

import dataclasses

import numpy as np
import pytest
import zoo
from oracle import FALSE_ALARM, Case, assert_distributed, chi_square, grid_chi_square, random_case, ring
from zoo import Exponential

import ebm
from ebm.graph import factors
from ebm.kernels.backends import open_device
from ebm.kernels.chains import Chains
from ebm.kernels.plan import Plan
from ebm.kernels.rules import GIBBS, MEAN
from ebm.runtime.seeds import stream

COPIES, N_DRAWS = 23, 100_000
every_loop = pytest.mark.parametrize("loop", zoo.LOOPS)


@pytest.fixture
def n_chains(monkeypatch, loop):
    return zoo.force(monkeypatch, loop)


def draw(case, n_chains, device, *, sampler=None, clamp=None, n_draws=N_DRAWS, thin=12, **options):
    """Decorrelated draws of a case. The chains forget their start within about two sweeps."""
    model = zoo.tiled(case, COPIES)
    samples = ebm.sample(
        model,
        n_draws // COPIES,
        sampler=sampler or ebm.Gibbs(),
        n_chains=n_chains,
        clamp={model.groups[unit]: value for unit, value in (clamp or {}).items()},
        burn_in=50,
        thin=thin,
        seed=0,
        device=device,
        **options,
    )
    return zoo.untiled(samples.states, COPIES)


def new_chains(model, n_chains, device, **plan_options):
    return Chains(Plan(model, open_device(device, None), n_chains, **plan_options), n_chains, stream(0))


@every_loop
@pytest.mark.parametrize("weight_type", ["int16", "float32", "float64"])
def test_gibbs(loop, weight_type, n_chains, device):
    case = zoo.two_valued(loop, weight_type)
    assert new_chains(zoo.tiled(case, COPIES), n_chains, device).plan.wiring.weight.dtype == weight_type
    assert_distributed(case, draw(case, n_chains, device, beta=0.8), beta=0.8)


@every_loop
def test_metropolis(loop, n_chains, device):
    case = zoo.two_valued(loop)
    # Under weak fields a unit flips at almost every sweep, which takes longer to forget.
    assert_distributed(case, draw(case, n_chains, device, sampler=ebm.Metropolis(), thin=25))


@pytest.mark.parametrize("loop", ["lanes", "sparse"])
def test_metropolis_does_not_cycle_on_a_flat_energy(loop, n_chains, device):
    case = Case(zoo.TWO_VALUED, [0.0] * 5, {(0, 2): 0.3, (2, 4): 0.37})
    assert_distributed(case, draw(case, n_chains, device, sampler=ebm.Metropolis(), thin=24))


@every_loop
def test_clamped(loop, n_chains, device):
    case, clamp = zoo.two_valued(loop), {0: -1, 3: 1}
    assert_distributed(case, draw(case, n_chains, device, clamp=clamp), clamp=clamp)


@every_loop
def test_categorical_units_and_tables(loop, n_chains, device):
    case = zoo.mixed(loop)
    assert_distributed(case, draw(case, n_chains, device, beta=1.3, thin=20), beta=1.3)


@pytest.mark.parametrize("loop", ["lanes", "sparse"])
def test_a_forbidden_state_stays_forbidden_at_beta_zero(loop, n_chains, device):
    case = zoo.mixed(loop)
    assert_distributed(case, draw(case, n_chains, device, beta=0.0), beta=0.0)


@every_loop
def test_a_clamp_per_row(loop, n_chains, device):
    case, clamps = zoo.mixed(loop), [{0: 2}, {1: -1, 3: 0}, {}]
    rows = np.array([[clamp.get(unit, np.nan) for unit in range(4)] for clamp in clamps]).repeat(COPIES, 1)
    options = {"n_chains": n_chains, "burn_in": 50, "thin": 20, "seed": 0, "device": device}
    samples = ebm.sample(zoo.tiled(case, COPIES), 1000, clamp=rows, **options)
    for states, clamp in zip(samples.states, clamps, strict=True):
        assert_distributed(case, zoo.untiled(states, COPIES), clamp=clamp)


@pytest.mark.parametrize("loop", ["lanes", "sparse"])
def test_compiled_factors(loop, n_chains, device, monkeypatch):
    monkeypatch.setattr(factors, "MAX_TABLE", 0)
    case = zoo.mixed(loop, (zoo.three_body, _either))
    assert len(zoo.tiled(case, 1).parts(factors.CompiledFunction)) == 2
    assert_distributed(case, draw(case, n_chains, device, beta=1.3, n_draws=50_000), beta=1.3)


def _either(x):
    return -0.5 * max(x[0], x[1])


@every_loop
def test_a_users_unit(loop, n_chains, device):
    case = zoo.custom(loop)
    assert_distributed(case, draw(case, n_chains, device, beta=1.4), beta=1.4)


def gaussian_energy(case):
    def energy(*x):
        own = x[0] ** 2 / (2 * 0.5) + x[1] ** 2 / (2 * 2.0)
        linear = sum(bias * value for bias, value in zip(case.bias, x, strict=True))
        pairs = sum(weight * x[a] * x[b] for (a, b), weight in case.edges.items())
        return own - linear - pairs + sum(f([x[unit] for unit in scope]) for f, scope in case.factors)

    return energy


GAUSSIAN_AXES = slice(-6, 6), slice(-12, 12), (-1, 1), (0, 1)


@every_loop
def test_gaussian_units(loop, n_chains, device):
    case = zoo.gaussian(loop)
    draws = draw(case, n_chains, device, beta=0.8)
    assert grid_chi_square(gaussian_energy(case), GAUSSIAN_AXES, draws, beta=0.8) > FALSE_ALARM
    assert grid_chi_square(gaussian_energy(case), GAUSSIAN_AXES, draws, beta=0.85) < FALSE_ALARM


@pytest.mark.parametrize("loop", ["lanes"])
def test_a_factor_over_gaussian_units(loop, n_chains, device):
    case = dataclasses.replace(zoo.gaussian(loop), factors=[(zoo.double_well, (1, 2))])
    draws = draw(case, n_chains, device, beta=1.2, n_draws=50_000, thin=20)
    assert grid_chi_square(gaussian_energy(case), GAUSSIAN_AXES, draws, beta=1.2) > FALSE_ALARM


def _bump(x):
    return 0.7 * np.sin(x[0]) * x[1]


@pytest.mark.parametrize("loop", ["lanes", "sparse"])
def test_a_factor_over_a_users_continuous_unit(loop, n_chains, device):
    case = Case([Exponential(), ebm.Spin()], [-0.2, 0.1], {(0, 1): 0.3}, [(_bump, (0, 1))])
    draws = draw(case, n_chains, device, n_draws=50_000, thin=25)

    def energy(x, s):
        return 1.2 * x - 0.1 * s - 0.3 * x * s + _bump([x, s])

    assert grid_chi_square(energy, (slice(0, 18), (-1, 1)), draws) > FALSE_ALARM


@every_loop
def test_parallel_tempering(loop, n_chains, device):
    case = zoo.two_valued(loop)
    sampler = ebm.ParallelTempering(n_temperatures=3)
    options = {"n_chains": 200, "beta": 1.5, "burn_in": 0, "thin": 12, "seed": 0, "device": device}
    assert_distributed(case, ebm.sample(case.model(), 8000, sampler=sampler, **options).states, beta=1.5)


@every_loop
def test_each_chain_follows_its_own_beta(loop, n_chains, device):
    case = zoo.two_valued(loop)
    chains = new_chains(zoo.tiled(case, COPIES), n_chains + 1, device)
    betas = np.where(np.arange(chains.n_chains) % 2, 0.3, 1.2)
    draws = np.empty((2000 // n_chains, chains.n_chains, 5 * COPIES), dtype=np.int8)
    chains.sweep(GIBBS, np.tile(betas, (20 * len(draws), 1)), draws=draws)
    for beta in (0.3, 1.2):
        assert_distributed(case, zoo.untiled(draws[:, betas == beta], COPIES), beta=beta)


@every_loop
def test_an_anchor_is_the_distribution_at_beta_zero(loop, n_chains, device):
    case, anchor, beta = zoo.gaussian(loop), np.array([-0.5, 0.4, 0.6, -1.0]), 0.3
    chains = new_chains(zoo.tiled(case, COPIES), n_chains, device, anchor=anchor.repeat(COPIES))
    draws = np.empty((3000 // n_chains, n_chains, 4 * COPIES))
    chains.sweep(GIBBS, np.full(10 * len(draws), beta), draws=draws)
    start, end = gaussian_energy(Case(case.units, list(anchor))), gaussian_energy(case)

    def between(*x):
        return (1 - beta) * start(*x) + beta * end(*x)

    assert grid_chi_square(between, GAUSSIAN_AXES, zoo.untiled(draws, COPIES)) > FALSE_ALARM
    x = zoo.untiled(chains.states, COPIES).T
    np.testing.assert_allclose(chains.energies(), (end(*x) - start(*x)).reshape(n_chains, -1).sum(axis=1))


@every_loop
@pytest.mark.parametrize("kind", ["int16", "float32", "float64", "mixed", "gaussian", "custom"])
def test_the_chains_energies_are_the_models(loop, kind, n_chains, device):
    case = getattr(zoo, kind)(loop) if hasattr(zoo, kind) else zoo.two_valued(loop, kind)
    model = zoo.tiled(case, COPIES)
    chains = new_chains(model, n_chains, device)
    # The second stretch passes the sweep at which kept sums are recomputed.
    for n_sweeps in (3, 300):
        chains.sweep(GIBBS, np.ones(n_sweeps))
        np.testing.assert_allclose(chains.energies(), model.energy(chains.states), atol=1e-3)
    chains.states = chains.states[::-1]
    np.testing.assert_allclose(chains.energies(), model.energy(chains.states), atol=1e-3)


@every_loop
def test_the_mean_rule_reaches_the_mean_field_fixed_point(loop, n_chains, device):
    case = zoo.two_valued(loop, "int16")
    chains = new_chains(case.model(), n_chains, device, learning=True)
    chains.sweep(MEAN, np.ones(100))
    state = chains.plan.device.download(chains.buffers.state)
    means = state[chains.plan.row_of * chains.buffers.lanes]
    fields = np.array(case.bias)
    for (a, b), weight in case.edges.items():
        fields[[a, b]] += weight * means[[b, a]]
    expected = np.where([kind.low for kind in case.units], np.tanh(fields), 1 / (1 + np.exp(-fields)))
    np.testing.assert_allclose(means, expected, atol=1e-5)


@pytest.mark.parametrize("loop", ["lanes"])
def test_a_slightly_wrong_sampler_fails(loop, n_chains, device):
    case = zoo.two_valued(loop)
    assert chi_square(case, draw(case, n_chains, device, beta=1.05)) < FALSE_ALARM


def test_updating_coupled_units_at_once_fails():
    class AllAtOnce:
        def advance(self, chains, betas):
            for _ in betas:
                ones = chains.model.conditionals(chains.states)
                chains.states = chains.rng.random(ones.shape) < ones

    case = random_case([ebm.Binary()] * 3, ring(3), seed=0, scale=1.5)
    samples = ebm.sample(case.model(), 50_000, sampler=AllAtOnce(), n_chains=50_000, burn_in=10, thin=1)
    assert chi_square(case, samples.states) < FALSE_ALARM

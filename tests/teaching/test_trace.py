import numpy as np
import pytest
import zoo
from hypothesis import given
from hypothesis import strategies as st
from oracle import FALSE_ALARM, assert_distributed, chi_square, complete, random_case
from scipy import stats

import ebm

RULES = [ebm.Gibbs(), ebm.Metropolis()]


def with_value(state, unit, value):
    return [value if position == unit else old for position, old in enumerate(state)]


@given(seed=st.integers(0, 999), beta=st.floats(0, 3), sampler=st.sampled_from(RULES))
def test_every_number_of_a_step_follows_from_the_oracle(seed, beta, sampler):
    case = random_case(zoo.MIXED, complete(4), seed, factors=[(zoo.three_body, (0, 1, 2))])
    run = ebm.trace(case.model(), 2, sampler=sampler, beta=beta, seed=seed)
    for step, before, after in zip(run, run.states[:-1], run.states[1:], strict=True):
        kind = case.units[step.unit]
        energies = np.array([case.energy(with_value(before, step.unit, value)) for value in kind.values])
        chances = np.exp(-beta * energies) / np.exp(-beta * energies).sum()
        assert after.tolist() == with_value(before, step.unit, step.after)
        assert step.energy == pytest.approx(case.energy(after))
        assert step.energy_change == pytest.approx(case.energy(after) - case.energy(before), abs=1e-9)
        if isinstance(kind, ebm.Categorical):
            assert step.probability == pytest.approx(chances)
            assert chances[: step.after].sum() <= step.draw < chances[: step.after + 1].sum()
            continue
        assert step.net_input == pytest.approx((energies[0] - energies[1]) / (1 - kind.low))
        if sampler == ebm.Gibbs():
            assert step.probability == pytest.approx(chances[1])
            assert (step.after == 1) == (step.draw < step.probability)
        else:
            old = int(step.before == 1)
            assert step.probability == pytest.approx(min(1, chances[1 - old] / chances[old]))
            assert (step.after != step.before) == (step.draw < step.probability)


def test_a_long_trace_has_the_models_distribution():
    case = zoo.custom("dense")
    draws = ebm.trace(case.model(), 2400, beta=0.7, clamp={1: 1}, seed=0).states[12::12]
    assert_distributed(case, draws, 0.7, {1: 1})
    assert chi_square(case, draws, 0.0, {1: 1}) < FALSE_ALARM


def test_gaussian_units_have_their_own_variances():
    model = ebm.Model()
    model.add_units("x", 2, ebm.Gaussian([0.5, 3.0]), bias=[2.0, -1.0])
    draws = ebm.trace(model, 500, beta=2.0, seed=0).states[2::2]
    for column, mean, variance in zip(draws.T, (1.0, -3.0), (0.25, 1.5), strict=True):
        assert stats.kstest(column, stats.norm(mean, variance**0.5).cdf).pvalue > FALSE_ALARM


@pytest.mark.parametrize(
    ("sampler", "beta", "chance"),
    [
        (ebm.Gibbs(), np.inf, 0.5),
        (ebm.Metropolis(), 1.0, 0.5),
        (ebm.Metropolis(always_flip_ties=True), 1.0, 1.0),
        (ebm.Metropolis(always_flip_ties=True), np.inf, 0.0),
    ],
)
def test_ties_are_settled_as_the_kernels_settle_them(sampler, beta, chance):
    model, options = ebm.Model.from_ising({"a": 0.0}, {}), {"sampler": sampler, "beta": beta, "start": [-1]}
    assert ebm.trace(model, **options)[0].probability == chance
    flipped = ebm.sample(model, 400, n_chains=400, burn_in=0, thin=1, seed=0, **options)["a"] == 1
    assert stats.binomtest(int(flipped.sum()), 400, chance).pvalue > FALSE_ALARM


def test_annealing_follows_its_schedule_and_ends_downhill():
    run = ebm.trace(zoo.two_valued("dense").model(), sampler=ebm.SimulatedAnnealing(schedule=[0, 1, np.inf]))
    assert [step.beta for step in run[::5]] == [0, 1, np.inf]
    assert all(step.energy_change <= 0 for step in run[10:])


def test_an_rbm_takes_two_blocks_and_a_full_machine_one_per_unit():
    assert [step.block for step in ebm.trace(ebm.RBM(3, 2))] == [1, 1, 1, 2, 2]
    assert [step.block for step in ebm.trace(ebm.BoltzmannMachine(3, 2))] == [1, 2, 3, 4, 5]


def test_the_reported_seed_repeats_a_trace():
    run = ebm.trace(ebm.RBM(3, 2), 4)
    assert ebm.trace(ebm.RBM(3, 2), 4, seed=run.seed).to_frame().equals(run.to_frame())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": ebm.ParallelTempering()}, "trace follows"),
        ({"n_sweeps": 10**9}, "20,000 updates at most"),
        ({"n_sweeps": 3, "sampler": ebm.SimulatedAnnealing(n_sweeps=5)}, "give one of them"),
        ({"start": [0, 3, 0]}, "takes 0 or 1"),
        ({"start": np.zeros((2, 3))}, "one chain"),
        ({"clamp": [0, 1, 0]}, "at least one free"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ebm.trace(ebm.RBM(2, 1), **options)

"""The Ocean adapter. Each chi-square check raises a false alarm with probability `FALSE_ALARM`."""

import itertools
import pickle
import unittest

import dimod
import dimod.testing
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import FALSE_ALARM, assert_distributed, chi_square, random_case, ring
from scipy import stats

import ebm
from ebm.ocean import SimulatedAnnealingSampler, from_bqm, to_bqm

sample = SimulatedAnnealingSampler().sample
GLASS = dimod.generators.ran_r(3, 30, seed=0)


@dimod.testing.load_sampler_bqm_tests(SimulatedAnnealingSampler)
class TestConformance(unittest.TestCase):
    def test_api(self):
        dimod.testing.assert_sampler_api(SimulatedAnnealingSampler())
        assert len(pickle.loads(pickle.dumps(SimulatedAnnealingSampler())).parameters) == 12


def as_bqm(case, vartype="SPIN"):
    linear = {unit: -float(bias) for unit, bias in enumerate(case.bias)}
    return dimod.BQM(linear, {edge: -float(w) for edge, w in case.edges.items()}, 0, vartype)


def states_of(sampleset):
    return sampleset.record.sample[:, np.argsort(list(sampleset.variables))]


@pytest.mark.parametrize("rule", ["Metropolis", "gibbs"])
@pytest.mark.parametrize("at_random", [False, True])
@pytest.mark.parametrize(("units", "vartype"), [(ebm.Spin(), "SPIN"), (ebm.Binary(), "BINARY")])
def test_reads_are_independent_draws_at_the_last_beta(rule, at_random, units, vartype, device):
    case = random_case([units] * 5, ring(5), seed=1)
    reads = SimulatedAnnealingSampler(device=device).sample(
        as_bqm(case, vartype),
        num_reads=20_000,
        beta_range=(0.1, 1.2),
        num_sweeps=300,
        num_sweeps_per_beta=150,
        proposal_acceptance_criteria=rule,
        randomize_order=at_random,
        seed=0,
    )
    assert_distributed(case, states_of(reads), beta=1.2)
    assert chi_square(case, states_of(reads), beta=1.5) < FALSE_ALARM


@pytest.mark.parametrize(("rule", "chance"), [("Metropolis", np.exp(-1)), ("Gibbs", 1 / (1 + np.e))])
def test_acceptance_of_one_uphill_flip(rule, chance):
    reads = sample(
        dimod.BQM({"a": 0.5}, {}, 0, "SPIN"),
        beta_schedule_type="custom",
        beta_schedule=[1.0],
        initial_states={"a": -1},
        initial_states_generator="tile",
        num_reads=20_000,
        proposal_acceptance_criteria=rule,
        seed=0,
    )
    assert stats.binomtest(int((reads.record.sample == 1).sum()), 20_000, chance).pvalue > FALSE_ALARM


def test_random_order_misses_some_variables_in_a_sweep():
    bqm = dimod.BQM(np.ones(50), {}, 0, "SPIN")
    options = {"beta_range": (np.inf, np.inf), "num_sweeps": 1, "initial_states": np.ones((400, 50), np.int8)}
    assert (sample(bqm, **options).record.sample == -1).all()
    missed = (sample(bqm, randomize_order=True, seed=0, **options).record.sample == 1).mean(axis=0)
    assert abs(missed.mean() - (1 - 1 / 50) ** 50) < 0.02  # over five standard errors
    assert missed.min() > 0.2


@pytest.mark.parametrize("at_random", [False, True])
def test_a_seed_fixes_the_reads_at_any_thread_count(at_random):
    options = {"num_reads": 100, "num_sweeps": 200, "beta_range": (0.01, 0.02), "randomize_order": at_random}
    one, two, other = (
        SimulatedAnnealingSampler(n_threads=n).sample(GLASS, seed=seed, **options).record.sample
        for n, seed in [(1, 5), (3, 5), (1, 6)]
    )
    assert np.array_equal(one, two)
    assert len(np.unique(np.vstack([one, other]), axis=0)) == 200


@pytest.mark.parametrize("at_random", [False, True])
def test_cuda_agrees(at_random, cuda):
    bqm = as_bqm(random_case([ebm.Spin()] * 5, ring(5), seed=1))
    options = {
        "num_reads": 4,
        "num_sweeps": 5,
        "beta_range": (0.1, 1),
        "randomize_order": at_random,
        "seed": 0,
    }
    on_gpu = SimulatedAnnealingSampler(device=cuda).sample(bqm, **options)
    assert np.array_equal(on_gpu.record.sample, sample(bqm, **options).record.sample)


def test_defaults_are_oceans():
    reads = sample(dimod.BQM({"a": 2, "b": 0}, {("a", "b"): -1}, 10, "SPIN"), seed=0)
    assert (len(reads), reads.first.sample, reads.first.energy) == (1, {"a": -1, "b": -1}, 7)
    assert reads.info["beta_range"] == pytest.approx([np.log(2) / 6, np.log(200) / 2])
    assert reads.info["beta_schedule_type"] == "geometric"
    assert set(reads.info["timing"]) == {"preprocessing_ns", "sampling_ns", "postprocessing_ns"}


def test_no_sweeps_return_the_initial_states_by_label():
    bqm = dimod.BQM({"x10": 5, "x2": -2, (0, "a"): 1}, {}, 0, "BINARY")
    given = np.array([[0, 1, 1], [1, 1, 0]], dtype=np.int8)
    reads = sample(bqm, num_sweeps=0, initial_states=(given, [(0, "a"), "x10", "x2"]))
    assert [dict(read) for read in reads.samples(sorted_by=None)] == [
        {(0, "a"): 0, "x10": 1, "x2": 1},
        {(0, "a"): 1, "x10": 1, "x2": 0},
    ]
    assert reads.record.energy.tolist() == [3, 6]
    assert given.tolist() == [[0, 1, 1], [1, 1, 0]]


@pytest.mark.parametrize("n_reads", [1, 70])
def test_interrupt_keeps_the_reads_so_far(n_reads):
    calls = itertools.count(1)
    reads = sample(GLASS, num_reads=500, num_sweeps=5, interrupt_function=lambda: next(calls) == n_reads)
    assert len(reads) == n_reads
    assert len(sample(GLASS, num_reads=n_reads, num_sweeps=5, interrupt_function=lambda: False)) == n_reads


def test_an_interrupt_function_that_raises_keeps_the_reads_so_far():
    answers = [False, False]
    with pytest.warns(UserWarning, match="interrupt_function raised IndexError"):
        reads = sample(GLASS, num_reads=9, num_sweeps=5, interrupt_function=answers.pop)
    assert len(reads) == 3


def test_works_inside_a_composite_and_warns_of_unknown_options():
    fixed = dimod.TruncateComposite(SimulatedAnnealingSampler(), 3).sample(GLASS, num_reads=10)
    dimod.testing.assert_sampleset_energies(fixed, GLASS)
    with pytest.warns(dimod.exceptions.SamplerUnknownArgWarning, match="num_raeds"):
        sample(GLASS, num_raeds=3)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"num_reads": 0}, ValueError, "num_reads"),
        ({"num_sweeps": -1}, ValueError, "num_sweeps"),
        ({"num_sweeps": 10, "num_sweeps_per_beta": 3}, ValueError, "multiple"),
        ({"num_sweeps_per_beta": 1.5}, TypeError, "num_sweeps_per_beta"),
        ({"seed": "a"}, TypeError, "seed"),
        ({"seed": 2**32}, ValueError, "seed"),
        ({"beta_range": (0, 1)}, ValueError, "geometric"),
        ({"beta_range": (-1, 1)}, ValueError, "beta_range"),
        ({"beta_schedule_type": "cubic"}, ValueError, "cubic"),
        ({"beta_schedule_type": "custom"}, ValueError, "beta_schedule"),
        ({"beta_schedule": [1]}, ValueError, "custom"),
        ({"beta_schedule_type": "custom", "beta_schedule": [1, np.nan]}, ValueError, "zero or more"),
        ({"beta_schedule_type": "custom", "beta_schedule": [1], "num_sweeps": 2}, ValueError, "num_sweeps"),
        ({"beta_schedule_type": "custom", "beta_schedule": [1], "beta_range": (1, 2)}, ValueError, "ends"),
        ({"proposal_acceptance_criteria": "Barker"}, ValueError, "Barker"),
        ({"interrupt_function": 1}, TypeError, "interrupt_function"),
        ({"initial_states_generator": "none"}, ValueError, "insufficient"),
    ],
)
def test_bad_options_are_named(options, error, words):
    with pytest.raises(error, match=words):
        sample(GLASS, **options)


def test_a_bias_must_be_finite():
    with pytest.raises(ValueError, match="finite"):
        sample(dimod.BQM({0: 1, 1: 1}, {(0, 1): np.inf}, 0, "SPIN"))


@given(st.integers(1, 6), st.sampled_from(["SPIN", "BINARY"]), st.integers(0, 1000))
def test_conversion_keeps_labels_and_energies(n, vartype, seed):
    labels = [f"x{n - i}" if i % 2 else (i, "a") for i in range(n)]
    bqm = dimod.generators.gnp_random_bqm(labels, 0.6, vartype, random_state=seed)
    model = from_bqm(bqm)
    states = np.array(list(itertools.product(sorted(bqm.vartype.value), repeat=n)))
    assert model.labels == list(bqm.variables) == list(to_bqm(model).variables)
    assert model.energy(states) == pytest.approx(bqm.energies((states, model.labels)))
    dimod.testing.assert_bqm_almost_equal(to_bqm(model), bqm)
    for other in ("SPIN", "BINARY"):
        dimod.testing.assert_bqm_almost_equal(to_bqm(model, other), bqm.change_vartype(other, inplace=False))


def test_only_quadratic_models_convert():
    with pytest.raises(ValueError, match="binary and spin"):
        to_bqm(ebm.RBM(2, 2, ebm.Gaussian()))

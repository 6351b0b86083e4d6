"""dimod's models in `minimize`, and `minimize` as a dimod sampler. dimod's exact solvers are the oracle."""

import itertools
import pickle
import subprocess
import sys
import unittest

import dimod
import dimod.testing
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ebm
from ebm.ocean import Sampler
from ebm.problems.dimod_models import from_dimod

GLASS = dimod.generators.gnp_random_bqm(["a", (1, "b"), 7, "x", 0, 3, "s"], 0.8, "SPIN", random_state=1)


@dimod.testing.load_sampler_bqm_tests(Sampler)
class TestConformance(unittest.TestCase):
    def test_api(self):
        dimod.testing.assert_sampler_api(pickle.loads(pickle.dumps(Sampler())))
        assert isinstance(Sampler(), dimod.PolySampler)


def random_cqm(seed):
    """Every kind of variable, sense and penalty."""
    rng = np.random.default_rng(seed)
    a, b, s = dimod.Binary("x"), dimod.Binary(("b", 1)), dimod.Spin(0)
    i = dimod.Integer("i", lower_bound=-1, upper_bound=2)

    def mix(*terms):
        return dimod.quicksum(int(rng.integers(-3, 4)) * term for term in terms) + int(rng.integers(-2, 3))

    cqm = dimod.CQM()
    cqm.set_objective(mix(s, i * i, a * s, i * b, a) / 4)
    for penalty, sense in itertools.product([None, "linear", "quadratic"], ["<=", ">=", "=="]):
        if rng.random() < 0.4:
            lhs = mix(a, b, s, a * b) if penalty == "quadratic" else mix(a, s, i, i * s)
            softness = {"weight": 1.5, "penalty": penalty} if penalty else {}
            cqm.add_constraint(lhs, sense, int(rng.integers(-2, 3)), label=(penalty, sense), **softness)
    return cqm


@settings(max_examples=25)
@given(st.integers(0, 10_000))
def test_a_cqm_keeps_every_energy_and_every_violation(seed):
    cqm = random_cqm(seed)
    problem = from_dimod(cqm)
    for row in dimod.ExactCQMSolver().sample_cqm(cqm).data():
        outcome = problem.evaluate(dict(row.sample))
        assert (outcome.objective, outcome.feasible) == (pytest.approx(row.energy), row.is_feasible)
        violations = cqm.violations(row.sample, skip_satisfied=True)
        assert outcome.broken == {name: amount for name, amount in violations.items() if name[0] is None}


@pytest.mark.parametrize("seed", range(8))
def test_a_cqm_is_solved(seed):
    cqm = random_cqm(seed)
    feasible = dimod.ExactCQMSolver().sample_cqm(cqm).filter(lambda row: row.is_feasible)
    found = Sampler().sample_cqm(cqm, seed=0).first
    assert found.is_feasible == bool(len(feasible))
    if len(feasible):
        assert found.energy == pytest.approx(feasible.first.energy)


def test_integers_take_their_bounds_from_the_constraints():
    i, j = dimod.Integers("ij")
    cqm = dimod.CQM()
    cqm.set_objective(-i * j)
    with pytest.raises(ValueError, match="'i' has no bound"):
        ebm.minimize(cqm)
    cqm.add_constraint(2 * i + 2 * j <= 600, label="fence")
    assert Sampler().sample_cqm(cqm, seed=0).first.sample == {"i": 150, "j": 150}


def test_a_continuous_variable_is_refused_by_name():
    with pytest.raises(ValueError, match="'flow' is continuous"):
        ebm.minimize(dimod.Real("flow") + dimod.Binary("open"))


def test_a_bqm_gives_its_best_distinct_states():
    lowest = np.sort(dimod.ExactSolver().sample(GLASS).record.energy)
    best = ebm.minimize(GLASS, seed=0)
    assert best.energy == pytest.approx(GLASS.energy(best.state)) == lowest[0]
    reads = Sampler().sample(GLASS, num_reads=3, seed=0)
    dimod.testing.assert_sampleset_energies(reads, GLASS)
    assert (len(reads.aggregate()), reads.first.energy) == (3, pytest.approx(lowest[0]))
    assert reads.info["seed"] == 0
    assert Sampler().sample(GLASS, time_limit=1e-6).info["stop_reason"] in ("time_limit", "optimal")


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_a_polynomial_is_solved(vartype):
    rng = np.random.default_rng(0)
    terms = {term: rng.normal() for size in range(5) for term in itertools.combinations("abcdef", size)}
    polynomial = dimod.BinaryPolynomial(terms, vartype)
    lowest = dimod.ExactPolySolver().sample_poly(polynomial).first
    found = Sampler().sample_poly(polynomial, seed=0).first
    assert (found.sample, found.energy) == (lowest.sample, pytest.approx(lowest.energy))
    assert ebm.minimize(polynomial, seed=0).objective == pytest.approx(lowest.energy)


@pytest.mark.parametrize("is_constrained", [False, True])
def test_initial_states_are_matched_by_label(is_constrained):
    lowest = dimod.ExactSolver().sample(GLASS).first
    start = dict(reversed(lowest.sample.items()))
    sample, model = (
        (Sampler().sample_cqm, dimod.CQM.from_bqm(GLASS)) if is_constrained else (Sampler().sample, GLASS)
    )
    assert sample(model, initial_states=start, target=1e9, seed=0).first.sample == start
    with pytest.raises(ValueError, match="initial_states"):
        sample(model, initial_states={"a": 1})


def test_wrong_arguments_are_named():
    with pytest.warns(dimod.exceptions.SamplerUnknownArgWarning, match="num_sweeps"):
        Sampler().sample(GLASS, num_sweeps=3)
    with pytest.raises(TypeError, match="cqm must be"):
        Sampler().sample_cqm(GLASS)


def test_minimize_does_not_import_dimod():
    code = "import sys, ebm.optimize.minimize; assert 'dimod' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)

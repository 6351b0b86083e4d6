"""Each check of `ebm.testing` passes sound extensions and catches faulty ones. The examples run."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import zoo
from zoo import Exponential

import ebm
from ebm.graph.factor_graph import Declaration
from ebm.testing import check_sampler, check_term, check_unit


@pytest.mark.parametrize("name", ["custom_unit", "custom_term", "custom_sampler"])
def test_the_examples_run(name):
    found = runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))
    if name == "custom_term":
        assert found["term"].parameters == pytest.approx([0.5, 2.0], abs=0.25)
    elif name == "custom_sampler":
        assert found["magnetisation"].mean() == pytest.approx(0.62, abs=0.07)
    else:
        truth = ebm.marginals(found["model"], {("h", 0): 1}).means[:3]
        assert found["samples"].visible.mean(axis=0) == pytest.approx(truth, abs=0.01)


def altered(base, **changes):
    return type("Faulty", (base,), changes)


@pytest.mark.parametrize("units", [ebm.Spin(), zoo.Ternary(), Exponential()], ids=repr)
def test_sound_units_pass(units):
    check_unit(units)


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (altered(Exponential, mean=lambda self, field, beta=1.0: 1 / (1 - field)), "mean is"),
        (
            altered(Exponential, log_normaliser=lambda self, field, beta=1.0: -np.log(1 - field)),
            "rather than 1",
        ),
        (altered(Exponential, allows=lambda self, x: x >= 0.01), "not allowed"),
        (altered(zoo.Ternary, energy=lambda self, x: 0.55 * x * x), "do not follow the energy"),
        (altered(Exponential, draw=staticmethod(lambda field, beta, u: Path(u))), "cannot compile"),
    ],
    ids=["mean", "normaliser", "support", "energy", "compilation"],
)
def test_faulty_units_are_caught(faulty, message):
    with pytest.raises(AssertionError, match=message):
        check_unit(faulty())


class Squared(ebm.Term):
    def parts(self):
        return [ebm.Edges([0, 1], [1, 2], self.parameters[0] ** 2)]


def model_with(term):
    model = ebm.BoltzmannMachine(3, units=ebm.Spin())
    return model, model.add_term(term)


def test_sound_terms_pass_and_are_left_alone():
    model, term = model_with(Squared([0.7]))
    for each in model.terms:
        check_term(model, each)
    assert term.parameters == [0.7] and not model.terms[1].parameters.any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gradient": lambda self, x, weights: -Squared.gradient(self, x, weights)}, "gives a slope"),
        ({"gradient": lambda self, x, weights: np.zeros(2)}, "has shape"),
        ({"energy": lambda self, x: Squared.energy(self, x) + x[:, 0]}, "not the sum of its parts"),
        ({"parts": lambda self: [ebm.Edges([0], [1], 0.5)]}, "ignore its parameters"),
        (
            {"parts": lambda self: [ebm.Edges([0], [1 + int(self.parameters[0] != 0.7)], 1.0)]},
            "structure|slope",
        ),
    ],
)
def test_faulty_terms_are_caught(changes, message):
    with pytest.raises(AssertionError, match=message):
        check_term(*model_with(altered(Squared, **changes)([0.7])))


class Independence:
    def rng(self, chains):
        return chains.rng

    def beta(self, betas):
        return betas

    def free(self, chains):
        return chains.free

    def advance(self, chains, betas):
        for beta in betas:
            old = chains.states
            new = np.where(self.free(chains), self.rng(chains).integers(0, 2, old.shape), old)
            cost = self.beta(beta) * (chains.model.energy(new) - chains.model.energy(old))
            chains.states = np.where((cost < chains.rng.exponential(size=len(old)))[:, None], new, old)


BINARY = [ebm.Model.from_qubo([[-1.0, 2.0, -1.5], [0, -1.5, 1.0], [0, 0, 1.0]])]


def test_sound_samplers_pass():
    check_sampler(ebm.Gibbs())
    check_sampler(Independence(), BINARY)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"beta": lambda self, betas: 1.15 * betas}, "do not follow"),
        ({"beta": lambda self, betas: betas[0]}, "beta = 0.4"),
        ({"free": lambda self, chains: True}, "with a unit clamped"),
        ({"rng": lambda self, chains: np.random.default_rng()}, "chains.rng"),
    ],
    ids=["too cold", "one beta", "ignores clamps", "unseeded"],
)
def test_faulty_samplers_are_caught(changes, message):
    with pytest.raises(AssertionError, match=message):
        check_sampler(altered(Independence, **changes)(), BINARY)


def test_a_subclass_of_gaussian_keeps_its_type_and_shares_no_variance():
    units = altered(ebm.Gaussian)(2.0)
    group = ebm.Model().add_units("x", 2, units)
    group.variance.parameters = [3.0, 4.0]
    assert (
        type(group.units) is type(units) and units.variance == 2 and group.units.variance.tolist() == [3, 4]
    )


def test_one_declaration_cannot_use_a_name_twice():
    model = ebm.Model()
    with pytest.raises(ValueError, match="already has a group named 'a'"):
        model.declare([Declaration("a", ebm.Spin(), False, np.array([position])) for position in (0, 1)])
    assert not model.n_units

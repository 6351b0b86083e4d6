"""A factor follows the variables that its function reads."""

import functools
import threading
import types

import numpy as np
import pytest

import ebm

STRENGTH = 1.0


def from_global(x):
    return STRENGTH * x[0]


def through_a_helper(x, depth=1):
    return through_a_helper(x, depth - 1) if depth else from_global(x)


class Energy:
    strength = 1.0

    def __call__(self, x):
        return self.strength * x[0]


def readers():
    """Pairs of a function that gives ``strength * x[0]``, and the change that makes the strength 3."""
    strength, array, settings = 1.0, np.ones(1), {"inner": types.SimpleNamespace(strength=1.0)}
    energy, lock = Energy(), threading.Lock()

    def rebind(_):
        nonlocal strength
        strength = 3.0

    def set_global(patch):
        patch.setitem(globals(), "STRENGTH", 3.0)

    return {
        "closure": (lambda x: strength * x[0], rebind),
        "array": (lambda x: array[0] * x[0], lambda _: array.fill(3)),
        "global": (from_global, set_global),
        "helper": (through_a_helper, set_global),
        "nested": (
            lambda x: settings["inner"].strength * x[0],
            lambda patch: patch.setattr(settings["inner"], "strength", 3.0),
        ),
        "class": (lambda x: Energy.strength * x[0], lambda patch: patch.setattr(Energy, "strength", 3.0)),
        "object": (energy, lambda patch: patch.setattr(energy, "strength", 3.0)),
        "object's class": (energy, lambda patch: patch.setattr(Energy, "strength", 3.0)),
        "method": (energy.__call__, lambda patch: patch.setattr(energy, "strength", 3.0)),
        "partial": (functools.partial(lambda own, x: own[0] * x[0], array), lambda _: array.fill(3)),
        "unpicklable": (lambda x: (strength + lock.locked()) * x[0], rebind),
    }


@pytest.mark.parametrize("n_units", [1, 8])
@pytest.mark.parametrize("name", readers())
def test_a_table_is_rebuilt(name, n_units, monkeypatch):
    (function, change), model = readers()[name], ebm.Model()
    model.add_factor(function, [tuple(model.add_units("v", n_units))])
    twin = model.copy() if isinstance(function, types.FunctionType) else model
    assert model.energy(np.ones(n_units)) == 1
    change(monkeypatch)
    assert ebm.marginals(twin).means[0] == pytest.approx(1 / (1 + np.exp(3)))
    assert model.energy(np.ones(n_units)) == 3


def test_a_large_table_is_kept_while_nothing_changes():
    model = ebm.Model()
    factor = model.add_factor(lambda x: STRENGTH * np.sum(x), [tuple(model.add_units("v", 8))])
    before = factor.table
    ebm.marginals(model)
    assert factor.table.base is before.base


def test_a_compiled_function_is_compiled_again(monkeypatch):
    model = ebm.Model()
    model.add_factor(from_global, [tuple(model.add_units("v", 1, ebm.Gaussian()))])
    for strength in (1.0, 3.0):
        monkeypatch.setitem(globals(), "STRENGTH", strength)
        assert model.energy([1.0]) == 0.5 + strength
        samples = ebm.sample(model, 2000, sampler=ebm.Gibbs(), burn_in=20, seed=0)
        assert samples.states.mean() == pytest.approx(-strength, abs=0.15)

"""When a constraint counts as broken, against exact arithmetic, and constraints without variables."""

import itertools
import json
import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ebm
from ebm.problems import Problem

every_scale = pytest.mark.parametrize("scale", [1e-20, 1, 3e7, 1e20])


@every_scale
@pytest.mark.parametrize("big", [1e9, 1e12])
@pytest.mark.parametrize("is_inverted", [False, True])
def test_a_big_m_excuses_no_violation(scale, big, is_inverted):
    problem = Problem()
    x, y = problem.integer("x", high=100), problem.binary("y")
    is_open = 1 - y if is_inverted else y
    problem.set_objective(1000 * is_open - x)
    problem.add_constraint("link", scale * 0.05 * x <= scale * big * is_open)
    closed = int(is_inverted)
    assert not problem.evaluate({"x": 1, "y": closed}).feasible
    answer = ebm.minimize(problem, seed=0, target=0)
    assert (answer.state, answer.feasible) == ({"x": 0, "y": closed}, True)


@every_scale
def test_a_cent_over_a_large_budget_breaks_it(scale):
    problem = Problem()
    a, b = problem.binary("x", 2)
    problem.set_objective(3 * a + 2 * b, "maximize")
    problem.add_constraint("budget", scale * 150e6 * a + scale * 100000000.01 * b <= scale * 250e6)
    assert problem.evaluate({"x": [1, 1]}).broken == {"budget": pytest.approx(0.01 * scale, rel=1e-4, abs=0)}
    assert ebm.minimize(problem, seed=0, target=3)["x"].tolist() == [1, 0]


@every_scale
@pytest.mark.parametrize("shift", [0, 1000.1])
def test_rounding_breaks_nothing(scale, shift):
    problem = Problem()
    x = problem.binary("x", 3)
    problem.set_objective(x @ [2, 2, 3], "maximize")
    problem.add_constraint(
        "room", x @ np.multiply(scale, [0.1, 0.2, 0.25]) + shift * scale <= (0.3 + shift) * scale
    )
    assert ebm.minimize(problem, seed=0, target=4)[x].tolist() == [1, 1, 0]
    assert ebm.minimize(problem.to_model(), seed=0).energy == pytest.approx(-4)


@given(st.integers(0, 2**32), st.sampled_from(["__le__", "__eq__"]))
def test_the_search_agrees_with_exact_arithmetic(seed, comparison):
    """Cents beside a big M. The bound is a load that some state has, or a cent below one."""
    rng = np.random.default_rng(seed)
    cents = [*rng.integers(1, 500, 6).tolist(), -(10**11), 10**11]
    values = [*rng.integers(1, 20, 6).tolist(), -100, 3]
    bound = int(rng.integers(2, size=6) @ cents[:6]) - (comparison == "__le__")
    holds = getattr(Fraction, comparison)
    states = [s for s in itertools.product((0, 1), repeat=8) if holds(Fraction(int(np.dot(s, cents))), bound)]
    problem = Problem()
    x = problem.binary("x", 8)
    problem.set_objective(x @ values, "maximize")
    problem.add_constraint("cash", getattr(x @ np.divide(cents, 100), comparison)(bound / 100))
    best = max(np.dot(states, values))
    answer = ebm.minimize(problem, seed=0, target=best)
    assert (answer.objective, answer.feasible) == (best, True)
    assert tuple(answer[x]) in states


@pytest.mark.parametrize("keys", [[3], [0, 1], [0.5, 2, 7], np.arange(4)])
def test_a_sum_of_keys_is_refused(keys):
    problem = Problem()
    x = problem.binary("x", keys)
    for mistake in (
        lambda: problem.add_constraint("c", sum(x) >= 1),
        lambda: problem.add_constraint("c", {day: 2 * sum(x) <= day for day in range(3)}),
        lambda: problem.set_objective(sum(x)),
    ):
        with pytest.raises(TypeError, match=r"no variables.*'x'.*values\(\)"):
            mistake()
    problem.add_constraint("c", sum(x.values()) >= 1)
    assert pickle.loads(pickle.dumps(x)).keys() == x.keys()
    assert json.dumps(pickle.loads(pickle.dumps(list(x)))) == json.dumps([*x.keys()])


def test_a_sum_over_no_terms_is_legal():
    problem = Problem()
    x = problem.binary("x", [0, 1, 2])
    problem.add_constraint("few", {t: sum(x[k] for k in x if t + k == 3) <= 1 for t in range(3)})
    problem.add_constraint("none", sum(x[k] for k in x if k > 5) <= 1)
    assert ebm.minimize(problem).feasible
    problem.add_constraint("some", sum([]) >= 1)
    assert ebm.minimize(problem, time_limit=0.01).broken.keys() == {"some"}


@pytest.mark.parametrize("big", [12, 1e9])
def test_the_size_of_a_big_m_does_not_change_the_answer(big):
    """Serve twelve customers from five depots, of which only the open ones can serve."""
    rng = np.random.default_rng(0)
    rents, distances = rng.integers(20, 60, 5), rng.integers(1, 50, (12, 5))
    problem = Problem()
    is_open, depot = problem.binary("open", 5), problem.choice("depot", 12, options=5)
    problem.set_objective(is_open @ rents + sum(map(ebm.problems.Choice.lookup, depot, distances)))
    problem.add_constraint("link", [0.05 * (depot == d).sum() <= big * is_open[d] for d in range(5)])
    subsets = (list(some) for size in range(1, 6) for some in itertools.combinations(range(5), size))
    best = min(rents[some].sum() + distances[:, some].min(axis=1).sum() for some in subsets)
    answer = ebm.minimize(problem, seed=0, target=best)
    assert (answer.objective, answer.feasible) == (best, True)

"""A `Problem` through `save` and `load`."""

import json
import zipfile
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

import ebm
from ebm import problems
from ebm.io.saving.container import HEADER

FIXTURE = Path(__file__).parents[2] / "fixtures" / "format1-problem.ebm"
GRAPH = nx.relabel_nodes(nx.bull_graph(), dict(enumerate(["a", ("b", 1), 7, 2.5, "e"])))
TABLE = np.array([[0, 1, 4.5], [2, 0, 8], [16, 32, 0]])


def stated():
    problem = ebm.Problem()
    x, spin = problem.binary("x", (2, 2)), problem.spin("spin")
    amount = problem.integer("amount", ["tea", ("milk", 2)], low=[-1, 0], high=[3, 2])
    order, colour = problem.permutation("order", "abc"), problem.choice("colour", options=["red", "blue"])
    cost = problems.lookup(TABLE, order[0], order[2]) + abs(amount["tea"] - 1) + spin * x[0, 1] + 0.5
    problem.set_objective(cost, "maximize")
    problem.add_constraint("either", (amount["tea"] >= 2) | (colour == "red"))
    problem.add_constraint("rows", x.sum(axis=1) <= amount["milk", 2], weight=2.5)
    return problem


def with_side_constraint():
    problem = problems.tsp(TABLE)
    problem.add_constraint("first", problem["tour"][0] == 1)
    return problem


def with_new_objective():
    problem = problems.independent_set(GRAPH)
    problem.set_objective(problem.binary("extra") + problem["chosen"]["a"])
    return problem


BUILDERS = [
    stated,
    with_side_constraint,
    with_new_objective,
    lambda: problems.knapsack({"a": 7, "b": 3}, {"a": 5, "b": 9}, 11),
    lambda: problems.assignment(TABLE[:2], maximize=True),
    lambda: problems.number_partition([4, 5, 6]),
    lambda: problems.quadratic_assignment(TABLE, TABLE.T, TABLE / 2),
    lambda: problems.tsp(GRAPH),
    lambda: problems.max_sat([[1, -2], [2], [], [-1]], [1, 2, 3, np.inf]),
    lambda: problems.clique(GRAPH),
    lambda: problems.coloring(GRAPH),
    lambda: problems.coloring(GRAPH, 2),
    lambda: problems.graph_partition(GRAPH),
    lambda: problems.max_cut(GRAPH),
]


def assert_same(loaded, problem):
    variables, rng = problem.statement.variables, np.random.default_rng(0)
    assert type(loaded.statement.structure) is type(problem.statement.structure)
    for _ in range(30):
        state = variables.state(variables.random_values(rng))
        ours, theirs = loaded.evaluate(state), problem.evaluate(state)
        assert (ours.objective, ours.energy, ours.broken) == (theirs.objective, theirs.energy, theirs.broken)
        assert list(ours.state.items()) == list(state.items())


@pytest.mark.parametrize("build", BUILDERS)
def test_a_problem_comes_back_whole(build, tmp_path):
    problem = build()
    ebm.save(problem, tmp_path / "first.ebm")
    loaded = ebm.load(tmp_path / "first.ebm")
    ebm.save(loaded, tmp_path / "second.ebm")
    assert (tmp_path / "first.ebm").read_bytes() == (tmp_path / "second.ebm").read_bytes()
    assert_same(loaded, problem)


def test_a_file_of_format_1_opens_and_can_be_changed_and_solved():
    loaded, problem = ebm.load(FIXTURE), stated()
    assert_same(loaded, problem)
    for each in (loaded, problem):
        each.remove_constraint("rows")
        each.add_constraint("little", each["amount"]["tea"] * each["x"][0, 1] <= 0)
    assert_same(loaded, problem)
    assert ebm.minimize(loaded, seed=0).objective == 32 + 2 + 1 + 0.5


@pytest.mark.parametrize(
    ("build", "damage"),
    [
        (stated, lambda record: record["definitions"].pop()),
        (stated, lambda record: record["definitions"][0].update(variables=[0, 99])),
        (stated, lambda record: record["families"].pop()),
        (stated, lambda record: record["families"][3]["options"].pop()),
        (stated, lambda record: record["constraints"][1]["names"].pop()),
        (with_side_constraint, lambda record: record["structure"].update(distances=[[0, 1], [1, 0]])),
        (with_side_constraint, lambda record: record["families"][0].update(is_permutation=False)),
    ],
)
def test_parts_that_do_not_fit_are_refused(build, damage, tmp_path):
    ebm.save(build(), tmp_path / "sound.ebm")
    with zipfile.ZipFile(tmp_path / "sound.ebm") as source, zipfile.ZipFile(tmp_path / "bad.ebm", "w") as bad:
        header = json.loads(source.read(HEADER))
        damage(header["model"])
        for name in source.namelist():
            bad.writestr(name, json.dumps(header) if name == HEADER else source.read(name))
    with pytest.raises(ValueError, match=r"bad\.ebm"):
        ebm.load(tmp_path / "bad.ebm")

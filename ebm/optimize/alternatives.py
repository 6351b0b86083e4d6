"""Good states that lie `min_distance` or more from the best ones, which other methods seldom offer."""

from __future__ import annotations

import copy
import math

import numpy as np

from ebm.graph.units import Categorical
from ebm.kernels.cpu.device import Cpu
from ebm.optimize.construction.method import Construction
from ebm.optimize.exact.whole import is_discrete
from ebm.optimize.search import ModelMethod, Search, SearchMethod
from ebm.optimize.tasks import ModelTask, ProblemTask
from ebm.optimize.walkers.method import Walkers
from ebm.problems.expressions import Expression
from ebm.problems.problem import Problem
from ebm.problems.tours import RoundTrip
from ebm.runtime.checks import Array

N_WALKS = 16
HUGE = 1e100
"""Stands for the infinite field of a forbidden value, so that differences exist."""


class ModelAlternatives(ModelMethod):
    """Walk away from the kept states by the cheapest changes, and descend without coming near again."""

    closing_share = 0.25
    name = "alternatives"

    @staticmethod
    def suits(search: Search) -> bool:
        return _are_wanted(search) and isinstance(search.task, ModelTask) and is_discrete(search.task.model)

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        model = self.model
        # A change gives the unit of a feature the value `high`, or `low` if it has that already.
        self.high = (np.arange(model.n_features) - model.starts[model.unit_of]).astype(float)
        self.low = self.high.copy()
        self.is_category = np.ones(model.n_features, dtype=bool)
        for group in model.groups.values():
            if not isinstance(group.units, Categorical):
                self.low[group.columns], self.high[group.columns] = group.units.values or ()
                self.is_category[group.columns] = False

    def run(self) -> bool:
        search, rng = self.search, np.random.default_rng(self.seed)
        for count in range(1, search.n_best):
            if count > len(search.best.states) or search.is_finished:
                break
            if search.remaining > 0 or count == len(search.best.states):
                avoided = np.array(search.best.states[:count])
                self.offer(self._walk(np.resize(avoided, (N_WALKS, avoided.shape[1])), avoided, rng))
                search.report()
        return search.is_timed

    def _walk(self, states: Array, avoided: Array, rng: np.random.Generator) -> Array:
        unit_of, distance = self.model.unit_of, self.search.min_distance
        walks = np.arange(len(states))
        for step in range(distance * (len(avoided) + 2)):
            own, costs, after = self._changes(states)
            spare = np.count_nonzero(states[:, None] != avoided, axis=2) - distance
            lack = np.maximum(-spare, 0).sum(axis=1, keepdims=True)
            lack_after = np.zeros(costs.shape, int)
            for values, margin in zip(avoided[:, unit_of], spare.T, strict=True):
                lack_after += np.maximum((own != values) - margin[:, None] - (after != values), 0)
            is_useful = np.where(lack > 0, lack_after < lack, (lack_after == 0) & (costs < 0))
            costs[~is_useful] = np.inf
            changes = costs.argmin(axis=1)
            if not step:
                # The walks from one state begin with different changes, all among the cheapest.
                ranks = walks // len(avoided) % max(1, np.isfinite(costs).sum(axis=1).min())
                changes = np.lexsort((rng.random(costs.shape), costs))[walks, ranks]
            moving = np.flatnonzero(costs[walks, changes] < np.inf)
            is_needed = lack.all() and len(self.search.best.states) == len(avoided)
            if not moving.size or (self.search.remaining < 0 and not is_needed):
                break
            states[moving, unit_of[changes[moving]]] = after[moving, changes[moving]]
        return states

    def _changes(self, states: Array) -> tuple[Array, Array, Array]:
        """For each state and feature: its unit's value, the cost of the change, and the value after it."""
        model = self.model
        own = states[:, model.unit_of]
        after = np.where(own == self.high, self.low, self.high)
        with np.errstate(invalid="ignore"):
            fields = np.nan_to_num(model.local_fields(states), posinf=HUGE, neginf=-HUGE)
        taken = np.where(self.is_category, model.starts[model.unit_of] + own, 0).astype(int)
        by_category = np.take_along_axis(fields, taken, axis=1) - fields
        costs = np.where(self.is_category, by_category, fields * (own - after))
        costs[(own == after) | ~np.isnan(self.clamp)[model.unit_of]] = np.inf
        return own, costs, after


class ProblemAlternatives(SearchMethod):
    """Solve the problem again for each further plan, with a constraint that keeps it from the better ones."""

    closing_share = 0.6
    name = "alternatives"

    @staticmethod
    def suits(search: Search) -> bool:
        return _are_wanted(search) and isinstance(search.task, ProblemTask) and isinstance(search.device, Cpu)

    def run(self) -> bool:
        search, task = self.search, self.search.task
        assert isinstance(task, ProblemTask)
        rng = np.random.default_rng(self.seed)
        form = task.formulation
        tour = form if isinstance(form, RoundTrip) and not task.is_pinned.any() else None

        def pass_on(_: object) -> bool:
            search.report()
            return search.is_finished

        for count in range(1, search.n_best):
            if count > len(search.best.states) or search.is_over:
                break
            seconds = max(search.remaining / (search.n_best - count), 1e-9)
            problem = copy.deepcopy(task.problem)
            avoided = search.best.states[:count]
            if tour:
                # A rotation or a reversal of a tour is the same plan.
                problem.add_constraint(object(), _distance(problem, avoided[0], among=1) <= 0)
                avoided += [np.r_[state[0], state[:0:-1]] for state in avoided if tour.is_symmetric]
            apart = [_distance(problem, state) >= search.min_distance for state in avoided]
            problem.add_constraint(object(), apart)
            inner = Search(
                ProblemTask(problem, task.given_clamp, None),
                search.device,
                int(rng.integers(1 << 53)),
                time_limit=seconds if seconds < math.inf else None,
                callback=pass_on,
            )
            inner.run([Construction, Walkers], progress=False)
            [found] = inner.best.states
            search.offer((tour.canonical(found) if tour else found)[None])
        return search.is_timed


def _are_wanted(search: Search) -> bool:
    return search.n_best > 1 and search.min_distance > 1


def _distance(problem: Problem, state: Array, among: int | None = None) -> Expression:
    """The number of variables whose values are not those of `state`, `among` the first so many."""
    variables = problem.statement.variables
    terms: dict[tuple[int, ...], float] = {(): 0.0}
    others = []
    for family in variables.families.values():
        if family.is_hidden:
            continue
        for variable in family.indices[:among]:
            first, value = int(variables.first[variable]), int(state[variable])
            low, high = (int(variables.column(column)[variable]) for column in ("low", "high"))
            if family.options is not None:
                terms[()] += 1
                terms[(first + value,)] = -1.0
            elif high - low == family.step:
                slope = 1 / (low + high - 2 * value)
                terms[()] -= slope * value
                terms[(first,)] = slope
            elif high > low:
                others.append(Expression(variables, {(first,): 1.0}) != value)
    return sum(others, Expression(variables, terms))

"""The driver: methods take turns under one clock, and hand each other their states."""

import itertools

import networkx as nx
import numpy as np

import ebm
from ebm.kernels.cpu.device import Cpu
from ebm.optimize import minimize as verb
from ebm.optimize.annealing.method import Annealing
from ebm.optimize.population.method import Population
from ebm.optimize.search import Search, SearchMethod
from ebm.optimize.tabu.method import Tabu
from ebm.optimize.tasks import ProblemTask
from ebm.optimize.walkers.method import Walkers


class Ticks:
    """A clock that gains a millisecond whenever it is read."""

    compile_seconds = 0.0

    def __init__(self):
        self.count = itertools.count()

    @property
    def seconds(self):
        return next(self.count) / 1000


def cut_search(**options):
    problem = ebm.problems.max_cut(nx.random_regular_graph(5, 200, seed=0))
    return Search(ProblemTask(problem, None, None), Cpu(1), 0, watch=Ticks(), **options)


def watched(method_type, log):
    class Watched(method_type):
        def run(self):
            began, starts = self.search.watch.seconds, self.search.starts
            is_cut_short = super().run()
            log.append(
                (began, self.search.watch.seconds, self.search.task.costs(starts), self.search.best.lowest)
            )
            return is_cut_short

    return Watched


def steady(name, gain, log):
    """A method that fills each turn, and lowers the cost by `gain(turn)` in it."""

    class Steady(SearchMethod):
        is_rival = True

        @staticmethod
        def suits(search):
            return True

        def run(self):
            search = self.search
            log.append((name, self.budget, len(search.starts)))
            while not search.is_over:
                pass
            cost = (search.best.lowest if search.starts else 0) - gain(self.n_turns)
            search.offer(np.full((1, 200), len(log)), np.array([float(cost)]))
            return True

    Steady.name = name
    return Steady


def test_the_method_that_does_best_gets_most_of_the_time():
    search, log = cut_search(time_limit=10), []
    search.run([steady("slow", lambda turn: 1, log), steady("fast", lambda turn: 5, log)])
    names, budgets, n_starts = zip(*log, strict=True)
    assert names == ("slow", "fast", "fast", "fast", "fast") and n_starts == (0, 0, 1, 1, 1)
    np.testing.assert_allclose([*budgets[:2], sum(budgets)], [0.6, 0.6, 10], atol=0.05)
    assert (search.found_by, search.stop_reason) == ("fast", "time_limit")


def test_a_leader_that_stalls_gives_way():
    search, log = cut_search(time_limit=10), []
    search.run(
        [steady("early", lambda turn: 5 if turn == 1 else 0, log), steady("late", lambda turn: 1, log)]
    )
    assert [name for name, *_ in log] == ["early", "late", "early", "late", "late", "late"]
    assert search.found_by == "late"


def test_real_methods_share_a_time_limit_and_hand_on_their_best_state():
    search, log = cut_search(time_limit=2), []
    search.run([watched(method, log) for method in (Annealing, Tabu, Population)])
    _, ended, start_costs, best_costs = zip(*log, strict=True)
    assert 1.9 < ended[-1] < 2.05 and search.stop_reason == "time_limit"
    assert [list(costs) for costs in start_costs[:4]] == [[], [], [], [best_costs[2]]]
    assert len({method.seed.spawn_key for method in search.methods}) == 3


def test_each_method_begins_from_the_state_that_it_is_handed():
    search = cut_search()
    search.run([Population])
    best = search.best.lowest
    search.sampler = ebm.SimulatedAnnealing(n_sweeps=1, beta_range=(np.inf, np.inf))
    search.starts = search.best.states
    search.take_turn(annealing := Annealing(search), np.inf)
    assert (annealing.chain_energies <= best).all()
    search.sampler = ebm.PopulationSearch(n_sweeps=1)
    search.take_turn(population := Population(search), np.inf)
    assert population.best.lowest <= best
    search.sampler = None
    walkers = Walkers(search)
    walkers._start_chains()
    assert [walkers.walker.current(state)[0] for state, _ in walkers.chains] == [search.best.lowest] * 2


def test_a_reached_target_spares_the_later_methods():
    search = cut_search(target=300)
    search.run([Population, Annealing])
    assert (search.stop_reason, len(search.methods)) == ("target", 1)


def test_one_class_and_one_entry_make_a_new_method(monkeypatch):
    class Enumeration(SearchMethod):
        @staticmethod
        def suits(search):
            return search.task.is_quadratic

        def run(self):
            self.search.offer(np.array(list(itertools.product((0, 1), repeat=2)), np.int8))
            self.search.set_bound(self.search.best.lowest)
            return False

    monkeypatch.setattr(verb, "METHODS", (Enumeration, *verb.METHODS))
    best = ebm.minimize(ebm.Model.from_qubo([[-3, 4], [0, -1]]))
    assert (best.state, best.energy, best.stop_reason) == ({0: 1, 1: 0}, -3, "optimal")


def test_an_edit_to_a_method_recompiles_only_that_method(monkeypatch):
    from ebm.kernels import csr
    from ebm.kernels.compiler import jit
    from ebm.optimize.population import glass
    from ebm.optimize.walkers import tours

    def digests_after_editing(name):
        monkeypatch.setattr(jit, "_folder_digest", lambda folder: b"new" if folder.name == name else b"old")
        return np.array(
            [jit.source_digest(f) for f in (csr.compress, glass.assemble, tours.TourWalker.start)]
        )

    before = digests_after_editing("")
    assert (digests_after_editing("walkers") != before).tolist() == [False, False, True]
    assert (digests_after_editing("kernels") != before).all()

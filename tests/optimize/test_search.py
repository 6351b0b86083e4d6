"""The driver: methods take turns under one clock, and hand each other their states."""

import itertools

import networkx as nx
import numpy as np
import pytest

import ebm
from ebm.kernels.cpu.device import Cpu
from ebm.optimize import minimize as verb
from ebm.optimize.annealing.method import Annealing
from ebm.optimize.population.method import Population
from ebm.optimize.search import Search, SearchMethod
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


@pytest.mark.parametrize("order", [(Annealing, Walkers, Population), (Population, Annealing, Walkers)])
def test_methods_share_a_time_limit_and_hand_on_their_best_state(order):
    search, log = cut_search(time_limit=0.6), []
    search.run([watched(method, log) for method in order])
    began, ended, start_costs, best_costs = zip(*log, strict=True)
    np.testing.assert_allclose(began, [0, 0.2, 0.4], atol=0.06)
    assert 0.55 < ended[-1] < 0.63 and search.stop_reason == "time_limit"
    assert [list(costs) for costs in start_costs] == [[], [best_costs[0]], [best_costs[1]]]
    assert len({method.seed.spawn_key for method in search.methods}) == 3


def test_each_method_begins_from_the_state_that_it_is_handed():
    search = cut_search()
    search.run([Population])
    best = search.best.lowest
    search.sampler = ebm.SimulatedAnnealing(n_sweeps=1, beta_range=(np.inf, np.inf))
    search.take_turn(Annealing, np.inf)
    assert (search.methods[-1].chain_energies <= best).all()
    search.sampler = ebm.PopulationSearch(n_sweeps=1)
    search.take_turn(Population, np.inf)
    assert search.methods[-1].best.lowest <= best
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

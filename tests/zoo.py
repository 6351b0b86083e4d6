"""Small models that between them reach every kernel, and a way to steer the planner to each."""

import math

import numpy as np
from oracle import Case, bipartite, complete, random_case, ring

import ebm
from ebm.kernels import structure

LOOPS = {"lanes": ("sparse", 70), "sparse": ("sparse", 1), "dense": ("dense", 3), "layers": ("layers", 5)}
"""A storage and a number of chains that lead to each of the CPU's loops."""
TWO_VALUED = [ebm.Spin(), ebm.Binary(), ebm.Spin(), ebm.Binary(), ebm.Spin()]
MIXED = [ebm.Categorical(3), ebm.Spin(), ebm.Binary(), ebm.Categorical(2)]


def force(monkeypatch, loop):
    """Make the planner pick a loop whatever the model's size. Returns the number of chains for it."""
    storage, n_chains = LOOPS[loop]
    monkeypatch.setattr(structure, "analyse", lambda model, *_, **__: structure.arrange(model, storage))
    return n_chains


def graph_for(loop, n):
    return {"dense": complete(n), "layers": bipartite(2, n - 2)}.get(loop, ring(n))


def two_valued(loop, weight_type="float32", n=5):
    case = random_case(TWO_VALUED[:n], graph_for(loop, n), seed=1, scale=0.4)
    if weight_type == "int16":
        case.edges = {edge: np.sign(weight) / 4 + (edge[0] == 0) / 2 for edge, weight in case.edges.items()}
    if weight_type == "float64":
        # Unit 1 is all but clamped to 1, and its huge weight cancels unit 2's huge bias.
        case.bias[1], case.bias[2] = 3e9, case.bias[2] - 1e9
        case.edges[1, 2] += 1e9
        case.offset = 3e9
    return case


def three_body(x):
    return 0.4 * x[0] * x[1] * x[2] - 0.3 * (x[0] == 2) * x[1]


def not_both(x):
    return np.inf if x[0] == 1 and x[1] == 1 else 0.2 * x[0]


def mixed(loop, factors=(three_body, not_both)):
    scopes = [] if loop == "layers" else list(zip(factors, [(0, 1, 2), (3, 2)], strict=False))
    return random_case(MIXED, graph_for(loop, 4), seed=2, scale=0.4, factors=scopes)


class Ternary(ebm.Unit):
    """A user's unit: -1, 0 or 1, with an energy of its own."""

    values = (-1, 0, 1)

    def energy(self, x):
        return 0.5 * x * x

    @staticmethod
    def draw(field, beta, u):
        down, up = np.exp(-field - 0.5 * beta), np.exp(field - 0.5 * beta)
        point = u * (down + 1 + up)
        return -1.0 if point < down else 0.0 if point < down + 1 else 1.0


class Exponential(ebm.Unit):
    @staticmethod
    def draw(field, beta, u):
        return -math.log(u) / (beta - field)

    def energy(self, x):
        return x

    def allows(self, x):
        return x >= 0

    def mean(self, field, beta=1.0):
        return 1 / (beta - field)

    def log_normaliser(self, field, beta=1.0):
        return -np.log(beta - field)


def custom(loop):
    return random_case([Ternary(), ebm.Spin(), Ternary()], graph_for(loop, 3), seed=3, scale=0.4)


def tiled(case: Case, copies):
    """Independent copies of a case in one model, which is then wide enough to fill several vectors."""
    model = ebm.Model(copies * case.offset)
    groups = [
        model.add_units(unit, copies, kind, hidden=unit in case.hidden, bias=case.bias[unit])
        for unit, kind in enumerate(case.units)
    ]
    for (a, b), weight in case.edges.items():
        model.connect(edges=list(zip(groups[a], groups[b], strict=True)), weights=[weight] * copies)
    for function, scope in case.factors:
        model.add_factor(function, list(zip(*(groups[unit] for unit in scope), strict=True)))
    return model


def untiled(states, copies):
    """States of a tiled model, (..., n_units * copies), as that many times more states of the case."""
    by_copy = states.reshape(-1, states.shape[-1] // copies, copies).swapaxes(1, 2)
    return by_copy.reshape(-1, by_copy.shape[-1])


def gaussian(loop):
    """Two Gaussian units, then a spin and a binary unit."""
    units = [ebm.Gaussian(0.5), ebm.Gaussian(2.0), ebm.Spin(), ebm.Binary()]
    edges = {(0, 2): 0.5, (0, 3): -0.6, (1, 2): 0.2, (1, 3): 0.3}
    return Case(units, [0.3, -0.2, 0.1, 0.2], edges if loop == "layers" else edges | {(0, 1): -0.4})


def double_well(x):
    return 0.15 * (x[0] * x[0] - 2) ** 2 + 0.3 * x[0] * x[1]

"""A slow, independent account of small models, and the statistics to hold samplers against it.

A `Case` keeps its coefficients as plain dicts and computes energies with plain loops. It shares no
code with the library, apart from building the model under test through the public API.
"""

import itertools
from dataclasses import dataclass, field

import numpy as np
from scipy import stats

import ebm

FALSE_ALARM = 1e-6
"""Each statistical check rejects a correct sampler with this probability."""


@dataclass
class Case:
    """Discrete units 0..n-1. A categorical unit's bias is a vector, and its edges are matrices."""

    units: list
    bias: list
    edges: dict = field(default_factory=dict)
    factors: list = field(default_factory=list)  # (function of the scope's values, scope)
    hidden: tuple = ()
    offset: float = 0.0

    def features(self, unit, value):
        kind = self.units[unit]
        return np.eye(kind.k)[int(value)] if isinstance(kind, ebm.Categorical) else np.array([value])

    def energy(self, state):
        x = [self.features(unit, value) for unit, value in enumerate(state)]
        total = self.offset - sum(np.sum(bias * own) for bias, own in zip(self.bias, x, strict=True))
        total += sum(float(kind.energy(value)) for kind, value in zip(self.units, state, strict=True))
        for (a, b), weight in self.edges.items():
            total -= x[a] @ np.reshape(weight, (x[a].size, x[b].size)) @ x[b]
        return total + sum(function([state[unit] for unit in scope]) for function, scope in self.factors)

    def states(self):
        return np.array(list(itertools.product(*(kind.values for kind in self.units))))

    def energies(self):
        return np.array([self.energy(state) for state in self.states()])

    def weights(self, beta=1.0, clamp=None):
        energies, states = self.energies(), self.states()
        allowed = np.isfinite(energies)
        for unit, value in (clamp or {}).items():
            allowed &= states[:, unit] == value
        return np.where(allowed, np.exp(-beta * np.where(allowed, energies, 0.0)), 0.0)

    def probabilities(self, beta=1.0, clamp=None):
        weights = self.weights(beta, clamp)
        return weights / weights.sum()

    def log_partition(self, beta=1.0, clamp=None):
        return np.log(self.weights(beta, clamp).sum())

    def model(self):
        model = ebm.Model(self.offset)
        for unit, kind in enumerate(self.units):
            model.add_units(f"g{unit}", [unit], kind, hidden=unit in self.hidden, bias=self.bias[unit])
        for edge, weight in self.edges.items():
            model.connect(edges=[edge], weights=[weight])
        for function, scope in self.factors:
            model.add_factor(function, [scope])
        return model


def random_case(units, pairs, seed, scale=0.6, **extras):
    """Gaussian coefficients on the given units and edges."""
    rng = np.random.default_rng(seed)
    shapes = [(kind.k,) if isinstance(kind, ebm.Categorical) else () for kind in units]
    bias = [rng.normal(0, 0.4, shape) for shape in shapes]
    edges = {(a, b): rng.normal(0, scale, shapes[a] + shapes[b]) for a, b in pairs}
    return Case(list(units), bias, edges, **extras)


def ring(n):
    return [(i, (i + 1) % n) for i in range(n)]


def complete(n):
    return list(itertools.combinations(range(n), 2))


def bipartite(n_first, n_second):
    return list(itertools.product(range(n_first), range(n_first, n_first + n_second)))


def chi_square(case, draws, beta=1.0, clamp=None):
    """The p-value of independent draws under the case's distribution; 0 if one is impossible."""
    place = {tuple(state): position for position, state in enumerate(case.states().tolist())}
    counts = np.bincount([place[tuple(draw)] for draw in np.asarray(draws).tolist()], minlength=len(place))
    return pooled_chi_square(counts, case.probabilities(beta, clamp))


def pooled_chi_square(counts, probabilities):
    expected = probabilities * counts.sum()
    if counts[expected == 0].any():
        return 0.0
    # The chi-square law needs cells of ten or so, so the rarest states are pooled.
    order = np.argsort(expected)
    n_rare = max(np.count_nonzero(expected < 10), np.searchsorted(expected[order].cumsum(), 10) + 1)
    counts, expected = (
        np.r_[cells[order[:n_rare]].sum(), cells[order[n_rare:]]] for cells in (counts, expected)
    )
    return stats.chisquare(counts, expected).pvalue


def assert_distributed(case, draws, beta=1.0, clamp=None):
    assert chi_square(case, draws, beta, clamp) > FALSE_ALARM


def grid_chi_square(energy, axes, draws, beta=1.0):
    """The p-value of independent draws under ``exp(-beta * energy(*columns))``, by quadrature.

    An axis is a tuple of values, or for a continuous unit a slice that holds all of its mass.
    """
    n_cells, per_cell = 24, 25
    points, cells = [], []
    for axis, column in zip(axes, np.asarray(draws).T, strict=True):
        if isinstance(axis, slice):
            edges = np.linspace(axis.start, axis.stop, n_cells * per_cell + 1)
            points.append((edges[1:] + edges[:-1]) / 2)
            cells.append(np.searchsorted(edges[per_cell:-1:per_cell], column))
        else:
            points.append(np.array(axis, dtype=float))
            cells.append(np.array([axis.index(value) for value in column.tolist()]))
    mass = np.exp(-beta * energy(*np.meshgrid(*points, indexing="ij", sparse=True)))
    for number, axis in enumerate(axes):
        if isinstance(axis, slice):
            mass = np.add.reduceat(mass, np.arange(0, n_cells * per_cell, per_cell), axis=number)
    counts = np.bincount(np.ravel_multi_index(cells, mass.shape), minlength=mass.size)
    return pooled_chi_square(counts, mass.ravel() / mass.sum())

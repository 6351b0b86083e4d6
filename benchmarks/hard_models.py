"""Models with several modes, whose log Z and means are known exactly by counting or enumeration.

Each family is a function of a random generator that returns a `Known`.
"""

import itertools
import warnings
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp, softmax

import ebm


class Known(NamedTuple):
    model: ebm.Model
    log_z: float
    means: np.ndarray
    """Of every feature."""


def enumerated(model):
    return Known(model, ebm.exact.log_partition(model), ebm.exact.marginals(model))


def log_choose(n, k):
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def as_bits(known):
    """A model of spins in one fully connected group, written over 0 and 1."""
    model = ebm.Model.from_qubo(*known.model.to_qubo())
    return Known(model, known.log_z, (known.means + 1) / 2)


def hopfield(rng):
    """Two or three stored patterns. Spins that agree in every pattern, up to a sign, are counted together."""
    n_patterns = int(rng.integers(2, 4))
    kinds = np.array([(1, *signs) for signs in itertools.product([1, -1], repeat=n_patterns - 1)])
    sizes = rng.integers(*((25, 90) if n_patterns == 2 else (12, 26)), len(kinds))
    n, kind_of = sizes.sum(), np.repeat(np.arange(len(kinds)), sizes)
    depths = rng.uniform(1.3, 3.0) * (1 + rng.normal(0, 2 / n, n_patterns)) / n
    fields = rng.normal(0, 1.5 / n, n_patterns) * rng.integers(2)
    signs = rng.choice([-1, 1], n)
    patterns = kinds[kind_of] * signs[:, None]
    weights = (patterns * depths) @ patterns.T
    weights = np.triu(weights, 1) + np.triu(weights, 1).T
    model = ebm.Model()
    model.connect(model.add_units("s", int(n), ebm.Spin(), bias=patterns @ fields), weights=weights)
    counts = np.indices(sizes + 1).reshape(len(sizes), -1).T
    overlaps = (2 * counts - sizes) @ kinds
    scores = log_choose(sizes, counts).sum(axis=1) + (overlaps**2 - n) @ depths / 2 + overlaps @ fields
    known = Known(model, logsumexp(scores), (softmax(scores) @ (2 * counts / sizes - 1))[kind_of] * signs)
    return as_bits(known) if rng.random() < 0.4 else known


def narrow_wells(rng):
    """An RBM in which some hidden units each dig a narrow well, about as heavy as the broad one."""
    units = [ebm.Binary(), ebm.Spin(), ebm.Categorical(3), ebm.Gaussian()][rng.integers(4)]
    n_visible, n_hidden, n_wells = int(rng.integers(40, 160)), int(rng.integers(6, 11)), rng.integers(1, 5)
    model = ebm.Model()
    visible = model.add_units("v", n_visible, units)
    hidden = model.add_units("h", n_hidden, hidden=True)
    weights = rng.normal(0, 0.03, (visible.columns.size, n_hidden))
    depth = rng.uniform(1.5, 4) * (1 if isinstance(units, ebm.Binary) else 0.5)
    weights[:, :n_wells] += depth * rng.choice([-1, 1], (len(weights), n_wells))
    if isinstance(units, ebm.Gaussian):
        # Without this, the wells together would be far deeper than any one.
        weights[:, :n_wells] *= np.arange(n_visible)[:, None] % n_wells == np.arange(n_wells)
    gains = (units.log_normaliser(weights.T) - units.log_normaliser(0 * weights.T)).sum(axis=1)
    hidden.bias.parameters = rng.normal(0, 3, n_hidden) - gains
    model.connect(visible, hidden, weights=weights)
    return enumerated(model)


def uniform_rbm(rng):
    """Equal weights, with a first-order transition between few and nearly all hidden units on."""
    n_visible, n_hidden, weight = int(rng.integers(50, 200)), int(rng.integers(20, 60)), rng.uniform(0.2, 0.6)
    on = np.arange(n_hidden + 1)
    gains = n_visible * np.logaddexp(0, weight * on)
    bias = (gains[0] - gains[-1] + rng.normal(0, 4)) / n_hidden
    scores = log_choose(n_hidden, on) + gains + bias * on
    signs = rng.choice([-1, 1], n_visible)
    weights = weight * np.outer(signs, np.ones(n_hidden))
    model = ebm.RBM.from_arrays(
        weights, np.zeros(n_visible), np.full(n_hidden, bias + weight * (signs < 0).sum())
    )
    visible, hidden = softmax(scores) @ np.column_stack([1 / (1 + np.exp(-weight * on)), on / n_hidden])
    return Known(model, logsumexp(scores), np.r_[0.5 + signs * (visible - 0.5), np.full(n_hidden, hidden)])


def potts_magnet(rng):
    """A fully connected Potts model near its first-order transition, with each unit's values renamed."""
    q = int(rng.integers(3, 6))
    n = int(rng.integers(*{3: (60, 150), 4: (40, 90), 5: (30, 50)}[q]))
    weight = 2 * (q - 1) / (q - 2) * np.log(q - 1) * rng.uniform(0.97, 1.15) / n
    fields = rng.normal(0, 1 / n, q) * rng.integers(2)
    names = (
        rng.permuted(np.tile(np.arange(q), (n, 1)), axis=1) if rng.integers(2) else np.tile(range(q), (n, 1))
    )
    unit = np.arange(n * q) // q
    weights = weight * ((names.ravel()[:, None] == names.ravel()) & (unit[:, None] != unit))
    model = ebm.Model()
    model.connect(model.add_units("s", n, ebm.Categorical(q), bias=fields[names]), weights=weights)
    counts = np.indices([n + 1] * (q - 1), dtype=np.int16).reshape(q - 1, -1).T
    counts = counts[counts.sum(axis=1) <= n]
    counts = np.column_stack([counts, n - counts.sum(axis=1)]).astype(float)
    scores = gammaln(n + 1) + (
        weight * counts * (counts - 1) / 2 - gammaln(counts + 1) + fields * counts
    ).sum(1)
    return Known(model, logsumexp(scores), (softmax(scores) @ counts / n)[names].ravel())


def three_body(rng):
    """Every triple of spins favours a hidden pattern, which then appears abruptly."""
    n = int(rng.integers(14, 21))
    signs, up = rng.choice([-1, 1], n), np.arange(n + 1)
    total = 2 * up - n
    triples = (total**3 - (3 * n - 2) * total) / 6
    weight = (n * np.log(2) + rng.normal(0, 2)) / triples[-1]
    scores = log_choose(n, up) + weight * triples
    model = ebm.Model()
    spins = model.add_units("s", n, ebm.Spin())
    product = np.einsum("i,j,k->ijk", *[[-1.0, 1.0]] * 3)
    for sign in (-1, 1):
        scopes = [scope for scope in itertools.combinations(range(n), 3) if signs[list(scope)].prod() == sign]
        if scopes:
            model.add_factor(-sign * weight * product, [[spins[i] for i in scope] for scope in scopes])
    return Known(model, logsumexp(scores), softmax(scores) @ total / n * signs)


def mixture_energy(x, w):
    """Makes a standard Gaussian unit's density a sum of wells, each with a log height, place and width."""
    total = -np.inf
    for first in range(0, len(w), 3):
        total = np.logaddexp(total, w[first] - ((x[0] - w[first + 1]) / w[first + 2]) ** 2 / 2)
    return -total - x[0] ** 2 / 2


def far_wells(rng):
    """One or two continuous units, each with wells that lie far apart."""
    n_units, n_wells = int(rng.integers(1, 3)), rng.integers(2, 4)
    places = np.r_[0, rng.choice([-1, 1], n_wells - 1) * rng.uniform(10, 25, n_wells - 1).cumsum()]
    heights, widths = rng.normal(0, 2, n_wells), rng.uniform(0.3, 1.5, n_wells)
    model = ebm.Model()
    units = model.add_units("x", n_units, ebm.Gaussian())
    model.add_factor(
        mixture_energy, [(x,) for x in units], np.column_stack([heights, places, widths]).ravel()
    )
    scores = heights + np.log(widths * np.sqrt(2 * np.pi))
    return Known(model, n_units * logsumexp(scores), np.full(n_units, softmax(scores) @ places))


def clusters(rng, n_bits, n_rows=600):
    """Noisy copies of a few prototypes, in unequal shares."""
    shares = rng.dirichlet(np.full(rng.integers(2, 7), 2.0))
    prototypes = rng.random((shares.size, n_bits)) < 0.5
    noise = rng.random((n_rows, n_bits)) < rng.uniform(0.02, 0.15)
    return (prototypes[rng.choice(shares.size, n_rows, p=shares)] ^ noise).astype(float)


def trained_rbm(rng):
    """An RBM trained on clusters by plain PCD, which leaves their weights uneven."""
    n_bits = int(rng.integers(40, 300))
    model = ebm.RBM(n_bits, int(rng.integers(6, 15)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options = {"epochs": int(rng.integers(20, 150)), "seed": int(rng.integers(1 << 30))}
        ebm.fit(model, clusters(rng, n_bits), sampler=ebm.PCD(k=10), progress=False, **options)
    return enumerated(model)


def cold_glass(rng):
    """A small spin glass, far below its transition."""
    n = int(rng.integers(16, 23))
    couplings = np.triu(rng.normal(0, rng.uniform(2, 6) / np.sqrt(n), (n, n)), 1)
    return enumerated(ebm.Model.from_ising(rng.normal(0, 0.2, n) * rng.integers(2), couplings))


FAMILIES = [hopfield, narrow_wells, uniform_rbm, potts_magnet, three_body, far_wells, trained_rbm, cold_glass]


def hard_model(number):
    """The name of a family, and one of its models. The families take turns."""
    family = FAMILIES[number % len(FAMILIES)]
    return family.__name__, family(np.random.default_rng(number))

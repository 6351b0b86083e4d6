"""Check a term's `parts`, `energy` and `gradient` against each other."""

from __future__ import annotations

import numpy as np

from ebm.graph.factors import Factor
from ebm.graph.model import Model
from ebm.graph.terms import Block, Couplings, Term
from ebm.runtime.checks import Array
from ebm.testing.counts import require

N_STATES, N_TRIALS = 64, 3
STEP = 1e-5


def check_term(model: Model, term: Term, *, spread: float = 0.3, seed: int = 0) -> None:
    """Check a term of `model` on random states, at its parameters and at others about `spread` away.

    Its `parts` must keep their structure, follow the parameters and add up to its `energy`, and
    `gradient` must match finite differences. The model is left as it was.

    >>> import ebm
    >>> model = ebm.Model()
    >>> v = model.add_units("v", 2)
    >>> check_term(model, model.add_factor(lambda x, w: np.sin(w[0]) * x[0] * x[1], [tuple(v)], [0.5]))
    """
    positions = [position for position, own in enumerate(model.terms) if own is term]
    require(positions, f"{term!r} is not in the model; add it with add_term")
    term = model.copy().terms[positions[0]]
    rng = np.random.default_rng(seed)
    x = _random_features(model, rng)
    centre = term.parameters.copy()
    structure = _structure(term)
    energies = []
    for distance in [0] + [spread] * N_TRIALS:
        parameters = centre + distance * _direction(term, rng)
        term.parameters = parameters
        require(_structure(term) == structure, f"The parts of {term!r} change structure with its parameters")
        energies.append(sum((part.energy(x) for part in term.parts()), np.zeros(len(x))))
        energy = term.energy(x)
        is_sum = np.shape(energy) == (len(x),) and np.allclose(energy, energies[-1])
        require(is_sum, f"The energy of {term!r} is not the sum of its parts, which are what samplers use")
        _check_gradient(term, x[np.isfinite(energies[-1])], rng)
        require(np.array_equal(term.parameters, parameters), f"{term!r} changes its own parameters")
    require(
        not centre.size or not all(np.array_equal(energies[0], other) for other in energies[1:]),
        f"The parts of {term!r} ignore its parameters. Build them from self.parameters at every call",
    )


def _random_features(model: Model, rng: np.random.Generator) -> Array:
    states = np.empty((N_STATES, model.n_units))
    for group in model.groups.values():
        units, shape = group.units, (N_STATES, len(group))
        own = rng.choice(units.values, shape) if units.values else units.mean(rng.uniform(-0.5, 0.5, shape))
        states[:, group.indices] = own
    return model.features(states)


def _structure(term: Term) -> list[object]:
    def outline(part: Term) -> object:
        if isinstance(part, Couplings):
            return part.first.tolist(), part.second.tolist()
        return part.columns.tolist() if isinstance(part, Factor) else None

    return [(type(part), part.parameters.shape, outline(part)) for part in term.parts()]


def _direction(term: Term, rng: np.random.Generator) -> Array:
    direction = rng.normal(size=term.parameters.shape)
    return (direction + direction.T) * term.present() if _is_symmetric(term) else direction  # type: ignore[attr-defined]


def _is_symmetric(term: Term) -> bool:
    return isinstance(term, Block) and term.within


def _check_gradient(term: Term, x: Array, rng: np.random.Generator) -> None:
    weights = rng.normal(size=len(x))
    centre = term.parameters.copy()
    direction = _direction(term, rng)
    gradient = term.gradient(x, weights)
    shape = np.shape(gradient)
    require(shape == centre.shape, f"The gradient of {term!r} has shape {shape}, not {centre.shape}")
    require(np.array_equal(term.parameters, centre), f"The gradient of {term!r} changes its parameters")
    sides = []
    for sign in (1, -1):
        term.parameters = centre + sign * STEP * direction
        sides.append(weights @ term.energy(x))
    term.parameters = centre
    measured = (sides[0] - sides[1]) / (2 * STEP)
    # A symmetric matrix holds each weight twice.
    claimed = np.sum(gradient * direction) / (2 if _is_symmetric(term) else 1)
    require(
        np.isclose(claimed, measured, rtol=1e-4, atol=1e-6 * (1 + abs(sides[0]))),
        f"The gradient of {term!r} gives a slope of {claimed:.6g} where its energy has {measured:.6g}",
    )

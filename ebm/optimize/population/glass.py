"""A spin glass as compressed rows, and the two ways in which it shrinks."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ebm.kernels.compiler.jit import inline, kernel
from ebm.kernels.compiler.primitives import gather
from ebm.kernels.csr import compress, sum_duplicates
from ebm.runtime.checks import Array


class Glass(NamedTuple):
    """``E(s) = -sum_{i<j} w_ij s_i s_j``. Each pair is listed in both of its rows, and no weight is zero."""

    start: Array
    neighbour: Array
    weight: Array

    @property
    def n_spins(self) -> int:
        return self.start.size - 1


class Pairs(NamedTuple):
    first: Array
    second: Array
    weight: Array

    @classmethod
    def room_for(cls, glass: Glass) -> Pairs:
        size = glass.weight.size // 2 + 1
        return cls(np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size))


@inline
def _set_pair(pairs: Pairs, count: int, first: int, second: int, weight: float) -> None:
    pairs.first[count], pairs.second[count], pairs.weight[count] = first, second, weight


def assemble(n_spins: int, pairs: Pairs, n_pairs: int | None = None) -> Glass:
    """The glass of the first `n_pairs` pairs. Repeated ones add up."""
    return Glass(*sum_duplicates(compress(n_spins, *(array[:n_pairs] for array in pairs), symmetric=True)))


@kernel
def energy(glass: Glass, state: Array) -> float:
    """The energy of a state with a 0 or 1 for each spin."""
    total = 0.0
    for spin in range(state.size):
        own = 0.0
        for at in range(glass.start[spin], glass.start[spin + 1]):
            own += glass.weight[at] * (0.5 - (state[spin] ^ gather(state, glass.neighbour[at])))
        total -= own
    return total


# Contraction: spins that move together in some states become one


@kernel
def _label_pieces(glass: Glass, pattern: Array, label: Array, stack: Array) -> int:
    n_pieces = 0
    for root in range(label.size):
        if label[root] < 0:
            label[root], stack[0], height = n_pieces, root, 1
            while height:
                height -= 1
                spin = stack[height]
                for at in range(glass.start[spin], glass.start[spin + 1]):
                    other = glass.neighbour[at]
                    if (pattern[other] == pattern[root]) & (label[other] < 0):
                        label[other], stack[height] = n_pieces, other
                        height += 1
            n_pieces += 1
    return n_pieces


def pieces(glass: Glass, pattern: Array) -> tuple[Array, int]:
    """Number the connected sets of spins that have the same uint32 `pattern`."""
    label = np.full(glass.n_spins, -1, np.int32)
    return label, _label_pieces(glass, pattern, label, np.empty_like(label))


def strongest_ties(glass: Glass, state: Array) -> tuple[Array, int]:
    """Number the sets that form when each spin joins the neighbour that holds it most firmly."""
    owner = np.arange(glass.n_spins, dtype=np.int32).repeat(np.diff(glass.start))
    hold = np.where(state[owner] == state[glass.neighbour], glass.weight, -glass.weight)
    firmest = np.zeros(glass.n_spins)
    np.maximum.at(firmest, owner, hold)
    ties = np.flatnonzero(hold == firmest[owner])
    forest = assemble(glass.n_spins, Pairs(owner[ties], glass.neighbour[ties], hold[ties]))
    return pieces(forest, np.zeros_like(state))


@kernel
def _pairs_between(glass: Glass, label: Array, state: Array, pairs: Pairs) -> int:
    count = 0
    for spin in range(label.size):
        for at in range(glass.start[spin], glass.start[spin + 1]):
            other = glass.neighbour[at]
            sign = 1 - 2 * np.int64(state[spin] ^ state[other])
            _set_pair(pairs, count, label[spin], label[other], sign * glass.weight[at])
            count += label[spin] < label[other]
    return count


def contract(glass: Glass, label: Array, n_pieces: int, state: Array) -> Glass:
    """The glass whose spin p, when -1, flips piece p of `state`, a 0 or 1 for each spin."""
    pairs = Pairs.room_for(glass)
    return assemble(n_pieces, pairs, _pairs_between(glass, label, state, pairs))


# Elimination: a spin whose best value is simple to state in terms of its neighbours goes, exactly


@inline
def _dominant(glass: Glass, spin: int) -> int:
    """The entry whose weight outweighs all of the spin's others together; -1 if none does."""
    total, heaviest = 0.0, glass.start[spin] + 0
    for at in range(glass.start[spin], glass.start[spin + 1]):
        total += abs(glass.weight[at])
        if abs(glass.weight[at]) > abs(glass.weight[heaviest]):
            heaviest = at
    return heaviest if total > 0 and 2 * abs(glass.weight[heaviest]) >= total else -1


@kernel
def _choose_loose(glass: Glass, label: Array) -> int:
    """Give -1 to spins that can go, no two of them neighbours, and number the others."""
    n_kept = 0
    for spin in range(label.size):
        first, stop = glass.start[spin], glass.start[spin + 1]
        if label[spin] == 0 and (stop - first <= 3 or _dominant(glass, spin) >= 0):
            label[spin] = -1
            for at in range(first, stop):
                if glass.neighbour[at] > spin:
                    label[glass.neighbour[at]] = 1
        else:
            label[spin] = n_kept
            n_kept += 1
    return n_kept


@kernel
def _pairs_without(glass: Glass, label: Array, pairs: Pairs) -> int:
    start, neighbour, weight = glass
    count = 0
    for spin in range(label.size):
        first, stop = start[spin], start[spin + 1]
        dominant = -1 if label[spin] >= 0 else _dominant(glass, spin)
        if label[spin] >= 0:
            for at in range(first, stop):
                _set_pair(pairs, count, label[spin], label[neighbour[at]], weight[at])
                count += label[neighbour[at]] > label[spin]
        elif dominant >= 0:
            partner, sign = label[neighbour[dominant]], np.sign(weight[dominant])
            for at in range(first, stop):
                if at != dominant:
                    _set_pair(pairs, count, partner, label[neighbour[at]], sign * weight[at])
                    count += 1
        else:
            # A star of three becomes a triangle: |a x + b y + c z| is a constant plus terms in xy, yz and zx.
            for turn in range(stop - first):
                x, y, z = first + turn, first + (turn + 1) % 3, first + (turn + 2) % 3
                a, b, c = weight[x], weight[y], weight[z]
                joint = (abs(a + b + c) + abs(a + b - c) - abs(a - b + c) - abs(a - b - c)) / 4
                _set_pair(pairs, count, label[neighbour[x]], label[neighbour[y]], joint)
                count += 1
    return count


class EliminationRound(NamedTuple):
    """A glass, and each spin's number in the next smaller one, or -1."""

    glass: Glass
    label: Array


def eliminate(glass: Glass, least_share: float) -> tuple[Glass, list[EliminationRound]]:
    """Remove loose spins, in rounds, for as long as a round removes `least_share` of them."""
    rounds = []
    while glass.n_spins:
        label = np.zeros(glass.n_spins, np.int32)
        n_kept = _choose_loose(glass, label)
        if n_kept >= (1 - least_share) * glass.n_spins:
            break
        rounds.append(EliminationRound(glass, label))
        pairs = Pairs.room_for(glass)
        glass = assemble(n_kept, pairs, _pairs_without(glass, label, pairs))
    return glass, rounds


@kernel
def _put_back(glass: Glass, label: Array, kept: Array, state: Array) -> None:
    for spin in range(label.size):
        if label[spin] >= 0:
            state[spin] = kept[label[spin]]
        else:
            field = 0.0
            for at in range(glass.start[spin], glass.start[spin + 1]):
                field += glass.weight[at] * (2.0 * kept[label[glass.neighbour[at]]] - 1)
            state[spin] = field >= 0


def restore(rounds: list[EliminationRound], state: Array) -> Array:
    """Extend a state of what `eliminate` left, in the best way, to the spins that it removed."""
    for glass, label in reversed(rounds):
        kept, state = state, np.empty(label.size, np.uint32)
        _put_back(glass, label, kept, state)
    return state


def restrict(rounds: list[EliminationRound], state: Array) -> Array:
    """The part of a state that `eliminate` left."""
    for _, label in rounds:
        state = state[label >= 0]
    return state

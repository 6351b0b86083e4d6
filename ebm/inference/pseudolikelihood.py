"""Pseudo-likelihood: how well each visible unit is predicted by all the others. It needs no log Z."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ebm.graph.factor_graph import hidden_dependence
from ebm.graph.factors import Factor
from ebm.graph.group import Group
from ebm.graph.model import Model
from ebm.graph.states import as_data, with_hidden
from ebm.graph.terms import Block, Couplings, as_slice, row_chunks
from ebm.graph.units import Categorical, TwoValued
from ebm.inference import centring
from ebm.inference.exact.closed_forms import Independent, independent_forms
from ebm.inference.exact.snapshot import Snapshot, finite_or_zero, value_scores
from ebm.inference.exact.tally import Tally
from ebm.runtime.checks import Array


@centring.centred()
def pseudo_log_likelihood(model: Model, data: Any) -> float:
    """The mean over rows of ``sum_i log p(x_i | all other visible units)``, in nats.

    `data` is (n_rows, n_visible) without missing values. Every unit counts, so the result is not
    random. Hidden units are summed out; they must be joined to discrete visible units only, and
    be in no factor. A row that the model forbids makes the result minus infinity.

    >>> import ebm
    >>> round(pseudo_log_likelihood(ebm.RBM(6, 2), [[0, 1, 1, 0, 0, 1]]), 6)
    -4.158883
    """
    return _mean_over_rows(Snapshot(model), data, None)


def pseudo_log_likelihood_and_gradient(model: Model, data: Any) -> tuple[float, list[Array]]:
    """`pseudo_log_likelihood`, and its gradient for the parameters of each of ``model.terms``.

    As with `Term.gradient`, a block within one group holds each pair's derivative at both of
    its entries.

    >>> import ebm
    >>> pseudo_log_likelihood_and_gradient(ebm.BoltzmannMachine(2), [[1, 1]])[1]
    [array([0.5, 0.5]), array([[0., 1.],
           [1., 0.]])]
    """
    snapshot = Snapshot(model)
    tally = Tally(snapshot)
    value = _mean_over_rows(snapshot, data, tally)
    if value == -np.inf:
        raise ValueError("The model forbids a row of the data, so there is no gradient")
    return value, tally.gradient()


def _mean_over_rows(snapshot: Snapshot, data: Any, tally: Tally | None) -> float:
    model, rows = snapshot.model, as_data(snapshot.model, data)
    if rows.dtype.kind == "f" and np.isnan(rows).any():
        raise ValueError("Pseudo-likelihood needs complete rows, but data has NaN; drop or impute those rows")
    _require_closed_conditionals(snapshot)
    links = _HiddenWeights(snapshot) if model.hidden.any() else None
    # A quarter of the usual chunk, since several arrays of scores are alive at once.
    entries_per_row = 4 * (model.n_features + sum(factor.columns.size for factor in snapshot.factors))
    total = 0.0
    for some in row_chunks(len(rows), entries_per_row):
        batch = _RowBatch(snapshot, with_hidden(model, rows[some]), links, tally, 1 / len(rows))
        total += sum(batch.add_group(group) for group in model.groups.values() if not group.hidden)
        if tally is not None:
            tally.add_shifts(batch.x, batch.shifts)
    return float(total / len(rows))


def _require_closed_conditionals(snapshot: Snapshot) -> None:
    model = snapshot.model
    hidden = model.hidden[model.unit_of]
    by_group = np.array([group.units.values is None for group in model.groups.values()])
    continuous = by_group[model.group_of[model.unit_of]]
    if cause := hidden_dependence(model):
        raise ValueError(f"Pseudo-likelihood has no closed form: {cause}")
    for part in snapshot.parts:
        if isinstance(part, Factor) and (hidden | continuous)[part.columns].any():
            raise ValueError(f"Pseudo-likelihood has no closed form: {part!r} has hidden or continuous units")
        if isinstance(part, Couplings) and part.n_pairs:
            # A block's side lies within one group, so one feature speaks for it.
            a, b = (ends[:1] if isinstance(part, Block) else ends for ends in (part.first, part.second))
            if ((hidden[a] & continuous[b]) | (continuous[a] & hidden[b])).any():
                raise ValueError(
                    "Pseudo-likelihood has no closed form for a continuous visible unit joined to hidden ones"
                )


class _HiddenWeights:
    """The weights from every visible feature to the hidden ones."""

    def __init__(self, snapshot: Snapshot) -> None:
        model = snapshot.model
        self.snapshot, self.hidden = snapshot, np.flatnonzero(model.hidden)
        self.columns = np.flatnonzero(model.hidden[model.unit_of])
        self.weights = np.empty((model.n_features, self.columns.size))
        for some in row_chunks(self.columns.size, model.n_features):
            probes = (self.columns[some, None] == np.arange(model.n_features)).astype(float)
            self.weights[:, some] = snapshot.pull(probes).T

    def forms(self, columns: Array, levels: Array) -> list[Independent]:
        """The hidden units, with an inner row for each feature in `columns` raised by its level."""
        pull = np.zeros((columns.size, len(self.weights)))
        pull[:, as_slice(self.columns)] = levels[:, None] * self.weights[columns]
        return independent_forms(self.snapshot, self.hidden, pull)


class _RowBatch:
    """Some rows, each of which counts for `share` of the gradient."""

    def __init__(
        self,
        snapshot: Snapshot,
        states: Array,
        links: _HiddenWeights | None,
        tally: Tally | None,
        share: float,
    ) -> None:
        self.snapshot, self.states, self.links, self.tally, self.share = snapshot, states, links, tally, share
        self.x, self.fields, _ = snapshot.partial(states)
        self.fields += snapshot.bias
        self.shifts = np.zeros_like(self.x)
        """The derivative of minus the result with respect to each field."""

    def add_group(self, group: Group) -> float:
        """The log conditional probabilities of a visible group, summed over units and rows."""
        return self._continuous(group) if group.units.values is None else self._discrete(group)

    def _continuous(self, group: Group) -> float:
        units, x, field = group.units, self.x[:, group.columns], self.fields[:, group.columns]
        with np.errstate(all="ignore"):
            normalisers = units.log_normaliser(field)
        if not np.isfinite(normalisers).all():
            raise ValueError(f"The model cannot be normalised: a {units!r} unit has no finite conditional")
        if self.tally is not None:
            means = units.mean(field)
            self.shifts[:, group.columns] = self.share * (means - x)
            if group.variance is not None:
                squares = means**2 + group.variance.parameters - x**2
                self.tally.add_variances(group.columns, self.share * squares.sum(axis=0))
        return (field * x - units.energy(x) - normalisers).sum()

    def _discrete(self, group: Group) -> float:
        units, columns, values = group.units, as_slice(group.columns), np.array(group.units.values)
        scores = value_scores(units, self.fields[:, columns], 1.0)
        for factor, trial, code, positions in self._trials(group):
            np.subtract.at(scores[code].T, positions, factor.evaluate(trial).T)
        for moves in self._moves(group):
            moves.add_scores(scores)
        seen = self.states[:, as_slice(group.indices)] == values[:, None, None]
        scores -= finite_or_zero(scores.max(axis=0))
        total = scores.sum(where=seen)
        if total == -np.inf:
            return total
        chances = np.exp(scores, out=scores)
        normalisers = chances.sum(axis=0)
        if self.tally is not None:
            chances /= normalisers
            chances -= seen
            self._add_gradient(self.tally, group, np.multiply(chances, self.share, out=chances))
        return total - np.log(normalisers).sum()

    def _add_gradient(self, tally: Tally, group: Group, excess: Array) -> None:
        """`excess` (n_values, n_rows, n) is each value's probability, less 1 for the value seen."""
        if isinstance(group.units, Categorical):
            self.shifts[:, as_slice(group.columns)] = np.moveaxis(excess, 0, -1).reshape(len(self.x), -1)
        else:
            self.shifts[:, as_slice(group.columns)] = np.tensordot(np.array(group.units.values), excess, 1)
        for factor, trial, code, positions in self._trials(group):
            tally.add_factor(factor, trial, excess[code][:, positions])
        for moves in self._moves(group):
            moves.add_gradient(tally, excess, self.shifts)

    def _trials(self, group: Group) -> Iterator[tuple[Factor, Array, int, Array]]:
        """Each factor's joint values, with one unit of the group per scope set to its `code`-th value."""
        model = self.snapshot.model
        position_of = np.full(model.n_units, -1)
        position_of[group.indices] = np.arange(len(group))
        for factor in self.snapshot.factors:
            members = model.unit_of[factor.columns]
            for place, positions in enumerate(position_of[members].T):
                if (own := positions >= 0).any():
                    trial = self.states[:, members[own]]
                    for code, value in enumerate(group.units.values or ()):
                        trial[..., place] = value
                        yield factor, trial, code, positions[own]

    def _moves(self, group: Group) -> Iterator[_Flips | _Choices]:
        if self.links is None:
            return
        if isinstance(group.units, TwoValued):
            for some in row_chunks(len(group), self.x.shape[1]):
                yield _Flips(self, self.links, group, some)
        else:
            for position in range(len(group)):
                yield _Choices(self, self.links, group, position)


class _Moves:
    """The hidden units summed out after each of some moves, which add `levels` to `columns` of x."""

    def __init__(self, links: _HiddenWeights, fields: Array, columns: Array, levels: Array) -> None:
        self.columns, self.levels = columns, levels
        self.forms = [
            (form, fields[:, form.columns], np.ones((len(fields), form.units.size), dtype=bool))
            for form in links.forms(columns, levels)
        ]

    def _log_normalisers(self) -> Array:
        return np.sum([form.log_normaliser(outer, free) for form, outer, free in self.forms], axis=0)

    def _add_means(self, tally: Tally, weights: Array, shifts: Array) -> None:
        """Tally the hidden means after each move, with `weights` (n_rows, n_moves) that sum to 0 by row."""
        for form, outer, free in self.forms:
            by_row, by_move = form.mean_sums(outer, free, weights)
            shifts[:, form.columns] += by_row
            tally.add_covariances(self.columns[:, None], form.columns, self.levels[:, None] * by_move)
            form.add_spread(tally, outer, free, weights, np.zeros_like(outer))


class _Flips(_Moves):
    """Many two-valued units at once. The moves are: each one up, each one down, and none."""

    def __init__(self, batch: _RowBatch, links: _HiddenWeights, group: Group, positions: slice) -> None:
        low, high = group.units.values or ()
        columns = group.columns[positions]
        self.positions, self.is_high = positions, batch.x[:, columns] == high
        levels = np.append(np.repeat([high - low, low - high], columns.size), 0.0)
        super().__init__(links, batch.fields, np.concatenate([columns, columns, columns[:1]]), levels)

    def add_scores(self, scores: Array) -> None:
        after = self._log_normalisers()
        up, down = np.split(after[:, :-1] - after[:, -1:], 2, axis=1)
        scores[1, :, self.positions] += np.where(self.is_high, -down, up)

    def add_gradient(self, tally: Tally, excess: Array, shifts: Array) -> None:
        low, high = excess[:, :, self.positions]
        flips = np.concatenate([high * ~self.is_high, low * self.is_high], axis=1)
        self._add_means(tally, np.column_stack([flips, -flips.sum(axis=1)]), shifts)


class _Choices(_Moves):
    """One unit of any type. It is taken out of the row, and the moves put back each of its values."""

    def __init__(self, batch: _RowBatch, links: _HiddenWeights, group: Group, position: int) -> None:
        self.position, self.own = position, group.columns.reshape(len(group), -1)[position]
        self.hidden, self.x = links.columns, batch.x[:, self.own]
        fields = batch.fields.copy()
        fields[:, as_slice(self.hidden)] -= self.x @ links.weights[self.own]
        levels = np.ones(self.own.size) if self.own.size > 1 else np.array(group.units.values, dtype=float)
        super().__init__(links, fields, np.broadcast_to(self.own, levels.shape), levels)

    def add_scores(self, scores: Array) -> None:
        scores[..., self.position] += self._log_normalisers().T

    def add_gradient(self, tally: Tally, excess: Array, shifts: Array) -> None:
        before = shifts[:, self.hidden]
        self._add_means(tally, excess[..., self.position].T, shifts)
        # The shifts will be paired with the whole row, so take this unit's part out again.
        tally.add_covariances(self.own[:, None], self.hidden, self.x.T @ (before - shifts[:, self.hidden]))

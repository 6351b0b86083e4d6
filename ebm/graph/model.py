"""The model: an energy over the units of an undirected graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ebm.graph import convert, wiring
from ebm.graph.display import Displayed, Summary
from ebm.graph.factor_graph import FactorGraph
from ebm.graph.factors import Factor
from ebm.graph.group import Group
from ebm.graph.states import as_states
from ebm.graph.terms import Block, BuiltIn, Couplings, row_chunks
from ebm.graph.units import Binary, Categorical, Spin, TwoValued, Unit, is_tabular
from ebm.graph.wiring import AnyTerm
from ebm.runtime.checks import Array, finite_copy

if TYPE_CHECKING:
    import networkx as nx

MAX_BLOCK = 1_000_000_000


class Model(FactorGraph, Displayed):
    """An energy over labelled units, and the distribution ``p(x) = exp(-beta E(x)) / Z``.

    ``E(x) = offset - sum_i b_i x_i - sum_{i<j} w_ij x_i x_j + factors``

    >>> model = Model()
    >>> s = model.add_units("s", 2, Spin(), bias=[1, 0])
    >>> _ = model.connect(edges=[(s[0], s[1])], weights=0.5)
    >>> model.energy([[1, 1], [1, -1]])
    array([-1.5, -0.5])
    """

    def connect(
        self,
        first: Group | None = None,
        second: Group | None = None,
        *,
        edges: Iterable[Sequence[Any]] | None = None,
        weights: ArrayLike | None = None,
    ) -> Couplings:
        """Join units, and return the term whose `parameters` are the weights (0 by default).

        ``connect(a, b)`` joins every unit of a to every unit of b, and ``connect(a)`` every
        pair within a. With `edges`, only those pairs are joined. An edge is two labels and,
        optionally, a weight. Where the groups are given and have no labels of their own,
        an edge may be two positions in them instead.

        An edge between categorical units has a matrix of weights. A single number w for it
        means the Potts coupling: w where the two agree, and 0 elsewhere.
        """
        second = first if second is None else second
        for group in (first, second):
            if group is not None and self.groups.get(getattr(group, "name", None)) is not group:
                raise ValueError(f"connect takes groups of this model, or edges=[(a, b), ...]; got {group!r}")
        if edges is not None:
            return self.add_term(wiring.edge_list(self, first, second, edges, weights))
        if first is None or second is None:
            raise ValueError("connect needs groups to join, or edges=[(a, b), ...]")
        if first.columns.size * second.columns.size > MAX_BLOCK:
            raise ValueError(f"A dense block can have {MAX_BLOCK:,} weights at most; list the edges instead")
        matrix = wiring.block(first, second, weights)
        return self.add_term(Block(first.columns, second.columns, matrix, first.units.width))

    def add_factor(
        self,
        energy: Callable[..., float] | ArrayLike,
        scopes: Iterable[Sequence[Hashable]],
        params: ArrayLike = (),
        *,
        name: str | None = None,
    ) -> Factor:
        """Add an energy to every scope, a scope being a tuple of labels.

        `energy` is a function ``f(x, w)`` of the scope's values and the learnable `params`,
        a function ``f(x)``, or a table with an axis per position. Plus infinity forbids a state.

        >>> model = Model()
        >>> v = model.add_units("v", 3)
        >>> _ = model.add_factor(lambda x, w: w[0] * x[0] * x[1] * x[2], [tuple(v)], params=[2.0])
        >>> model.energy([1, 1, 1])
        2.0
        """
        return wiring.add_factor(self, energy, scopes, params, name)

    def add_term(self, term: AnyTerm) -> AnyTerm:
        """Add a term of any kind, such as your own subclass of `Term`."""
        return wiring.add_term(self, term)

    def validate(self) -> None:
        """Refuse a model that is empty, or whose parameters were edited into something meaningless."""
        if not self.n_units:
            raise ValueError("The model has no units; add some with add_units")
        finite_copy("The offset", self.offset, ())
        for part in self.parts(BuiltIn):
            part.validate()

    def _refresh(self) -> None:
        for part in self.parts(Factor):
            part.refresh()

    def own_energy(self, x: Array) -> Array:
        """The energy that units of a user's type have by themselves, for each row of features."""
        custom = (g for g in self.groups.values() if g.variance is None and not is_tabular(g.units))
        return sum((g.units.energy(x[:, g.columns]).sum(axis=1) for g in custom), np.zeros(len(x)))

    def energy(self, states: ArrayLike | Mapping[Any, float]) -> Any:
        """The float64 energy of each row of `states`, or of one state (an array or a mapping)."""
        checked = as_states(self, states)
        self._refresh()
        table = np.atleast_2d(checked)
        energies = np.empty(len(table))
        for rows in row_chunks(len(table), self.n_features):
            x = self.features(table[rows])
            energies[rows] = sum((term.energy(x) for term in self.terms), self.own_energy(x) + self.offset)
        return energies if checked.ndim == 2 else float(energies[0])

    def local_fields(self, states: ArrayLike | Mapping[Any, float]) -> Array:
        """Each feature's net input, ``b_i + sum_j w_ij x_j``, with what factors add to it.

        Raising feature i by d, all else equal, lowers the energy by d times its field
        (a continuous unit's own energy aside).
        """
        checked = as_states(self, states)
        self._refresh()
        x = self.features(np.atleast_2d(checked))
        fields = np.zeros_like(x)
        for part in self.parts(BuiltIn):
            part.add_fields(x, fields)
        return fields if checked.ndim == 2 else fields[0]

    def conditionals(self, states: ArrayLike | Mapping[Any, float], beta: float = 1.0) -> Array:
        """Given all other units, the probability that each feature is 1.

        For a unit that is not binary, spin or categorical, its conditional mean instead.
        """
        fields = self.local_fields(states)
        # Zero times infinity: a zero field stays a tie, and a forbidden value stays forbidden.
        np.multiply(fields, beta, out=fields, where=np.isfinite(fields) & (fields != 0))
        for group in self.groups.values():
            units, field = group.units, fields[..., group.columns]
            if isinstance(units, Categorical):
                field = np.nan_to_num(field, posinf=1e15, neginf=-1e15)
            conditional = (
                units.probability(field) if isinstance(units, TwoValued) else units.mean(field, beta)
            )
            fields[..., group.columns] = conditional
        return fields

    @staticmethod
    def from_ising(h: Any, J: Any, offset: float = 0.0) -> Model:
        """Spins whose energy is ``h.s + sum J_ij s_i s_j + offset``; dicts, arrays, pandas or sparse."""
        return convert.from_costs(Model(offset), Spin(), h, J)

    @staticmethod
    def from_qubo(Q: Any, offset: float = 0.0) -> Model:
        """Binary units whose energy is ``x'Qx + offset``; a dict, an array, pandas or scipy.sparse."""
        return convert.from_costs(Model(offset), Binary(), None, Q)

    @staticmethod
    def from_networkx(graph: nx.Graph, units: Unit = Spin()) -> Model:  # noqa: B008
        """A unit per node ("bias", "hidden", "units") and a coupling per edge ("weight", 1 if absent)."""
        return convert.from_networkx(Model(graph.graph.get("offset", 0.0)), graph, units)

    def to_ising(self) -> tuple[dict[Any, float], dict[tuple[Any, Any], float], float]:
        """``(h, J, offset)`` with the same energy, a binary 0 becoming the spin -1."""
        return convert.to_costs(self, Spin())

    def to_qubo(self) -> tuple[dict[tuple[Any, Any], float], float]:
        """``(Q, offset)`` with the same energy, the spin -1 becoming a binary 0."""
        linear, quadratic, offset = convert.to_costs(self, Binary())
        return {(label, label): cost for label, cost in linear.items()} | quadratic, offset

    def to_networkx(self) -> nx.Graph:
        """The graph that `from_networkx` turns back into this model, factors aside.

        Factors are listed in ``graph.graph["factors"]`` as (factor, scopes).
        """
        return convert.to_networkx(self)

    def _n_weights_and_factors(self) -> tuple[int, int]:
        return sum(p.n_pairs for p in self.parts(Couplings)), sum(len(f.columns) for f in self.parts(Factor))

    def _summary(self) -> Summary:
        pairs, scopes = self._n_weights_and_factors()
        rows = [
            (name, f"{len(group):,}", repr(group.units), "hidden" if group.hidden else "visible")
            for name, group in self.groups.items()
        ]
        title = f"{type(self).__name__} of {self.n_units:,} units and {pairs:,} weights"
        facts = {"factors": scopes, "offset": self.offset}
        return Summary(title, {k: v for k, v in facts.items() if v}, ("group", "units", "type", "role"), rows)

    def __repr__(self) -> str:
        pairs, scopes = self._n_weights_and_factors()
        groups = ", ".join(repr(group)[7:-1] for group in self.groups.values()) or "no units"
        factors = f", {scopes:,} factors" if scopes else ""
        return f"<{type(self).__name__} {groups}; {pairs:,} weights{factors}>"

"""The model: an energy over the units of an undirected graph."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ebm.graph import convert, wiring
from ebm.graph.display import Displayed, Summary
from ebm.graph.factors import Factor
from ebm.graph.group import Group
from ebm.graph.states import as_states
from ebm.graph.terms import Block, BuiltIn, Couplings, HasTerms, Term, row_chunks
from ebm.graph.units import Binary, Categorical, Gaussian, Spin, TwoValued, Unit, is_tabular
from ebm.runtime.checks import Array, finite_copy, whole_number

if TYPE_CHECKING:
    import networkx as nx

MAX_FEATURES = 100_000_000
MAX_BLOCK = 1_000_000_000

AnyTerm = TypeVar("AnyTerm", bound=Term)
Part = TypeVar("Part", bound=BuiltIn)


class Declaration(NamedTuple):
    """A group to be added. `positions` places its units among those declared with it."""

    name: Hashable
    units: Unit
    hidden: bool
    positions: Array
    labels: Sequence[Hashable] | None = None
    bias: ArrayLike = 0.0


class Model(HasTerms, Displayed):
    """An energy over labelled units, and the distribution ``p(x) = exp(-beta E(x)) / Z``.

    ``E(x) = offset - sum_i b_i x_i - sum_{i<j} w_ij x_i x_j + factors``

    >>> model = Model()
    >>> s = model.add_units("s", 2, Spin(), bias=[1, 0])
    >>> _ = model.connect(edges=[(s[0], s[1])], weights=0.5)
    >>> model.energy([[1, 1], [1, -1]])
    array([-1.5, -0.5])
    """

    def __init__(self, offset: float = 0.0) -> None:
        self.offset = float(finite_copy("The offset", offset, ()))
        self.groups: dict[Hashable, Group] = {}
        self.terms: list[Term] = []
        self.starts: Array = np.zeros(1, dtype=np.int64)
        """Unit i has the features from ``starts[i]`` up to ``starts[i + 1]``."""
        self.group_of: Array = np.zeros(0, dtype=np.int32)
        """The position in `groups` of each unit's group."""
        self._data_columns: tuple[Hashable, ...] | None = None
        self._alias_index: dict[Hashable, int] = {}
        self._index: dict[Hashable, int] | None = None

    # Building

    def add_units(
        self,
        name: Hashable,
        count: int | Iterable[Hashable],
        units: Unit = Binary(),  # noqa: B008
        *,
        hidden: bool = False,
        bias: ArrayLike = 0.0,
    ) -> Group:
        """Add a group of `count` units, or of one unit for each label in `count`."""
        if isinstance(count, str) or not isinstance(count, Iterable):
            labels, size = None, whole_number(f"The number of units in {name!r}", count)
        else:
            labels = count if isinstance(count, range) else tuple(count)
            size = whole_number(f"The number of labels in {name!r}", len(labels))
        if size > MAX_FEATURES:
            raise ValueError(f"A model can have {MAX_FEATURES:,} units at most, not {size:,}")
        return self.declare([Declaration(name, units, hidden, np.arange(size), labels, bias)])[0]

    def declare(self, declarations: Sequence[Declaration]) -> list[Group]:
        """Add several groups whose units may be interleaved."""
        size = sum(len(declared.positions) for declared in declarations)
        widths, group_of = np.zeros(size, dtype=np.int64), np.zeros(size, dtype=np.int32)
        names = set(self.groups)
        for number, (name, units, _, positions, _, _) in enumerate(declarations, len(self.groups)):
            if name in names:
                raise ValueError(f"The model already has a group named {name!r}")
            names.add(name)
            if not isinstance(units, Unit):
                raise TypeError(f"units must be a unit type such as ebm.Binary(), not {units!r}")
            if not (is_tabular(units) or isinstance(units, Gaussian) or hasattr(units, "draw")):
                raise TypeError(f"{units!r} must define the static method draw(field, beta, u)")
            widths[positions], group_of[positions] = units.width, number
        starts = np.concatenate([self.starts, self.n_features + widths.cumsum()])
        if starts[-1] > MAX_FEATURES:
            raise ValueError(f"A model can have {MAX_FEATURES:,} features at most, not {starts[-1]:,}")
        groups = [
            Group(name, units, bool(hidden), at + self.n_units, starts[at + self.n_units], labels, bias)
            for name, units, hidden, at, labels, bias in declarations
        ]
        self._require_distinct_labels(groups)
        self.starts, self.group_of = starts, np.concatenate([self.group_of, group_of])
        for group in groups:
            self.groups[group.name] = group
            self.terms += group.terms
        return groups

    def _require_distinct_labels(self, new: list[Group]) -> None:
        everyone = [*self.groups.values(), *new]
        generated = all(group.own_labels is None for group in everyone)
        if generated or (len(everyone) == 1 and isinstance(new[0].own_labels, range)):
            self._index = None
            return
        index = {
            label: unit for group in new for label, unit in zip(group, group.indices.tolist(), strict=True)
        }
        known = self._label_index()
        if len(index) < sum(map(len, new)) or not known.keys().isdisjoint(index):
            [(label, _)] = Counter(label for group in everyone for label in group).most_common(1)
            raise ValueError(f"Two units have the label {label!r}")
        known.update(index)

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
        return self.add_term(
            Block(first.columns, second.columns, wiring.block(first, second, weights), first.units.width)
        )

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
        members, units = wiring.scope_list(self, scopes)
        return self.add_term(Factor.of(energy, self.starts[members], units, params, name))

    def add_term(self, term: AnyTerm) -> AnyTerm:
        """Add a term of any kind, such as your own subclass of `Term`."""
        if not isinstance(term, Term):
            raise TypeError(f"A term must be a subclass of ebm.Term, not {term!r}")
        wiring.check_parts(self, term)
        wiring.label_block(self, term)
        self.terms.append(term)
        return term

    def copy(self) -> Self:
        """A model with the same labels and its own parameters."""
        # Labels may compare by identity, so they are shared rather than copied.
        shared: list[Any] = [*self.groups, self._data_columns, self._alias_index]
        shared += [names for group in self.groups.values() for names in (group.own_labels, group.aliases)]
        memo: dict[int, Any] = {id(item): item for item in shared}
        if self._index is not None:
            memo[id(self._index)] = None
        return copy.deepcopy(self, memo)

    # Structure

    @property
    def n_units(self) -> int:
        return self.starts.size - 1

    @property
    def n_features(self) -> int:
        return int(self.starts[-1])

    @property
    def labels(self) -> list[Any]:
        """Every unit's label, in the order of declaration, which is the column order of states."""
        labels = [label for group in self.groups.values() for label in group]
        if len(self.groups) < 2:
            return labels
        order = np.concatenate([group.indices for group in self.groups.values()]).argsort()
        return [labels[position] for position in order]

    @property
    def data_columns(self) -> tuple[Hashable, ...] | None:
        """The column names of the DataFrame that unlabelled visible units were fitted to.

        Each serves as a second label of its unit.
        """
        return self._data_columns

    @data_columns.setter
    def data_columns(self, names: tuple[Hashable, ...] | None) -> None:
        name_of = dict(zip(np.flatnonzero(~self.hidden).tolist(), names or (), strict=False))
        self._data_columns = names
        self._alias_index = {name: unit for unit, name in reversed(name_of.items())}
        for group in self.groups.values():
            units = group.indices.tolist()
            group.aliases = tuple(map(name_of.get, units)) if name_of.keys() >= set(units) else None

    @property
    def hidden(self) -> Array:
        """Whether each unit is hidden."""
        return np.array([group.hidden for group in self.groups.values()], dtype=bool)[self.group_of]

    @property
    def unit_of(self) -> Array:
        """The unit that each feature belongs to."""
        return np.repeat(np.arange(self.n_units), np.diff(self.starts))

    @property
    def state_dtype(self) -> np.dtype[Any]:
        """The type of returned states: int8, int16 past 128 categories, or float64."""
        if not all(is_tabular(group.units) for group in self.groups.values()):
            return np.dtype(np.float64)
        return np.dtype(np.int8 if all(g.units.width <= 128 for g in self.groups.values()) else np.int16)

    def _label_index(self) -> dict[Hashable, int]:
        if self._index is None:
            self._index = {label: unit for unit, label in enumerate(self.labels)}
        return self._index

    def index(self, label: Hashable) -> int:
        """The column of states that holds the unit with this label."""
        try:
            return self._alias_index[label] if label in self._alias_index else self._label_index()[label]
        except (KeyError, TypeError):
            examples = ", ".join(map(repr, (self._data_columns or self.labels)[:3]))
            raise ValueError(f"No unit has the label {label!r}; the labels begin {examples}") from None

    def parts(self, kind: type[Part]) -> list[Part]:
        """The built-in terms of one kind that the energy amounts to."""
        return [part for term in self.terms for part in term.parts() if isinstance(part, kind)]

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

    # Evaluation

    def features(self, states: Array) -> Array:
        """Valid states (n_rows, n_units) as float64 features (n_rows, n_features)."""
        if self.n_features == self.n_units:
            return states.astype(np.float64)
        x = np.empty((len(states), self.n_features))
        for group in self.groups.values():
            x[:, group.columns] = group.units.features(states[:, group.indices])
        return x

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

    # Conversion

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
        return (
            f"<{type(self).__name__} {groups}; {pairs:,} weights{f', {scopes:,} factors' if scopes else ''}>"
        )

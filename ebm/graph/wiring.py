"""Turn the edges and scopes that users write, in labels, into terms over features."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ebm.graph.factor_graph import FactorGraph
from ebm.graph.factors import Factor
from ebm.graph.group import Group
from ebm.graph.labels import ABSENT, Axis, align, as_mapping, is_frame, is_series, match, square
from ebm.graph.terms import Block, BuiltIn, Edges, Term
from ebm.runtime.checks import Array, finite_copy

AnyTerm = TypeVar("AnyTerm", bound=Term)


def add_term(model: FactorGraph, term: AnyTerm) -> AnyTerm:
    if not isinstance(term, Term):
        raise TypeError(f"A term must be a subclass of ebm.Term, not {term!r}")
    _check_parts(model, term)
    label_block(model, term)
    model.terms.append(term)
    return term


def block(first: Group, second: Group, weights: Any) -> ArrayLike:
    """The weights of a dense block, with a single number spelt out as the Potts coupling."""
    if weights is None:
        return 0.0
    weights = by_pair(first, second, "weights", weights)
    if np.ndim(weights) or first.units.width == second.units.width == 1:
        return weights
    joined = 1 - np.eye(len(first)) if first is second else np.ones((len(first), len(second)))
    return np.kron(joined, _potts(finite_copy("Weights", weights), first.units.width, second.units.width))


def by_pair(first: Group, second: Group, name: str, weights: Any) -> Any:
    """A DataFrame as a matrix from the features of `first` to those of `second`."""
    if is_frame(weights):
        if first is second:
            labels, matrix = square(name, weights)
            order = match(name, labels or range(len(matrix)), first.feature_axis)
            if ABSENT not in order:
                return matrix[np.ix_(order, order)]
        return align(name, weights, first.feature_axis, second.feature_axis)
    # As a vector does, a Series gives each column a number that holds for every row.
    return align(name, weights, second.feature_axis) if is_series(weights) else weights


def label_block(model: FactorGraph, term: Term) -> None:
    """Let a block between two groups match assigned weights to their labels."""
    if isinstance(term, Block):
        ends = [
            next((group for group in model.groups.values() if np.array_equal(group.columns, columns)), None)
            for columns in (term.first, term.second)
        ]
        if ends[0] is not None and ends[1] is not None:
            term.by_label = functools.partial(by_pair, ends[0], ends[1])


def edge_list(
    model: FactorGraph,
    first: Group | None,
    second: Group | None,
    edges: Iterable[Sequence[Any]],
    weights: Any,
) -> Edges:
    """The term for `edges`, each a pair of labels or positions with an optional weight."""
    edges = _listed(edges)
    if isinstance(edges, np.ndarray) and edges.ndim == 2:
        columns: list[Any] = list(edges.T)
    else:
        try:
            columns = list(zip(*edges, strict=True)) or [(), ()]
        except (TypeError, ValueError):
            columns = []
    if len(columns) not in (2, 3):
        raise ValueError("edges must all be pairs (a, b), or all be triples (a, b, weight)")
    if len(columns) == 3:
        if weights is not None:
            raise ValueError("The edges carry weights already, so leave out weights=")
        weights = columns[2]
    elif is_series(weights) or isinstance(weights, Mapping):
        weights = _by_edge(as_mapping("weights", weights), list(zip(*columns, strict=True)))
    a, b = _units(model, first, columns[0]), _units(model, second, columns[1])
    keys = np.minimum(a, b) * model.n_units + np.maximum(a, b)
    keys.sort()
    repeated = keys[1:][keys[1:] == keys[:-1]]
    if repeated.size:
        ends = tuple(model.labels[unit] for unit in divmod(repeated[0], model.n_units))
        raise ValueError(f"The edge {ends!r} is listed twice; edges are undirected, so list each once")
    return between_units(model, a, b, 0.0 if weights is None else weights)


def _listed(edges: Any) -> Any:
    """Rows of a DataFrame, and the numbers that a dict or Series has for pairs, as tuples."""
    if is_frame(edges):
        return edges.itertuples(index=False, name=None)
    if isinstance(edges, dict) or (is_series(edges) and edges.dtype.kind in "biuf"):
        given = as_mapping("edges", edges)
        if all(isinstance(pair, tuple) and isinstance(weight, Real) for pair, weight in given.items()):
            return [(*pair, weight) for pair, weight in given.items()]
    return edges


def _by_edge(weights: Mapping[Any, Any], edges: list[tuple[Any, ...]]) -> Any:
    """Weights that are keyed by pairs, either way round, or else by position."""
    if not all(isinstance(key, tuple) for key in weights):
        return align("weights", weights, Axis.of_size(len(edges)))
    return align("weights", weights, [edge if edge in weights else edge[::-1] for edge in edges])


def between_units(model: FactorGraph, a: Array, b: Array, weights: ArrayLike) -> Edges:
    """The term that joins units a[e] and b[e]: every feature of one to every feature of the other."""
    if model.n_features == model.n_units:
        return Edges(a, b, weights)
    widths = np.diff(model.starts)
    if not a.size or np.ptp(widths[a]) or np.ptp(widths[b]):
        raise ValueError("Connect units with different numbers of categories in separate calls")
    rows, columns = int(widths[a[0]]), int(widths[b[0]])
    shape = (a.size, *(width for width in (rows, columns) if width > 1))
    values = finite_copy("Edge weights", weights)
    if values.ndim <= 1 and len(shape) > 1 and (rows == columns or values.ndim == 0):
        values = _potts(finite_copy("Edge weights", values, (a.size,)), rows, columns).reshape(shape)
    first, second = np.broadcast_arrays(
        model.starts[a, None, None] + np.arange(rows)[:, None],
        model.starts[b, None, None] + np.arange(columns),
    )
    return Edges(first.reshape(shape), second.reshape(shape), values)


def _potts(weights: Array, rows: int, columns: int) -> Array:
    if rows != columns and weights.any():
        raise ValueError(
            f"An edge between units of {rows} and {columns} features needs a weight for each pair"
        )
    return weights[..., None, None] * np.eye(rows, columns)


def _units(model: FactorGraph, group: Group | None, ends: Any) -> Array:
    """The units that one end of each edge names."""
    if group is not None and group.own_labels in (None, range(len(group))) and _are_numbers(ends):
        positions = np.asarray(ends)
        outside = (positions < 0) | (positions >= len(group)) | (positions != np.floor(positions))
        if outside.any():
            raise ValueError(
                f"Group {group.name!r} has {len(group)} units, so none at {positions[outside][0]}"
            )
        return group.indices[positions.astype(np.intp)]
    units = np.array([model.index(label) for label in ends], dtype=np.int64)
    if group is not None and not np.isin(units, group.indices).all():
        stranger = ends[np.isin(units, group.indices).argmin()]
        raise ValueError(f"The unit {stranger!r} is not in group {group.name!r}")
    return units


def _are_numbers(ends: Any) -> bool:
    if isinstance(ends, np.ndarray):
        return ends.dtype.kind in "iuf"
    return all(isinstance(end, int | np.integer) for end in ends)


def add_factor(
    model: FactorGraph,
    energy: Callable[..., float] | ArrayLike,
    scopes: Iterable[Sequence[Hashable]],
    params: ArrayLike,
    name: str | None,
) -> Factor:
    try:
        members = [[model.index(label) for label in scope] for scope in scopes]
    except (TypeError, ValueError) as error:
        raise ValueError(f"scopes must be a list of tuples of labels, such as [(a, b, c)]. {error}") from None
    if len({len(scope) for scope in members}) != 1 or not members[0]:
        raise ValueError("A factor needs at least one scope, and scopes of one length")
    units, groups = np.array(members), list(model.groups.values())
    ordered = np.sort(units, axis=1)
    twice = ordered[:, 1:][ordered[:, 1:] == ordered[:, :-1]]
    if twice.size:
        raise ValueError(f"The unit {model.labels[twice[0]]!r} appears twice in one scope")
    types = []
    for position, column in enumerate(units.T):
        found = [groups[number].units for number in np.unique(model.group_of[column])]
        if len({(type(found_type), found_type.values) for found_type in found}) > 1:
            raise ValueError(f"Position {position} of the scopes mixes {found}; add a factor for each type")
        types.append(found[0])
    return add_term(model, Factor.of(energy, model.starts[units], types, params, name))


def _check_parts(model: FactorGraph, term: Term) -> None:
    """Refuse a term that names features the model lacks, or that joins a unit to itself."""
    for part in term.parts():
        if not isinstance(term, BuiltIn) and not isinstance(part, Edges | Factor):
            raise TypeError(f"The parts of {term!r} must be Edges or Factor objects, not {part!r}")
        if not isinstance(part, Edges | Factor):
            continue
        for columns in (part.first, part.second) if isinstance(part, Edges) else (part.columns,):
            if columns.size and not 0 <= columns.min() <= columns.max() < model.n_features:
                raise ValueError(f"{term!r} names a feature outside 0 to {model.n_features - 1}")
        if isinstance(part, Edges):
            ends = part.first, part.second
            a, b = ends if model.n_features == model.n_units else (model.unit_of[end] for end in ends)
            if (a == b).any():
                label = model.labels[a[a == b][0]]
                raise ValueError(f"The edge ({label!r}, {label!r}) joins a unit to itself")

"""The well-known problem inside a builder's `Problem`, as a record. It is what keeps the fast moves."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from ebm.io.saving.container import Record
from ebm.problems.conflicts import Colouring, Conflicts, HeaviestSet
from ebm.problems.graphs import EdgeList, GraphPartition
from ebm.problems.placements import QuadraticAssignment
from ebm.problems.quantities import Assignment, Knapsack, NumberPartition
from ebm.problems.satisfiability import Clauses
from ebm.problems.tours import RoundTrip
from ebm.problems.variables import Variables
from ebm.runtime.checks import Array


def encode_structure(structure: object) -> Record | None:
    """Labels and sizes are left out, since the problem's first family has them."""
    match structure:
        case None:
            return None
        case Knapsack():
            return {"kind": "knapsack", **structure._asdict()}
        case Assignment():
            return {"kind": "assignment", "costs": structure.costs, "maximize": bool(structure.maximize)}
        case NumberPartition():
            return {"kind": "number_partition", "numbers": structure.numbers}
        case QuadraticAssignment(flows, distances, costs):
            return {"kind": "quadratic_assignment", "flows": flows, "distances": distances, "costs": costs}
        case RoundTrip():
            is_absent = structure.distances == structure.absent
            return {"kind": "tour", "distances": np.where(is_absent, np.inf, structure.distances)}
        case Clauses(table, weights):
            return {"kind": "clauses", "literals": [table.indices, table.indptr], "weights": weights}
        case HeaviestSet(conflicts, weights):
            return {"kind": "heaviest_set", **_encode_conflicts(conflicts), "weights": weights}
        case Colouring(conflicts, _, is_fewest):
            return {"kind": "colouring", **_encode_conflicts(conflicts), "is_fewest": is_fewest}
        case GraphPartition(edges, _, least, most):
            ends = np.array([edges.first, edges.second])
            return {"kind": "graph_partition", "ends": ends, "weights": edges.weights, "sizes": [least, most]}
    raise TypeError(f"A problem of the kind {type(structure).__name__} cannot be saved")


def decode_structure(record: Record | None, variables: Variables) -> object:
    if record is None:
        return None
    family, *others = variables.families.values()
    n, k, kind = len(family.labels), family.width, record["kind"]
    if family.options is None:
        domain = "bits" if np.all(family.low == 0) and np.all(family.high == 1) else "numbers"
    else:
        domain = "permutation" if family.is_permutation else "choices"
    match kind, domain:
        case "knapsack", "bits":
            limits = reals(record["limits"], None)
            return Knapsack(reals(record["values"], n), reals(record["weights"], limits.size, n), limits)
        case "assignment", "choices" | "permutation":
            return Assignment(reals(record["costs"], n, k), bool(record["maximize"]))
        case "number_partition", "numbers":
            return NumberPartition(reals(record["numbers"], n))
        case "quadratic_assignment", "permutation":
            return QuadraticAssignment(*(reals(record[key], n, n) for key in ("flows", "distances", "costs")))
        case "tour", "permutation":
            return RoundTrip(reals(record["distances"], n, n, may_be_infinite=True), family.options or ())
        case "clauses", "bits":
            weights = reals(record["weights"], None, may_be_infinite=True)
            return Clauses(_pattern(record["literals"], weights.size, 2 * n), weights)
        case "heaviest_set", "bits":
            return HeaviestSet(_decode_conflicts(record, family.labels), reals(record["weights"], n))
        case "colouring", "choices" if not record["is_fewest"] or (others and len(others[0].labels) == k):
            return Colouring(_decode_conflicts(record, family.labels), k, bool(record["is_fewest"]))
        case "graph_partition", "choices":
            first, second = indices(record["ends"], 0, n)
            edges = EdgeList(family.labels, first, second, reals(record["weights"], len(first)))
            return GraphPartition(edges, k, *indices(record["sizes"], 0, 2**63).tolist())
    raise ValueError(f"its variables do not fit a problem of the kind {kind!r}")


def indices(stored: Any, start: int, stop: int) -> Array:
    array = np.asarray(stored)
    if array.size and not (array.dtype.kind in "iu" and start <= array.min() and array.max() < stop):
        raise ValueError(f"it has a number that should be whole, from {start:,} to {stop - 1:,}")
    return array.astype(np.int64)


def reals(stored: Any, *shape: int | None, may_be_infinite: bool = False) -> Array:
    """A size of None in `shape` allows any."""
    array = np.array(stored, dtype=float, order="C")
    sizes = zip(shape, array.shape, strict=False)
    if array.ndim != len(shape) or any(wanted not in (None, size) for wanted, size in sizes):
        raise ValueError(f"it has an array of shape {array.shape} in place of {shape}")
    if np.isnan(array).any() or (np.isinf(array).any() and not may_be_infinite):
        raise ValueError("it has a number that is not finite")
    return array


def _encode_conflicts(conflicts: Conflicts) -> Record:
    return {"neighbours": [conflicts.matrix.indices, conflicts.matrix.indptr], "conflict": conflicts.kind}


def _decode_conflicts(record: Record, nodes: Any) -> Conflicts:
    matrix = _pattern(record["neighbours"], len(nodes), len(nodes))
    if matrix.diagonal().any() or (matrix != matrix.T).nnz:
        raise ValueError("its graph has a loop, or an edge in one direction only")
    return Conflicts(nodes, matrix, str(record["conflict"]))


def _pattern(stored: list[Array], n_rows: int, n_columns: int) -> sp.csr_array:
    columns, starts = stored
    matrix = sp.csr_array((np.ones(columns.size, dtype=bool), columns, starts), (n_rows, n_columns))
    matrix.check_format(full_check=True)
    matrix.sum_duplicates()
    return matrix

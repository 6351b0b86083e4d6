"""A `Problem` as a record, and back. Nothing in a file is trusted, as the kernels check no index."""

from __future__ import annotations

from typing import Any

import numpy as np

from ebm.io.saving.container import Record
from ebm.io.saving.labels import decode_label, decode_labels, encode_label, encode_labels
from ebm.io.saving.structures import decode_structure, encode_structure, indices, reals
from ebm.problems.problem import MAX_INTEGER, Problem
from ebm.problems.statement import Statement
from ebm.problems.terms import Constraints, Terms
from ebm.problems.variables import MAX_VARIABLES, Family, Indicator, Lookup, Maximum, Variables
from ebm.runtime.checks import Array, whole_number

COLUMNS = ("lower", "upper", "weights", "constant_sizes")
DEFINITIONS: dict[str, type[Maximum | Indicator]] = {"maximum": Maximum, "indicator": Indicator}


def encode_problem(problem: Problem) -> Record:
    statement, variables = problem.statement, problem.statement.variables
    return {
        "class": "Problem",
        "families": [_encode_family(family) for family in variables.families.values()],
        "tables": variables.tables,
        "definitions": [_encode_definition(definition) for definition in variables.definitions],
        "sense": statement.sense,
        "offset": float(statement.offset),
        "objective": statement.objective._asdict(),
        "constraints": [_encode_constraints(rows) for rows in statement.constraints],
        "added": encode_labels(list(problem._names)),
        "structure": encode_structure(statement.structure),
        "is_changed": statement.is_changed,
        "has_more_variables": statement.has_more_variables,
    }


def decode_problem(record: Record) -> Problem:
    variables = Variables(*map(_decode_family, record["families"]))
    variables.tables = [reals(table, None, None) for table in record["tables"]]
    for stored in record["definitions"]:
        variables.define(_decode_definition(stored, variables))
    if record["sense"] not in ("minimize", "maximize"):
        raise ValueError(f"its sense is {record['sense']!r}")
    problem = Problem()
    problem._names = dict.fromkeys(map(decode_label, record["added"]))
    problem.statement = Statement(
        variables,
        record["sense"],
        _decode_terms(record["objective"], 1, variables),
        float(reals(record["offset"])),
        [_decode_constraints(stored, variables) for stored in record["constraints"]],
        decode_structure(record["structure"], variables),
        is_changed=bool(record["is_changed"]),
        has_more_variables=bool(record["has_more_variables"]),
    )
    return problem


def _encode_family(family: Family) -> Record:
    is_dict = isinstance(family.shape, list)
    return {
        "name": encode_label(family.name),
        "labels": encode_labels(family.labels),
        "keys": encode_labels(family.shape) if is_dict else None,
        "shape": None if is_dict else [int(size) for size in family.shape],  # type: ignore[call-overload]
        "low": np.asarray(family.low, np.int64),
        "high": np.asarray(family.high, np.int64),
        "step": family.step,
        "options": encode_labels(family.options),
        "is_permutation": bool(family.is_permutation),
        "is_hidden": family.is_hidden,
    }


def _decode_family(record: Record) -> Family:
    labels, options = decode_labels(record["labels"]) or (), decode_labels(record["options"])
    if max(len(labels), len(options or ())) > MAX_VARIABLES:
        raise ValueError(f"a family has more than {MAX_VARIABLES:,} variables or options")
    shape: Any
    if record["keys"] is None:
        shape = tuple(whole_number("A size", size, least=0) for size in record["shape"])
        size = np.prod(shape)
    else:
        shape = list(map(decode_label, record["keys"]))
        size = len(shape)
    low, high = (indices(record[side], -MAX_INTEGER, MAX_INTEGER + 1)[()] for side in ("low", "high"))
    is_sound = size == len(labels) and np.all(low <= high) and {low.shape, high.shape} <= {(), (size,)}
    if options is None:
        is_sound = is_sound and record["step"] in (1, 2) and not record["is_permutation"]
    else:
        is_sound = is_sound and not low.any() and (not record["is_permutation"] or len(options) == size)
    if not is_sound:
        raise ValueError(f"the parts of the family {record['name']!r} do not fit each other")
    flags = bool(record["is_permutation"]), bool(record["is_hidden"])
    return Family(
        decode_label(record["name"]), labels, shape, low, high, int(record["step"]), options, *flags
    )


def _encode_definition(definition: Maximum | Indicator | Lookup) -> Record:
    if isinstance(definition, Lookup):
        return {"kind": "lookup", "table": int(definition.table), "variables": [*map(int, definition[1:])]}
    polynomials = [
        [[float(weight), *map(int, monomial)] for monomial, weight in polynomial.items()]
        for polynomial in definition.polynomials
    ]
    kind = "maximum" if isinstance(definition, Maximum) else "indicator"
    return {"kind": kind, "polynomials": polynomials, "constant_size": float(definition.constant_size)}


def _decode_definition(record: Record, variables: Variables) -> Maximum | Indicator | Lookup:
    """It may use only the definitions that `variables` has so far."""
    if record["kind"] == "lookup":
        table = int(indices(record["table"], 0, len(variables.tables)))
        pair = indices(record["variables"], 0, len(variables))
        low, high = variables.column("low")[pair], variables.column("high")[pair]
        if (low < 0).any() or (high >= variables.tables[table].shape).any():
            raise ValueError("a lookup's table is too small for its variables")
        return Lookup(table, *pair.tolist())
    polynomials = [
        {tuple(_features(features, variables).tolist()): float(reals(weight)) for weight, *features in terms}
        for terms in record["polynomials"]
    ]
    if not polynomials:
        raise ValueError("a definition is empty")
    return DEFINITIONS[record["kind"]](polynomials, float(reals(record["constant_size"])))


def _encode_constraints(rows: Constraints) -> Record:
    names = encode_labels([rows.name(row) for row in range(rows.count)])
    return {"names": names, "terms": rows.terms._asdict()} | {name: getattr(rows, name) for name in COLUMNS}


def _decode_constraints(record: Record, variables: Variables) -> Constraints:
    names = list(map(decode_label, record["names"]))
    columns = [reals(record[name], len(names), may_be_infinite=True) for name in COLUMNS]
    terms = _decode_terms(record["terms"], len(names), variables)
    return Constraints(terms, len(names), names.__getitem__, *columns)


def _decode_terms(record: Record, n_rows: int, variables: Variables) -> Terms:
    rows, features = indices(record["rows"], 0, n_rows), _features(record["features"], variables)
    degrees, weights = indices(record["degrees"], 1, features.size + 1), reals(record["weights"], None)
    if not rows.shape == degrees.shape == weights.shape or features.shape != (degrees.sum(),):
        raise ValueError("the arrays of its terms do not fit each other")
    return Terms(rows, weights, degrees, features)


def _features(stored: Any, variables: Variables) -> Array:
    return indices(stored, -len(variables.definitions), variables.n_features)

"""scikit-learn's checks on a table, with columns matched by label where it would not look at them."""

from __future__ import annotations

from typing import Any

from sklearn.utils.validation import validate_data

from ebm.graph.labels import Axis, column_positions, is_frame


def validated(estimator: Any, X: Any, *targets: Any, reset: bool = True, **options: Any) -> Any:
    """As `validate_data`, which refuses names in another order but ignores all that are not strings."""
    is_overlooked = is_frame(X) and not any(isinstance(name, str) for name in X.columns)
    names = getattr(estimator, "_columns", None)
    if reset:
        estimator._columns = tuple(X.columns) if is_overlooked else None
    elif is_overlooked and names and X.columns.is_unique and set(X.columns) == set(names):
        X = X.iloc[:, column_positions("X", X, Axis(names))]
    return validate_data(estimator, X, *targets, reset=reset, **options)

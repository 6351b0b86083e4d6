"""Argument checks shared by every layer, so that one mistake reads the same everywhere."""

import numbers
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]


def whole_number(name: str, value: object, least: int = 1) -> int:
    """Return `value` as an int. A float such as 1e6 passes when it is whole."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    number: Any = value
    if not (least <= number < np.inf and number == int(number)):
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(number)


def non_negative(name: str, value: object, *, infinite: bool = False) -> float:
    """Return `value` as a float of zero or more."""
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if not number >= 0 or (number == np.inf and not infinite):
        raise ValueError(f"{name} must be {'' if infinite else 'finite and '}zero or more, not {value!r}")
    return number


def numeric(name: str, values: ArrayLike) -> Array:
    """Return `values` as an array of booleans, integers or floats, without a copy if it is one."""
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cmMSU":
            raise TypeError(f"found values of type {array.dtype}")
        return array if array.dtype.kind in "biuf" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None


def require_finite(name: str, array: Array) -> None:
    if not np.isfinite(array).all():
        where = np.argwhere(~np.isfinite(array))[0]
        at = f" at position {where.tolist()}" if array.ndim else ""
        raise ValueError(f"{name} must be finite, but found {array[tuple(where)]}{at}")


def finite_copy(name: str, values: ArrayLike, shape: tuple[int, ...] | None = None) -> Array:
    """Return a float64 copy of `values`, broadcast to `shape`."""
    array = numeric(name, values)
    if shape is not None:
        try:
            array = np.broadcast_to(array, shape)
        except ValueError:
            raise ValueError(f"{name} must have shape {shape}, not {array.shape}") from None
    require_finite(name, array)
    return np.array(array, dtype=np.float64, order="C")

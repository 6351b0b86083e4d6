"""Labels to and from JSON, such that 1, 1.0, "1", True and (1,) all come back as themselves."""

from __future__ import annotations

import datetime
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

NUMPY_SCALARS = (
    *(np.bool_, np.str_, np.float16, np.float32, np.float64),
    *(np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64),
)
NUMPY_TYPES: dict[str, Any] = {np.dtype(scalar_type).name: scalar_type for scalar_type in NUMPY_SCALARS}
NUMPY_NAMES = {scalar_type: name for name, scalar_type in NUMPY_TYPES.items()}
TIMES: dict[str, Any] = {"date": datetime.date, "datetime": datetime.datetime}


def encode_label(label: Any) -> Any:
    # Types are compared exactly, as an enum member or a named tuple would not come back as one.
    kind = type(label)
    if kind in (str, int, bool) or (kind is float and math.isfinite(label)):
        return label
    if kind is float and math.isinf(label):
        return {"float": str(label)}
    if kind is tuple:
        return [encode_label(item) for item in label]
    if kind in NUMPY_NAMES:
        return {"numpy": NUMPY_NAMES[kind], "value": encode_label(label.item())}
    if kind in TIMES.values():
        return {"time": kind.__name__, "value": label.isoformat()}
    if kind.__module__.startswith("pandas"):
        match kind.__name__:
            case "Timestamp" | "Timedelta":
                return {"pandas": kind.__name__, "arguments": [label.isoformat()]}
            case "Period":
                return {"pandas": "Period", "arguments": [str(label), label.freqstr]}
            case "Interval":
                arguments = label.left, label.right, label.closed
                return {"pandas": "Interval", "arguments": encode_label(arguments)}
    raise ValueError(
        f"The label {label!r}, of type {kind.__name__}, cannot be saved; "
        "use strings, integers, floats other than NaN, dates, or nested tuples of them"
    )


def decode_label(stored: Any) -> Hashable:
    if isinstance(stored, list):
        return tuple(map(decode_label, stored))
    if not isinstance(stored, dict):
        return stored
    if "float" in stored:
        return float(stored["float"])
    if "time" in stored:
        return TIMES[stored["time"]].fromisoformat(stored["value"])
    if "pandas" in stored:
        import pandas as pd

        kinds = {kind.__name__: kind for kind in (pd.Timestamp, pd.Timedelta, pd.Period, pd.Interval)}
        return kinds[stored["pandas"]](*map(decode_label, stored["arguments"]))
    return NUMPY_TYPES[stored["numpy"]](decode_label(stored["value"]))


def encode_labels(labels: Sequence[Hashable] | None) -> Any:
    if isinstance(labels, range):
        return {"range": [labels.start, labels.stop, labels.step]}
    return None if labels is None else [encode_label(label) for label in labels]


def decode_labels(stored: Any) -> Sequence[Hashable] | None:
    if isinstance(stored, dict):
        return range(*stored["range"])
    return None if stored is None else tuple(map(decode_label, stored))

"""Run a verb about the model's own centre, where its Gaussian units lie far from zero.

`centred` shifts the model and the arguments. Each of the other functions shifts one kind of result back.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ebm.graph.labels import is_frame
from ebm.graph.model import Model
from ebm.graph.shift import Shift, shift_to_mode
from ebm.graph.states import as_clamp, as_data, as_states, visible_positions

Options = ParamSpec("Options")
Result = TypeVar("Result")
Restore = Callable[[Any, Shift, float], Any]
"""Takes the result on the shifted model, the shift and beta."""


def centred(
    restore: Restore | None = None,
) -> Callable[[Callable[Options, Result]], Callable[Options, Result]]:
    """Decorate a verb or a method of `exact.Solver`. It may take `data`, `clamp`, `start` and `beta`."""

    def decorate(verb: Callable[Options, Result]) -> Callable[Options, Result]:
        @functools.wraps(verb)
        def run(*arguments: Options.args, **options: Options.kwargs) -> Result:
            shift, named = shifted_call(verb, arguments, options)
            if shift is None:
                return verb(*arguments, **options)
            result = verb(**named)  # type: ignore[call-arg]
            return restore(result, shift, named.get("beta", 1.0)) if restore else result

        return run

    return decorate


def shifted_call(
    verb: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]
) -> tuple[Shift | None, dict[str, Any]]:
    """The shift that a call needs, if any, and then its shifted arguments by name."""
    subject: Any = arguments[0] if arguments else options.get("model")
    is_solver = hasattr(subject, "_for_model")
    model = subject.model if is_solver else subject
    if not (isinstance(model, Model) and any(group.variance for group in model.groups.values())):
        return None, {}
    model.validate()
    named = inspect.signature(verb).bind(*arguments, **options).arguments
    if shift := shift_to_mode(model, as_clamp(model, named.get("clamp"))):
        named |= {"self": subject._for_model(shift.model)} if is_solver else {"model": shift.model}
        _shift_arguments(named, shift)
    return shift, named


def _shift_arguments(arguments: dict[str, Any], shift: Shift) -> None:
    model = shift.original
    if "data" in arguments:
        arguments["data"] = _moved_data(model, arguments["data"], -shift.visible_origin)
    if (clamp := arguments.get("clamp")) is not None:
        arguments["clamp"] = as_clamp(model, clamp) - shift.origin
        if is_frame(clamp):
            import pandas as pd

            columns = pd.Index(model.labels, tupleize_cols=False)
            arguments["clamp"] = pd.DataFrame(arguments["clamp"], clamp.index, columns)
    start: Any = arguments.get("start")
    if hasattr(start, "last_states"):
        arguments["start"] = earlier = copy.copy(start)
        earlier.last_states = earlier.last_states - shift.origin
    elif start is not None:
        arguments["start"] = as_states(model, start, "start") - shift.origin


def _moved_data(model: Model, data: Any, change: Any) -> Any:
    values = as_data(model, data, probabilities=True) + change
    if not is_frame(data):
        return values
    frame, positions = data.copy(), visible_positions(model, data)
    for column in np.flatnonzero(change):
        frame.isetitem(positions[column], values[:, column])
    return frame


def of_data(data: Any, shift: Shift, beta: float) -> Any:
    return _moved_data(shift.original, data, shift.visible_origin)


def of_states(states: Any, shift: Shift, beta: float) -> Any:
    return states + shift.origin


def of_means(means: Any, shift: Shift, beta: float) -> Any:
    return means + shift.origin[shift.original.unit_of]


def of_log_z(log_z: Any, shift: Shift, beta: float) -> Any:
    return log_z - beta * shift.energy


def of_estimate(estimate: Any, shift: Shift, beta: float) -> Any:
    reverse = None if estimate.reverse is None else of_log_z(estimate.reverse, shift, beta)
    return dataclasses.replace(estimate, value=of_log_z(estimate.value, shift, beta), reverse=reverse)


def of_samples(samples: Any, shift: Shift, beta: float) -> Any:
    samples.model = shift.original.copy()
    samples.states, samples.last_states = samples.states + shift.origin, samples.last_states + shift.origin
    return samples


def of_marginals(marginals: Any, shift: Shift, beta: float) -> Any:
    marginals.model, marginals.means = shift.original, of_means(marginals.means, shift, beta)
    return marginals


def of_mean_field(result: Any, shift: Shift, beta: float) -> Any:
    return result._replace(
        means=of_means(result.means, shift, beta), bound=of_log_z(result.bound, shift, beta)
    )


def of_ground_state(result: Any, shift: Shift, beta: float) -> Any:
    return result._replace(state=result.state + shift.origin, energy=result.energy + shift.energy)

"""`minimize` about the model's own centre, where its Gaussian units lie far from zero."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from ebm.graph.shift import Shift
from ebm.inference.centring import Options, shifted_call
from ebm.optimize.search import Interrupted, Status
from ebm.optimize.solution import Solution


def centred(minimize: Callable[Options, Any]) -> Callable[Options, Any]:
    @functools.wraps(minimize)
    def run(*arguments: Options.args, **options: Options.kwargs) -> Any:
        shift, named = shifted_call(minimize, arguments, options)
        return _search(minimize, shift, named) if shift else minimize(*arguments, **options)

    return run


def _search(minimize: Callable[..., Solution], shift: Shift, options: dict[str, Any]) -> Solution:
    if options.get("target") is not None:
        options["target"] = options["target"] - shift.energy
    if callable(callback := options.get("callback")):
        options["callback"] = lambda now: callback(
            Status(now.seconds, now.energy + shift.energy, now.values + shift.origin)
        )
    try:
        return _restored(minimize(**options), shift)
    except Interrupted as interruption:
        interruption.best = _restored(interruption.best, shift)
        raise


def _restored(best: Solution, shift: Shift) -> Solution:
    states = best.states + shift.origin
    return dataclasses.replace(
        best,
        state=dict(zip(best.state, states[0].tolist(), strict=True)),
        states=states,
        energy=best.energy + shift.energy,
        energies=best.energies + shift.energy,
        chain_energies=best.chain_energies + shift.energy,
        trace=best.trace + [0, shift.energy],  # noqa: RUF005 (it is an array)
    )

"""Everything that the page's Gibbs player shows, worked out here so that it only has to replay."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from ebm.graph.display import name_of
from ebm.graph.model import Model
from ebm.inference import exact
from ebm.plot.layouts import arrange, links
from ebm.teaching.experiments import FULL, RESTRICTED
from ebm.teaching.results import Results
from ebm.teaching.tracing import Trace, count_blocks, trace

TEMPERATURES = (0.25, 0.5, 1, 1.5, 2, 3, 5, 10)
N_STEPS = 120
"""A step updates one block of units."""


def script(results: Results) -> dict[str, Any]:
    """JSON values. Both chains start from one state, and use the same draws at every temperature."""
    return {
        "temperatures": TEMPERATURES,
        "shape": results.data.shape,
        "machines": [_machine(name, results) for name in (FULL, RESTRICTED)],
    }


def _machine(name: str, results: Results) -> dict[str, Any]:
    model = results.machines[name].model
    edges = links(model)
    n_blocks = count_blocks(model)
    xy = arrange(model, edges, "circle" if name == FULL else "layers").xy
    strength = (edges.weight / (np.abs(edges.weight).max() or 1)).round(2)
    centred = (xy - (xy.max(axis=0) + xy.min(axis=0)) / 2).round(3)
    units = zip(map(name_of, model.labels), model.hidden.tolist(), centred.tolist(), strict=True)
    n_sweeps = math.ceil(N_STEPS / n_blocks)
    return {
        "name": name,
        "units": [{"name": unit, "hidden": is_hidden, "x": x, "y": y} for unit, is_hidden, (x, y) in units],
        "edges": list(zip(edges.first.tolist(), edges.second.tolist(), strength.tolist(), strict=True)),
        "blocks": n_blocks,
        "runs": [_run(model, results, 1 / temperature, n_sweeps) for temperature in TEMPERATURES],
    }


def _run(model: Model, results: Results, beta: float, n_sweeps: int) -> dict[str, Any]:
    run = trace(model, n_sweeps, beta=beta, seed=results.seed)
    on_data = np.exp(exact.log_likelihood(model, results.data.rows, beta=beta)).sum()
    return {"onData": f"{on_data:.1%}", "frames": _frames(run)[: N_STEPS + 1]}


def _frames(run: Trace) -> list[dict[str, Any]]:
    """The start, and the state after each block with the rows of the table that it fills in."""
    frames = [_frame(run, 0, 0, {})]
    done = 0
    for (sweep, _), block in itertools.groupby(run, lambda step: (step.sweep, step.block)):
        rows = {
            run.model.index(step.unit): [
                f"{step.net_input:z.2f}",
                f"{step.probability:.3f}",
                f"{step.draw:.3f}",
                f"{step.before} → {step.after}",
                f"{step.energy_change:z.2f}",
            ]
            for step in block
        }
        done += len(rows)
        frames.append(_frame(run, done, sweep, rows))
    return frames


def _frame(run: Trace, done: int, sweep: int, rows: dict[int, list[str]]) -> dict[str, Any]:
    state = "".join(map(str, run.states[done]))
    return {"sweep": sweep, "state": state, "energy": f"{run.energies[done]:z.2f}", "rows": rows}

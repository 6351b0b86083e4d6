"""Samples of a deep belief network: from the top RBM, and then down the directed layers."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from ebm.graph.group import Group
from ebm.graph.labels import as_mapping
from ebm.graph.states import as_states
from ebm.graph.terms import row_chunks
from ebm.inference.samples import Samples
from ebm.inference.sampling import sample
from ebm.kernels.backends import open_device
from ebm.kernels.device import Device
from ebm.kernels.projection import Projection
from ebm.models.deep.features import LABEL
from ebm.models.deep.joint import joint_model
from ebm.models.machines import RBM
from ebm.runtime.checks import Array
from ebm.runtime.seeds import stream

DOWN = 200
"""The number of the random stream of the pass down."""


def downward_fields(rbm: RBM, device: Device) -> Projection:
    return Projection(device, rbm.weights.T, rbm.visible_bias, np.float64)


def _draw(group: Group, means: Array, rng: np.random.Generator) -> Array:
    """Values of binary or Gaussian units, given their conditional means."""
    if group.variance is None:
        return rng.random(means.shape, means.dtype) < means
    return rng.normal(means, np.sqrt(group.variance.parameters))


def generate(generators: list[RBM], top: RBM, n_samples: int, options: dict[str, Any]) -> Samples:
    """`options` are those of `ebm.sample`."""
    options["clamp"] = as_mapping("clamp", options.get("clamp"))
    require_plain(options, may_clamp=LABEL in top.groups)
    model = joint_model(generators, top)
    n_below = model.n_units - top.n_units
    start = options.get("start")
    if isinstance(start, Samples):
        options["start"] = copy.copy(start)
        options["start"].last_states = start.last_states[:, n_below:]
    elif np.ndim(start) and np.shape(start)[-1] == model.n_units:  # type: ignore[arg-type]
        options["start"] = as_states(model, start, "start")[..., n_below:]
    samples = sample(top, n_samples, **options)
    device = open_device(options.get("device", "cpu"), options.get("n_threads"))
    rng = np.random.default_rng(stream(samples.seed, DOWN, samples.n_sweeps))

    def completed(of_top: Array) -> Array:
        states = np.empty((*of_top.shape[:-1], model.n_units), model.state_dtype)
        states[..., n_below:] = of_top
        table = states.reshape(-1, model.n_units)
        stop = n_below
        for rbm in reversed(generators):
            children = rbm.groups["v"]
            projection = downward_fields(rbm, device)
            for rows in row_chunks(len(table), rbm.n_units):
                means = children.units.mean(projection.fields(table[rows, stop : stop + projection.n_inputs]))
                table[rows, stop - len(children) : stop] = _draw(children, means, rng)
            stop -= len(children)
        return states

    samples.model = model
    samples.states, samples.last_states = completed(samples.states), completed(samples.last_states)
    return samples


def require_plain(options: Mapping[str, Any], *, may_clamp: bool) -> None:
    """A temperature, or evidence below the top, would make the directed layers depend on each other."""
    advice = "use the model that its to_model() gives"
    if options.get("beta", 1) != 1:
        raise ValueError(f"A DBN's directed layers hold at beta = 1 alone; for another, {advice}")
    clamp = options.get("clamp")
    if clamp is not None and not (may_clamp and isinstance(clamp, Mapping) and set(clamp) <= {LABEL}):
        raise ValueError(
            f'A DBN clamps only its label unit, to sample, as in clamp={{"label": 3}}; for more, {advice}'
        )

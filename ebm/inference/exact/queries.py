"""Exact answers in one call.

`clamp` maps labels to values, or is an array with NaN for the free units. With a value per row it
is a batch, and every result gains a first axis for the rows.
"""

from __future__ import annotations

from typing import Any

from ebm.graph.model import Model
from ebm.inference.exact.planner import MAX_BYTES, MAX_SECONDS, Choice
from ebm.inference.exact.solver import GroundState, Solver
from ebm.inference.exact.structure import Task
from ebm.runtime.checks import Array


def method(
    model: Model,
    clamp: Any = None,
    *,
    task: Task = "log_partition",
    max_seconds: float = MAX_SECONDS,
    max_bytes: float = MAX_BYTES,
) -> Choice:
    """The name and estimated seconds of the method that `task` would use, or `TooCostly`.

    `task` is "log_partition", "marginals", "sample" or "ground_state". A likelihood costs a
    "log_partition" without a clamp and one with the data as the clamp; a gradient, two "marginals".

    >>> import ebm
    >>> method(ebm.RBM(784, 20)).name
    'summing out'
    """
    return Solver(model, max_seconds=max_seconds, max_bytes=max_bytes).method(clamp, task=task)


def log_partition(
    model: Model,
    *,
    beta: float = 1.0,
    clamp: Any = None,
    max_seconds: float = MAX_SECONDS,
    max_bytes: float = MAX_BYTES,
) -> Any:
    """``log sum_x exp(-beta E(x))`` over the states that agree with `clamp`: a float, or (n_rows,).

    >>> import ebm
    >>> round(log_partition(ebm.RBM(100, 2)) / 102, 6)
    0.693147
    """
    return Solver(model, max_seconds=max_seconds, max_bytes=max_bytes).log_partition(beta=beta, clamp=clamp)


def marginals(
    model: Model,
    *,
    beta: float = 1.0,
    clamp: Any = None,
    max_seconds: float = MAX_SECONDS,
    max_bytes: float = MAX_BYTES,
) -> Array:
    """The mean of every feature: (n_features,), or (n_rows, n_features).

    That is the probability of 1 for a binary unit, the probability of each category for a
    categorical unit, and the mean value for any other, spins included.

    >>> import ebm
    >>> chain = ebm.Model.from_ising({}, {("a", "b"): -0.8, ("b", "c"): -0.8})
    >>> marginals(chain, clamp={"a": 1})
    array([1.        , 0.66403677, 0.44094483])
    """
    return Solver(model, max_seconds=max_seconds, max_bytes=max_bytes).marginals(beta=beta, clamp=clamp)


def sample(
    model: Model,
    n_samples: int,
    *,
    beta: float = 1.0,
    clamp: Any = None,
    seed: Any = None,
    max_seconds: float = MAX_SECONDS,
    max_bytes: float = MAX_BYTES,
) -> Array:
    """Independent draws in ``model.state_dtype``: (n_samples, n_units), or (n_rows, n_samples, n_units).

    The limits cover the sums; each draw then takes time in proportion to the model's size.

    >>> import ebm
    >>> sample(ebm.Model.from_ising({}, {("a", "b"): 50.0}), 2, clamp={"a": 1}, seed=0)
    array([[ 1, -1],
           [ 1, -1]], dtype=int8)
    """
    solver = Solver(model, max_seconds=max_seconds, max_bytes=max_bytes)
    return solver.sample(n_samples, beta=beta, clamp=clamp, seed=seed)


def ground_state(
    model: Model, *, clamp: Any = None, max_seconds: float = MAX_SECONDS, max_bytes: float = MAX_BYTES
) -> GroundState:
    """A state of least energy among those that agree with `clamp`, and its energy.

    >>> import ebm
    >>> ground_state(ebm.Model.from_qubo([[-3, 4], [0, -1]]))
    GroundState(state=array([1, 0], dtype=int8), energy=-3.0)
    """
    return Solver(model, max_seconds=max_seconds, max_bytes=max_bytes).ground_state(clamp=clamp)


def log_likelihood(
    model: Model,
    data: Any,
    *,
    beta: float = 1.0,
    max_seconds: float = MAX_SECONDS,
    max_bytes: float = MAX_BYTES,
) -> Array:
    """``log p(v)`` in nats for each row of `data` (n_rows, n_visible): (n_rows,).

    Hidden units and NaN values are summed out. A row that the model forbids gets minus infinity.

    >>> import ebm
    >>> log_likelihood(ebm.RBM(2, 1), [[0, 1], [0, float("nan")]])
    array([-1.38629436, -0.69314718])
    """
    return Solver(model, max_seconds=max_seconds, max_bytes=max_bytes).log_likelihood(data, beta=beta)


def gradient(
    model: Model,
    data: Any,
    *,
    beta: float = 1.0,
    max_seconds: float = MAX_SECONDS,
    max_bytes: float = MAX_BYTES,
) -> list[Array]:
    """The gradient of the mean log-likelihood, shaped as the parameters of each of ``model.terms``.

    ``beta * (<dE/dtheta>_model - <dE/dtheta>_data)``. As with `Term.gradient`, a block within one
    group holds each pair's derivative at both of its entries.

    >>> import ebm
    >>> gradient(ebm.RBM.from_arrays([[3.0]], [-1.0], [-2.0]), [[1]])[-1].round(6)
    array([[0.331572]])
    """
    return Solver(model, max_seconds=max_seconds, max_bytes=max_bytes).gradient(data, beta=beta)

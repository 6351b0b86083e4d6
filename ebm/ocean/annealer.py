"""An annealer that replaces dwave-samplers' one."""

from __future__ import annotations

import functools
import inspect
import itertools
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import Any

import dimod
import numpy as np

from ebm.graph.matrices import biases, couplings
from ebm.graph.model import Model
from ebm.kernels.backends import open_device
from ebm.kernels.chains import Chains
from ebm.kernels.plan import Plan
from ebm.kernels.random_order import sweep_in_random_order
from ebm.kernels.rules import EAGER_METROPOLIS, GIBBS, Rule
from ebm.ocean.convert import require_type
from ebm.problems.dimod_models import bqm_model
from ebm.runtime.checks import Array, numeric, whole_number
from ebm.runtime.pacing import Pacer
from ebm.runtime.seeds import stream

DEFAULT_SWEEPS = 1000
RULES = {"metropolis": EAGER_METROPOLIS, "gibbs": GIBBS}
SCHEDULES = ("linear", "geometric", "custom")
READS_BETWEEN_INTERRUPTS = 64
EXCITATION = 0.01
"""By default, the last sweep lifts a ground state with about this probability."""


class SimulatedAnnealingSampler(dimod.Sampler, dimod.Initialized):
    """Simulated annealing, with the parameters and defaults of ``dwave.samplers``' sampler of this name.

    Every read is a run of its own. `n_threads` and `device` are as everywhere in ebm.

    >>> sampleset = SimulatedAnnealingSampler().sample_ising({"a": 2}, {("a", "b"): -1}, num_reads=10)
    >>> float(sampleset.first.energy), len(sampleset)
    (-3.0, 10)
    """

    # dimod's abstract properties, which each instance fills in.
    parameters: Any = None
    properties: Any = None

    def __init__(self, *, n_threads: int | None = None, device: str = "cpu") -> None:
        self.n_threads, self.device = n_threads, device
        _, _, *names = inspect.getfullargspec(SimulatedAnnealingSampler.sample).args
        self.parameters = {name: [] for name in names}
        self.parameters["beta_schedule_type"] = ["beta_schedule_options"]
        self.properties = {"beta_schedule_options": SCHEDULES}

    def sample(
        self,
        bqm: dimod.BinaryQuadraticModel,
        beta_range: Sequence[float] | None = None,
        num_reads: int | None = None,
        num_sweeps: int | None = None,
        num_sweeps_per_beta: int = 1,
        beta_schedule_type: str = "geometric",
        seed: int | None = None,
        interrupt_function: Callable[[], Any] | None = None,
        beta_schedule: Sequence[float] | Array | None = None,
        initial_states: Any = None,
        initial_states_generator: str = "random",
        randomize_order: bool = False,
        proposal_acceptance_criteria: str = "Metropolis",
        **unknown: Any,
    ) -> dimod.SampleSet:
        """Anneal `bqm` `num_reads` times, and return the state in which each run ends.

        A run does `num_sweeps` sweeps (1,000), `num_sweeps_per_beta` at each beta. The betas are
        "geometric" or "linear" over `beta_range`, or, if "custom", those in `beta_schedule`.
        Runs start from `initial_states`, filled up by `initial_states_generator`: "random",
        "tile" or "none". A flip is accepted by the "Metropolis" or the "Gibbs" rule. With
        `randomize_order`, every update picks its variable at random. `interrupt_function` is
        called after each read, and ends the call by returning True or by raising. Any other option
        gets dimod's warning.
        """
        began = time.perf_counter_ns()
        self.remove_unknown_kwargs(**unknown)
        require_type("bqm", bqm, dimod.BinaryQuadraticModel)
        rule = RULES.get(str(proposal_acceptance_criteria).lower())
        if rule is None:
            raise ValueError(
                'proposal_acceptance_criteria must be "Metropolis" or "Gibbs", '
                f"not {proposal_acceptance_criteria!r}"
            )
        if interrupt_function and not callable(interrupt_function):
            raise TypeError(f"interrupt_function must be a function, not {interrupt_function!r}")
        seed = _checked_seed(seed)
        ising = dimod.BinaryQuadraticModel(bqm, dtype=np.float64).change_vartype(dimod.SPIN)
        starts = self.parse_initial_states(ising, initial_states, initial_states_generator, num_reads, seed)
        spins, variables = np.array(starts.initial_states.record.sample), starts.initial_states.variables
        if not (np.abs(spins) == 1).all():
            raise ValueError("initial_states must hold either 0 and 1, or -1 and +1")
        model = bqm_model(ising, variables, range(len(variables))) if variables else None
        is_default = beta_range is None and beta_schedule_type != "custom"
        if is_default:
            beta_range = _default_beta_range(model)
        betas = _betas(beta_schedule_type, beta_range, beta_schedule, num_sweeps, num_sweeps_per_beta)

        prepared = time.perf_counter_ns()
        if model is not None:
            size = READS_BETWEEN_INTERRUPTS if interrupt_function else len(spins)
            device = open_device(self.device, self.n_threads)
            if randomize_order:
                anneal = functools.partial(sweep_in_random_order, model, device, rule, betas)
            else:
                # The default range can end far below freezing, where float64 would buy nothing.
                exact_up_to = 0.0 if is_default else betas[betas < np.inf].max(initial=0)
                plan = Plan(model, device, min(size, len(spins)), beta=float(exact_up_to), ends_cold=True)
                anneal = functools.partial(_sweep_in_order, plan, rule, betas)
            runs = (anneal(spins[at : at + size], stream(seed, at)) for at in range(0, len(spins), size))
            spins = np.array(list(_until(interrupt_function, itertools.chain.from_iterable(runs))))
        sampled = time.perf_counter_ns()

        values = spins if bqm.vartype is dimod.SPIN else (spins + 1) // 2
        info: dict[str, Any] = {"beta_range": beta_range, "beta_schedule_type": beta_schedule_type}
        sampleset = dimod.SampleSet.from_samples_bqm((values.astype(np.int8), variables), bqm, info=info)
        sampleset.info["timing"] = {
            "preprocessing_ns": prepared - began,
            "sampling_ns": sampled - prepared,
            "postprocessing_ns": time.perf_counter_ns() - sampled,
        }
        return sampleset


Neal = SimulatedAnnealingSampler


def _sweep_in_order(plan: Plan, rule: Rule, betas: Array, spins: Array, seed: Any) -> Array:
    chains = Chains(plan, len(spins), seed)
    chains.states = spins
    for sweeps in Pacer(plan.device, chains.work).steps(len(betas)):
        chains.sweep(rule, betas[sweeps])
    return chains.states


def _until(is_interrupted: Callable[[], Any] | None, reads: Iterator[Array]) -> Iterator[Array]:
    for read in reads:
        yield read
        try:
            if is_interrupted and is_interrupted():
                return
        except Exception as error:
            warnings.warn(f"interrupt_function raised {error!r}, so these are the reads so far", stacklevel=3)
            return


def _integer(name: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    return whole_number(name, int(value), least)


def _checked_seed(seed: int | None) -> int:
    if seed is None:
        return np.random.randint(2**31)  # noqa: NPY002 (Ocean scripts count on np.random.seed)
    if _integer("seed", seed, 0) >= 2**32:
        raise ValueError(f"seed must be below 2**32, not {seed}")
    return int(seed)


def _default_beta_range(model: Model | None) -> list[float]:
    """Ocean's rule: at first any spin flips at least half of the time, and at last hardly any does."""
    if model is None:
        return [0.1, 1.0]
    upper, spins = couplings(model), np.arange(model.n_units)
    owner = np.concatenate([spins, upper.row, upper.col])
    size = np.abs(np.concatenate([biases(model), upper.data, upper.data]))
    if not size.any():
        return [0.1, 1.0]
    smallest = size[size > 0].min()
    n_loosest = np.unique(owner[size == smallest]).size
    hot = np.log(2) / (2 * np.bincount(owner, size).max())
    return [float(hot), float(np.log(n_loosest / EXCITATION) / (2 * smallest))]


def _betas(kind: str, beta_range: Any, listed: Any, n_sweeps: int | None, per_beta: int) -> Array:
    """One beta for each sweep."""
    per_beta = _integer("num_sweeps_per_beta", per_beta, 1)
    if kind not in SCHEDULES:
        raise ValueError(f"beta_schedule_type must be one of {', '.join(SCHEDULES)}, not {kind!r}")
    if (listed is None) == (kind == "custom"):
        raise ValueError('Give beta_schedule when beta_schedule_type is "custom", and only then')
    if kind == "custom":
        return _custom_betas(listed, beta_range, n_sweeps, per_beta)
    n_sweeps = DEFAULT_SWEEPS if n_sweeps is None else whole_number("num_sweeps", n_sweeps, least=0)
    if n_sweeps % per_beta:
        raise ValueError(f"num_sweeps, {n_sweeps}, must be a multiple of num_sweeps_per_beta, {per_beta}")
    ends, n_betas = numeric("beta_range", beta_range).astype(np.float64), n_sweeps // per_beta
    if ends.shape != (2,) or not (ends >= 0).all():
        raise ValueError(f"beta_range must be two betas of zero or more, not {beta_range!r}")
    if n_betas == 1 or ends[0] == ends[1]:
        return np.full(n_sweeps, ends[1])
    if np.isinf(ends).any() or (kind == "geometric" and not ends.all()):
        raise ValueError(f"No {kind} schedule spans the beta_range {beta_range!r}")
    space = np.geomspace if kind == "geometric" else np.linspace
    return space(ends[0], ends[1], n_betas).repeat(per_beta)


def _custom_betas(listed: Any, beta_range: Any, n_sweeps: int | None, per_beta: int) -> Array:
    betas = numeric("beta_schedule", listed).astype(np.float64)
    if betas.ndim != 1 or not (betas >= 0).all():
        raise ValueError("beta_schedule must be a list of betas, each zero or more")
    if n_sweeps not in (None, betas.size * per_beta):
        raise ValueError(f"num_sweeps is {n_sweeps}, but beta_schedule makes {betas.size * per_beta} sweeps")
    if beta_range is not None and [beta_range[0], beta_range[-1]] != [*betas[:1], *betas[-1:]]:
        raise ValueError(f"beta_range is {beta_range!r}, but beta_schedule has other ends")
    return betas.repeat(per_beta)

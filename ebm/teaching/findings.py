"""The page's sentences about results. Each is chosen by the numbers, so that it holds for any data."""

from __future__ import annotations

import math

import numpy as np

from ebm.graph.terms import Couplings
from ebm.inference import exact
from ebm.models.machines import BoltzmannMachine
from ebm.plot.distributions import pattern
from ebm.teaching import datasets, experiments
from ebm.teaching.experiments import FULL, RESTRICTED, VISIBLE, Dependence, TrainedMachine
from ebm.teaching.results import Results
from ebm.teaching.tracing import count_blocks

CLOSE = 0.02
"""Divergences that differ by less, in nats, are called alike."""
BELOW_FLOOR = 0.1
"""By how much a machine must pass the limit for visible units, to be said to learn parity."""


def findings(results: Results) -> dict[str, str]:
    """Plain text for each blank of the page."""
    data, runs = results.data, results.machines
    full = runs[FULL].model
    weights = {name: sum(part.n_pairs for part in run.model.parts(Couplings)) for name, run in runs.items()}
    return {
        "name": data.name,
        "data": f"{data.description} The table has {len(data.columns)} columns and "
        f"{_count(int(data.counts.sum()), 'row')}, with {_count(len(data.rows), 'distinct pattern')} "
        f"out of {2 ** len(data.columns):,} possible.".strip(),
        "n_hidden": str(np.count_nonzero(full.hidden)),
        "n_updates": f"{runs[FULL].updates[-1]:,}",
        "batch": str(experiments.BATCH),
        "rate": str(experiments.RATE),
        "k": str(experiments.METHOD.k),
        "positive_sweeps": str(experiments.METHOD.positive_sweeps),
        "seed": str(results.seed),
        "visible_weights": _count(weights[VISIBLE], "weight"),
        "full_weights": _count(weights[FULL], "weight"),
        "rbm_weights": _count(weights[RESTRICTED], "weight"),
        "full_blocks": str(count_blocks(full)),
        "rbm_blocks": str(count_blocks(runs[RESTRICTED].model)),
        "hidden_states": str(2 ** np.count_nonzero(full.hidden)),
        "row": pattern(results.dependence[FULL].row, is_signed=False),
        "dependence": _dependence(results.dependence[FULL], results.dependence[RESTRICTED]),
        "coin_kl": f"{results.copier.kl[-1]:.3f}",
        "learning": _learning(runs),
        "parity_floor": _parity_floor(),
        "parity": _parity(results.parity),
        "gradients": _gradients(results.gradients),
        "reconstruction": _reconstruction(results),
        "cost": _cost(results),
    }


def _dependence(full: Dependence, restricted: Dependence) -> str:
    if f"{full.joint:.4f}" == f"{full.product:.4f}":
        example = "This full BM makes little use of that freedom here: its hidden units barely vary together."
    else:
        example = (
            f"In the full BM, h{full.pair[0]} and h{full.pair[1]} are both on with probability "
            f"{full.joint:.4f}; independent units would be both on with probability {full.product:.4f}."
        )
    return (
        f"{example} The strongest correlation has size {full.strongest:.3f} in the full BM, "
        f"and {restricted.strongest:.3f} in the RBM."
    )


def _ranking(runs: dict[str, TrainedMachine]) -> list[str]:
    return sorted(runs, key=lambda name: runs[name].kl[-1])


def _scores(runs: dict[str, TrainedMachine]) -> str:
    return _listed([f"{name} {runs[name].kl[-1]:.3f}" for name in _ranking(runs)])


def _learning(runs: dict[str, TrainedMachine]) -> str:
    gain = runs[VISIBLE].kl[-1] - min(runs[FULL].kl[-1], runs[RESTRICTED].kl[-1])
    verdict = (
        "On this data, hidden units gave the closer fit."
        if gain > CLOSE
        else "In this run hidden units gained little or nothing; the next section has data that needs them."
    )
    if runs[RESTRICTED].kl[-1] > runs[FULL].kl[-1] + CLOSE:
        verdict = f"The restriction has a price: the RBM fits less closely than the full BM. {verdict}"
    seconds = _listed([f"{name} {run.seconds[-1]:.2f} s" for name, run in runs.items()])
    return f"The final divergences, best first: {_scores(runs)}. Training times: {seconds}. {verdict}"


def _parity_floor() -> str:
    even = datasets.parity()
    blank = BoltzmannMachine(even.columns)
    slope = max(np.abs(part).max() for part in exact.gradient(blank, even.rows))
    return (
        f"With all parameters zero, which is three fair coins, the exact gradient is already {slope:.6f}. "
        "This machine's log-likelihood is concave, so that is its best fit: "
        f"no training can bring the divergence below ln 2 = {even.kl(blank):.3f}."
    )


def _parity(runs: dict[str, TrainedMachine]) -> str:
    learners = [name for name in (FULL, RESTRICTED) if runs[name].kl[-1] < math.log(2) - BELOW_FLOOR]
    verdict = {
        2: "Both machines with hidden units went well below the limit.",
        1: "One machine with hidden units went well below the limit; the other needs more updates.",
        0: "Neither machine with hidden units is far below the limit yet; they need more updates.",
    }
    return f"The final divergences: {_scores(runs)}. {verdict[len(learners)]}"


def _gradients(runs: dict[str, TrainedMachine]) -> str:
    behind = [name for name in _ranking(runs) if runs[name].kl[-1] > runs["Exact"].kl[-1] + CLOSE]
    verdict = (
        f"{_listed(behind)} ended more than {CLOSE} nats behind the exact gradient."
        if behind
        else f"Here no shortcut ended more than {CLOSE} nats behind the exact gradient."
    )
    return f"The final divergences, best first: {_scores(runs)}. {verdict}"


def _reconstruction(results: Results) -> str:
    runs, copier = results.gradients, results.copier
    favourite = min(runs, key=lambda name: runs[name].reconstruction_error[-1])
    best = _ranking(runs)[0]
    text = (
        f"Its reconstruction error is {copier.reconstruction_error[-1]:.6f}, yet it finds every pattern "
        f"equally likely, and its divergence is that of coin flips: {copier.kl[-1]:.3f}."
    )
    if runs[favourite].kl[-1] > runs[best].kl[-1] + CLOSE:
        text += (
            f" Above, too, the lowest reconstruction error belongs to {favourite}, "
            f"while the best model is that of {best}."
        )
    return text


def _cost(results: Results) -> str:
    size = results.cost[FULL].sizes[-1]
    times = _listed([f"{name} {1000 * cost.seconds[-1]:.2f} ms" for name, cost in results.cost.items()])
    full, restricted = (results.cost[name].stages[-1] for name in (FULL, RESTRICTED))
    return (
        f"With {size} visible units, an update of the full BM is {full:,} steps that must follow each other, "
        f"and one of the RBM is {restricted}. On the computer that made this page, it took: {times}."
    )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))

"""`compare`: a visible-only, a full and a restricted Boltzmann machine on the same data."""

from __future__ import annotations

import dataclasses
import functools
import html
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

from matplotlib.figure import Figure

from ebm.graph.display import Displayed, Summary
from ebm.io.atomic import FilePath, atomic_write
from ebm.runtime.checks import whole_number
from ebm.runtime.progress import progress_bar
from ebm.runtime.seeds import resolve_seed
from ebm.teaching import datasets, experiments, figures, page
from ebm.teaching.experiments import FULL, GRADIENTS, MACHINES, RESTRICTED, Experiment, TrainedMachine
from ebm.teaching.results import Results
from ebm.teaching.tracing import count_blocks

MAX_HIDDEN, MAX_UPDATES, MOST_CLAMPED_ROWS = 8, 1_000_000, 64
N_JOBS = 3 * len(MACHINES) + len(GRADIENTS)


class Comparison(Displayed, Results):
    """What `compare` returns: the numbers, their `figures`, and the page that explains them."""

    @functools.cached_property
    def figures(self) -> dict[str, Figure]:
        """Every Matplotlib figure of the page, by name."""
        return figures.draw(self)

    def to_html(self) -> str:
        """The page, which needs no other file and no network."""
        return page.render(self, self.figures)

    def save(self, path: FilePath) -> None:
        """Write the page."""
        with atomic_write(path) as file:
            file.write(self.to_html().encode())

    def __repr__(self) -> str:
        return f"<Comparison on {self.data.name}>"

    def _summary(self) -> Summary:
        columns = "machine", "steps per sweep", "KL (nats)", "KL on parity", "training seconds"
        rows = [
            (name, count_blocks(run.model), *(f"{x:.3f}" for x in (run.kl[-1], even.kl[-1], run.seconds[-1])))
            for (name, run), even in zip(self.machines.items(), self.parity.values(), strict=True)
        ]
        return Summary(f"Three machines on: {self.data.name}", {}, columns, rows)

    def _repr_html_(self) -> str:
        frame = 'sandbox="allow-scripts" style="width:100%;height:80vh;border:0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.to_html())}"></iframe>'


def compare(
    data: Any = "bars-and-stripes",
    *,
    n_hidden: int | None = None,
    n_updates: int = 4000,
    seed: int | None = 0,
    n_threads: int | None = None,
    device: str = "cpu",
    progress: bool | None = None,
) -> Comparison:
    """Train a visible-only BM, a full BM and an RBM alike, and measure what the restriction buys.

    `data` is "bars-and-stripes", "parity", "films", a file, a DataFrame or an array, with 2 to 12
    columns of 0s and 1s. `n_hidden` is from 2 to 8, and `n_updates` is rounded up to a multiple of
    40. The seed is fixed by default, so that a whole class sees the same curves.
    ``compare().save("report.html")`` writes the interactive page.
    """
    patterns = datasets.as_patterns(data)
    n_hidden = patterns.n_hidden if n_hidden is None else whole_number("n_hidden", n_hidden, least=2)
    if n_hidden > MAX_HIDDEN:
        raise ValueError(f"The comparison sums over every state, so n_hidden is {MAX_HIDDEN} at most")
    n_updates = whole_number("n_updates", n_updates)
    if n_updates > MAX_UPDATES:
        raise ValueError(f"n_updates can be {MAX_UPDATES:,} at most, not {n_updates:,}")
    experiment = Experiment(n_updates, resolve_seed(seed), n_threads, device)
    even = datasets.parity()
    started = itertools.count()

    with progress_bar("Comparing", progress) as report:

        def each(doing: str, names: Iterable[str], job: Callable[[str], Any]) -> dict[str, Any]:
            done = {}
            for name in names:
                report(next(started) / N_JOBS, f"{doing}: {name}")
                done[name] = job(name)
            return done

        def train(name: str, on: datasets.Patterns = patterns, hidden: int = n_hidden) -> TrainedMachine:
            return experiment.train(MACHINES[name](on.columns, hidden), on)

        def train_rbm_by(name: str) -> TrainedMachine:
            # The exact gradient is slow, and the four curves separate well within half the updates.
            shorter = dataclasses.replace(experiment, n_updates=math.ceil(n_updates / 2))
            return shorter.train(MACHINES[RESTRICTED](patterns.columns, n_hidden), patterns, GRADIENTS[name])

        machines = each("training", MACHINES, train)
        parity = each("parity", MACHINES, lambda name: train(name, even, even.n_hidden))
        gradients = each("gradient", GRADIENTS, train_rbm_by)
        cost = each("timing", MACHINES, experiment.cost)

    full = experiments.dependence(machines[FULL].model, patterns.rows[:MOST_CLAMPED_ROWS])
    restricted = experiments.dependence(machines[RESTRICTED].model, full.row[None])
    dependence = {FULL: full, RESTRICTED: restricted}
    copier = experiment.copier(patterns)
    return Comparison(patterns, experiment.seed, machines, parity, gradients, copier, dependence, cost)

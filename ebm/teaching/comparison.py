"""`compare`: a visible-only, a full and a restricted Boltzmann machine on the same data."""

from __future__ import annotations

import dataclasses
import functools
import html
from collections.abc import Callable, Iterable
from typing import Any

from matplotlib.figure import Figure

from ebm.graph.display import Displayed, Summary
from ebm.io.atomic import FilePath, atomic_write
from ebm.runtime.checks import whole_number
from ebm.runtime.progress import progress_bar
from ebm.runtime.seeds import resolve_seed
from ebm.teaching import datasets, figures, page
from ebm.teaching.experiments import (
    FULL,
    GRADIENTS,
    MACHINES,
    RESTRICTED,
    Laboratory,
    Run,
    count_blocks,
    dependence,
)
from ebm.teaching.results import Results

MAX_HIDDEN, MAX_UPDATES, MOST_CLAMPED_ROWS = 8, 1_000_000, 64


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
    if (n_updates := whole_number("n_updates", n_updates)) > MAX_UPDATES:
        raise ValueError(f"n_updates can be {MAX_UPDATES:,} at most, not {n_updates:,}")
    lab = Laboratory(n_updates, resolve_seed(seed), n_threads, device)
    even, n_done, n_jobs = datasets.parity(), 0, 3 * len(MACHINES) + len(GRADIENTS)

    with progress_bar("Comparing", progress) as report:

        def each(doing: str, names: Iterable[str], job: Callable[[str], Any]) -> dict[str, Any]:
            nonlocal n_done
            done = {}
            for name in names:
                report(n_done / n_jobs, f"{doing}: {name}")
                done[name], n_done = job(name), n_done + 1
            return done

        def train(name: str, on: datasets.Patterns = patterns, hidden: int = n_hidden) -> Run:
            return lab.train(MACHINES[name](on.columns, hidden), on)

        def follow(name: str) -> Run:
            # The exact gradient is slow, and the four have parted long before the others' runs end.
            brief = dataclasses.replace(lab, n_updates=-(-n_updates // 2))
            return brief.train(MACHINES[RESTRICTED](patterns.columns, n_hidden), patterns, GRADIENTS[name])

        machines = each("training", MACHINES, train)
        parity = each("parity", MACHINES, lambda name: train(name, even, even.n_hidden))
        gradients, cost = each("gradient", GRADIENTS, follow), each("timing", MACHINES, lab.cost)

    full = dependence(machines[FULL].model, patterns.rows[:MOST_CLAMPED_ROWS])
    dependences = {FULL: full, RESTRICTED: dependence(machines[RESTRICTED].model, full.row[None])}
    return Comparison(
        patterns, lab.seed, machines, parity, gradients, lab.copier(patterns), dependences, cost
    )

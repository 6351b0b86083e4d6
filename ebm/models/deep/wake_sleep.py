"""The up-down algorithm, a contrastive form of wake-sleep (Hinton, Osindero and Teh, 2006).

Each directed layer learns to predict its side of a sampled pass: the generative weights from a
pass up, and the recognition weights from a pass down. That is back-propagation through one layer.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ebm.graph.checks import Array, non_negative, whole_number
from ebm.kernels.device import Device, open_device
from ebm.kernels.jit import Stopwatch
from ebm.kernels.pacing import progress_bar
from ebm.kernels.seeds import resolve_seed, stream
from ebm.learning import defaults, start
from ebm.learning.data import Dataset
from ebm.learning.history import Epoch, History
from ebm.learning.optimizers import Adam, Schedule, as_schedule
from ebm.learning.phases import Phases
from ebm.learning.settings import DEFAULT_BATCH, Settings
from ebm.learning.trainer import Trainer
from ebm.models.deep import features, unrolling
from ebm.models.machines import RBM
from ebm.networks.network import complete_rows, in_frames, out_of_frames, real_columns, shifted
from ebm.networks.passes import BackPropagation
from ebm.samplers.contrastive import CD, Contrastive

if TYPE_CHECKING:
    from ebm.models.deep.belief import DBN

SHUFFLE, DRAWS = 202, 203
"""The random streams of a run."""
PLAIN = 0, 1
SHARE_OF_RATE = 0.3
"""The default rate, as a share of that at which the top RBM would learn from scratch."""


def up_down(
    dbn: DBN,
    data: Any,
    *,
    labels: Any = None,
    sampler: Contrastive = CD(k=3),  # noqa: B008 (it is frozen)
    epochs: int | None = None,
    batch_size: int = DEFAULT_BATCH,
    learning_rate: float | None = None,
    schedule: Schedule = "linear",
    seed: int | None = None,
    n_threads: int | None = None,
    device: str = "cpu",
    progress: bool | None = None,
) -> History:
    """Fine-tune a greedily trained DBN as a generative model, untying its passes up and down.

    `sampler` trains the top RBM, and the pass down starts where its chains stop. The other options
    are as for `fit`. The history's reconstruction error is that of the visible units in the pass up.
    """
    watch, seed, shape = Stopwatch(), resolve_seed(seed), as_schedule(schedule)
    if not isinstance(sampler, Contrastive):
        raise TypeError(f"sampler must be ebm.CD() or ebm.PCD(), not {sampler!r}")
    if not dbn.generators or start.is_untrained(dbn.top):
        raise ValueError("up_down fine-tunes a DBN of two or more hidden layers that ebm.fit has trained")
    settings = Settings(sampler, batch_size, defaults.default_optimizer(sampler))
    rows, labels = complete_rows(dbn.layers[0], data), features.checked_labels(dbn.top, labels, data)
    if not rows.is_repeatable:
        raise ValueError("An iterator can be read only once; pass a function that returns a new one")
    n_batches = math.ceil(rows.n_rows / settings.batch_size)
    epochs = defaults.default_epochs(n_batches) if epochs is None else whole_number("epochs", epochs)
    lifted = features.lifted(dbn.layers[:-1], data, n_threads=n_threads, device=device)
    of_top = Dataset(dbn.top, lifted if labels is None else features.with_labels(lifted, labels))
    if learning_rate is None:
        learning_rate = SHARE_OF_RATE * defaults.default_rate(dbn.top, of_top, settings, epochs * n_batches)
    rate, place = non_negative("learning_rate", learning_rate), open_device(device, n_threads)
    trainer, rng = Trainer(dbn.top, of_top, settings, seed, place), np.random.default_rng(stream(seed, DRAWS))
    dbn.generators = [rbm.copy() for rbm in dbn.generators]
    pairs = zip(dbn.layers, dbn.generators, strict=False)
    links = [_Link(up, down, rows, trainer.batch_size, place, rng) for up, down in pairs]
    history = History(seed)
    tables = [rows] if labels is None else [rows, Dataset(real_columns("label", 1), labels[:, None])]
    with progress_bar("Up-down", progress) as report:
        for epoch in range(1, epochs + 1):
            orders = (np.random.default_rng(stream(seed, SHUFFLE, epoch)) for _ in tables)
            batches = (
                table.runs(trainer.batch_size, order) for table, order in zip(tables, orders, strict=True)
            )
            error = 0.0
            for batch, *label in zip(*batches, strict=True):
                done = trainer.n_updates / (epochs * n_batches)
                rates = rate * shape(np.array([done]))
                error += _step(links, trainer, batch, label, rates) / rows.n_rows
                report(done, f"epoch {epoch:,} of {epochs:,}")
            trainer.settle()
            for link in links:
                link.write_back()
            history.epochs.append(Epoch(epoch, trainer.n_updates, watch.seconds, float(rates[0]), error))
    return history


def _step(links: list[_Link], trainer: Trainer, batch: Array, label: list[Array], rates: Array) -> float:
    """Returns the batch's squared error, summed over its rows."""
    wake = [shifted(batch, *links[0].frame)]
    for link in links:
        wake.append(link.draw_up(wake[-1]))
    trainer.learn(np.hstack([wake[-1], *label]), lambda _: rates)
    assert isinstance(trainer.steps, Phases)
    sleep = [trainer.steps.negative.states[: len(batch), : wake[-1].shape[1]]]
    for link in reversed(links):
        sleep.insert(0, link.draw_down(sleep[0]))
    misses = (links[0].down.outputs(wake[1]) - wake[0]) * links[0].frame[1]
    for level, link in enumerate(links):
        link.down.learn(wake[level + 1], wake[level], rates, link.rng)
        link.up.learn(sleep[level], sleep[level + 1], rates, link.rng)
    return float(np.square(misses).mean(axis=1).sum())


class _Link:
    """The two passes between a pair of layers. Gaussian units are measured in their conditional spread."""

    def __init__(
        self, up: RBM, down: RBM, data: Dataset, batch_size: int, device: Device, rng: np.random.Generator
    ) -> None:
        self.recogniser, self.generator, self.rng = up, down, rng
        self.children = down.groups["v"]
        self.frame: tuple[Any, Any] = PLAIN
        if self.children.variance is not None:
            self.frame = data.mean[self.children.columns], np.sqrt(self.children.variance.parameters)
        framed = (
            in_frames([unrolling.upward(up)], self.frame, PLAIN),
            in_frames([unrolling.downward(down)], PLAIN, self.frame),
        )
        self.up, self.down = (BackPropagation(layers, batch_size, device, Adam()) for layers in framed)

    def draw_up(self, children: Array) -> Array:
        return self._binary(self.up.outputs(children))

    def draw_down(self, parents: Array) -> Array:
        means = self.down.outputs(parents)
        return self._binary(means) if self.children.variance is None else self.rng.normal(means)

    def _binary(self, means: Array) -> Array:
        return self.rng.random(means.shape, np.float32) < means

    def write_back(self) -> None:
        [up], [down] = (
            out_of_frames(self.up.layers(), self.frame, PLAIN),
            out_of_frames(self.down.layers(), PLAIN, self.frame),
        )
        variance = self.frame[1] ** 2
        self.recogniser.weights, self.recogniser.hidden_bias = up.weights, up.bias
        self.generator.weights, self.generator.visible_bias = (
            (down.weights / variance).T,
            down.bias / variance,
        )

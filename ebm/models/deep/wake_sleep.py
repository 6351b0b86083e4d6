"""The up-down algorithm, a contrastive form of wake-sleep (Hinton, Osindero and Teh, 2006).

Each directed layer learns to predict its side of a sampled pass: the generative weights from a
pass up, and the recognition weights from a pass down. That is back-propagation through one layer.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ebm.kernels.backends import open_device
from ebm.kernels.device import Device
from ebm.learning.checkpoints import data_identity, identity_of
from ebm.learning.data import Dataset
from ebm.learning.loop import Rates, Trainer
from ebm.learning.objectives.contrastive import ContrastiveSteps
from ebm.learning.optimizers import Adam
from ebm.learning.settings import Settings
from ebm.learning.streams import DRAWS, SHUFFLE
from ebm.learning.trainer import ModelTrainer
from ebm.models.deep import features, unrolling
from ebm.models.machines import RBM
from ebm.networks.network import complete_rows, in_frames, out_of_frames, real_columns, shifted
from ebm.networks.passes import BackPropagation
from ebm.runtime.checks import Array
from ebm.runtime.seeds import stream

PLAIN = 0, 1
SHARE_OF_RATE = 0.3
"""The default rate, as a share of that at which the top RBM would learn from scratch."""


class UpDownTrainer(Trainer):
    """`layers` lead up to the top RBM, their last, and `generators` lead down from it."""

    def __init__(
        self,
        layers: list[RBM],
        generators: list[RBM],
        data: Any,
        labels: Any,
        settings: Settings,
        seed: int,
        *,
        n_threads: int | None,
        device: str,
    ) -> None:
        top, hardware = layers[-1], open_device(device, n_threads)
        self.data, labels = complete_rows(layers[0], data), features.checked_labels(top, labels, data)
        if not self.data.is_repeatable:
            raise ValueError("An iterator can be read only once; pass a function that returns a new one")
        self.tables = [self.data]
        lifted = features.lifted(layers[:-1], data, n_threads=n_threads, device=device)
        if labels is not None:
            self.tables.append(Dataset(real_columns("label", 1), labels[:, None]))
            lifted = features.with_labels(lifted, labels)
        self.top = ModelTrainer(top, Dataset(top, lifted), settings, seed, hardware)
        self.batch_size, self.n_updates = self.top.batch_size, 0
        pairs = zip(layers, generators, strict=False)
        self.links = [_Link(up, down, self.data, self.batch_size, hardware) for up, down in pairs]

    def default_epochs(self, n_batches: int) -> int:
        return self.top.default_epochs(n_batches)

    def default_rate(self, n_updates: int) -> float:
        return SHARE_OF_RATE * self.top.default_rate(n_updates)

    def epoch(self, number: int, rate_at: Rates) -> Iterator[None]:
        rng, order = (
            np.random.default_rng(stream(self.top.seed, DRAWS, number)),
            stream(self.top.seed, SHUFFLE, number),
        )
        batches = (table.runs(self.batch_size, np.random.default_rng(order)) for table in self.tables)
        self._error = 0.0
        for batch, *label in zip(*batches, strict=True):
            self._error += self._step(batch, label, rate_at(np.array([self.n_updates])), rng)
            self.n_updates += 1
            yield

    def _step(self, batch: Array, label: list[Array], rates: Array, rng: np.random.Generator) -> float:
        """Returns the batch's squared error, summed over its rows."""
        links, wake = self.links, [shifted(batch, *self.links[0].frame)]
        for link in links:
            wake.append(link.draw_up(wake[-1], rng))
        self.top.learn(np.hstack([wake[-1], *label]), lambda _: rates)
        assert isinstance(self.top.steps, ContrastiveSteps)
        sleep = [self.top.steps.negative.states[: len(batch), : wake[-1].shape[1]]]
        for link in reversed(links):
            sleep.insert(0, link.draw_down(sleep[0], rng))
        misses = (links[0].down.outputs(wake[1]) - wake[0]) * links[0].frame[1]
        for level, link in enumerate(links):
            link.down.learn(wake[level + 1], wake[level], rates, rng)
            link.up.learn(sleep[level], sleep[level + 1], rates, rng)
        return float(np.square(misses).mean(axis=1).sum())

    def synchronise(self, *, after_interrupt: bool = False) -> None:
        self.top.synchronise(after_interrupt=after_interrupt)
        for link in self.links:
            link.write_back()

    def measure(self) -> list[float]:
        return [self._error / self.data.n_rows]

    def identity(self) -> dict[str, str]:
        facts = {"verb": "up_down", **identity_of(self.data, **vars(self.top.settings))}
        return facts | (data_identity(self.tables[1], "label") if self.tables[1:] else {})

    def state(self) -> dict[str, Any]:
        return {
            "top": self.top.state(),
            "links": [[link.up.state(), link.down.state()] for link in self.links],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.top.restore(state["top"])
        self.n_updates = self.top.n_updates
        for link, (up, down) in zip(self.links, state["links"], strict=True):
            link.up.restore(up)
            link.down.restore(down)


class _Link:
    """The two passes between a pair of layers. Gaussian units are measured in their conditional spread."""

    def __init__(self, up: RBM, down: RBM, data: Dataset, batch_size: int, device: Device) -> None:
        self.recogniser, self.generator = up, down
        self.children = down.groups["v"]
        self.frame: tuple[Any, Any] = PLAIN
        if self.children.variance is not None:
            self.frame = data.mean[self.children.columns], np.sqrt(self.children.variance.parameters)
        framed = (
            in_frames([unrolling.upward(up)], self.frame, PLAIN),
            in_frames([unrolling.downward(down)], PLAIN, self.frame),
        )
        self.up, self.down = (BackPropagation(layers, batch_size, device, Adam()) for layers in framed)

    def draw_up(self, children: Array, rng: np.random.Generator) -> Array:
        means = self.up.outputs(children)
        return rng.random(means.shape, np.float32) < means

    def draw_down(self, parents: Array, rng: np.random.Generator) -> Array:
        means = self.down.outputs(parents)
        return (
            rng.random(means.shape, np.float32) < means
            if self.children.variance is None
            else rng.normal(means)
        )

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

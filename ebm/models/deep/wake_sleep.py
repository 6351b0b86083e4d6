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
from ebm.networks.examples import repeatable_rows
from ebm.networks.network import real_columns
from ebm.networks.passes import BackPropagation
from ebm.networks.scaling import Scaling, rescaled
from ebm.runtime.checks import Array
from ebm.runtime.seeds import stream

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
        top = layers[-1]
        hardware = open_device(device, n_threads)
        self.data = repeatable_rows(layers[0], data)
        labels = features.checked_labels(top, labels, data)
        self.tables = [self.data]
        codes = features.inputs_above(layers[:-1], data, n_threads=n_threads, device=device)
        if labels is not None:
            self.tables.append(Dataset(real_columns("label", 1), labels[:, None]))
            codes = features.with_labels(codes, labels)
        self.top = ModelTrainer(top, Dataset(top, codes), settings, seed, hardware)
        self.batch_size = self.top.batch_size
        self.n_updates = 0
        pairs = zip(layers, generators, strict=False)
        self.links = [_Link(up, down, self.data, self.batch_size, hardware) for up, down in pairs]

    def default_epochs(self, n_batches: int) -> int:
        return self.top.default_epochs(n_batches)

    def default_rate(self, n_updates: int) -> float:
        return SHARE_OF_RATE * self.top.default_rate(n_updates)

    def epoch(self, number: int, rate_at: Rates) -> Iterator[None]:
        rng = np.random.default_rng(stream(self.top.seed, DRAWS, number))
        order = stream(self.top.seed, SHUFFLE, number)
        batches = (table.runs(self.batch_size, np.random.default_rng(order)) for table in self.tables)
        self._error = 0.0
        for batch, *label in zip(*batches, strict=True):
            self._error += self._step(batch, label, rate_at(np.array([self.n_updates])), rng)
            self.n_updates += 1
            yield

    def _step(self, batch: Array, label: list[Array], rates: Array, rng: np.random.Generator) -> float:
        """Returns the batch's squared error, summed over its rows."""
        links = self.links
        wake = [links[0].scaling.apply(batch)]
        for link in links:
            wake.append(_draw(link.up, wake[-1], rng))
        self.top.learn(np.hstack([wake[-1], *label]), lambda _: rates)
        assert isinstance(self.top.steps, ContrastiveSteps)
        sleep = [self.top.steps.negative.states[: len(batch), : wake[-1].shape[1]]]
        for link in reversed(links):
            sleep.insert(0, _draw(link.down, sleep[0], rng))
        errors = (links[0].down.outputs(wake[1]) - wake[0]) * links[0].scaling.scale
        for level, link in enumerate(links):
            link.down.learn(wake[level + 1], wake[level], rates, rng)
            link.up.learn(sleep[level], sleep[level + 1], rates, rng)
        return float(np.square(errors).mean(axis=1).sum())

    def synchronise(self, *, after_interrupt: bool = False) -> None:
        self.top.synchronise(after_interrupt=after_interrupt)
        for link in self.links:
            link.write_back()

    def measure(self) -> list[float]:
        return [self._error / self.data.n_rows]

    def identity(self) -> dict[str, str]:
        facts = {"verb": "up_down", **identity_of(self.data, **self.top.settings.as_arguments())}
        return facts | (data_identity(self.tables[1], "label") if self.tables[1:] else {})

    def state(self) -> dict[str, Any]:
        links = [[link.up.state(), link.down.state()] for link in self.links]
        return {"top": self.top.state(), "links": links}

    def restore(self, state: dict[str, Any]) -> None:
        self.top.restore(state["top"])
        self.n_updates = self.top.n_updates
        for link, (up, down) in zip(self.links, state["links"], strict=True):
            link.up.restore(up)
            link.down.restore(down)


class _Link:
    """The two passes between a pair of layers. Gaussian units are scaled to a conditional variance of 1."""

    def __init__(self, up: RBM, down: RBM, data: Dataset, batch_size: int, device: Device) -> None:
        self.recogniser = up
        self.generator = down
        children = down.groups["v"]
        self.scaling = Scaling()
        if children.variance is not None:
            self.scaling = Scaling(data.mean[children.columns], np.sqrt(children.variance.parameters))
        upward = rescaled([unrolling.upward(up)], inputs=self.scaling)
        downward = rescaled([unrolling.downward(down)], outputs=self.scaling)
        self.up = BackPropagation(upward, batch_size, device, Adam())
        self.down = BackPropagation(downward, batch_size, device, Adam())

    def write_back(self) -> None:
        [up] = rescaled(self.up.layers(), inputs=self.scaling.inverse)
        [down] = rescaled(self.down.layers(), outputs=self.scaling.inverse)
        variance = self.scaling.scale**2
        self.recogniser.weights = up.weights
        self.recogniser.hidden_bias = up.bias
        self.generator.weights = (down.weights / variance).T
        self.generator.visible_bias = down.bias / variance


def _draw(layer: BackPropagation, inputs: Array, rng: np.random.Generator) -> Array:
    means = layer.outputs(inputs)
    if layer.activations == ["linear"]:
        return rng.normal(means)
    return rng.random(means.shape, np.float32) < means

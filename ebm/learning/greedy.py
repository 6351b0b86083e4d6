"""Train a stack one layer at a time, each with `fit`, on the features of the layer below."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ebm.graph.model import Model
from ebm.graph.stack import Stack
from ebm.learning.checkpoints import MEANS, ORDER, VALUES, Store, Trainable, read_run, require_same_run
from ebm.learning.defaults import FEATURE_DECAY
from ebm.learning.fit import fit
from ebm.learning.history import History
from ebm.runtime.seeds import resolve_seed, stream

OF_THE_WHOLE_RUN = {"model", "data", "seed", "checkpoint", "validation"}


def settings_by_layer(
    n_layers: int, shared: Mapping[str, Any], layers: Sequence[Mapping[str, Any]] | None
) -> list[dict[str, Any]]:
    """The options of `fit` for each layer. A misspelt one is refused before any layer is trained."""
    layers = [{}] * n_layers if layers is None else layers
    if not isinstance(layers, Sequence) or not all(isinstance(own, Mapping) for own in layers):
        raise TypeError(f"layers must be a list with a dict of options for each RBM, not {layers!r}")
    if len(layers) != n_layers:
        raise ValueError(f"layers has options for {len(layers)} RBMs, but the stack has {n_layers}")
    settings = [{**shared, **own} for own in layers]
    for upper in settings[1:]:
        if upper.get("weight_decay") is None:
            upper["weight_decay"] = FEATURE_DECAY
    known = inspect.signature(fit).parameters.keys() - OF_THE_WHOLE_RUN
    for own in settings:
        if unknown := sorted(own.keys() - known):
            raise TypeError(f"A layer has no option {unknown[0]!r}; it takes {', '.join(sorted(known))}")
    return settings


def fit_greedily(
    stack: Stack,
    layers: Sequence[Model],
    inputs: Callable[[int], tuple[Any, Any]],
    settings: list[dict[str, Any]],
    checkpoint: Store | None,
    seed: int | None,
    identity: dict[str, str],
) -> list[History]:
    """`inputs` gives the training and the validation data of a layer, once those below it are trained.

    `identity` is what a checkpoint must share of the stack's data.
    """
    saved = read_run(checkpoint, stack, seed)
    progress = _LayerCheckpoint(stack, checkpoint, identity, saved["seed"] if saved else resolve_seed(seed))
    if saved:
        require_same_run(saved, {"verb": "fit", **identity})
        progress.finished = [History.from_state(state) for state in saved["finished"]]
        progress.current = saved["current"]
    for number in range(len(progress.finished), len(layers)):
        data, validation = inputs(number)
        history = fit(
            layers[number],
            data,
            validation=validation,
            checkpoint=progress if checkpoint else None,
            seed=int(stream(progress.seed, number).generate_state(1)[0]),
            **settings[number],
        )
        history.seed = progress.seed
        progress.finished.append(history)
        progress.current = None
    return progress.finished


@dataclass
class _LayerCheckpoint:
    """The checkpoint that one layer's `fit` sees. It writes the whole stack."""

    stack: Stack
    store: Any
    identity: dict[str, str]
    seed: int
    finished: list[History] = field(default_factory=list)
    current: dict[str, Any] | None = None

    def read(self, model: Trainable) -> dict[str, Any] | None:
        return self.current

    def is_due(self, epoch: int) -> bool:
        return self.store.is_due(epoch)

    def write(self, model: Trainable, run: dict[str, Any]) -> None:
        finished = [history.state() for history in self.finished]
        # Features differ in their last digits between devices, so the stack's data stands for them.
        known = (VALUES, ORDER, MEANS) if self.identity else ()
        run = run | {"identity": {name: fact for name, fact in run["identity"].items() if name not in known}}
        self.store.write(
            self.stack, {"identity": self.identity, "seed": self.seed, "finished": finished, "current": run}
        )

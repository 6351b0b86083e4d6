"""The verb `fit`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ebm.graph.checks import Array, non_negative, whole_number
from ebm.graph.model import Model
from ebm.graph.states import is_frame
from ebm.inference.sampling import require_model
from ebm.kernels.device import open_device
from ebm.kernels.jit import Stopwatch
from ebm.kernels.pacing import progress_bar
from ebm.kernels.seeds import resolve_seed, stream
from ebm.learning import start
from ebm.learning.data import Dataset
from ebm.learning.defaults import default_epochs, default_optimizer, default_rate, default_sampler
from ebm.learning.history import Epoch, History, Reconstruction
from ebm.learning.optimizers import Optimizer, Schedule, as_schedule
from ebm.learning.phases import JITTER, SHUFFLE
from ebm.learning.settings import DEFAULT_BATCH, Settings
from ebm.learning.trainer import DivergenceError as DivergenceError
from ebm.learning.trainer import Trainer
from ebm.samplers.contrastive import PCD

N_VALIDATIONS = 25


class Store(Protocol):
    """Where a run is kept between processes: an `ebm.Checkpoint`."""

    def read(self, model: Model) -> dict[str, Any] | None:
        """Give `model` the saved parameters and return the rest of the run; None if there is none yet."""

    def is_due(self, epoch: int) -> bool: ...

    def write(self, model: Model, run: dict[str, Any]) -> None: ...


def fit(
    model: Model,
    data: Any,
    *,
    sampler: Any = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    optimizer: Optimizer | None = None,
    learning_rate: float | None = None,
    schedule: Schedule = "linear",
    weight_decay: float | None = None,
    sparsity: float | None = None,
    sparsity_cost: float = 1.0,
    centre: bool = True,
    initialise: bool = True,
    shuffle: bool = True,
    validation: Any = None,
    validate_every: int | None = None,
    patience: int | None = None,
    callback: Callable[[Epoch], Any] | None = None,
    checkpoint: Store | None = None,
    seed: int | None = None,
    n_threads: int | None = None,
    device: str = "cpu",
    progress: bool | None = None,
) -> History:
    """Raise the likelihood of `data` by changing every parameter of `model` that is not frozen.

    `data` has a column per visible unit: an array, a sparse matrix, a DataFrame, or a stream of
    such batches. NaN is a missing value, and a binary unit may be given a probability.

    `sampler` is `CD`, `PCD`, `Exact` or `PseudoLikelihood`; any other sampler runs inside `PCD`.
    `schedule` scales `learning_rate` over the run. `weight_decay` is an L2 penalty on weights, and
    `sparsity` a target for the mean activity of binary hidden units. With `initialise`, a model
    whose weights are all zero first gets biases from the data and small random hidden weights.

    `validation` data is scored `validate_every` epochs. With `patience`, the run stops after that
    many scores without a new best, and the model ends with its best parameters. `callback(epoch)`
    may return True to stop. A `checkpoint` is written as the run goes, and resumed if it exists.

    >>> import ebm
    >>> rbm = ebm.RBM(4, 2)
    >>> history = fit(rbm, [[1, 1, 0, 0], [0, 0, 1, 1]], seed=0)
    >>> bool(ebm.log_likelihood(rbm, [[1, 1, 0, 0], [0, 0, 1, 1]]).value > -1)
    True
    """
    watch = Stopwatch()
    require_model(model)
    sampler = default_sampler(model) if sampler is None else sampler
    method = PCD(sampler=sampler) if hasattr(sampler, "advance") else sampler
    batch_size = DEFAULT_BATCH if batch_size is None else batch_size
    optimizer = default_optimizer(method) if optimizer is None else optimizer
    settings = Settings(method, batch_size, optimizer, weight_decay, sparsity, sparsity_cost, centre)
    shape, place = as_schedule(schedule), open_device(device, n_threads)
    if not (callback is None or callable(callback)):
        raise TypeError(f"callback must be a function, not {callback!r}")
    if not (checkpoint is None or hasattr(checkpoint, "is_due")):
        raise TypeError(f"checkpoint must be an ebm.Checkpoint(path), not {checkpoint!r}")
    if validation is None and (patience, validate_every) != (None, None):
        raise ValueError("patience and validate_every need validation data")
    rows = Dataset(model, data)
    n_batches = math.ceil(rows.n_rows / settings.batch_size)
    if not rows.is_repeatable:
        if epochs not in (None, 1):
            raise ValueError("An iterator gives one epoch; for more, pass a function that returns a new one")
        epochs = 1
    epochs = default_epochs(n_batches) if epochs is None else whole_number("epochs", epochs)
    every = (
        -(-epochs // N_VALIDATIONS)
        if validate_every is None
        else whole_number("validate_every", validate_every)
    )
    rate = (
        default_rate(model, settings)
        if learning_rate is None
        else non_negative("learning_rate", learning_rate)
    )

    def rate_at(updates: Array) -> Array:
        # Nothing says how long an iterator is, so its schedule stays at the start.
        return rate * shape(updates * rows.is_repeatable / (epochs * n_batches))

    identity = f"{settings}, {rows.n_rows} rows, shuffle={shuffle}"
    before = [term.parameters.copy() for term in model.terms]
    try:
        saved = checkpoint.read(model) if checkpoint else None
        if saved and (saved["identity"] != _without_addresses(identity) or seed not in (None, saved["seed"])):
            raise ValueError(
                f"The checkpoint is of another run ({saved['identity']}, seed {saved['seed']}). "
                "Use those settings, or another file."
            )
        history = History(saved["seed"] if saved else resolve_seed(seed))
        judge = None
        if validation is not None:
            from ebm.learning.validation import Validation

            judge = Validation(
                model, validation, patience, seed=history.seed, n_threads=n_threads, device=device
            )
        if initialise and not saved and start.is_untrained(model):
            start.initialise(model, rows, np.random.default_rng(stream(history.seed, JITTER)))
        trainer = Trainer(model, rows, settings, history.seed, place)
    except BaseException:
        for term, parameters in zip(model.terms, before, strict=True):
            term.parameters = parameters
        raise
    del before
    reconstruction, earlier_seconds = Reconstruction(trainer.plan, rows.preview, history.seed), 0.0
    if is_frame(data) and model.data_columns is None and not any(g.own_labels for g in model.groups.values()):
        model.data_columns = tuple(data.columns) if data.shape[1] == rows.preview.shape[1] else None
    if saved:
        trainer.restore(saved["trainer"])
        history.epochs = [Epoch(int(row[0]), int(row[1]), *row[2:]) for row in saved["history"].tolist()]
        earlier_seconds = history[-1].seconds
        if judge and saved["validation"]:
            judge.restore(saved["validation"])

    def run_epoch(epoch: int, report: Callable[..., None]) -> Epoch:
        rng = np.random.default_rng(stream(history.seed, SHUFFLE, epoch)) if shuffle else None
        for run in rows.runs(trainer.run_length, rng):
            trainer.learn(run, rate_at)
            report(trainer.n_updates / (epochs * n_batches), f"epoch {epoch:,} of {epochs:,}")
        score = math.nan
        if judge and (epoch % every == 0 or epoch == epochs):
            trainer.settle()
            score, history.best_epoch = judge.score(epoch), judge.best_epoch
        last_rate = float(rate_at(np.array([trainer.n_updates - 1]))[0])
        with np.errstate(all="ignore"):  # the trainer reports a divergence, with its cause
            error = reconstruction.error()
        return Epoch(epoch, trainer.n_updates, earlier_seconds + watch.seconds, last_rate, error, score)

    def keep() -> dict[str, Any]:
        return {
            "identity": _without_addresses(identity),
            "seed": history.seed,
            "trainer": trainer.state(),
            "history": np.array(history.epochs),
            "validation": judge.state() if judge else None,
        }

    with progress_bar("Training", progress) as report:
        try:
            for epoch in range(len(history) + 1, epochs + 1):
                if judge and judge.is_exhausted:
                    history.stop_reason = "patience"
                    break
                history.epochs.append(run_epoch(epoch, report))
                if callback:
                    trainer.settle()
                    history.stop_reason = "callback" if callback(history[-1]) else "finished"
                is_last = (
                    epoch == epochs or history.stop_reason == "callback" or (judge and judge.is_exhausted)
                )
                if checkpoint and (is_last or checkpoint.is_due(epoch)):
                    checkpoint.write(model, keep())
                if is_last and history.stop_reason == "callback":
                    break
        except KeyboardInterrupt:
            trainer.settle(after_interrupt=True)
            raise
    trainer.settle()
    if judge:
        history.best_epoch = judge.best_epoch
        judge.go_back_to_best()
    return history


def _without_addresses(text: str) -> str:
    """A plain object's repr holds its address, which differs from one process to the next."""
    import re

    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)

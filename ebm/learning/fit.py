"""The verb `fit`."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ebm.graph.checks import non_negative, whole_number
from ebm.graph.factors import Factor
from ebm.graph.model import Model
from ebm.graph.stack import accepts_stack
from ebm.inference.estimate import ConvergenceWarning
from ebm.inference.sampling import require_model
from ebm.kernels.device import open_device
from ebm.kernels.jit import Stopwatch
from ebm.kernels.pacing import progress_bar
from ebm.kernels.seeds import resolve_seed, stream
from ebm.learning import cluster_start, defaults, start
from ebm.learning.calibration import calibrate
from ebm.learning.clusters import Clusters, find_clusters
from ebm.learning.data import Dataset
from ebm.learning.history import Epoch, History
from ebm.learning.optimizers import Optimizer, Schedule, as_schedule
from ebm.learning.phases import JITTER, Phases
from ebm.learning.run import Run, Store, identity, require_same_run, require_store, was_jumping
from ebm.learning.settings import DEFAULT_BATCH, SPARSITY_COST, Settings
from ebm.learning.shortfalls import shortfall
from ebm.learning.trainer import DivergenceError as DivergenceError
from ebm.learning.trainer import Trainer
from ebm.learning.validation import Validation
from ebm.samplers.conditional import Conditional, Discriminative
from ebm.samplers.contrastive import PCD
from ebm.samplers.deterministic import Exact
from ebm.samplers.jumps import is_keeping_up

N_VALIDATIONS = 25


@accepts_stack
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
    sparsity_cost: float = SPARSITY_COST,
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
    `Conditional` and `Discriminative` learn some visible units given the others.
    `schedule` scales `learning_rate` over the run. `weight_decay` is an L2 penalty on weights, and
    `sparsity` a target for the mean activity of binary hidden units. With `initialise`, a model
    whose weights are all zero first gets biases from the data and small random hidden weights.

    `validation` data is scored `validate_every` epochs. With `patience`, the run stops after that
    many scores without a new best, and the model ends with its best parameters. `callback(epoch)`
    may return True to stop. A `checkpoint` is written as the run goes, and resumed if it exists.

    A `DBN` is trained layer by layer: see `DBN.fit`.

    >>> import ebm
    >>> rbm = ebm.RBM(4, 2)
    >>> history = fit(rbm, [[1, 1, 0, 0], [0, 0, 1, 1]], seed=0)
    >>> bool(ebm.log_likelihood(rbm, [[1, 1, 0, 0], [0, 0, 1, 1]]).value > -1)
    True
    """
    watch = Stopwatch()
    require_model(model)
    sampler = PCD(sampler=sampler) if hasattr(sampler, "advance") else sampler
    batch_size = DEFAULT_BATCH if batch_size is None else batch_size

    def settings_for(method: Any) -> Settings:
        own = defaults.default_optimizer(method) if optimizer is None else optimizer
        return Settings(method, batch_size, own, weight_decay, sparsity, sparsity_cost, centre)

    settings = settings_for(defaults.default_sampler(model) if sampler is None else sampler)
    shape, place = as_schedule(schedule), open_device(device, n_threads)
    if not (callback is None or callable(callback)):
        raise TypeError(f"callback must be a function, not {callback!r}")
    require_store(checkpoint)
    if validation is None and (patience, validate_every) != (None, None):
        raise ValueError("patience and validate_every need validation data")
    if validation is not None and isinstance(sampler, Conditional | Discriminative):
        raise ValueError(
            f"validation scores the joint likelihood, which {type(sampler).__name__} does not raise; "
            "score held-out rows in a callback instead"
        )

    with _unchanged_on_error(model):
        rows = Dataset(model, data)
        n_batches = math.ceil(rows.n_rows / settings.batch_size)
        if not rows.is_repeatable and epochs not in (None, 1):
            raise ValueError("An iterator gives one epoch; for more, pass a function that returns a new one")
        if epochs is None:
            epochs = defaults.default_epochs(n_batches) if rows.is_repeatable else 1
        epochs = whole_number("epochs", epochs)
        saved = checkpoint.read(model) if checkpoint else None
        clusters = _clusters_for(sampler, model, rows)
        if sampler is None and (was_jumping(saved) if saved else clusters):
            settings = settings_for(defaults.JUMPING)
        if saved:
            require_same_run(saved, identity(settings, rows, shuffle), seed)
        if learning_rate is None:
            learning_rate = (
                saved["rate"] if saved else defaults.default_rate(model, rows, settings, epochs * n_batches)
            )
        rate, seed = (
            non_negative("learning_rate", learning_rate),
            saved["seed"] if saved else resolve_seed(seed),
        )
        judge = None
        if validation is not None:
            every = -(-epochs // N_VALIDATIONS) if validate_every is None else validate_every
            judge = Validation(
                model, validation, every, patience, seed=seed, n_threads=n_threads, device=device
            )
        if initialise and not saved and start.is_untrained(model):
            _initialise(model, rows, settings, clusters, np.random.default_rng(stream(seed, JITTER)))
        trainer = Trainer(model, rows, settings, seed, place)
        run = Run(trainer, rows, History(seed), epochs, rate, shape, shuffle, judge, watch)
        if saved:
            run.restore(saved)

    with progress_bar("Training", progress) as report:
        try:
            run.complete(callback, checkpoint, report)
        except DivergenceError:
            raise
        except BaseException:
            # Neither Ctrl-C nor a faulty batch late in a stream costs what has been learned.
            trainer.settle(after_interrupt=True)
            raise
    _conclude(run, clusters, seed=seed, n_threads=n_threads, device=device)
    return run.history


def _clusters_for(sampler: object, model: Model, data: Dataset) -> Clusters | None:
    """A conditional likelihood has use for clusters only if its chains can jump between them."""
    if isinstance(sampler, Conditional) and defaults.uses_jumps(sampler):
        return find_clusters(model, data, sampler.free_units(model))
    return None if isinstance(sampler, Conditional | Discriminative) else find_clusters(model, data)


def _conclude(run: Run, clusters: Clusters | None, **options: Any) -> None:
    """Weigh the modes afresh if the chains did not, and warn of a model that is plainly poor."""
    trainer, history = run.trainer, run.history
    if history.stop_reason == "callback" or not run.rate:
        return
    if (
        clusters
        and isinstance(trainer.steps, Phases)
        and trainer.steps.jumps
        and not trainer.model.parts(Factor)
    ):
        # The last steps, at a rate near zero, are what settles the weights.
        is_cut_short = history.stop_reason == "patience" or history.best_epoch not in (None, len(history))
        if is_cut_short or not is_keeping_up(trainer.steps.negative):
            calibrate(trainer.model, clusters, 2 * trainer.n_updates, **options)
    if isinstance(trainer.settings.sampler, Conditional | Discriminative):
        return
    if fault := shortfall(trainer.model, run.data, clusters, trainer.n_updates, **options):
        advice = "More hidden units or epochs may help, or the default sampler and learning_rate."
        warnings.warn(f"{fault}. {advice}", ConvergenceWarning, stacklevel=4)


def _initialise(
    model: Model, data: Dataset, settings: Settings, clusters: Clusters | None, rng: np.random.Generator
) -> None:
    """Only a method that can weigh the modes starts with them: other chains would never leave one."""
    units = cluster_start.code_units(model, clusters.layer) if clusters else np.zeros(0)
    can_weigh = defaults.uses_jumps(settings.sampler) or isinstance(settings.sampler, Exact)
    starts_with_modes = can_weigh and units.size > 0
    start.initialise(model, data, settings.sparsity, rng, may_bend=not starts_with_modes)
    if clusters and starts_with_modes:
        cluster_start.give_modes(model, clusters, units, start.frame_of(model, data), rng)


@contextlib.contextmanager
def _unchanged_on_error(model: Model) -> Iterator[None]:
    parameters, columns = [term.parameters.copy() for term in model.terms], model.data_columns
    try:
        yield
    except BaseException:
        model.data_columns = columns
        for term, before in zip(model.terms, parameters, strict=True):
            term.parameters = before
        raise

"""The verb `fit`."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from ebm.graph.factors import Factor
from ebm.graph.model import Model
from ebm.graph.stack import accepts_stack
from ebm.inference.arguments import require_model
from ebm.inference.estimate import ConvergenceWarning
from ebm.kernels.backends import open_device
from ebm.learning import defaults, start
from ebm.learning.checkpoints import Store
from ebm.learning.clusters.calibration import calibrate
from ebm.learning.clusters.finding import Clusters, find_clusters
from ebm.learning.clusters.start import code_units, give_modes
from ebm.learning.data import Dataset
from ebm.learning.history import Epoch, History
from ebm.learning.loop import TrainingLoop, unchanged_on_error
from ebm.learning.objectives.contrastive import PCD
from ebm.learning.objectives.protocol import Objective
from ebm.learning.optimizers import Optimizer, Schedule
from ebm.learning.settings import DEFAULT_BATCH, SPARSITY_COST, Settings
from ebm.learning.shortfall import shortfall
from ebm.learning.streams import INITIAL_WEIGHTS
from ebm.learning.trainer import ModelTrainer
from ebm.learning.validation import likelihood_validator
from ebm.runtime.seeds import stream
from ebm.samplers.jumps import ModeJumps
from ebm.samplers.protocol import Sampler


@accepts_stack
def fit(
    model: Model,
    data: Any,
    *,
    sampler: Objective | Sampler | None = None,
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
    require_model(model)
    if hasattr(sampler, "advance"):
        sampler = PCD(sampler=cast(Sampler, sampler))
    batch_size = DEFAULT_BATCH if batch_size is None else batch_size

    def settings_for(objective: Any) -> Settings:
        own = defaults.default_optimizer(objective) if optimizer is None else optimizer
        return Settings(objective, batch_size, own, weight_decay, sparsity, sparsity_cost, centre, shuffle)

    settings = settings_for(defaults.default_sampler(model) if sampler is None else sampler)
    if validation is not None and not settings.objective.is_joint:
        raise ValueError(
            f"validation scores the joint likelihood, which {type(sampler).__name__} does not raise; "
            "score held-out rows in a callback instead"
        )
    hardware = open_device(device, n_threads)

    with unchanged_on_error(model, "data_columns"):
        loop = TrainingLoop(
            model,
            epochs=epochs,
            learning_rate=learning_rate,
            schedule=schedule,
            has_validation=validation is not None,
            validate_every=validate_every,
            patience=patience,
            callback=callback,
            checkpoint=checkpoint,
            seed=seed,
        )
        options: dict[str, Any] = {"seed": loop.seed, "n_threads": n_threads, "device": device}
        rows = Dataset(model, data)
        validator = None
        if validation is not None:
            validator = likelihood_validator(model, validation, (model, model), **options)
        clusters = _clusters_for(settings.objective, model, rows)
        if sampler is None and (_was_jumping(loop.saved) if loop.saved else clusters):
            settings = settings_for(defaults.CLUSTER_SAMPLER)
        if initialise and not loop.saved:
            _initialise(
                model, rows, settings, clusters, np.random.default_rng(stream(loop.seed, INITIAL_WEIGHTS))
            )
        trainer = ModelTrainer(model, rows, settings, loop.seed, hardware)
        loop.start(trainer, validator)

    history = loop.run(progress)
    if settings.objective.is_joint and history.stop_reason != "callback" and loop.rate:
        _conclude(trainer, history, clusters, options)
    return history


def _clusters_for(objective: Objective, model: Model, data: Dataset) -> Clusters | None:
    """A conditional likelihood has use for clusters only if its chains can jump between them."""
    if objective.is_joint or objective.uses_jumps:
        return find_clusters(model, data, objective.free_units(model))
    return None


def _was_jumping(saved: dict[str, Any]) -> bool:
    """A checkpoint goes on with the default sampler that it began with."""
    return saved["identity"].get("sampler.sampler") == ModeJumps.__name__


def _initialise(
    model: Model, data: Dataset, settings: Settings, clusters: Clusters | None, rng: np.random.Generator
) -> None:
    """Only an objective that can weigh the modes starts with them: other chains would never leave one."""
    units = np.zeros(0, dtype=np.intp)
    if clusters and settings.objective.weighs_modes:
        units = code_units(model, clusters.layer, start.frame_of(model, data))
    if start.is_untrained(model):
        start.initialise(model, data, settings.sparsity, rng, all_small=units.size > 0)
    if clusters and units.size:
        give_modes(model, clusters, units, start.frame_of(model, data), rng)


def _conclude(
    trainer: ModelTrainer, history: History, clusters: Clusters | None, options: dict[str, Any]
) -> None:
    """Weigh the modes afresh if the chains did not, and warn of a model that is plainly poor."""
    model = trainer.model
    if clusters and trainer.settings.objective.uses_jumps and not model.parts(Factor):
        # The last steps, at a rate near zero, are what settles the weights.
        is_cut_short = history.stop_reason == "patience" or history.best_epoch not in (None, len(history))
        # A long stream may be sorted, and its last rows then have the last word.
        is_unshuffled = trainer.data.is_repeatable and not (
            trainer.data.is_table and trainer.settings.shuffle
        )
        if is_cut_short or is_unshuffled or not trainer.steps.tracks_modes():
            calibrate(model, clusters, 2 * trainer.n_updates, **options)
    if fault := shortfall(model, trainer.data, clusters, trainer.n_updates, **options):
        advice = (
            "More hidden units or epochs may help, or the default sampler and learning_rate on a fresh model."
        )
        warnings.warn(f"{fault}. {advice}", ConvergenceWarning, stacklevel=4)

"""A `BernoulliRBM` that replaces the one in ``sklearn.neural_network``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn import neural_network
from sklearn.utils.validation import check_is_fitted, check_random_state

from ebm.kernels.backends import open_device
from ebm.kernels.projection import Projection, map_rows
from ebm.learning.checkpoints import Store
from ebm.learning.data import Dataset
from ebm.learning.history import Epoch
from ebm.learning.loop import TrainingLoop
from ebm.learning.objectives.contrastive import PCD, ContrastiveSteps
from ebm.learning.optimizers import SGD
from ebm.learning.settings import Settings
from ebm.learning.trainer import ModelTrainer
from ebm.learning.validation import likelihood_validator
from ebm.models.machines import RBM
from ebm.runtime.checks import Array
from ebm.sklearn.tables import validated

INITIAL_SPREAD = 0.01
MOST_FLIPS = 32
"""`score_samples` flips every feature of data that is no wider than this."""


class BernoulliRBM(neural_network.BernoulliRBM):
    """scikit-learn's estimator, with its parameters and its learning rule, on ebm's kernels.

    The rule is PCD-1 with `batch_size` chains, by plain gradient steps of `learning_rate` on
    batches in the order given. `n_threads` and `device` are as everywhere in ebm.

    >>> rbm = BernoulliRBM(n_components=2, random_state=0).fit([[0, 0, 0], [0, 1, 1], [1, 0, 1]])
    >>> rbm.transform([[1, 1, 0]]).shape, rbm.to_rbm()
    ((1, 2), <RBM 'v': 3 visible Binary(), 'h': 2 hidden Binary(); 6 weights>)
    """

    def __init__(
        self,
        n_components: int = 256,
        *,
        learning_rate: float = 0.1,
        batch_size: int = 10,
        n_iter: int = 10,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        n_threads: int | None = None,
        device: str = "cpu",
    ) -> None:
        super().__init__(
            n_components,
            learning_rate=learning_rate,
            batch_size=batch_size,
            n_iter=n_iter,
            verbose=verbose,
            random_state=random_state,
        )
        self.n_threads = n_threads
        self.device = device

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        validation: Any = None,
        patience: int | None = None,
        callback: Callable[[Epoch], object] | None = None,
        checkpoint: Store | None = None,
    ) -> Self:
        """Start afresh, and make `n_iter` passes over `X`, (n_samples, n_features).

        The keywords, which scikit-learn's estimator lacks, are those of `ebm.fit`.
        """
        self._validate_params()
        X = self._checked(X, reset=True)
        rng = check_random_state(self.random_state)
        for stale in ("_trainer", "random_state_"):
            self.__dict__.pop(stale, None)
        self._start(X.shape[1], _float_type(X), rng)
        if not self.n_iter:
            return self

        def after_epoch(epoch: Epoch) -> object:
            trainer.write_to(self)
            if self.verbose:
                began = loop.history[-2].seconds if epoch.epoch > 1 else 0.0
                print(
                    f"[{type(self).__name__}] Iteration {epoch.epoch}, "
                    f"pseudo-likelihood = {self.score_samples(X).mean():.2f}, "
                    f"time = {epoch.seconds - began:.2f}s"
                )
            return callback and callback(epoch)

        rbm = self.to_rbm()
        loop = TrainingLoop(
            rbm,
            epochs=self.n_iter,
            learning_rate=self.learning_rate,
            schedule="constant",
            has_validation=validation is not None,
            validate_every=None,
            patience=patience,
            callback=after_epoch if self.verbose or callback else None,
            checkpoint=checkpoint,
            seed=None,
        )
        trainer = _EstimatorTrainer(self, rbm, X, min(self.batch_size, X.shape[0]), rng)
        validator = None
        if validation is not None:
            held_out = self._checked(validation, reset=False)
            validator = likelihood_validator(
                rbm, held_out, (rbm, rbm), seed=0, n_threads=self.n_threads, device=self.device
            )
        loop.start(trainer, validator)
        try:
            loop.run(progress=False)
        finally:
            trainer.write_to(self)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Take one step, with all of `X` as the batch."""
        self._validate_params()
        is_first = not hasattr(self, "components_")
        X = self._checked(X, reset=is_first)
        if not hasattr(self, "random_state_"):
            self.random_state_ = check_random_state(self.random_state)
        if is_first:
            self._start(X.shape[1], np.float64, self.random_state_)
        trainer = self.__dict__.pop("_trainer", None)
        if trainer is None or not trainer.is_current(self, X.shape[0]):
            trainer = _EstimatorTrainer(self, self.to_rbm(), X[:1], X.shape[0], self.random_state_)
        else:
            trainer.reseed(self.random_state_)
        trainer.learn(X.toarray() if sp.issparse(X) else X, lambda n: np.full(len(n), self.learning_rate))
        trainer.synchronise()
        trainer.write_to(self)
        self._trainer = trainer
        return self

    def transform(self, X: Any) -> Array:
        """``P(h = 1 | v)`` for each row of `X`: (n_samples, n_components)."""
        check_is_fitted(self)
        X = self._checked(X, reset=False)
        device = open_device(self.device, self.n_threads)
        dtype = np.result_type(_float_type(X), self.components_)
        upward = Projection(device, self.components_.T, self.intercept_hidden_, dtype)
        out = np.empty((X.shape[0], upward.n_outputs), dtype)
        return map_rows(upward.means, X, out, device, sum(self.components_.shape))

    def score_samples(self, X: Any) -> Array:
        """The pseudo-log-likelihood of each row: exact up to 32 features, and beyond from one of them.

        That feature is picked by a hash of the row, so a row's score depends on nothing else.
        """
        check_is_fitted(self)
        X = self._checked(X, reset=False)
        device = open_device(self.device, self.n_threads)
        upward = Projection(device, self.components_.T, self.intercept_hidden_, np.float64)
        n_features = X.shape[1]
        salt = np.random.default_rng(0).integers(1 << 31, size=n_features + 1)

        def score(rows: Array) -> Array:
            v = rows.astype(np.float64)
            each = np.arange(len(rows))
            hashed = ((v > 0.5) @ salt[1:] + salt[0]) % n_features
            flips: Sequence[int | Array] = range(n_features) if n_features <= MOST_FLIPS else [hashed]
            unflipped = upward.log_normalisers(v)
            total = np.zeros(len(v))
            for feature in flips:
                change = 1 - 2 * v[each, feature]
                other = v.copy()
                other[each, feature] += change
                gain = change * self.intercept_visible_[feature] + upward.log_normalisers(other) - unflipped
                total -= np.logaddexp(0, gain)
            return total * (n_features / len(flips))

        out = np.empty(X.shape[0], np.result_type(_float_type(X), self.components_))
        return map_rows(score, X, out, device, sum(self.components_.shape))

    def to_rbm(self) -> RBM:
        """A copy of the fitted model as an `ebm.RBM`, to sample from, score or save."""
        check_is_fitted(self)
        return RBM.from_arrays(self.components_.T, self.intercept_visible_, self.intercept_hidden_)

    def _checked(self, X: Any, *, reset: bool) -> Any:
        """Booleans and integers stay as they are, since floats would take many times the memory."""
        is_compact = getattr(getattr(X, "dtype", None), "kind", "f") in "biu"
        dtype = None if is_compact else (np.float64, np.float32)
        return validated(self, X, accept_sparse="csr", dtype=dtype, reset=reset)

    def _start(self, n_features: int, dtype: type[np.floating], rng: np.random.RandomState) -> None:
        weights = rng.normal(0, INITIAL_SPREAD, (self.n_components, n_features))
        self.components_: Array = weights.astype(dtype, order="F")
        self.intercept_hidden_: Array = np.zeros(self.n_components, dtype)
        self.intercept_visible_: Array = np.zeros(n_features, dtype)
        self.h_samples_: Array = np.zeros((self.batch_size, self.n_components), dtype)
        self._n_features_out = self.n_components

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_trainer"}


def _float_type(X: Any) -> type[np.floating]:
    return np.float32 if X.dtype == np.float32 else np.float64


class _UncheckedDataset(Dataset):
    """scikit-learn takes values outside [0, 1] too, and has checked them already."""

    def _checked(self, rows: Any) -> Array:
        return rows.toarray() if sp.issparse(rows) else rows


class _EstimatorTrainer(ModelTrainer):
    """Resumes from an estimator's attributes, which hold the whole state of training."""

    def __init__(
        self, estimator: BernoulliRBM, rbm: RBM, X: Any, batch_size: int, rng: np.random.RandomState
    ) -> None:
        self.rbm = rbm
        self.options = self._options(estimator, batch_size)
        n_visible, n_hidden = rbm.weights.shape
        self.hidden = getattr(estimator, "h_samples_", np.zeros((estimator.batch_size, n_hidden))).copy()
        objective = PCD(n_chains=len(self.hidden))
        settings = Settings(objective, batch_size, SGD(), weight_decay=0, centre=False, shuffle=False)
        # A stream that is read once may hold more rows than it has shown, as `partial_fit` needs.
        data = _UncheckedDataset(rbm, X if X.shape[0] >= batch_size else iter([X]))
        super().__init__(rbm, data, settings, 0, open_device(estimator.device, estimator.n_threads))
        assert isinstance(self.steps, ContrastiveSteps)
        self.steps.is_started = True
        self.chains = self.steps.negative
        self.chains.states = np.hstack([np.zeros((len(self.hidden), n_visible)), self.hidden])
        self.reseed(rng)

    def reseed(self, rng: np.random.RandomState) -> None:
        """Noise is a function of the sweep's number, so `rng` says where counting resumes."""
        self.chains.sweeps_done = int(rng.randint(1 << 62, dtype=np.int64))

    def _fault(self) -> str | None:
        """scikit-learn takes any rate, so large steps are no fault."""
        arrays = map(self.device.download, (self.plan.wiring.weight, self.plan.wiring.bias))
        is_finite = all(np.isfinite(array).all() for array in arrays)
        return None if is_finite else "a parameter is no longer finite"

    @staticmethod
    def _options(estimator: BernoulliRBM, batch_size: int) -> tuple[int, str, int | None]:
        return batch_size, estimator.device, estimator.n_threads

    def _attributes(self) -> dict[str, Array]:
        return {
            "components_": self.rbm.weights.T,
            "intercept_visible_": self.rbm.visible_bias,
            "intercept_hidden_": self.rbm.hidden_bias,
            "h_samples_": self.hidden,
        }

    def is_current(self, estimator: BernoulliRBM, batch_size: int) -> bool:
        """Whether nothing has changed since `write_to`."""
        return self.options == self._options(estimator, batch_size) and all(
            np.array_equal(getattr(estimator, name), own) for name, own in self._attributes().items()
        )

    def write_to(self, estimator: BernoulliRBM) -> None:
        self.hidden = self.chains.states[:, len(self.rbm.weights) :]
        for name, values in self._attributes().items():
            setattr(estimator, name, values.astype(estimator.components_.dtype))

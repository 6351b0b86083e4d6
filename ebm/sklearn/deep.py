"""Deep belief networks as a transformer, a classifier and a regressor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_random_state

from ebm.graph.units import Binary, Gaussian
from ebm.learning.data import are_probabilities
from ebm.learning.defaults import FEATURE_DECAY
from ebm.learning.objectives.contrastive import CD
from ebm.models.deep import DBN
from ebm.networks import Network, fine_tune
from ebm.runtime.checks import Array, whole_number
from ebm.sklearn.tables import validated

TABLE: dict[str, Any] = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}


@dataclass(eq=False, repr=False)
class _Pretrained(BaseEstimator):
    hidden_layer_sizes: Sequence[int] | int = (256, 256)
    _: KW_ONLY
    visible_units: str = "auto"
    pretrain_epochs: int | None = None
    pretrain_learning_rate: float | None = None
    batch_size: int = 128
    random_state: int | np.random.RandomState | None = None
    n_threads: int | None = None
    device: str = "cpu"

    @property
    def _hardware(self) -> dict[str, Any]:
        return {"n_threads": self.n_threads, "device": self.device}

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(1 << 31))

    def _pretrained(self, X: Any, seed: int) -> DBN:
        if self.visible_units not in ("auto", "binary", "gaussian"):
            raise ValueError(f"visible_units must be auto, binary or gaussian, not {self.visible_units!r}")
        is_binary = are_probabilities(X) if self.visible_units == "auto" else self.visible_units == "binary"
        sizes = [X.shape[1], *np.atleast_1d(self.hidden_layer_sizes).tolist()]
        dbn = DBN(sizes, Binary() if is_binary else Gaussian())
        if self.pretrain_epochs is None or whole_number("pretrain_epochs", self.pretrain_epochs, least=0):
            dbn.fit(
                X,
                sampler=CD(),
                epochs=self.pretrain_epochs,
                learning_rate=self.pretrain_learning_rate,
                batch_size=self.batch_size,
                weight_decay=FEATURE_DECAY,
                seed=seed,
                **self._hardware,
            )
        return dbn

    def _new_rows(self, X: Any) -> Any:
        """A scaler that was fitted to the training rows leaves new ones a little outside [0, 1]."""
        check_is_fitted(self, "dbn_")
        X = validated(self, X, reset=False, **TABLE)
        if self.dbn_.layers[0].groups["v"].variance is not None or (X.min() >= 0 and X.max() <= 1):
            return X
        return X.maximum(0).minimum(1) if sp.issparse(X) else X.clip(0, 1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class DBNTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Pretrained):
    """The top layer's features of a DBN that is trained greedily, by CD-1. `dbn_` is the `ebm.DBN`.

    With ``visible_units="auto"``, data that fills [0, 1] gets binary units, and other data Gaussian ones.
    Binary units clip new rows to that range. Settings of None follow from the data, as in `ebm.fit`.

    >>> DBNTransformer((4, 2), pretrain_epochs=5).fit_transform([[0, 0, 1], [1, 1, 0]]).shape
    (2, 2)
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        whole_number("pretrain_epochs", 1 if self.pretrain_epochs is None else self.pretrain_epochs)
        self.dbn_ = self._pretrained(validated(self, X, **TABLE), self._seed())
        self._n_features_out = self.dbn_.sizes[-1]
        return self

    def transform(self, X: Any) -> Array:
        X = self._new_rows(X)
        return self.dbn_.transform(X, **self._hardware).astype(X.dtype, copy=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class _FineTuned(_Pretrained):
    epochs: int | None = None
    learning_rate: float | None = None
    dropout: float = 0.0
    input_dropout: float = 0.0
    weight_decay: float = 0.0

    def _network(self, dbn: DBN, targets: Array) -> Network:
        raise NotImplementedError

    def _fit(self, X: Any, targets: Array, unlabelled: Any) -> Self:
        seed = self._seed()
        everything = X
        if unlabelled is not None:
            both = X, validated(self, unlabelled, reset=False, **TABLE)
            is_sparse = any(map(sp.issparse, both))
            everything = sp.vstack([*map(sp.csr_array, both)]) if is_sparse else np.vstack(both)
        dbn = self._pretrained(everything, seed)
        network = self._network(dbn, targets)
        names = "epochs", "learning_rate", "dropout", "input_dropout", "weight_decay", "batch_size"
        options = {name: getattr(self, name) for name in names}
        self.history_ = fine_tune(network, X, targets, seed=seed, **options, **self._hardware)
        self.dbn_ = dbn
        self.network_ = network
        return self


class DBNClassifier(ClassifierMixin, _FineTuned):
    """A DBN as in `DBNTransformer`, then fine-tuned under a softmax layer. `network_` is the result.

    `epochs` to `weight_decay` are as in `ebm.fine_tune`. ``pretrain_epochs=0`` starts from random weights.

    >>> rows, classes = [[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "other", "other", "same"]
    >>> DBNClassifier(16, pretrain_epochs=5, random_state=0).fit(rows, classes).predict([[0, 1]]).tolist()
    ['other']
    """

    def fit(self, X: Any, y: Any, unlabelled: Any = None) -> Self:
        """The rows in `unlabelled` join `X` for pre-training."""
        X, y = validated(self, X, y, **TABLE)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class, and a classifier needs two or more")
        return self._fit(X, codes, unlabelled)

    def _network(self, dbn: DBN, targets: Array) -> Network:
        return dbn.classifier(len(self.classes_))

    def predict_proba(self, X: Any) -> Array:
        X = self._new_rows(X)
        probabilities = self.network_.predict_proba(X, **self._hardware).astype(np.float64)
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> Array:
        codes = self.predict_proba(X).argmax(axis=1)
        return self.classes_[codes]


class DBNRegressor(RegressorMixin, _FineTuned):
    """As `DBNClassifier`, under a linear layer with one output or several."""

    def fit(self, X: Any, y: Any, unlabelled: Any = None) -> Self:
        """The rows in `unlabelled` join `X` for pre-training."""
        X, y = validated(self, X, y, multi_output=True, y_numeric=True, **TABLE)
        self._target_shape = y.shape[1:]
        return self._fit(X, y.reshape(len(y), -1), unlabelled)

    def _network(self, dbn: DBN, targets: Array) -> Network:
        return dbn.regressor(targets.shape[1])

    def predict(self, X: Any) -> Array:
        X = self._new_rows(X)
        return self.network_.predict(X, **self._hardware).reshape(-1, *self._target_shape)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

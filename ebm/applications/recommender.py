"""Collaborative filtering with an RBM that has a visible unit for each item."""

from __future__ import annotations

import copy
import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from ebm.applications.application import Application, learned, python_values
from ebm.applications.ratings import as_matrix, as_table, distinct, positions, row_of_entries, to_dense
from ebm.graph.terms import row_chunks
from ebm.graph.units import Binary, Gaussian
from ebm.learning.clusters.finding import find_clusters
from ebm.learning.data import Dataset
from ebm.learning.fit import fit
from ebm.learning.objectives.conditional import Conditional
from ebm.learning.objectives.contrastive import CD
from ebm.learning.settings import DEFAULT_BATCH
from ebm.models.machines import RBM
from ebm.runtime.checks import Array, whole_number

PRIOR_RATINGS, OFFSET_ROUNDS = 5, 5
"""A user's or an item's offset is estimated as if it had this many more ratings that are average."""
RESIDUAL_VARIANCE = 0.6
"""The share of the residuals' variance that the hidden units are not expected to expython_values."""
UPDATES, FEWEST_EPOCHS = 1000, 10
RATE = 0.02
PRIOR_PRECISION = {"likes": 2.0, "ratings": 8.0}


@dataclass(eq=False)
class Recommender(Application):
    """Predicts what users think of items that they have not rated.

    The table decides the `kind`. Ratings of 0 and 1 are "likes", on binary units. A table of
    nothing but likes is "implicit": every pair that it lacks counts as 0. Other "ratings" get
    Gaussian units, for what is residuals of them after an offset for the user and one for the item.

    A `user` is a name from the table, or for a new user a mapping from items to ratings.

    >>> likes = [(user, film) for user in range(6) for film in (["Up", "Cars"], ["Heat", "Alien"])[user % 2]]
    >>> Recommender(2).fit(likes, seed=0).recommend({"Heat": 1}, 1).index[0]
    'Alien'
    """

    n_hidden: int = 32

    model: RBM = learned()
    kind: str = learned()
    users: tuple[Hashable, ...] = learned()
    items: tuple[Hashable, ...] = learned()
    ratings: sp.csr_array = learned()
    """The training table, as a sparse matrix of users by items."""
    offsets: Array = learned()
    """Each item's usual rating. Likes have zeros."""
    scale: float = learned()
    stand_ins: Array = learned()
    """What each unit is clamped to where a user has no rating."""
    mean: float = learned()
    bounds: Array = learned()

    def __post_init__(self) -> None:
        self.n_hidden = whole_number("n_hidden", self.n_hidden)

    def fit(self, table: Any, **options: Any) -> Self:
        """Train a new model on rows of (user, item, rating). `options` go to `ebm.fit`."""
        trained = copy.copy(self)
        trained._train(trained._summarise(table), options)
        vars(self).update(vars(trained))
        return self

    def _summarise(self, table: Any) -> sp.csr_array:
        """Learn all but the model, and return the rows that the model is to learn from."""
        listed = as_table(table)
        self.users, self.items = distinct(listed.users), distinct(listed.items)
        self.ratings = as_matrix(listed, self.users, self.items)
        values = self.ratings.data
        n_items = len(self.items)
        levels = set(np.unique(values).tolist())
        if len(levels) < 2 and levels != {1}:
            raise ValueError(f"The table's ratings are {sorted(levels)}, so there is nothing to tell apart")
        self.kind = "implicit" if levels == {1} else "likes" if levels == {0, 1} else "ratings"
        self.offsets = np.zeros(n_items)
        self.scale = 1.0
        self.mean = float(values.mean())
        self.bounds = np.array([min(levels), max(levels)])
        density = values.size / math.prod(self.ratings.shape)
        if self.kind == "implicit":
            self.mean = density
            self.bounds[0] = 0
            self.stand_ins = np.zeros(n_items)
            return self.ratings
        # Pseudo-users act as a prior, which matters for items with one or two ratings.
        pseudo_users = np.full((1 if density < 1 else 0, n_items), self.mean)
        if self.kind == "ratings":
            self._find_offsets()
            pseudo_users = np.outer([1.0, -1.0], np.ones(n_items))
        rows = sp.vstack([self._standardised(self.ratings), sp.csr_array(pseudo_users)], format="csr")
        counts = np.bincount(rows.indices, minlength=n_items)
        self.stand_ins = np.bincount(rows.indices, rows.data, n_items) / counts
        return rows

    def _find_offsets(self) -> None:
        ratings = self.ratings
        of_users = np.zeros(len(self.users))
        for _ in range(OFFSET_ROUNDS):
            residuals = ratings.data - self.mean - of_users[row_of_entries(ratings)]
            self.offsets = self.mean + _shrunk_means(ratings.indices, residuals, len(self.items))
            of_users = self._user_offsets(ratings)
        self.scale = float(self._standardised(ratings).data.std()) or 1.0

    def _user_offsets(self, ratings: sp.csr_array) -> Array:
        if self.kind != "ratings":
            return np.zeros(ratings.shape[0])
        residuals = ratings.data - self.offsets[ratings.indices]
        return _shrunk_means(row_of_entries(ratings), residuals, ratings.shape[0])

    def _standardised(self, ratings: sp.csr_array) -> sp.csr_array:
        usual = self.offsets[ratings.indices] + self._user_offsets(ratings)[row_of_entries(ratings)]
        values = (ratings.data - usual) / self.scale
        return sp.csr_array((values, ratings.indices, ratings.indptr), ratings.shape)

    def _train(self, rows: sp.csr_array, options: dict[str, Any]) -> None:
        n_users, n_items = rows.shape
        units = Gaussian(RESIDUAL_VARIANCE) if self.kind == "ratings" else Binary()
        self.model = RBM(n_items, self.n_hidden, units)
        if (variance := self.model.groups["v"].variance) is not None:
            variance.frozen = True
        n_batches = math.ceil(n_users / DEFAULT_BATCH)
        defaults: dict[str, Any] = {"epochs": max(FEWEST_EPOCHS, UPDATES // n_batches), "learning_rate": RATE}
        if self.kind != "implicit":
            order = np.random.default_rng(0).permutation(n_users)

            def pieces() -> Iterator[Array]:
                return (to_dense(rows[order[some]], np.nan) for some in row_chunks(n_users, n_items))

            decay = PRIOR_PRECISION[self.kind] / max(n_users, DEFAULT_BATCH)
            defaults |= {"sampler": Conditional(skip_missing=True), "weight_decay": decay}
            self.history = fit(self.model, pieces, **defaults | options)
        else:
            # CD is the quicker, but it cannot weigh groups of users whose tastes lie far apart.
            defaults["sampler"] = None if find_clusters(self.model, Dataset(self.model, rows)) else CD()
            self.history = fit(self.model, rows, **defaults | options)

    def predict(
        self,
        pairs: Any,
        given: Any = None,
        *,
        allow_unknown: bool = False,
        n_threads: int | None = None,
        device: str = "cpu",
    ) -> Array:
        """The expected rating, or the probability of a like, for each row of (user, item).

        `given` is a table of ratings by new users, or of ratings that replace all of a known user's.
        A user or an item without ratings is an error, or with `allow_unknown` an average one.
        """
        asked = as_table(pairs, with_ratings=False)
        ratings = self.ratings
        rows = positions(asked.users, self.users)
        if given is not None:
            newcomers, own = self._read(given, allow_unknown)
            new_rows = positions(asked.users, newcomers)
            rows = np.where(new_rows < 0, rows, new_rows + len(self.users))
            ratings = sp.vstack([ratings, own], "csr")
        columns = positions(asked.items, self.items)
        if not allow_unknown:
            _require_known("user", asked.users, rows)
            _require_known("item", asked.items, columns)
        # Row -1 is then a user without ratings, and column -1 an item without any.
        ratings = sp.vstack([ratings, sp.csr_array((1, len(self.items)))], format="csr")
        order = rows.argsort()
        expected = np.empty(len(rows))
        wanted, starts, inverse = np.unique(rows[order], return_index=True, return_inverse=True)
        for some in row_chunks(len(wanted), len(self.items)):
            own = ratings[wanted[some]]
            scores = np.c_[self._expected(own, n_threads, device), self.mean + self._user_offsets(own)]
            span = slice(starts[some.start], starts[some.stop] if some.stop < len(starts) else None)
            expected[order[span]] = scores[inverse[span] - some.start, columns[order[span]]]
        return expected.clip(*self.bounds)

    def recommend(self, user: Any, n: int = 10) -> Any:
        """The `n` best items that `user` has not rated, as a Series of their predictions."""
        import pandas as pd

        own = self._ratings_of(user)
        scores = self._expected(own, None, "cpu")[0]
        unrated = np.setdiff1d(np.arange(len(scores)), own.indices)
        best = unrated[np.argsort(-scores[unrated], kind="stable")[: whole_number("n", n)]]
        names = pd.Index([self.items[item] for item in best], name="item", tupleize_cols=False)
        return pd.Series(scores[best].clip(*self.bounds), names, name="prediction")

    def tastes(self, user: Any) -> Array:
        """The probability that each hidden unit is on, for `user`."""
        return self.model.transform(to_dense(self._standardised(self._ratings_of(user)), self.stand_ins))[0]

    def _expected(self, ratings: sp.csr_array, n_threads: int | None, device: str) -> Array:
        rows = to_dense(self._standardised(ratings), self.stand_ins)
        means = self.model.reconstruct(rows, n_threads=n_threads, device=device, progress=False)
        return self.offsets + self._user_offsets(ratings)[:, None] + self.scale * means

    def _ratings_of(self, user: Any) -> sp.csr_array:
        if isinstance(user, Mapping) or hasattr(user, "to_dict"):
            rows = [(0, item, rating) for item, rating in user.items()]
            return self._read(rows, False)[1] if rows else sp.csr_array((1, len(self.items)))
        if isinstance(user, list | set | np.ndarray):
            raise TypeError(f"A new user is a mapping from items to ratings, like {{{self.items[0]!r}: 1}}")
        row = positions([user], self.users)
        _require_known("user", [user], row, "for a new one, pass a mapping from items to ratings")
        return self.ratings[row]

    def _read(self, table: Any, allow_unknown: bool) -> tuple[tuple[Hashable, ...], sp.csr_array]:
        listed = as_table(table)
        if not allow_unknown:
            _require_known("item", listed.items, positions(listed.items, self.items), "leave it out")
        users = distinct(listed.users)
        ratings = as_matrix(listed, users, self.items)
        if (wrong := ratings.data[ratings.data != ratings.data.clip(*self.bounds)]).size:
            raise ValueError(f"The rating {wrong[0]:g} is outside the range that fit saw, {self.bounds}")
        return users, ratings


def _shrunk_means(groups: Array, values: Array, n_groups: int) -> Array:
    """The mean of each group's values and `PRIOR_RATINGS` more that are 0."""
    return np.bincount(groups, values, n_groups) / (np.bincount(groups, minlength=n_groups) + PRIOR_RATINGS)


def _require_known(
    kind: str, names: Any, found: Array, advice: str = "pass allow_unknown=True to treat it as average"
) -> None:
    if (found < 0).any():
        [name] = python_values([names[found.argmin()]])
        raise ValueError(f"The {kind} {name!r} has no ratings; {advice}")

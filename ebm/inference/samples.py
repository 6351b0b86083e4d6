"""What `sample` returns."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ebm.graph.display import Displayed, Summary
from ebm.graph.group import Group
from ebm.graph.model import Model
from ebm.graph.terms import as_slice
from ebm.inference import diagnostics
from ebm.inference.resampling import Ancestry
from ebm.runtime.checks import Array

UNSEEN = 2.0
"""An event that was seen in no sample, or in all, gets the standard error of this many samples."""


class Mean(NamedTuple):
    value: Any
    stderr: Any

    def __repr__(self) -> str:
        return f"<{np.round(self.value, 4)} +- {np.round(self.stderr, 4)}>"


class Samples(Displayed):
    """States drawn from a model, with `labels` for their columns.

    `states` is (n_samples, n_units), or (n_rows, n_samples, n_units) for a batch of clamps.
    Sample r comes from chain ``r % n_chains``. ``samples[label]`` is one unit's values, and
    ``samples[group]`` a group's. Discrete states are int8, so convert them before a matrix product.
    `sampler` is the one that was used, or "exact". Pass the object as `start` to go on from it.
    """

    def __init__(
        self,
        model: Model,
        draws: Array,
        n_samples: int,
        *,
        n_rows: int | None,
        sampler: Any,
        seed: int,
        n_sweeps: int,
        converged: bool | None,
    ) -> None:
        # Energies are computed on demand, and must not follow later changes to the model.
        self.model = model.copy()
        self.sampler, self.seed, self.n_sweeps = sampler, seed, n_sweeps
        self.converged = converged
        """Whether the draws are exact or their chains agreed; None if that was not checked."""
        self.ancestries: dict[int, Ancestry] = {}
        """For each row whose modes had to be weighed, what its samples were resampled from."""
        self.last_states: Array = draws[-1].copy()
        """Where each chain stopped."""
        self.n_chains = draws.shape[1] // (n_rows or 1)
        by_row = draws.reshape(len(draws), n_rows or 1, self.n_chains, -1).swapaxes(0, 1)
        states = by_row.reshape(n_rows or 1, -1, model.n_units)[:, :n_samples]
        self.states: Array = states if n_rows else states[0]

    @property
    def labels(self) -> list[Any]:
        return self.model.labels

    @functools.cached_property
    def energies(self) -> Array:
        """The float64 energy of each state."""
        return self.model.energy(self.states.reshape(-1, self.model.n_units)).reshape(self.states.shape[:-1])

    @property
    def visible(self) -> Array:
        """The columns of the visible units."""
        return self.states[..., as_slice(np.flatnonzero(~self.model.hidden))]

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, key: Hashable | Group) -> Array:
        return self.states[..., key.indices if isinstance(key, Group) else self.model.index(key)]

    def by_chain(self, values: ArrayLike | None = None) -> Array:
        """Rearrange a value per sample (by default the energy) as (n_chains, n_draws, ...)."""
        array = self.energies if values is None else np.asarray(values)
        if self.states.ndim == 3:
            array = array.swapaxes(0, 1)
        n_samples = self.states.shape[-2]
        if len(array) != n_samples:
            raise ValueError(f"Expected a value for each of {n_samples} samples, not {len(array)}")
        n_chains = min(self.n_chains, len(array))
        whole = array[: len(array) - len(array) % n_chains]
        return whole.reshape(-1, n_chains, *array.shape[1:]).swapaxes(0, 1)

    def _long_chains(self, values: ArrayLike | None) -> Array:
        draws = self.by_chain(values)
        if draws.shape[1] < diagnostics.MIN_DRAWS:
            raise ValueError(
                f"This needs {diagnostics.MIN_DRAWS} draws from each of the {self.n_chains} chains: "
                f"ask for {diagnostics.MIN_DRAWS * self.n_chains} samples, or for fewer chains"
            )
        return draws

    def r_hat(self, values: ArrayLike | None = None) -> Any:
        """Whether the chains agree on `values` (by default the energy): they do below about 1.01."""
        return diagnostics.r_hat(self._long_chains(values))

    def ess(self, values: ArrayLike | None = None) -> Any:
        """How many independent samples these are worth, for `values` (by default the energy)."""
        return diagnostics.ess(self._long_chains(values))

    def mean(self, values: ArrayLike | None = None) -> Mean:
        """The mean of `values` (by default the energy), with a standard error.

        It allows for correlation, for the uncertain weights of modes, and for events too rare to be seen.
        """
        draws = self.by_chain(values).astype(np.float64)
        if len(draws) >= 16:
            stderr = draws.mean(axis=1).std(axis=0, ddof=1) / np.sqrt(len(draws))
        else:
            stderr = draws.std(axis=(0, 1), ddof=1) / np.sqrt(self.ess(values))
        array = self.energies if values is None else np.asarray(values)
        stderr = np.array(stderr)
        for row, ancestry in self.ancestries.items():
            own = row if self.states.ndim == 3 else ...
            stderr[own] = np.maximum(stderr[own], ancestry.stderr(array[own].astype(np.float64)))
        is_event = np.isin(draws, (-1, 0, 1)).all(axis=(0, 1))
        stderr = np.hypot(stderr, np.where(is_event, UNSEEN / self.states.shape[-2], 0.0))[()]
        return Mean(array.mean(axis=self.states.ndim - 2, dtype=np.float64), stderr)

    def to_frame(self) -> Any:
        """A pandas DataFrame with a column per label. A batch is indexed by (row, sample)."""
        import pandas as pd

        ranges = [range(length) for length in self.states.shape[:-1]]
        index = pd.MultiIndex.from_product(ranges) if len(ranges) == 2 else None
        columns = pd.Index(self.labels, tupleize_cols=False)
        return pd.DataFrame(self.states.reshape(-1, self.model.n_units), index, columns, copy=True)

    def to_arviz(self) -> Any:
        """The draws in ArviZ's format: a variable per group, and the energy as a sample statistic."""
        try:
            import arviz
        except ImportError as error:
            raise ImportError('This needs ArviZ: in the ebm folder, run `pip install ".[arviz]"`') from error
        posterior = {str(name): self.by_chain(self[group]) for name, group in self.model.groups.items()}
        groups = {"posterior": posterior, "sample_stats": {"energy": self.by_chain()}}
        return arviz.from_dict(**groups) if arviz.__version__.startswith("0.") else arviz.from_dict(groups)

    def _summary(self) -> Summary:
        return Summary(repr(self)[1:-1], {}, self.labels, self.states.reshape(-1, self.model.n_units))

    def __repr__(self) -> str:
        size = " x ".join(f"{length:,}" for length in self.states.shape[:-1])
        source = "exact" if self.sampler == "exact" else f"from {self.n_chains} chains of {self.sampler}"
        doubt = ", NOT converged" if self.converged is False else ""
        return f"<{size} samples of {self.model.n_units:,} units, {source}{doubt}>"

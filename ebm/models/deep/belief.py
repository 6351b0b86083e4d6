"""The deep belief network."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, cast

import numpy as np

from ebm.graph.labels import is_frame
from ebm.graph.model import Model
from ebm.graph.shift import Shift, shift_to_mode
from ebm.graph.stack import Stack
from ebm.graph.states import as_data, remember_columns
from ebm.graph.terms import Term
from ebm.graph.units import Binary, Categorical, Gaussian, Unit
from ebm.inference.samples import Samples
from ebm.learning.checkpoints import Store, data_identity
from ebm.learning.data import Dataset, is_stream
from ebm.learning.defaults import default_optimizer
from ebm.learning.greedy import fit_greedily, settings_by_layer
from ebm.learning.history import Epoch, History
from ebm.learning.loop import TrainingLoop, unchanged_on_error
from ebm.learning.objectives.contrastive import CD, Contrastive
from ebm.learning.optimizers import Schedule
from ebm.learning.settings import DEFAULT_BATCH, Settings
from ebm.learning.start import is_untrained
from ebm.learning.validation import likelihood_validator
from ebm.models.deep import features, unrolling
from ebm.models.deep.bound import LowerBound, lower_bound
from ebm.models.deep.features import LABEL
from ebm.models.deep.generation import generate
from ebm.models.deep.joint import joint_model
from ebm.models.deep.wake_sleep import UpDownTrainer
from ebm.models.machines import BINARY, RBM
from ebm.networks.network import Network, complete_rows, real_columns
from ebm.networks.passes import Layer
from ebm.runtime.checks import Array, whole_number


def layer_sizes(sizes: Any) -> list[Any]:
    """The visible layer, as a count or as labels, and the size of each hidden one."""
    if not isinstance(sizes, Iterable) or len(listed := list(sizes)) < 2:
        raise ValueError(
            f"sizes lists the visible layer and then the hidden ones, such as [784, 500, 2000]; not {sizes!r}"
        )
    return [listed[0], *(whole_number("A layer's size", size) for size in listed[1:])]


class DBN(Stack):
    """An RBM on top of directed layers (Hinton, Osindero and Teh, 2006).

    ``p(v, h1, ..., hn) = p(v | h1) ... p(h[n-2] | h[n-1]) p_top(h[n-1], hn)``

    `sizes` starts with the visible layer: a count, or the units' labels. The visible and the top
    units are `Binary` or `Gaussian`, and those between are binary. With `n_labels`, the top RBM
    also has a categorical unit, "label".

    `layers` holds an `RBM` for each pair of layers, from the bottom. `generators` holds those whose
    conditionals lead down from the top RBM: the same objects, until `up_down` unties them.

    >>> dbn = DBN([6, 4, 3])
    >>> dbn.transform([[1, 0, 1, 0, 1, 0]])
    array([[0.5, 0.5, 0.5]], dtype=float32)
    """

    def __init__(
        self,
        sizes: Sequence[Any],
        visible_units: Unit = BINARY,
        *,
        top_units: Unit = BINARY,
        n_labels: int | None = None,
    ) -> None:
        sizes = layer_sizes(sizes)
        for name, given in (("visible_units", visible_units), ("top_units", top_units)):
            if type(given) not in (Binary, Gaussian):
                raise TypeError(f"{name} must be ebm.Binary() or ebm.Gaussian(), not {given!r}")
        units = [visible_units, *[BINARY] * (len(sizes) - 2), top_units]
        pairs = zip(itertools.pairwise(sizes), itertools.pairwise(units), strict=True)
        self.layers = [RBM(*counts, *kinds) for counts, kinds in pairs]
        self.generators = self.layers[:-1]
        hidden = self.top.groups["h"]
        if hidden.variance is not None:
            # The weights already set a hidden unit's scale.
            hidden.variance.frozen = True
        if n_labels is not None:
            self.top.connect(self.top.add_units(LABEL, [LABEL], Categorical(n_labels)), hidden)

    @property
    def top(self) -> RBM:
        return self.layers[-1]

    @property
    def sizes(self) -> list[int]:
        return [len(self.layers[0].groups["v"]), *(len(layer.groups["h"]) for layer in self.layers)]

    @property
    def n_labels(self) -> int | None:
        return self.top.groups[LABEL].units.width if LABEL in self.top.groups else None

    @property
    def is_tied(self) -> bool:
        """Whether the pass down uses the weights of the pass up."""
        return all(down is up for down, up in zip(self.generators, self.layers, strict=False))

    @property
    def terms(self) -> list[Term]:  # type: ignore[override]
        return [term for rbm in self.layers + ([] if self.is_tied else self.generators) for term in rbm.terms]

    def copy(self) -> DBN:
        """A network with the same labels and its own parameters."""
        twin = copy.copy(self)
        twin.layers = [layer.copy() for layer in self.layers]
        twin.generators = twin.layers[:-1] if self.is_tied else [rbm.copy() for rbm in self.generators]
        return twin

    def fit(
        self,
        data: Any,
        *,
        labels: Any = None,
        layers: Sequence[Mapping[str, Any]] | None = None,
        validation: Any = None,
        checkpoint: Store | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> list[History]:
        """Train each RBM with `ebm.fit`, on the hidden means of the one below. Returns their histories.

        `options` are those of `ebm.fit`, and hold for every RBM. `layers` has a dict for each RBM,
        whose options go before them. A network with `n_labels` takes `labels`, with NaN for a row
        that has none. Its top RBM is validated with the label summed out.
        """
        settings = settings_by_layer(len(self.layers), options, layers)
        if not self.is_tied:
            raise ValueError("This DBN has been through up_down, whose work greedy training would undo")
        if isinstance(data, Iterator) and len(self.layers) > 1:
            raise ValueError("Each layer reads the data anew; pass a function that returns a new iterator")
        if is_stream(validation):
            raise ValueError("The validation data must be one table, and not a stream")
        labels = features.checked_labels(self.top, labels, data)
        if len(self.layers) > 1:
            # The first RBM could learn from missing values, but would then have no features for them.
            complete_rows(unrolling.inputs_of(self.layers[0]), data)
        elif labels is not None:
            data = self._unlabelled_rows(data)
            validation = None if validation is None else features.as_table(self.top, validation)

        def inputs(number: int) -> tuple[Any, Any]:
            hardware = features.device_options(settings[number])
            rows = features.inputs_above(self.layers[:number], data, **hardware)
            held_out = features.inputs_above(self.layers[:number], validation, **hardware)
            if number and held_out is not None:
                # A likelihood is of states, and not of their means.
                held_out = np.random.default_rng(number).random(held_out.shape, np.float32) < held_out
            if LABEL in self.layers[number].groups:
                rows = features.with_labels(rows, labels)
                held_out = None if held_out is None else features.with_labels(held_out, np.nan)
            return rows, held_out

        identity = self._identity(data, labels) if checkpoint and not isinstance(data, Iterator) else {}
        return fit_greedily(self, self.layers, inputs, settings, checkpoint, seed, identity)

    def _identity(self, data: Any, labels: Array | None) -> dict[str, str]:
        facts = data_identity(Dataset(unrolling.inputs_of(self.layers[0]), data))
        if labels is not None:
            facts |= data_identity(Dataset(real_columns("label", 1), labels[:, None]), "label")
        return facts

    def _unlabelled_rows(self, data: Any) -> Any:
        """The data of a lone RBM, as a table that its labels can join."""
        if is_frame(data):
            inputs = unrolling.inputs_of(self.top)
            remember_columns(inputs, data)
            self.top.data_columns = inputs.data_columns
        return features.as_table(self.top, data)

    def transform(
        self,
        data: Any,
        *,
        layer: int = -1,
        n_threads: int | None = None,
        device: str = "cpu",
        progress: bool | None = None,
    ) -> Array:
        """The float32 means of the hidden units of ``layers[layer]``, by a pass up from `data`.

        A label unit is summed out.
        """
        count = len(self.layers)
        if whole_number("layer", layer, least=-count) >= count:
            raise ValueError(f"layer must be below {count}, the number of hidden layers, not {layer}")
        below = self.layers[: int(layer) % count + 1]
        return features.upward(below, data, progress, n_threads=n_threads, device=device)

    def predict_proba(self, data: Any, *, n_threads: int | None = None, device: str = "cpu") -> Array:
        """The top RBM's ``p(label | features)`` for each row of `data`: (n_rows, n_labels)."""
        features.require_label_unit(self.top)
        table = features.as_table(self.layers[0], data)
        x = features.inputs_above(self.layers[:-1], table, n_threads=n_threads, device=device)
        return features.label_probabilities(self.top, x, n_threads=n_threads, device=device)

    def sample(self, n_samples: int = 1000, **options: Any) -> Samples:
        """Sample the top RBM with the `options` of `ebm.sample`, and draw each layer below given the last.

        The states are those of `to_model`. ``clamp={"label": 3}`` generates one class, and
        ``clamp={"label": range(10)}`` `n_samples` of each.
        """
        return generate(self.generators, self.top, n_samples, options)

    def visible_means(self, samples: Samples) -> Array:
        """The mean of the visible units given each sample's first hidden layer: images without noise."""
        parents = samples[samples.model.groups["h1"]]
        down = Network([unrolling.downward([*self.generators, self.top][0])])
        return down.predict(parents.reshape(-1, self.sizes[1])).reshape(*parents.shape[:-1], -1)

    def log_likelihood(self, data: Any, **options: Any) -> LowerBound:
        """A variational lower bound on the mean of ``log p(v)`` over the rows of `data`, in nats.

        A label unit is summed out. The `options` are those of `ebm.log_partition`, for the top RBM.
        Where that needs AIS, the bound is as sure as its estimate.
        """
        layers, generators = list(self.layers), list(self.generators)
        if shift := shift_to_mode([*generators, self.top][0]):
            origin = shift.origin[: self.sizes[0]]
            data = as_data(unrolling.inputs_of(layers[0]), data) - origin
            for rbms in filter(None, (layers, generators)):
                rbms[0] = cast(RBM, Shift(rbms[0], shift.origin).model)
        return lower_bound(layers, generators, data, options)

    def to_model(self) -> Model:
        """An undirected model with exactly this joint distribution, and the top RBM's Z.

        Its groups are "v", and the hidden "h1", "h2", ... and "label".
        """
        return joint_model(self.generators, self.top)

    def up_down(
        self,
        data: Any,
        *,
        labels: Any = None,
        sampler: Contrastive = CD(k=3),  # noqa: B008 (it is frozen)
        epochs: int | None = None,
        batch_size: int = DEFAULT_BATCH,
        learning_rate: float | None = None,
        schedule: Schedule = "linear",
        validation: Any = None,
        validate_every: int | None = None,
        patience: int | None = None,
        callback: Callable[[Epoch], object] | None = None,
        checkpoint: Store | None = None,
        seed: int | None = None,
        n_threads: int | None = None,
        device: str = "cpu",
        progress: bool | None = None,
    ) -> History:
        """Fine-tune a greedily trained DBN as a generative model, untying its passes up and down.

        `sampler` trains the top RBM, and the pass down starts where its chains stop. The other options
        are as for `fit`. The history's reconstruction error is that of the visible units in the pass up.
        """
        if not isinstance(sampler, Contrastive):
            raise TypeError(f"sampler must be ebm.CD() or ebm.PCD(), not {sampler!r}")
        if not self.generators or is_untrained(self.top):
            raise ValueError("up_down fine-tunes a DBN of two or more hidden layers that ebm.fit has trained")
        settings = Settings(sampler, batch_size, default_optimizer(sampler))
        hardware: dict[str, Any] = {"n_threads": n_threads, "device": device}
        # This DBN stays tied until the set-up has succeeded.
        untied = copy.copy(self)
        untied.generators = [rbm.copy() for rbm in self.generators]
        with unchanged_on_error(untied):
            loop = TrainingLoop(
                untied,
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
            down = untied.generators
            trainer = UpDownTrainer(self.layers, down, data, labels, settings, loop.seed, **hardware)
            validator = None
            if validation is not None:
                ends = self.layers[0], self.top
                validator = likelihood_validator(untied, validation, ends, seed=loop.seed, **hardware)
            loop.start(trainer, validator)
        self.generators = untied.generators
        return loop.run(progress)

    def classifier(self, n_classes: int) -> Network:
        """A copy of the pass up, under a blank softmax layer. `ebm.fine_tune` trains it."""
        return self._with_output_layer(whole_number("n_classes", n_classes, least=2), "softmax")

    def regressor(self, n_outputs: int = 1) -> Network:
        """A copy of the pass up, under a blank linear layer. `ebm.fine_tune` trains it."""
        return self._with_output_layer(whole_number("n_outputs", n_outputs), "linear")

    def autoencoder(self) -> Network:
        """A copy of the pass up and then of the pass down. Gaussian top units give it a linear code."""
        decoder = [unrolling.downward(rbm) for rbm in (self.top, *reversed(self.generators))]
        return self._network(decoder, code_depth=len(self.layers))

    def _with_output_layer(self, width: int, activation: Literal["softmax", "linear"]) -> Network:
        return self._network([Layer(np.zeros((self.sizes[-1], width)), np.zeros(width), activation)])

    def _network(self, head: list[Layer], code_depth: int | None = None) -> Network:
        layers = [*map(unrolling.upward, self.layers), *head]
        return Network(layers, inputs=unrolling.inputs_of(self.layers[0]), code_depth=code_depth)

    def __repr__(self) -> str:
        units = self.layers[0].groups["v"].units
        labels = f", {self.n_labels} labels" if self.n_labels else ""
        return f"<DBN {'-'.join(map(str, self.sizes))} on {units!r} units{labels}>"

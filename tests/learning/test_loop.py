"""Every verb that trains has the one loop's callbacks, validation, patience and checkpoints."""

import numpy as np
import pytest

import ebm
from ebm.sklearn import BernoulliRBM

RNG = np.random.default_rng(0)
ROWS = np.repeat(RNG.random((90, 3)) < 0.5, 2, axis=1) ^ (RNG.random((90, 6)) < 0.1)
UNLIKE = np.tile([[0, 1], [1, 0]], (5, 3))
"""Rows that training makes ever less likely."""


def pretrained():
    dbn = ebm.DBN([6, 5, 4])
    ebm.fit(dbn, ROWS, sampler=ebm.CD(), epochs=3, seed=0)
    return dbn


def fit(rows=ROWS, validation=None, **options):
    model = ebm.RBM(6, 3)
    ebm.fit(
        model, rows, sampler=ebm.PCD(), epochs=20, batch_size=20, validation=validation, seed=1, **options
    )
    return model


def fine_tune(rows=ROWS, validation=None, **options):
    network = pretrained().classifier(2)
    held_out = None if validation is None else (ROWS, 1 - ROWS[:, 0])
    options |= {"epochs": 20, "batch_size": 20, "dropout": 0.2, "validation": held_out, "seed": 1}
    ebm.fine_tune(network, rows, 1 * rows[:, 0], **options)
    return network


def up_down(rows=ROWS, validation=None, **options):
    dbn = pretrained()
    dbn.up_down(rows, epochs=20, batch_size=20, learning_rate=0.1, validation=validation, seed=1, **options)
    return dbn


def scikit_learn(rows=ROWS, **options):
    return BernoulliRBM(3, learning_rate=0.5, n_iter=20, random_state=0).fit(rows, **options).to_rbm()


every_verb = pytest.mark.parametrize("train", [fit, fine_tune, up_down, scikit_learn])


def is_same(first, second):
    return all(map(np.array_equal, first.parameter_arrays, second.parameter_arrays))


@every_verb
def test_a_stopped_run_resumes_bit_for_bit(train, tmp_path):
    run, seen = ebm.Checkpoint(tmp_path / "run.ebm"), []
    stopped = train(checkpoint=run, callback=lambda epoch: epoch.epoch == 7)
    assert is_same(ebm.load(run.path), stopped)
    resumed = train(checkpoint=run, callback=lambda epoch: seen.append(epoch.epoch))
    assert seen == list(range(8, 21))
    assert is_same(resumed, train()) and not is_same(resumed, stopped)


@every_verb
def test_a_checkpoint_of_other_data_is_refused(train, tmp_path):
    run = ebm.Checkpoint(tmp_path / "run.ebm")
    train(checkpoint=run, callback=lambda epoch: True)
    with pytest.raises(ValueError, match="another run"):
        train(ROWS[:, ::-1], checkpoint=run)


@every_verb
def test_patience_stops_and_goes_back_to_the_best_epoch(train):
    epochs = []
    kept = train(validation=UNLIKE, patience=3, callback=epochs.append)
    assert len(epochs) < 20
    assert is_same(kept, train(callback=lambda epoch: epoch.epoch == len(epochs) - 3))


def test_a_refused_up_down_leaves_the_network_tied():
    dbn = pretrained()
    with pytest.raises(ValueError, match="validation"):
        dbn.up_down(ROWS, validation=ROWS[:, :2])
    assert dbn.is_tied

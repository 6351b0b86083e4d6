"""The classic uses on real data, beside plain alternatives. No setting was tuned on test data."""

import itertools

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.deep import Clock, error_rate, mnist
from benchmarks.harness import run_suite
from ebm.applications import Classifier, Recommender
from ebm.sklearn import DBNTransformer


def classifier(data):
    """MNIST, a hybrid RBM with 1,000 hidden units"""
    (x, y, x_test, y_test), clock = mnist(data), Clock()
    machine = Classifier(1000).fit(x, y, epochs=30, learning_rate=0.005, seed=0)
    yield {"test error, %": error_rate(machine, x_test, y_test)} | clock.read()


def as_table(likes, is_listed, first_user=0):
    users, items = np.nonzero(is_listed)
    return pd.DataFrame({"user": users + first_user, "item": items, "rating": likes[is_listed]})


def completed_by_svd(directions, means, likes, is_hidden, rank, margin):
    """Hidden entries start at the item means, and are then refilled from the low-rank fit a few times."""
    basis, centred = directions[:rank], np.where(is_hidden, 0, likes - means)
    for _ in range(5):
        centred = np.where(is_hidden, centred @ basis.T @ basis, centred)
    return (centred + means).clip(margin, 1 - margin)[is_hidden]


def recommender(data):
    """bnetflix, log-loss on a hidden fifth of each test user's entries"""
    split, rng = np.load(data / "learn/bnetflix.npz"), np.random.default_rng(0)
    train, valid, test = (split[name].astype(int) for name in ("train", "valid", "test"))
    valid_hidden, hidden = rng.random(valid.shape) < 0.2, rng.random(test.shape) < 0.2
    means = train.mean(axis=0)
    directions = np.linalg.svd(train - means, full_matrices=False).Vh
    best = min(
        itertools.product((1, 2, 3, 4, 6, 8, 12, 16, 24), (0.01, 0.03, 0.06, 0.1)),
        key=lambda own: log_loss(
            valid[valid_hidden], completed_by_svd(directions, means, valid, valid_hidden, *own)
        ),
    )
    machine = Recommender().fit(as_table(train, np.ones(train.shape, bool)), seed=0)
    asked, given = (as_table(test, mask, len(train)) for mask in (hidden, ~hidden))
    guesses = {
        "item means": np.broadcast_to(means, test.shape)[hidden],
        f"SVD, rank {best[0]}": completed_by_svd(directions, means, test, hidden, *best),
        "Recommender()": machine.predict(asked, given),
    }
    yield {name: f"{log_loss(test[hidden], guess):.4f}" for name, guess in guesses.items()}


def audio(data):
    """GTZAN genres, accuracy of an SVM in five folds, its C tuned within each"""
    songs = pd.read_csv(data / "learn/gtzan_features_30_sec.csv")
    genres, columns = songs["label"], songs.drop(columns=["filename", "length", "label"])
    dbn = DBNTransformer((256, 256), pretrain_epochs=300, random_state=0)
    for name, x, steps in [
        ("all columns", columns, []),
        ("MFCC columns", columns.filter(like="mfcc"), []),
        ("Gaussian DBN, 57-256-256", columns, [dbn]),
    ]:
        svm = GridSearchCV(SVC(), {"C": [1, 3, 10, 30, 100]}, cv=3)
        folds = StratifiedKFold(5, shuffle=True, random_state=0)
        scores = 100 * cross_val_score(make_pipeline(StandardScaler(), *steps, svm), x, genres, cv=folds)
        yield {"features": name, "accuracy, %": float(scores.mean()), "spread": float(scores.std())}


if __name__ == "__main__":
    run_suite(__doc__, [recommender, audio, classifier])

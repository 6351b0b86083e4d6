"""The classic uses, against enumeration and on the textbook's cases."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.io import wavfile

import ebm
from ebm.applications import AssociativeMemory, Associator, Classifier, Forecaster, Recommender, spectra

RNG = np.random.default_rng(0)
BITS = RNG.integers(0, 2, (200, 3))
NAMES = np.array(["none", "one", "two"])[BITS[:, 0] + BITS[:, 1]]
FILMS = [
    (user, film, int(mark))
    for user, marks in enumerate(["111000", "101000", "111000", "001110", "001101", "001110"], 1)
    for film, mark in enumerate(marks, 1)
]


@pytest.mark.parametrize("objective", ["generative", "discriminative", "hybrid"])
def test_label_probabilities_are_exact_with_and_without_gaps(objective):
    options = {"sampler": ebm.CD()} if objective == "generative" else {}
    classifier = Classifier(4, objective).fit(BITS, NAMES, epochs=300, seed=0, **options)
    states = np.array(list(itertools.product(*[(0, 1)] * 7, range(3))))
    weights = np.exp(-classifier.model.energy(states)).reshape(2, 2, 2, 16, 3).sum(axis=3)
    expected = [weights[1, 0, 1], weights[0, :, 1].sum(axis=0)]
    found = classifier.predict_proba([[1, 0, 1], [0, np.nan, 1]])
    np.testing.assert_allclose(found, [row / row.sum() for row in expected], atol=1e-4)
    assert objective == "generative" or (classifier.predict(BITS) == NAMES).all()


def test_a_classifier_takes_frames_sparse_rows_and_missing_labels():
    frame, labels = pd.DataFrame(BITS, columns=["a", "b", "c"]), [*NAMES[:150], *[None] * 50]
    by_name = Classifier(8).fit(frame, labels, epochs=300, seed=0)
    assert (by_name.predict(frame[["c", "b", "a"]]) == NAMES).all()
    sparse = Classifier(8).fit(sp.csr_array(BITS), labels, epochs=300, seed=0)
    assert (sparse.predict(sp.csr_array(BITS)) == NAMES).all()


def test_a_wide_classifier_leaves_its_start_on_few_rows():
    """A prior on the weights would hold them all at zero."""
    labels = RNG.integers(10, size=300)
    rows = (RNG.random((10, 64)) < 0.3)[labels] ^ (RNG.random((300, 64)) < 0.1)
    assert (Classifier(100).fit(rows, labels, epochs=100, seed=0).predict(rows) == labels).mean() > 0.95


def test_two_hidden_units_find_the_two_genres():
    def finds_them(seed):
        recommender = Recommender(2).fit(FILMS, seed=seed)
        newcomer = dict(zip(range(1, 7), [0, 0, 0, 1, 1, 0], strict=True))
        new, first, fourth, sixth = (tuple(recommender.tastes(user).round()) for user in (newcomer, 1, 4, 6))
        return new == fourth == sixth != first

    assert sum(map(finds_them, range(10))) >= 7


def test_missing_likes_are_predicted_and_never_recommended_twice():
    taste = RNG.random((300, 1)) < 0.5
    likes = pd.DataFrame((taste ^ (np.arange(20) < 10)).astype(int)).stack().reset_index()
    known = likes.sample(frac=0.5, random_state=0)
    recommender, unknown = Recommender(4).fit(known, seed=0), likes.drop(known.index)
    assert np.abs(recommender.predict(unknown) - unknown[0]).mean() < 0.15
    assert set(recommender.recommend(0, 20).index) == set(unknown[unknown.level_0 == 0].level_1)


@pytest.mark.parametrize("low", [0, -1])
def test_a_memory_mends_its_patterns(low):
    patterns = np.where(np.random.default_rng(1).random((5, 40)) < 0.5, 1.0, low)
    memory, damaged = AssociativeMemory().fit(patterns, seed=0), patterns.copy()
    damaged[:, :15] = np.nan
    assert (memory.complete(damaged, seed=0) == patterns).all()
    damaged[:, 20:22] = 1 + low - damaged[:, 20:22]
    assert (memory.recall(damaged, seed=0) == patterns).all()


def test_patterns_that_cannot_hold_are_reported():
    with pytest.warns(UserWarning, match="do not hold"):
        Associator(2).fit([[0], [0]], [[0], [1]], epochs=20, seed=0)


def test_a_forecast_follows_a_known_process():
    series = np.zeros(3000)
    for step, shock in enumerate(np.random.default_rng(2).normal(size=2999), 1):
        series[step] = -0.8 * series[step - 1] + shock
    forecaster = Forecaster(order=2, n_hidden=4).fit(100 + 5 * series, epochs=20, seed=0)
    paths = (forecaster.simulate([100, 110], 2, n_paths=4000, seed=0) - 100) / 5
    np.testing.assert_allclose(paths.mean(axis=0), [-1.6, 1.28], atol=0.15)
    np.testing.assert_allclose(paths.std(axis=0), [1, 1.64**0.5], atol=0.1)


@pytest.mark.parametrize(
    ("dtype", "peak", "rate"), [("i2", 2**15, 44100), ("u1", 128, 22050), ("f4", 1, 48000)]
)
def test_spectra_are_alike_in_any_wav_format(dtype, peak, rate, tmp_path):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 1000 * np.arange(rate) / rate)

    samples = peak * (tone(rate) + (dtype == "u1"))
    wavfile.write(tmp_path / "a.wav", rate, np.c_[samples, samples].astype(dtype))
    found, plain = np.exp(spectra(tmp_path / "a.wav")), np.exp(spectra(tone(16000), rate=16000))
    np.testing.assert_allclose(found.sum(axis=1), 0.5**2 / 2, rtol=0.02)
    np.testing.assert_allclose(found.mean(axis=0), plain.mean(axis=0), atol=0.003)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Classifier().fit(BITS, ["a"] * 200), "two classes"),
        (lambda: Classifier().fit(BITS, NAMES[:5]), "each of 200 rows"),
        (lambda: Classifier(objective="best"), "objective must be"),
        (lambda: Recommender().fit([*FILMS, (1, 1, 0)]), "both 1 and 0"),
        (lambda: Recommender().fit([("Ann", "Up", "good")]), "not a number"),
        (lambda: Recommender(2).fit(FILMS, epochs=1).recommend("Zoe"), "'Zoe' has no ratings"),
        (lambda: AssociativeMemory().fit([[0, 2]]), "must hold 0 and 1"),
        (lambda: Forecaster().fit(np.arange(8)), "lower the order"),
        (lambda: spectra(np.zeros(10), rate=8000), "fill a window"),
        (lambda: spectra(__file__), "as a WAV file"),
        (lambda: ebm.save(Forecaster(), "never.ebm"), r"fit\(\) first"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_a_misspelt_option_is_refused_even_where_nothing_is_sampled():
    memory = AssociativeMemory().fit([[1, 1, 0], [0, 0, 1]], seed=0)
    with pytest.raises(TypeError, match="not sead"):
        memory.complete([1, 1, 0], sead=0)

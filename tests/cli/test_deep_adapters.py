"""Deep belief networks in scikit-learn and on the command line."""

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks
from test_cli import run as run

import ebm
from ebm.sklearn import DBNClassifier, DBNRegressor, DBNTransformer

PIXELS, LABELS = load_digits(return_X_y=True)
SMALL = {"hidden_layer_sizes": 8, "pretrain_epochs": 2}


@parametrize_with_checks(
    [DBNTransformer(**SMALL), DBNClassifier(**SMALL, epochs=30), DBNRegressor(**SMALL, epochs=50)]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("scale", [1, 16])
def test_an_svm_sits_on_top(scale):
    pipeline = make_pipeline(DBNTransformer((64, 48), pretrain_epochs=200, random_state=0), SVC())
    assert pipeline.fit(PIXELS[::2] / scale, LABELS[::2]).score(PIXELS[1::2] / scale, LABELS[1::2]) > 0.9


def test_few_labels_and_rows_out_of_range():
    x = PIXELS / 16
    classifier = DBNClassifier(64, pretrain_epochs=30, epochs=100, random_state=0)
    classifier.fit(x[:100], LABELS[:100], unlabelled=x[100:1000])
    assert classifier.score(x[1000:], LABELS[1000:]) > 0.7
    np.testing.assert_array_equal(classifier.predict(x * 1.1), classifier.predict(np.minimum(x * 1.1, 1)))


def test_train_sample_and_score_a_dbn(run):
    trained = run("train pairs.csv --model dbn --hidden 6,4 --epochs 150 --batch-size 20 --seed 0 --json")
    assert (trained["layers"], trained["n_hidden"]) == ([6, 4], 10)
    assert ebm.load("pairs.ebm").sizes == [4, 6, 4]
    score = run("score pairs.ebm pairs.csv --json")
    assert score["quantity"] == "log_likelihood_bound"
    assert -2.3 < score["value"] < -1.38
    assert "lower bound" in run("score pairs.ebm pairs.csv").out
    assert run("score pairs.ebm --json")["exact"]
    drawn = run("sample pairs.ebm -n 200 --seed 0 --json")
    assert drawn["columns"] == list("abcd")
    assert np.mean([a == b and c == d for a, b, c, d in drawn["states"]]) > 0.7
    assert "to_model" in run("sample pairs.ebm --clamp a=1", code=1).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--hidden 6,4", "--model dbn"),
        ("--model dbn --hidden 6,x", "whole numbers"),
        ("--model dbn --units a=gaussian", "all binary or all Gaussian"),
    ],
)
def test_train_names_mistakes(run, options, message):
    assert message in run(f"train pairs.csv {options}", code=1).err

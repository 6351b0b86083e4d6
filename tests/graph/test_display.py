"""Models and results print as short tables, in which a user's names stay text."""

import pytest

import ebm

NAME = "<b>&"
MODEL = ebm.Model.from_ising({NAME: 1.0}, {(NAME, unit): -1.0 for unit in range(500)})


def named_group():
    model = ebm.Model()
    model.add_units(NAME, 3)
    return model


def answer():
    problem = ebm.Problem()
    problem.binary(NAME)
    return problem.evaluate({NAME: 1})


@pytest.mark.parametrize(
    "make", [named_group, answer, lambda: ebm.sample(MODEL, 300), lambda: ebm.minimize(MODEL)]
)
def test_a_result_is_a_short_table(make):
    result = make()
    assert NAME in str(result) and len(str(result).splitlines()) < 20 and "\n" not in repr(result)
    assert "&lt;b&gt;&amp;" in result._repr_html_() and NAME not in result._repr_html_()


def test_a_history_shows_only_what_was_measured():
    text = str(ebm.fit(ebm.RBM(2, 2), [[0, 1]], sampler=ebm.CD(), epochs=50, seed=0))
    assert "History of 50 epochs" in text and "reconstruction_error" in text and "validation" not in text

"""Every example and lesson runs, and what its text claims is true of its numbers."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import jupytext
import matplotlib.pyplot as plt
import numpy as np
import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
CLAIMS = {
    "1_energy_and_temperature": lambda v: abs(v.exact - v.counted) < 0.02,
    "2_descent_and_annealing": lambda v: (
        list(v.rates.values()) == sorted(v.rates.values())
        and v.paths["descent"].energies[-1] > v.lowest + 1
        and (v.recalled == v.patterns[0]).all()
    ),
    "3_bm_and_rbm": lambda v: (
        v.kl["visible only"] > 0.69
        and max(v.kl["RBM"], v.kl["full BM"]) < 0.2
        and v.shift["RBM"] < 1e-9 < 1e-3 < v.shift["full BM"]
    ),
    "4_cd_and_pcd": lambda v: (
        min(v.histories, key=lambda name: v.histories[name][-1].validation_log_likelihood) == "CD-1"
        and v.worth[1] < v.worth[3]
    ),
    "5_rbm_to_dbn_and_dbm": lambda v: (
        v.scores["first RBM alone"] < v.scores["DBN, lower bound"] <= v.scores["DBN, exact"]
        and v.scores["copied"] < v.scores["DBM"]
    ),
    "classify": lambda v: max(v.errors.values()) < 0.1 and v.errors["hybrid"] < 0.04,
    "recommend": lambda v: (
        (v.codes["new"] == v.codes[4]).all()
        and (v.codes["new"] != v.codes[1]).any()
        and v.errors["RBM"] < 0.7 * v.errors["item means"]
    ),
    "memory": lambda v: (
        (v.mended == v.patterns[1]).all() and v.xor.tolist() == [0, 1, 1, 0] and (v.copies == np.eye(4)).all()
    ),
    "swiss_roll": lambda v: v.errors["autoencoder"] < v.errors["PCA"] / 10,
    "audio": lambda v: v.accuracies["DBN"] > 0.8,
    "forecast": lambda v: v.errors["conditional RBM"] < v.errors["last value"] / 2,
}


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*/*.py")), ids=lambda path: path.stem)
def test_an_example_shows_what_it_claims(path, monkeypatch):
    plt.switch_backend("agg")
    monkeypatch.setattr(sys, "argv", [str(path)])
    assert CLAIMS[path.stem](SimpleNamespace(**runpy.run_path(str(path), run_name="__main__")))
    plt.close("all")


def test_the_scheduling_example_finds_a_feasible_plan():
    assert runpy.run_path(str(EXAMPLES / "schedule_jobs.py"))["answer"].feasible


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("lessons/*.py")), ids=lambda path: path.stem)
def test_a_lesson_opens_as_a_notebook_with_two_exercises(path):
    cells = jupytext.read(path).cells
    assert {cell.cell_type for cell in cells} == {"markdown", "code"}
    exercises = cells[-1].source.split("## Exercises")[1]
    assert "\n1. " in exercises and "\n2. " in exercises

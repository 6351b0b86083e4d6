"""Files that stand for the ones which users have. Never write them again; add new ones beside them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ebm

FIXTURES = Path(__file__).parents[2] / "fixtures"
ROWS = np.array([[1, 0, 1], [0, 1, 1], [0, 0, 0], [1, 1, 0]])
QUESTIONS = {
    "dbm": lambda dbm: ebm.log_likelihood(dbm, ROWS).rows,
    "dbn": lambda dbn: dbn.predict_proba(ROWS),
    "untied_dbn": lambda dbn: ebm.log_likelihood(dbn, ROWS).rows,
    "network": lambda network: network.decode(network.encode(ROWS)),
    "checkpoint": lambda rbm: rbm.free_energy(ROWS),
    "classifier": lambda classifier: classifier.predict_proba(ROWS),
    "recommender": lambda recommender: recommender.predict([("Ann", "Cars"), (7, "Up")]),
    "memory": lambda memory: memory.model.energy(ROWS),
    "associator": lambda associator: ebm.log_partition(associator.model).value,
    "forecaster": lambda forecaster: forecaster.forecast(ROWS, n_paths=4000, seed=0),
}
ANSWERS = json.loads((FIXTURES / "answers.json").read_text())
"""What each object answered before it was saved."""


@pytest.mark.parametrize("kind", QUESTIONS)
def test_a_file_of_format_1_answers_as_it_did_also_after_another_save(kind, tmp_path):
    loaded = ebm.load(FIXTURES / f"format1-{kind}.ebm")
    ebm.save(loaded, tmp_path / "again.ebm")
    for each in (loaded, ebm.load(tmp_path / "again.ebm")):
        tolerance = 0.1 if kind == "forecaster" else 1e-4
        np.testing.assert_allclose(QUESTIONS[kind](each), ANSWERS[kind], atol=tolerance)


def test_a_checkpoint_of_format_1_resumes(tmp_path):
    checkpoint = ebm.Checkpoint(shutil.copy(FIXTURES / "format1-checkpoint.ebm", tmp_path))
    history = ebm.fit(ebm.RBM(3, 2), ROWS, sampler=ebm.PCD(), epochs=22, checkpoint=checkpoint)
    assert history["epoch"].tolist() == list(range(1, 23)) and history.seed == 5

"""A checkpoint resumes on the same values in any form, and on no others."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import ebm

RNG = np.random.default_rng(0)
CODES, BITS, LABELS = RNG.integers(3, size=(40, 4)), RNG.integers(2, size=(40, 4)), RNG.integers(2, size=40)


def run(model, data, path, epochs, **options):
    return ebm.fit(model, data, epochs=epochs, checkpoint=ebm.Checkpoint(path), seed=0, **options)


def potts():
    return ebm.RBM(4, 2, ebm.Categorical(3))


def with_one_change():
    changed = CODES.copy()
    changed[-1, -1] = (changed[-1, -1] + 1) % 3
    return changed


OTHERS = {
    "other values": (CODES + 1) % 3,
    "one value": with_one_change(),
    "columns reversed": CODES[:, ::-1],
    "rows reversed": CODES[::-1],
    "columns shuffled apart": RNG.permuted(CODES, axis=0),
    "a stream of other values": lambda: [with_one_change()],
    "an iterator of other values": iter([with_one_change()]),
}
SAME = {
    "floats": CODES.astype(np.float32),
    "negative zeros": np.where(CODES == 0, -0.0, CODES),
    "by column": np.asfortranarray(CODES, np.uint8),
    "lists": CODES.tolist(),
    "sparse": sp.csr_array(CODES),
    "frame": pd.DataFrame(CODES, columns=[9, 7, 8, 6]),
    "a stream that shuffles": lambda: np.array_split(RNG.permutation(CODES), 3),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_data_is_refused(name, tmp_path):
    path = tmp_path / "run.ebm"
    run(potts(), CODES, path, 1)
    saved, model = path.read_bytes(), potts()
    with pytest.raises(ValueError, match=r"another run: its .* digest"):
        run(model, OTHERS[name], path, 1)
    assert path.read_bytes() == saved
    assert not model.weights.any()


@pytest.mark.parametrize("name", SAME)
def test_the_same_values_resume(name, tmp_path):
    first = run(potts(), CODES, tmp_path / "run.ebm", 1)
    history = run(potts(), SAME[name], tmp_path / "run.ebm", 2)
    assert history["seconds"].tolist()[:-1] == [first[0].seconds]


@pytest.mark.parametrize("sizes", [[4, 3], [4, 3, 2]])
def test_a_dbn_knows_its_data_and_labels(sizes, tmp_path):
    path = tmp_path / "run.ebm"
    run(ebm.DBN(sizes, n_labels=2), BITS, path, 1, labels=LABELS)
    for data, labels, cause in ((BITS[:, ::-1], LABELS, "data's"), (BITS, LABELS[::-1], "label .*")):
        with pytest.raises(ValueError, match=f"{cause} digest"):
            run(ebm.DBN(sizes, n_labels=2), data, path, 1, labels=labels)
    assert len(run(ebm.DBN(sizes, n_labels=2), BITS > 0, path, 2, labels=1.0 * LABELS)[-1]) == 2

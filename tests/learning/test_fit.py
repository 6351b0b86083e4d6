"""What `fit` learns by default, the data that it takes, and how a run is watched, stopped and resumed."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from oracle import Case, complete, random_case

import ebm

RNG = np.random.default_rng(0)
PROTOTYPES = RNG.random((3, 12)) < 0.5
DATA = (PROTOTYPES[RNG.integers(3, size=330)] ^ (RNG.random((330, 12)) < 0.05)).astype(np.uint8)
FILMS = [[int(c) for c in row] for row in ("111000", "101000", "111000", "001110", "001101", "001110")]
QUICK = {"sampler": ebm.PCD(), "epochs": 3, "batch_size": 50, "seed": 0}


def parameters(model):
    return np.concatenate([term.parameters.ravel() for term in model.terms])


def fitted(model, data, **options):
    ebm.fit(model, data, **QUICK | options)
    return parameters(model)


def score(model, data):
    return ebm.exact.log_likelihood(model, data).mean()


# What it learns


@pytest.mark.parametrize("sampler", [None, ebm.PCD(), ebm.CD()], ids=["default", "PCD", "CD"])
@pytest.mark.parametrize("machine", [ebm.RBM, ebm.BoltzmannMachine])
def test_a_six_column_table_is_learned(machine, sampler):
    """The table's own frequencies score -1.33, and independent columns -3.0."""
    model = machine(6, 4)
    ebm.fit(model, FILMS, sampler=sampler, seed=0)
    assert score(model, FILMS) > -1.8


def test_only_hidden_units_can_learn_xor():
    xor = [[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]
    plain, hidden = ebm.BoltzmannMachine(3), ebm.RBM(3, 4)
    for model in (plain, hidden):
        ebm.fit(model, xor, seed=0)
    assert score(plain, xor) == pytest.approx(np.log(1 / 8), abs=0.02)
    assert score(hidden, xor) > np.log(1 / 4) - 0.1


@pytest.mark.parametrize(
    ("sampler", "missing"), [(None, 0), (None, 0.2), (ebm.PseudoLikelihood(), 0), (ebm.Metropolis(), 0)]
)
def test_planted_couplings_are_recovered(sampler, missing, device):
    case, rng = random_case([ebm.Spin()] * 5, complete(5), seed=1, scale=0.4), np.random.default_rng(1)
    data = rng.choice(case.states(), 20_000, p=case.probabilities()).astype(float)
    data[rng.random(data.shape) < missing] = np.nan
    model = ebm.BoltzmannMachine(5, units=ebm.Spin())
    ebm.fit(model, data, sampler=sampler, epochs=5, seed=0, device=device)
    found = [model.terms[-1].parameters[edge] for edge in case.edges]
    np.testing.assert_allclose(found, list(case.edges.values()), atol=0.08)


def test_wide_sparse_data_does_not_saturate():
    rng = np.random.default_rng(0)
    columns = 200 * rng.integers(5, size=(1000, 1)) + rng.integers(40, size=(1000, 6))
    data = sp.csr_array((np.ones(6000), (np.arange(1000).repeat(6), columns.ravel())), shape=(1000, 3000)) > 0
    rbm, independent = ebm.RBM(3000, 8), ebm.Model()
    independent.add_units("v", 3000)
    for model in (rbm, independent):
        ebm.fit(model, data, sampler=ebm.PCD(), epochs=60, seed=0)
    assert score(rbm, data[:200]) > score(independent, data[:200]) + 3
    assert ebm.transform(rbm, data).std(axis=0).min() > 0.1


@pytest.mark.parametrize("optimizer", [None, ebm.SGD()])
def test_gaussian_units_learn_from_raw_columns_whatever_their_scale(optimizer):
    rng = np.random.default_rng(0)
    unit = rng.choice([-1, 1], (2000, 1)) + rng.normal(0, 0.5, (2000, 4))
    scale, scores = np.array([1e-3, 1, 1e2, 1e5]), []
    for data, jacobian in ((unit, 0), ((unit + 1000) * scale, np.log(scale).sum())):
        rbm = ebm.RBM(4, 4, ebm.Gaussian())
        ebm.fit(rbm, data, sampler=ebm.PCD(k=5), optimizer=optimizer, seed=0)
        scores.append(score(rbm, data) + jacobian)
    truth, independent = -np.log(2) - 2 * np.log(2 * np.pi * np.e / 4), -2 * np.log(2 * np.pi * np.e * 1.25)
    assert min(scores) > truth - 0.2 * (truth - independent)


def test_a_gaussian_field_learns_the_covariance():
    covariance = np.array([[4.0, 1.5], [1.5, 1.0]])
    data = np.random.default_rng(0).multivariate_normal([50, -3], covariance, 5000)
    model = ebm.BoltzmannMachine(2, units=ebm.Gaussian())
    ebm.fit(model, data, sampler=ebm.Exact(), batch_size=5000, epochs=400, seed=0)
    precision = np.diag(1 / model.groups["v"].variance.parameters) - model.terms[-1].parameters
    np.testing.assert_allclose(np.linalg.inv(precision), np.cov(data.T, bias=True), rtol=0.01)


def test_categorical_units_learn():
    rng = np.random.default_rng(0)
    data = np.where(
        rng.random((1000, 5)) < 0.8, rng.integers(4, size=(1000, 1)), rng.integers(4, size=(1000, 5))
    )
    rbm = ebm.RBM(5, 6, ebm.Categorical(4))
    ebm.fit(rbm, data, sampler=ebm.PCD(k=5), epochs=300, seed=0)
    assert score(rbm, data) > -4.6 > 5 * np.log(1 / 4)


def test_a_users_term_learns_its_shared_parameter():
    class Chain(ebm.Term):
        def parts(self):
            return [ebm.Edges([0, 1, 2], [1, 2, 3], self.parameters[0])]

    case = Case([ebm.Spin()] * 4, [0.0] * 4, dict.fromkeys([(0, 1), (1, 2), (2, 3)], 0.6))
    model = ebm.Model()
    model.add_units("s", 4, ebm.Spin())
    term = model.add_term(Chain([0.0]))
    data = np.random.default_rng(0).choice(case.states(), 5000, p=case.probabilities())
    ebm.fit(model, data, sampler=ebm.PCD(k=3), epochs=10, seed=0)
    assert term.parameters[0] == pytest.approx(0.6, abs=0.06)


@pytest.mark.parametrize("density", [0.1, 0.7])
def test_absent_edges_stay_absent_and_frozen_terms_stay_put(density):
    model, rng = ebm.Model(), np.random.default_rng(0)
    v, h = model.add_units("v", 12), model.add_units("h", 10, hidden=True, bias=0.25)
    edges = [edge for edge in itertools.product(v, h) if rng.random() < density]
    learned, frozen = model.connect(edges=edges[2:]), model.connect(edges=edges[:2], weights=0.3)
    frozen.frozen = h.bias.frozen = True
    fitted(model, DATA, epochs=20)
    assert model.to_networkx().number_of_edges() == len(edges)
    assert learned.parameters.all()
    assert (frozen.parameters == 0.3).all()
    assert (h.bias.parameters == 0.25).all()


def test_chains_never_see_an_absent_edge():
    """Two columns that always agree stay independent if their only shared hidden unit lacks an edge."""
    model = ebm.Model()
    v, h = model.add_units("v", 2), model.add_units("h", 1, hidden=True)
    model.connect(edges=[(v[0], h[0])])
    data = [[1, 1]] * 3 + [[0, 0]]
    ebm.fit(model, data, sampler=ebm.PCD(), seed=0)
    assert score(model, data) == pytest.approx(2 * (0.75 * np.log(0.75) + 0.25 * np.log(0.25)), abs=0.01)


def test_two_terms_on_one_pair_share_the_work():
    model = ebm.RBM(12, 10)
    extra = model.connect(model.groups["v"], model.groups["h"])
    fitted(model, DATA, epochs=100)
    assert not np.allclose(extra.parameters, model.weights)
    assert score(model, DATA) > -4.5


def test_a_sparsity_target_is_met():
    rbm = ebm.RBM(12, 10)
    fitted(rbm, DATA, epochs=300, sparsity=0.05)
    assert ebm.transform(rbm, DATA).mean() == pytest.approx(0.05, abs=0.03)


def test_initialisation_leaves_a_trained_model_alone():
    rbm = ebm.RBM.from_arrays(np.full((12, 2), 0.5), np.zeros(12), np.zeros(2))
    np.testing.assert_allclose(fitted(rbm.copy(), DATA, learning_rate=0), parameters(rbm), atol=1e-6)


# Data


def test_every_kind_of_data_gives_the_same_model(tmp_path):
    np.save(tmp_path / "data.npy", DATA)
    pieces = np.array_split(DATA, 7)
    kinds = [
        DATA.astype(bool),
        DATA.astype(np.float64),
        np.asfortranarray(DATA),
        DATA.tolist(),
        sp.csc_matrix(DATA),
        pd.DataFrame(DATA),
        np.load(tmp_path / "data.npy", mmap_mode="r"),
        pieces,
        lambda: (sp.csr_array(piece) for piece in pieces),
    ]
    expected = fitted(ebm.RBM(12, 4), DATA, shuffle=False)
    for data in kinds:
        assert np.array_equal(fitted(ebm.RBM(12, 4), data, shuffle=False), expected)


def test_an_iterator_is_one_epoch_of_all_its_rows():
    rbm = ebm.RBM(12, 4)
    assert ebm.fit(rbm, (DATA for _ in range(200)), seed=0)["updates"].tolist() == [660]
    assert score(rbm, DATA) > -4.5
    with pytest.raises(ValueError, match="one epoch"):
        ebm.fit(rbm, iter([DATA]), epochs=2)


def test_a_frames_columns_are_matched_by_name():
    frame, rbm = pd.DataFrame(DATA, columns=list("abcdefghijkl")), ebm.RBM(12, 4)
    fitted(rbm, frame)
    assert score(rbm, frame[frame.columns[::-1]]) == score(rbm, DATA)
    named = ebm.RBM(list(frame.columns), 4)
    assert np.array_equal(fitted(named, frame[frame.columns[::-1]]), parameters(rbm))


def test_values_between_0_and_1_are_probabilities():
    rbm = ebm.RBM(3, 2)
    ebm.fit(rbm, np.tile([0.1, 0.5, 0.8], (100, 1)), sampler=ebm.PCD(), epochs=500, seed=0)
    np.testing.assert_allclose(ebm.exact.marginals(rbm)[:3], [0.1, 0.5, 0.8], atol=0.02)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA * 255, {}, "data > 127"),
        (DATA[:, :5], {}, "shape"),
        (DATA[0], {}, "shape"),
        (DATA[:0], {}, "no rows"),
        ("data.csv", {}, "real numbers"),
        (DATA, {"batch_size": 0}, "batch_size"),
        (DATA, {"epochs": 1.5}, "epochs"),
        (DATA, {"learning_rate": -1}, "learning_rate"),
        (DATA, {"sampler": "pcd"}, "sampler"),
        (DATA, {"sampler": ebm.Gibbs}, "brackets"),
        (DATA, {"optimizer": "adam"}, "optimizer"),
        (DATA, {"schedule": "step"}, "schedule"),
        (DATA, {"sparsity": 2}, "sparsity"),
        (DATA, {"patience": 2}, "validation"),
        (DATA, {"validation": DATA[:, :3]}, "validation"),
        (DATA, {"checkpoint": "run.ebm"}, "Checkpoint"),
        (DATA, {"epoch": 2}, "epoch"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(data, options, message):
    rbm = ebm.RBM(12, 4)
    with pytest.raises((ValueError, TypeError), match=message):
        ebm.fit(rbm, data, **options)
    assert not parameters(rbm).any()


def test_constraints_that_trap_chains_are_refused():
    model = ebm.Model()
    v = model.add_units("v", 3)
    model.add_factor(lambda x: 0.0 if sum(x) == 1 else np.inf, [tuple(v)])
    data = np.eye(3)[[0, 0, 1, 2]]
    with pytest.raises(ValueError, match="trap"):
        ebm.fit(model, data)
    ebm.fit(model, data, sampler=ebm.Exact(), epochs=200)
    np.testing.assert_allclose(ebm.exact.marginals(model), [0.5, 0.25, 0.25], atol=0.01)


# The run


def test_the_history_has_a_record_per_epoch():
    rbm = ebm.RBM(12, 4)
    history = ebm.fit(rbm, DATA, **QUICK | {"epochs": 50}, validation=DATA[:40], learning_rate=0.03)
    assert history["updates"].tolist() == list(range(7, 351, 7))
    assert history[-1].validation_log_likelihood == pytest.approx(score(rbm, DATA[:40]))
    assert history[-1].reconstruction_error < history[0].reconstruction_error / 2
    assert (np.diff(history["learning_rate"]) < 0).all()
    assert history.to_frame().shape == (50, 5)


def test_patience_stops_a_run_that_overfits_and_keeps_the_best_model():
    rbm, options = ebm.RBM(12, 12), {"validation": DATA[100:], "validate_every": 10, "patience": 3}
    history = ebm.fit(rbm, DATA[:12], epochs=2000, seed=0, **options)
    assert history.stop_reason == "patience"
    assert len(history) == history.best_epoch + 30
    assert score(rbm, DATA[100:]) == pytest.approx(np.nanmax(history["validation_log_likelihood"]))


def test_watching_a_run_does_not_change_it():
    rbm, seen = ebm.RBM(12, 4), []
    watched = fitted(
        rbm, DATA, epochs=50, callback=lambda _: seen.append(rbm.weights.copy()), validation=DATA
    )
    assert np.array_equal(watched, fitted(ebm.RBM(12, 4), DATA, epochs=50))
    assert not np.array_equal(seen[0], seen[1])


def with_factor():
    model = ebm.BoltzmannMachine(12, 2)
    model.add_factor(lambda x, w: w[0] * x[0] * x[1] * x[2], [model.labels[:3]], params=[0.0], name="f")
    return model


HOLES = np.where(RNG.random(DATA.shape) < 0.1, np.nan, DATA)
RUNS = {
    "restricted": (lambda: ebm.RBM(12, 4), DATA, {"optimizer": ebm.Adam()}),
    "cd": (lambda: ebm.RBM(12, 4), DATA * 0.9, {"sampler": ebm.CD(2), "optimizer": ebm.SGD(0.5)}),
    "tempering": (lambda: ebm.RBM(12, 4), DATA, {"sampler": None}),
    "coupled and missing": (lambda: ebm.BoltzmannMachine(12, 3), HOLES, {}),
    "dense": (lambda: ebm.BoltzmannMachine(12, 50), DATA, {}),
    "gaussian": (lambda: ebm.RBM(12, 4, ebm.Gaussian()), DATA + RNG.normal(5, 0.2, DATA.shape), {}),
    "factor": (with_factor, DATA, {}),
    "exact": (lambda: ebm.RBM(12, 4), DATA[:60], {"sampler": ebm.Exact()}),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint_resumes_bit_for_bit(name, tmp_path):
    build, data, options = RUNS[name]
    options = QUICK | {"epochs": 5, "batch_size": 4} | options
    whole, store = fitted(build(), data, **options), ebm.Checkpoint(tmp_path / "run.ebm")
    first = ebm.fit(build(), data, **options, checkpoint=store, callback=lambda epoch: epoch.epoch == 3)
    model = build()
    history = ebm.fit(model, data, **options | {"seed": None}, checkpoint=ebm.Checkpoint(store.path))
    assert (first.stop_reason, len(first), len(history)) == ("callback", 3, 5)
    assert np.array_equal(parameters(model), whole)
    assert history["seconds"][:3].tolist() == first["seconds"].tolist()


def test_three_epochs_and_two_more_equal_five(tmp_path):
    options, path = {"schedule": "constant", "learning_rate": 0.01}, tmp_path / "run.ebm"
    fitted(ebm.RBM(12, 4), DATA, **options, checkpoint=ebm.Checkpoint(path))
    resumed = fitted(ebm.load(path), DATA, **options, epochs=5, checkpoint=ebm.Checkpoint(path))
    assert np.array_equal(resumed, fitted(ebm.RBM(12, 4), DATA, **options, epochs=5))


def test_another_runs_file_is_refused_and_kept(tmp_path):
    store, plain = ebm.Checkpoint(tmp_path / "run.ebm"), tmp_path / "model.ebm"
    fitted(ebm.RBM(12, 4), DATA, checkpoint=store)
    ebm.save(ebm.RBM(12, 4), plain)
    before = store.path.read_bytes(), plain.read_bytes()
    for hidden, data, options, message in [
        (4, DATA, {"batch_size": 9}, "batch_size is 50, not 9"),
        (4, DATA, {"seed": 5}, "seed"),
        (4, 1 - DATA, {}, "data"),
        (5, DATA, {}, "another shape"),
        (4, DATA, {"checkpoint": ebm.Checkpoint(plain)}, "no run"),
    ]:
        rbm = ebm.RBM(12, hidden)
        with pytest.raises(ValueError, match=message):
            fitted(rbm, data, **{"checkpoint": store} | options)
        assert not parameters(rbm).any()
    assert (store.path.read_bytes(), plain.read_bytes()) == before


@pytest.mark.parametrize("rate", [1e4, 1e38])
@pytest.mark.parametrize("sampler", [ebm.PCD(), None, ebm.Exact()], ids=["PCD", "default", "exact"])
def test_divergence_stops_with_the_last_good_parameters(sampler, rate):
    rbm, good = ebm.RBM(12, 4), []
    options = {"optimizer": ebm.SGD(), "learning_rate": 1, "sampler": sampler, "epochs": 4}
    with pytest.raises(ebm.DivergenceError, match="learning_rate"):
        fitted(
            rbm,
            DATA,
            **options,
            schedule=lambda done: 0.1 if done < 0.5 else rate,
            callback=lambda _: good.append(parameters(rbm)),
        )
    assert len(good) == 2
    assert np.array_equal(parameters(rbm), good[-1])


def test_an_interrupted_run_keeps_what_it_has_learned():
    def batches():
        yield from [DATA] * 100
        raise KeyboardInterrupt

    rbm = ebm.RBM(12, 4)
    with pytest.raises(KeyboardInterrupt):
        ebm.fit(rbm, batches(), sampler=ebm.PCD(), seed=0)
    assert score(rbm, DATA) > -4.5

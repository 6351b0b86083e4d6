"""A Series or DataFrame, in any order and with any kind of label, is as good as a dict or an array."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ebm
from ebm.applications import AssociativeMemory, Associator, Classifier, Forecaster, Recommender

INDEXES = {
    "strings": pd.Index(list("dbca")),
    "integers": pd.Index([101, 205, 307, 4]),
    "positions": pd.Index([2, 0, 3, 1]),
    "tuples": pd.Index([(0, "a"), (1,), (0, "b"), (2, 3, 4)], tupleize_cols=False),
    "levels": pd.MultiIndex.from_product([["x", "y"], [7, 5]]),
    "mixed": pd.Index([1, "1", (1, 2), 2.5], tupleize_cols=False),
    "dates": pd.date_range("2020-01-01", periods=4),
}
ORDERS = st.permutations(range(4)).filter(lambda order: order != [0, 1, 2, 3])
RNG = np.random.default_rng(0)
VECTOR, MATRIX = RNG.normal(size=4), RNG.normal(size=(4, 4))
UPPER = np.triu(MATRIX, 1)
BITS = (RNG.random((30, 4)) < [0.1, 0.4, 0.6, 0.9]).astype(int)
GAPS = np.where(RNG.random((30, 4)) < 0.3, np.nan, BITS)
same = np.testing.assert_array_equal


def with_any_labels(n_orders=3):
    quick = settings(max_examples=n_orders, deadline=None, derandomize=True, database=None)
    kinds = pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
    return lambda test: kinds(quick(given(order=ORDERS)(test)))


def series(values, index, order):
    return pd.Series(values, index).iloc[order]


def frame(rows, index, order=slice(None)):
    return pd.DataFrame(rows, columns=index).iloc[:, order]


def parameters(model):
    return np.concatenate([term.parameters.ravel() for term in model.terms])


def machine(labels):
    model = ebm.RBM(labels, 2)
    model.weights, model.visible_bias = MATRIX[:, :2], VECTOR
    return model


@with_any_labels()
def test_parameters_are_matched_by_label(index, order):
    square = pd.DataFrame(UPPER + UPPER.T, index, index).iloc[order, ::-1]
    wide = pd.DataFrame(MATRIX[:, :2], index).iloc[order, ::-1]
    edges = [(index[0], index[1]), (index[2], index[1]), (index[3], index[0])]
    by_edge = pd.Series(VECTOR[2::-1], pd.Index([edge[::-1] for edge in edges[::-1]], tupleize_cols=False))

    def built(bias, variance, within, across, weights):
        model = ebm.Model()
        v = model.add_units("v", index, ebm.Gaussian(variance), bias=bias)
        model.connect(v, weights=within)
        model.connect(v, model.add_units("h", 2, hidden=True), weights=across)
        model.connect(edges=edges, weights=weights)
        return model

    plain = built(VECTOR, VECTOR**2, UPPER + UPPER.T, MATRIX[:, :2], VECTOR[:3])
    labelled = series(VECTOR, index, order), series(VECTOR**2, index, order), square, wide
    same(parameters(built(*labelled, by_edge)), parameters(plain))
    assigned = built(0, 1, 0, 0, VECTOR[:3]).copy()
    bias, variance, within, _, across, _ = assigned.terms
    for term, values in zip((bias, variance, within, across), labelled, strict=True):
        term.parameters = values
    same(parameters(assigned), parameters(plain))

    potts = ebm.Model().add_units("v", index, ebm.Categorical(2), bias=wide)
    same(potts.bias.parameters, MATRIX[:, :2])
    for listed in (by_edge, dict(by_edge.items()), pd.DataFrame([(*e, w) for e, w in by_edge.items()])):
        same(plain.connect(edges=listed).parameters, VECTOR[2::-1])


@with_any_labels()
def test_costs_and_arrays_are_matched_by_label(index, order):
    rows, spins = frame(BITS, index), 2 * BITS - 1
    qubo = ebm.Model.from_qubo(pd.DataFrame(MATRIX, index, index).iloc[order, ::-1])
    np.testing.assert_allclose(qubo.energy(rows), np.einsum("ri,ij,rj->r", BITS, MATRIX, BITS))
    pairs = {(index[i], index[j]): UPPER[i, j] for i in range(4) for j in range(i + 1, 4)}
    by_pair = pd.Series(list(pairs.values()), pd.Index(list(pairs), tupleize_cols=False))
    for J in (pd.DataFrame(UPPER, index, index).iloc[::-1, order], pairs, by_pair):
        energies = ebm.Model.from_ising(series(VECTOR, index, order), J).energy(frame(spins, index))
        np.testing.assert_allclose(energies, spins @ VECTOR + np.einsum("ri,ij,rj->r", spins, UPPER, spins))
    weights = pd.DataFrame(MATRIX[:, :2], index, ["p", "q"])
    rbm = ebm.RBM.from_arrays(weights, series(VECTOR, index, order), pd.Series({"q": 2.0, "p": 1.0}))
    plain = ebm.RBM.from_arrays(MATRIX[:, :2], VECTOR, [1, 2])
    same(rbm.transform(frame(BITS, index, order)), plain.transform(BITS))


@with_any_labels()
def test_states_and_clamps_are_matched_by_label(index, order):
    model = ebm.Model.from_qubo(pd.DataFrame(MATRIX, index, index))
    state, [group] = series([1, 0, 0, 1], index, order), model.groups.values()
    assert model.energy(state) == model.energy([1, 0, 0, 1])
    same(model.conditionals([state, state.iloc[::-1]]), model.conditionals([[1, 0, 0, 1]] * 2))
    frozen = {"sampler": ebm.Gibbs(), "beta": np.inf, "burn_in": 1, "seed": 0}
    same(*(ebm.sample(model, 4, start=start, **frozen).states for start in (state, [1, 0, 0, 1])))
    part = state.iloc[:2]
    expected = ebm.marginals(model, dict(part.items())).means
    for clamp in (part, {group: part}, state.astype("Int8").where([True, True, False, False])):
        same(ebm.marginals(model, clamp).means, expected)
        assert ebm.log_partition(model, clamp=clamp).value == ebm.log_partition(model, clamp=part).value
    assert ebm.minimize(model, clamp=state, start=state).state == dict(state.items())
    table = frame(GAPS, index, order)
    scores = ebm.log_likelihood(model, frame(BITS, index), clamp=table.iloc[::-1]).rows
    same(scores, ebm.log_likelihood(model, BITS, clamp=GAPS).rows)
    by_column = {label: table.iloc[:: 1 if not n else -1, n] for n, label in enumerate(table.columns)}
    for clamp in (table, {group: table}, by_column):
        same(ebm.marginals(model, clamp).means, ebm.marginals(model, GAPS).means)


@pytest.mark.parametrize("is_labelled", [False, True], ids=["fitted", "labelled"])
@with_any_labels(1)
def test_data_is_matched_by_label_after_saving_too(is_labelled, tmp_path_factory, index, order):
    model, plain, path = (
        machine(index if is_labelled else 4),
        machine(4),
        tmp_path_factory.mktemp("m") / "m.ebm",
    )
    shuffled, options = frame(BITS, index, order), {"epochs": 2, "sampler": ebm.CD(), "seed": 0}
    found = ebm.fit(model, [frame(BITS, index), shuffled], validation=shuffled, **options)
    expected = ebm.fit(plain, [BITS, BITS], validation=BITS, **options)
    same(found["validation_log_likelihood"], expected["validation_log_likelihood"])
    ebm.save(model, path)
    model = ebm.load(path)
    for verb in (ebm.transform, ebm.reconstruct, ebm.free_energy, ebm.pseudo_log_likelihood):
        same(verb(model, shuffled), verb(plain, BITS))
    same(ebm.log_likelihood(model, shuffled).rows, ebm.exact.log_likelihood(plain, BITS))
    same(ebm.impute(model, frame(GAPS, index, order)), ebm.impute(plain, GAPS)[:, order])
    same(ebm.marginals(model, shuffled.iloc[0]).means, ebm.marginals(plain, BITS[0]).means)
    model.weights = pd.DataFrame(MATRIX[:, 2:], index).iloc[order]
    same(model.weights, MATRIX[:, 2:])


@pytest.mark.parametrize("sizes", [[4, 3], [4, 3, 2]], ids=str)
@with_any_labels(1)
def test_deep_models_match_columns_and_rows(sizes, index, order):
    def results(rows, again, labels, targets, targets_again):
        dbn, options = ebm.DBN(sizes, n_labels=2), {"epochs": 2, "seed": 0}
        ebm.fit(dbn, rows, labels=labels, validation=again, sampler=ebm.CD(), **options)
        classifier, regressor = dbn.classifier(2), dbn.regressor(4)
        ebm.fine_tune(classifier, again, labels, **options)
        history = ebm.fine_tune(regressor, rows, targets, validation=(again, targets_again), **options)
        bound = ebm.log_likelihood(dbn, again, seed=0).value
        return dbn.predict_proba(again), classifier.predict_proba(again), history["validation_loss"], bound

    labels, targets = pd.Series(BITS[:, 1]).iloc[::-1], frame(BITS * VECTOR, index)
    found = results(frame(BITS, index), frame(BITS, index, order), labels, targets, targets.iloc[::-1, order])
    for own, expected in zip(found, results(BITS, BITS, BITS[:, 1], *[BITS * VECTOR] * 2), strict=True):
        np.testing.assert_allclose(own, expected, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:.*do not hold")
@with_any_labels(1)
def test_the_applications_match_columns_and_rows(tmp_path_factory, index, order):
    path, options = tmp_path_factory.mktemp("m") / "m.ebm", {"epochs": 3, "seed": 0}

    def results(table, cue, outputs):
        def reloaded(application):
            ebm.save(application, path)
            return ebm.load(path)

        classifier = reloaded(Classifier(3).fit(table(BITS), outputs, **options))
        forecaster = reloaded(Forecaster(1, 2).fit(table(BITS), **options))
        memory = reloaded(AssociativeMemory().fit(table(BITS), **options))
        outputs = outputs.to_frame() if isinstance(outputs, pd.Series) else outputs[:, None]
        associator = reloaded(Associator(2).fit(table(BITS), outputs, **options))
        return (
            classifier.predict_proba(table(GAPS, order)),
            forecaster.forecast(table(BITS, order), n_paths=2, seed=0),
            memory.complete(cue, seed=0),
            memory.recall(table(GAPS, order), seed=0),
            associator.predict(table(BITS, order), seed=0),
        )

    cue, outputs = [1, np.nan, 0, 0], BITS[:, 1]
    found = results(
        lambda rows, *order: frame(rows, index, *order),
        series(cue, index, order),
        pd.Series(outputs).iloc[::-1],
    )
    for own, expected in zip(found, results(lambda rows, *_: rows, cue, outputs), strict=True):
        np.testing.assert_allclose(own, expected, rtol=1e-6)


def test_a_table_is_matched_by_value_and_a_network_by_unit():
    model = ebm.Model()
    table = pd.DataFrame(MATRIX[:2, :2], [-1, 1], [-1, 1])
    factor = model.add_factor(table.iloc[::-1], [tuple(model.add_units("s", 2, ebm.Spin()))])
    same(factor.table, MATRIX[:2, :2])
    inputs, hidden, order = INDEXES["integers"], INDEXES["strings"], [2, 0, 3, 1]
    first = pd.DataFrame(MATRIX, inputs, hidden), series(VECTOR, hidden, order)
    network = ebm.Network([first, (pd.DataFrame(UPPER, hidden).iloc[order], VECTOR)])
    expected = ebm.Network([(MATRIX, VECTOR), (UPPER, VECTOR)]).predict(BITS)
    same(network.predict(frame(BITS, inputs, order)), expected)


def test_the_adapters_match_the_names_that_scikit_learn_ignores():
    adapters = pytest.importorskip("ebm.sklearn")
    for estimator in (adapters.BernoulliRBM(2, n_iter=1), adapters.DBNTransformer(2, pretrain_epochs=1)):
        table = frame(BITS, INDEXES["integers"])
        same(estimator.fit(table).transform(table.iloc[:, ::-1]), estimator.transform(BITS))


def test_a_default_index_is_read_in_order_unless_it_is_the_labels():
    for model in (machine(4), machine(list("abcd")), machine([1, 2, 3, 4])):
        model.visible_bias = pd.Series(VECTOR[::-1])
        same(model.visible_bias, VECTOR[::-1])
    same(ebm.Model().add_units("v", [3, 2, 1, 0], bias=pd.Series(VECTOR)).bias.parameters, VECTOR[::-1])
    model = machine(4)
    ebm.fit(model, pd.DataFrame(BITS), epochs=1, seed=0)
    for table in (pd.DataFrame(BITS), pd.DataFrame(BITS).iloc[:, ::-1], frame(BITS, INDEXES["strings"])):
        same(model.transform(table), model.transform(BITS))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.energy(pd.Series({"a": 1})), "no value for the unit 'b'"),
        (lambda m: ebm.marginals(m, pd.Series({"z": 1})), "No unit has the label 'z'"),
        (lambda m: ebm.marginals(m, pd.Series([0, 1], ["a", "a"])), "label 'a' twice"),
        (lambda m: m.add_units("w", ["c"], bias=pd.Series({"d": 1})), "unknown label 'd'"),
        (lambda m: setattr(m.terms[0], "parameters", pd.Series({"a": 1})), "no value for 'b'"),
        (lambda m: m.from_qubo(pd.DataFrame(np.eye(2), ["a", "b"], ["a", "c"])), "only one has 'b'"),
        (lambda m: ebm.log_likelihood(m, pd.DataFrame([[0, 1]])), "no column 'a'"),
    ],
)
def test_labels_that_do_not_match_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(ebm.BoltzmannMachine(["a", "b"]))


@pytest.mark.parametrize(
    "columns",
    [
        pd.period_range("2020-01", periods=4, freq="M"),
        pd.interval_range(0.0, 1.0, 4),
        pd.to_timedelta([1, 2, 3, 4], unit="h"),
        pd.date_range("2020-01-01", periods=4, tz="UTC"),
        pd.Index([datetime.date(2020, 1, day) for day in range(1, 5)]),
    ],
    ids=lambda columns: type(columns[0]).__name__,
)
def test_the_column_names_of_a_pivot_table_are_saved(columns, tmp_path):
    model = machine(4)
    model.data_columns = tuple(columns)
    ebm.save(model, tmp_path / "m.ebm")
    assert ebm.load(tmp_path / "m.ebm").data_columns == tuple(columns)


RATINGS = pd.DataFrame(
    {"u": list("AABBC"), "i": list("xyxzy"), "r": [5, 1, 4, 5, 2], "t": 1.7e9 + np.arange(5), "n": range(5)}
)


@pytest.mark.parametrize(
    "names",
    [
        {"u": "user", "i": "item", "t": "timestamp", "r": "stars"},
        {"i": "Item", "u": "User", "r": "Rating"},
        {"r": "rating", "i": "movieId", "u": "user_id"},
        {"i": "recipe", "u": "user", "r": "rating"},
        {"u": "user", "i": "item", "t": "date", "r": "verdict"},
        {"u": "who", "i": "what", "r": "how much", "t": "time"},
        {"u": 0, "i": 1, "r": 2, "t": 3},
    ],
    ids=lambda names: ",".join(map(str, names.values())),
)
def test_a_recommender_finds_its_columns(names):
    found, expected = (
        Recommender(2).fit(table, epochs=1, seed=0)
        for table in (RATINGS[list(names)].rename(columns=names), RATINGS[["u", "i", "r"]].to_numpy())
    )
    assert (found.users, found.items) == (expected.users, expected.items)
    same(found.ratings.toarray(), expected.ratings.toarray())


@pytest.mark.parametrize(
    "names",
    [
        {"u": "user", "i": "item", "t": "timestamp"},
        {"u": "user", "i": "item", "n": "votes", "r": "verdict"},
        {"r": "rating", "i": "what", "u": "who"},
    ],
    ids=lambda names: ",".join(names.values()),
)
def test_a_recommender_asks_where_the_names_do_not_tell(names):
    with pytest.raises(ValueError, match="Which of the columns"):
        Recommender(2).fit(RATINGS[list(names)].rename(columns=names))

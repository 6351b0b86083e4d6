"""Saved models come back whole, and damaged files are refused."""

import enum
import itertools
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ebm
from ebm.graph.factors import Table, TabulatedFunction
from ebm.io.atomic import atomic_write
from ebm.io.saving import container
from ebm.io.saving.archive import load, save

FIXTURES = Path(__file__).parents[2] / "fixtures"


class Exponential(ebm.Unit):
    def __init__(self, rate=1.0):
        self.rate = rate

    @staticmethod
    def draw(field, beta, u):
        return -np.log(u) / (beta - field)

    def energy(self, x):
        return self.rate * x


class Chain(ebm.Term):
    def __init__(self, length, weight=0.0):
        super().__init__([weight])
        self.length = length

    def parts(self):
        return [ebm.Edges(range(self.length - 1), range(1, self.length), self.parameters[0])]


def triple(x, w):
    return w[0] * x[0] * x[1] * x[2]


def quartic(x, w):
    return w[0] * x[0] ** 4


def rbm():
    model = ebm.RBM.from_arrays([[1.0, -2.0], [0.5, 0.25], [0.0, 3.0]], [0.5, -1.0, 2.0], [-0.5, 1.5])
    model.data_columns = ("a", "b", 3)
    return model


def boltzmann_machine():
    model = ebm.BoltzmannMachine(["p", "q"], 2, ebm.Spin())
    for term, weights in zip(
        model.terms, ([1, 2], [[0, 3], [3, 0]], [4, 5], 6, [[0, 7], [7, 0]]), strict=True
    ):
        term.parameters = weights
    return model


def mixed():
    """Every built-in unit type and every built-in term."""
    model = ebm.Model(offset=0.125)
    b = model.add_units("b", [1, "1", (0, "a")], bias=[1, 2, 3])
    s = model.add_units(("s", 0), range(10, 14, 2), ebm.Spin(), hidden=True, bias=-0.5)
    model.connect(edges=[(1, "1", 0.0), ("1", 12, 2.5)])
    c = model.add_units("c", 2, ebm.Categorical(3), bias=[[0, 1, 2], [3, 4, 5]])
    g = model.add_units("g", 1, ebm.Gaussian(2.0), bias=0.25)
    model.connect(c, weights=1.5).frozen = True
    model.connect(edges=[(c[0], b[0])], weights=[[1, 2, 3]])
    model.connect(s, g, weights=[[1], [-2]])
    model.add_factor([[0, np.inf], [1.5, -2]], [(1, 10), ("1", 12)], name="not both")
    model.add_factor(triple, [tuple(b)], params=[4.0])
    g.variance.frozen = True
    return model


def assert_same(loaded, model):
    assert (type(loaded), repr(loaded)) == (type(model), repr(model))
    assert repr(loaded.labels) == repr(model.labels)
    assert (loaded.offset, loaded.data_columns) == (model.offset, model.data_columns)
    for found, group in zip(loaded.groups.values(), model.groups.values(), strict=True):
        assert (found.own_labels, found.indices.tolist()) == (group.own_labels, group.indices.tolist())
    for found, term in zip(loaded.terms, model.terms, strict=True):
        assert (type(found), found.frozen, repr(found)) == (type(term), term.frozen, repr(term))
        np.testing.assert_array_equal(found.parameters, term.parameters, strict=True)
    np.testing.assert_array_equal(loaded.energy(states_of(model)), model.energy(states_of(model)))


def states_of(model):
    groups = list(model.groups.values())
    return np.array(list(itertools.product(*(groups[g].units.values or (0.3, 2.0) for g in model.group_of))))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


KINDS = [(rbm, {}), (boltzmann_machine, {}), (mixed, {"triple": triple})]


@pytest.mark.parametrize(("build", "functions"), KINDS)
def test_a_model_comes_back_whole(build, functions, path):
    save(build(), path)
    assert list(path.parent.iterdir()) == [path]
    assert_same(load(path, functions), build())


@pytest.mark.parametrize(("build", "functions"), KINDS)
def test_files_of_format_1_open(build, functions):
    """Never write these files again: they stand for the ones that users have."""
    assert_same(load(FIXTURES / f"format1-{build.__name__}.ebm", functions), build())


def test_a_new_process_loads_the_same_graph(path):
    save(mixed(), path)
    script = "import sys; from ebm.io.saving.archive import load; m = load(sys.argv[1]); print(m, m.labels)"
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True)
    assert result.stdout.strip() == f"{mixed()} {mixed().labels}"


def test_loaded_parameters_are_live(path):
    save(mixed(), path)
    model = load(path)
    model.groups["g"].variance.parameters[0] = 9
    assert model.groups["g"].units.variance[0] == 9
    assert all(term.parameters.flags.writeable for term in model.terms)


def test_interleaved_groups_keep_their_order(path):
    graph = nx.path_graph("abcde")
    nx.set_node_attributes(graph, {"b": True, "d": True}, "hidden")
    model = ebm.Model.from_networkx(graph)
    save(model, path)
    assert_same(load(path), model)


def test_generated_and_range_labels_are_not_listed(path):
    for count in (100_000, range(5, 100_005)):
        model = ebm.Model()
        model.add_units("x", count)
        save(model, path)
        assert load(path).groups["x"].own_labels == model.groups["x"].own_labels
        assert zipfile.ZipFile(path).getinfo("ebm.json").file_size < 1000


SCALARS = st.one_of(
    st.integers(),
    st.floats(allow_nan=False),
    st.text(),
    st.booleans(),
    st.sampled_from([np.int64(3), np.uint8(1), np.float32(0.1), np.float64("inf"), np.True_, np.str_("npy")]),
)


@settings(max_examples=60)
@given(st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3).map(tuple), max_leaves=5))
def test_labels_keep_their_value_and_type(tmp_path_factory, label):
    path, model = tmp_path_factory.getbasetemp() / "label", ebm.Model()
    model.add_units(label, [label])
    save(model, path)
    loaded = load(path)
    assert repr((loaded.labels, list(loaded.groups))) == repr(([label], [label]))


@pytest.mark.parametrize(
    "label",
    [None, b"x", frozenset(), (1, object()), float("nan"), enum.IntEnum("E", "a").a, np.timedelta64(1, "s")],
)
def test_other_labels_are_refused_before_anything_is_written(label, path):
    model = ebm.Model()
    model.add_units("x", [label])
    with pytest.raises(ValueError, match="cannot be saved"):
        save(model, path)
    assert not list(path.parent.iterdir())


def test_a_diverged_model_does_not_replace_a_sound_one(path):
    model = rbm()
    save(model, path)
    model.weights[0, 0] = np.nan
    with pytest.raises(ValueError, match="finite"):
        save(model, path)
    assert_same(load(path), rbm())


def test_a_subclass_is_saved_as_its_base_with_a_warning(path):
    class Tiny(ebm.RBM):
        pass

    with pytest.warns(UserWarning, match="Tiny is saved as RBM"):
        save(Tiny(2, 1), path)
    assert type(load(path)) is ebm.RBM


# The user's own code


def test_a_small_function_loads_as_a_frozen_table(path):
    model = mixed()
    save(model, path)
    loaded = load(path)
    assert (type(loaded.terms[-1]), loaded.terms[-1].frozen, loaded.terms[-1].name) == (Table, True, "triple")
    np.testing.assert_array_equal(loaded.energy(states_of(model)), model.energy(states_of(model)))


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"triple": lambda x, w: w[0] * x[0]}, "other energies"),
        ({"tripel": triple}, r"'tripel', but the names in the file are \['triple'\]"),
        ({"triple": 3}, "must be the function"),
    ],
)
def test_a_wrong_function_is_refused(functions, message, path):
    save(mixed(), path)
    with pytest.raises(ValueError, match=message):
        load(path, functions)


def test_different_functions_of_one_name_are_told_apart(path):
    model, functions = ebm.Model(), [lambda x, k=k: k * x[0] for k in (1, 2)]
    v = model.add_units("v", 2)
    for function in (*functions, functions[0]):
        model.add_factor(function, [(v[0],)], name="f")
    save(model, path)
    loaded = load(path, {"f": functions[0], "f#2": functions[1]})
    assert [factor.function for factor in loaded.parts(TabulatedFunction)] == [*functions, functions[0]]


def test_a_compiled_function_must_be_supplied(path):
    model = ebm.Model()
    model.add_factor(quartic, [(model.add_units("g", 1, ebm.Gaussian())[0],)], params=[3.0])
    save(model, path)
    with pytest.raises(ValueError, match=r"functions=\{'quartic': <the function>\}"):
        load(path)
    assert load(path, {"quartic": quartic}).energy([2.0]) == 2 + 3 * 16


def test_own_units_and_terms_are_supplied_by_class_name(path):
    model = ebm.Model()
    for name in "ab":
        model.add_units(name, 2, Exponential(2.0))
    model.add_term(Chain(3, weight=-0.75)).frozen = True
    save(model, path)
    with pytest.raises(ValueError, match=r"'Exponential': <an instance of the unit type>, 'Chain': <an"):
        load(path)
    chain = Chain(3)
    assert_same(load(path, {"Exponential": Exponential(2.0), "Chain": chain}), model)
    assert chain.parameters == 0
    for units, term in ((Exponential(1.0), chain), (Exponential(2.0), Chain(4))):
        with pytest.raises(ValueError, match="other energies"):
            load(path, {"Exponential": units, "Chain": term})


# Bad files


def test_every_truncation_is_refused(path):
    whole = (FIXTURES / "format1-rbm.ebm").read_bytes()
    for size in range(0, len(whole), 13):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="damaged"):
            load(path)


@settings(max_examples=200)
@given(st.data())
def test_an_altered_byte_is_refused_or_changes_nothing(tmp_path_factory, data):
    path, content = (
        tmp_path_factory.getbasetemp() / "altered",
        bytearray((FIXTURES / "format1-rbm.ebm").read_bytes()),
    )
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content)
    try:
        loaded = load(path)
    except ValueError as error:
        assert str(path) in str(error)
    else:
        assert_same(loaded, rbm())


def test_foreign_and_newer_files_are_refused(path):
    with path.open("wb") as file:
        np.savez(file, weights=np.ones(3))
    with pytest.raises(ValueError, match="not a file that ebm saved"):
        load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("ebm.json", json.dumps({"format": 2, "model": {"npy": "elsewhere"}}))
    with pytest.raises(ValueError, match=r"format 2.*upgrade"):
        load(path)
    with pytest.raises(FileNotFoundError):
        load(path.with_name("absent"))


def test_a_pickled_array_is_not_unpickled(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("ebm.json", json.dumps({"format": 1, "model": {"npy": "0.npy"}}))
        with archive.open("0.npy", "w") as member:
            np.save(member, np.array([{}]), allow_pickle=True)
    with pytest.raises(ValueError, match="allow_pickle"):
        load(path)


@pytest.mark.parametrize(
    ("section", "kind", "field", "value", "message"),
    [
        ("terms", "edges", "first", np.array([0, 99]), "index"),
        ("terms", "edges", "first", np.array([-1, 0]), "index"),
        ("terms", "edges", "first", np.array([2**32, 0]), "index"),
        ("terms", "edges", "first", np.array([0.5, 0]), "index"),
        ("terms", "edges", "first", np.array([1, 1]), "itself"),
        ("terms", "edges", "weights", np.array([np.nan, 1]), "finite"),
        ("terms", "table", "scopes", np.array([[0, 8]]), "index"),
        ("terms", "table", "scopes", np.array([[0, 5]]), "table of shape"),
        ("terms", "block", "first", -1, "damaged"),
        ("terms", "block", "weights", np.ones((6, 6)), "diagonal"),
        ("terms", "bias", "group", 1, "each of its terms once"),
        ("terms", "bias", "kind", "spring", "no term 'spring'"),
        ("groups", None, "indices", np.array([0, 1, 3]), "same unit"),
        ("groups", None, "labels", {"range": [0, 10**12, 1]}, "differ in number"),
        ("groups", None, "labels", [1, 1, 2], "Two units"),
        ("groups", None, "name", "c", "same name"),
    ],
)
def test_a_well_formed_file_of_a_bad_model_is_refused(section, kind, field, value, message, path):
    sections = container.read(FIXTURES / "format1-mixed.ebm")
    next(record for record in sections["model"][section] if record.get("kind") == kind)[field] = value
    container.write(path, sections)
    with pytest.raises(ValueError, match=message):
        load(path)


def fields(tree):
    for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(child, dict | list):
            yield from fields(child)


@settings(max_examples=100)
@given(
    st.data(), st.sampled_from([None, -1, 10**30, 0.5, "x", [], [[1]], {}, np.zeros(0), np.eye(2, dtype=int)])
)
def test_any_wrong_field_gives_a_value_error_or_a_usable_model(tmp_path_factory, data, value):
    path, sections = tmp_path_factory.getbasetemp() / "field", container.read(FIXTURES / "format1-mixed.ebm")
    places = list(fields(sections))
    parent, key = places[data.draw(st.integers(0, len(places) - 1))]
    parent[key] = value
    container.write(path, sections)
    try:
        model = load(path)
    except ValueError:
        return
    assert not np.isnan(model.energy(states_of(model))).any()


# Atomic writes


@pytest.mark.parametrize("fault", [OSError("No space left on device"), KeyboardInterrupt()])
def test_the_earlier_file_survives_a_failed_save(fault, path, monkeypatch):
    def fail(descriptor):
        raise fault

    save(rbm(), path)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(fault)):
        save(mixed(), path)
    assert list(path.parent.iterdir()) == [path]
    assert_same(load(path), rbm())


def test_permissions_and_links_are_as_with_open(path):
    plain, link = path.with_name("plain"), path.with_name("link")
    plain.touch()
    save(rbm(), path)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o600)
    link.symlink_to(path)
    with atomic_write(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), path.read_bytes(), path.stat().st_mode & 0o777) == (True, b"new", 0o600)

"""Problem files against the definitions of their objectives."""

import bz2
import gzip
import itertools
import lzma
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ebm
from ebm.graph.factors import Table
from ebm.graph.terms import Block
from ebm.io.formats import read, read_instance

EDGES = [(1, 2, 1), (3, 2, -2.5), (1, 3, 4), (4, 1, 0)]
GRAPH = "5 4\n" + "".join(f"{i} {j} {w}\n" for i, j, w in EDGES)
NETWORK = "MARKOV\n2\n2 3\n2\n1 0\n2 0 1\n\n2\n1 3\n\n6\n1 2 3\n4 5 6\n"


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")

    def write(content, name="problem.txt"):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder / name

    return write


def assert_is_the_graph(instance):
    assert instance.model.labels == [1, 2, 3, 4, 5]
    for spins in itertools.product((-1, 1), repeat=5):
        cut = sum(w for i, j, w in EDGES if spins[i - 1] != spins[j - 1])
        assert instance.objective(instance.model.energy(spins)) == cut


def test_maxcut_energy_is_minus_the_cut(file):
    instance = read_instance(file(GRAPH))
    assert (instance.format, instance.description, instance.sense) == ("maxcut", "Max-Cut", "maximize")
    assert repr(instance.model) == "<Model 's': 5 visible Spin(); 4 weights>"
    assert instance.model.energy({1: 1, 2: -1, 3: -1, 4: 1, 5: 1}) == -5
    assert_is_the_graph(instance)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (GRAPH.replace("\n", " \r\n"), "g05_60.0"),
        (GRAPH.replace("\n", "\r"), "graph"),
        ("\ufeff" + GRAPH.replace(" ", "\t").rstrip(), "graph"),
        ("# café\n\n" + GRAPH.replace("\n", " # note\n\n"), "graph"),
        (gzip.compress(GRAPH.encode(), mtime=0), "graph.GZ"),
        (lzma.compress(GRAPH.encode()), "graph.rud.xz"),
        (bz2.compress(GRAPH.encode()), "graph.bz2"),
    ],
)
def test_ordinary_variations_read_alike(content, name, file):
    assert_is_the_graph(read_instance(file(content, name)))


def test_a_complete_graph_is_a_dense_block_and_an_empty_one_reads(file):
    assert read(file("3 3\n1 2 1\n1 3 1\n2 3 1\n")).parts(Block)
    assert read(file("2 0\n")).energy([1, -1]) == 0


@pytest.mark.parametrize(("name", "format"), [("q.sparse", None), ("Q.SPARSE", None), ("q.txt", "bqp")])
def test_bqp_counts_off_diagonals_twice(name, format, file):
    instance = read_instance(file("2 3\n1 1 -3\n1 2 2\n2 2 -1\n", name), format)
    assert (instance.format, instance.sense, instance.model.labels) == ("bqp", "minimize", [1, 2])
    energies = instance.model.energy([[0, 0], [0, 1], [1, 0], [1, 1]])
    assert [instance.objective(energy) for energy in energies] == [0, -1, -3, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: .*expected the header"),
        ("\n3 1 J\n1 2 1\n", "line 2: .*expected the header.*'3 1 J'"),
        ("1000000000000 1\n1 2 1\n", "line 1: .*10,000,000 variables"),
        ("3 1000000000000\n1 2 1\n", "line 2: the file ends after 1 of"),
        ("3 3\n1 2 1\n\n13", "line 4: expected three numbers.*'13'"),
        ("3 2\n1 2\n2 3\n", "line 2: .*expected three numbers"),
        ("3 1\n1 2 1,5\n", "line 2: .*expected three numbers"),
        ("3 1\n1 2 1\n2 3 1\n", "line 3: .*one more"),
        ("3 2\n1 2 1\n0 1 1\n", "line 3: '0 1 1'.*1 to 3"),
        ("3 1\n1 4 1\n", "line 2: .*1 to 3"),
        ("3 1\n1 2.5 1\n", "line 2: .*1 to 3"),
        ("3 1\nnan 2 1\n", "line 2: .*1 to 3"),
        ("3 1\n1 2 nan\n", "line 2: .*finite"),
        ("3 2\n1 2 1\n# note\n2 2 1\n", "line 4: .*format='bqp'"),
        ("3 3\n1 2 1\n2 3 1\n2 1 1\n", "line 4: .*repeats the pair of line 2"),
        (GRAPH.encode("utf-16"), "line 1: .*UTF-8"),
    ],
)
def test_a_bad_graph_is_refused_by_file_and_line(content, message, file):
    with pytest.raises(ValueError, match=rf"problem\.txt, {message}"):
        read(file(content))


def test_bad_compression_is_refused(file):
    with pytest.raises(ValueError, match="cannot be unpacked"):
        read(file(lzma.compress(GRAPH.encode())[:-9], "cut.xz"))
    with pytest.raises(ValueError, match="more than 64 MiB"):
        read(file(gzip.compress(b" " * 2**20) * 100, "endless.gz"))


def test_an_unknown_format_lists_the_known_ones(file):
    with pytest.raises(ValueError, match="maxcut, bqp, qs"):
        read(file(GRAPH), "gset")


def test_positive_uai_tables_become_biases_and_edges(file):
    instance = read_instance(file(NETWORK, "network.uai"))
    model = instance.model
    assert [group.units for group in model.groups.values()] == [ebm.Binary(), ebm.Categorical(3)]
    assert not model.parts(Table)
    assert instance.objective(model.energy([1, 0])) == pytest.approx(math.log(3 * 4))


def test_a_bayesian_network_is_normalised(file):
    model = read(file("BAYES 2 2 2 2 1 0 2 0 1 2 0.3 0.7 4 1 0 0.4 0.6", "network.uai"))
    assert np.exp(-model.energy([[0, 0], [0, 1], [1, 0], [1, 1]])) == pytest.approx([0.3, 0, 0.28, 0.42])


@st.composite
def networks(draw):
    sizes = draw(st.lists(st.integers(1, 4), min_size=1, max_size=4))
    scopes = draw(st.lists(st.lists(st.integers(0, len(sizes) - 1), max_size=3, unique=True), max_size=6))
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    tables = [np.array(rng.lognormal(0, 3, [sizes[variable] for variable in scope])) for scope in scopes]
    for table in tables:
        if table.size > 1 and rng.random() < 0.25:
            table.flat[rng.integers(table.size)] = 0
    return sizes, scopes, tables


@settings(max_examples=100)
@given(networks())
def test_uai_weights_are_the_product_of_the_potentials(file, network):
    sizes, scopes, tables = network
    lines = [["MARKOV"], [len(sizes)], sizes, [len(scopes)]]
    lines += [[len(scope), *scope] for scope in scopes] + [[table.size, *table.flat] for table in tables]
    model = read(file("\n".join(" ".join(map(str, line)) for line in lines), "network.uai"))
    assert model.labels == list(range(len(sizes)))
    for state in itertools.product(*(range(max(size, 2)) for size in sizes)):
        possible = all(value < size for value, size in zip(state, sizes, strict=True))
        entries = (table[tuple(state[v] for v in scope)] for scope, table in zip(scopes, tables, strict=True))
        assert math.exp(-model.energy(state)) == pytest.approx(
            math.prod(entries) if possible else 0, rel=1e-11, abs=0
        )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("MARKOV", "GRID", "line 1: expected MARKOV or BAYES"),
        ("MARKOV\n2", "MARKOV\n1000000000000", "line 2: .*10,000,000"),
        ("2 3\n2", "2 0\n2", "line 3: .*number of values"),
        ("2 0 1", "2 0 2", "line 6: expected a variable, 0 to 1"),
        ("2 0 1", "2 1 1", "line 6: .*twice"),
        ("\n6\n", "\n5\n", "line 11: expected the size of a table, 6"),
        ("1 2 3", "1 -2 3", "line 12: expected a potential.*'-2'"),
        ("1 2 3", "1 2 x", "line 12: expected a potential.*'x'"),
        ("\n1 3\n", "\n0 0\n", "line 9: .*all zeros"),
        ("4 5 6", "4 5", "line 13: the file ends"),
        ("4 5 6", "4 5 6\n7", "line 14: expected the end"),
    ],
)
def test_a_bad_network_is_refused_by_file_and_line(old, new, message, file):
    with pytest.raises(ValueError, match=rf"network\.uai, {message}"):
        read(file(NETWORK.replace(old, new), "network.uai"))


@settings(max_examples=200)
@given(
    st.sampled_from([("maxcut", GRAPH), ("bqp", GRAPH), ("uai", NETWORK)]),
    st.integers(0, len(NETWORK)),
    st.integers(0, 3),
    st.text("019 \n\x0c\xa0\0#.-e²x", max_size=3),
)
def test_any_edit_gives_a_sound_model_or_names_a_line(file, sample, at, removed, inserted):
    format, text = sample
    try:
        model = read(file(text[:at] + inserted + text[at + removed :]), format)
    except ValueError as error:
        assert "problem.txt, line" in str(error)
    else:
        model.validate()

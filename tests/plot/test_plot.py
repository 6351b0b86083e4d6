"""Plots are checked by reading the numbers back from what they drew."""

import io

import matplotlib
import networkx as nx
import numpy as np
import pytest
import zoo
from matplotlib import pyplot
from matplotlib.figure import Figure
from oracle import bipartite, random_case
from PIL import Image

import ebm
from ebm import plot
from ebm.learning.history import Epoch
from ebm.plot import layouts

NAMES = ["$\\oops{$", "<b>", "_under", "two\nlines" * 9]


@pytest.fixture
def ax():
    axes = Figure(layout="constrained").subplots()
    yield axes
    axes.figure.savefig(io.BytesIO(), format="png", dpi=20)


def of_graph(graph):
    return ebm.Model.from_networkx(graph)


def numbered(graph):
    return of_graph(nx.convert_node_labels_to_integers(graph))


def chain_of(model, n=64):
    return ebm.sample(model, n, n_chains=4, seed=0)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (ebm.RBM(5, 2), "layers"),
        (of_graph(nx.complete_bipartite_graph(3, 4)), "layers"),
        (ebm.BoltzmannMachine(4, 3), "circle"),
        (ebm.BoltzmannMachine(1), "circle"),
        (of_graph(nx.cycle_graph(11)), "circle"),
        (of_graph(nx.grid_2d_graph(3, 4)), "lattice"),
        (numbered(nx.grid_2d_graph(4, 5, periodic=True)), "lattice"),
        (of_graph(nx.karate_club_graph()), "spring"),
        (zoo.mixed("dense").model(), "circle"),
    ],
)
def test_the_layout_follows_the_structure(model, name, ax):
    placed = layouts.arrange(model, layouts.links(model))
    assert placed.name == name
    assert len(np.unique(placed.xy, axis=0)) == model.n_units
    assert plot.graph(model, ax=ax) is ax


def test_a_dbn_is_stacked_with_an_arrow_for_each_directed_layer(ax):
    plot.graph(ebm.DBN([4, 3, 3, 2], n_labels=3), ax=ax)
    heights = next(drawn for drawn in ax.collections if drawn.get_gid() == "units").get_offsets()[:, 1]
    assert np.unique(heights, return_counts=True)[1].tolist() == [4, 3, 3, 2, 1]
    assert sum(getattr(text, "arrow_patch", None) is not None for text in ax.texts) == 2


def test_positive_weights_are_blue_and_strong_ones_thick(ax):
    plot.graph(ebm.RBM.from_arrays([[-1.0], [2.0]], [0, 0], [0]), ax=ax)
    (red, blue), (thin, thick) = ax.collections[0].get_colors(), ax.collections[0].get_linewidths()
    assert red[0] > red[2] and blue[2] > blue[0] and thin < thick


def test_a_graph_says_when_it_leaves_weights_out(ax):
    assert plot.graph(ebm.RBM(70, 50), ax=ax).get_title() == "the 3,000 strongest of 3,500 weights"


@pytest.mark.parametrize("draw", [plot.graph, plot.weights, lambda m, ax: plot.samples(chain_of(m), ax=ax)])
def test_names_are_never_read_as_mathematics(draw, ax):
    draw(ebm.RBM(NAMES, 2), ax=ax)
    assert NAMES[0] in [text.get_text() for text in (*ax.texts, *ax.get_xticklabels(), *ax.get_yticklabels())]


def test_weights_show_the_matrix_and_grey_for_no_edge(ax):
    matrix = np.arange(6.0).reshape(3, 2)
    plot.weights(ebm.RBM.from_arrays(matrix, np.zeros(3), np.zeros(2)), ax=ax)
    plot.weights(ebm.Model.from_ising({}, {(0, 1): 2.0, (1, 2): 0.0}), ax=ax)
    assert ax.images[0].get_array().tolist() == matrix.tolist()
    assert ax.images[1].get_array().tolist() == [[None, -2, None], [-2, None, 0], [None, 0, None]]


def test_tiles_keep_their_order_and_orientation(ax):
    rows = np.zeros((4, 12 * 16))
    rows[1, 3] = 1
    is_black = (plot.samples(rows, shape=(12, 16), ax=ax).images[0].get_array()[..., :3] == 0).all(axis=-1)
    assert np.argwhere(is_black).tolist() == [[1, 17 + 1 + 3]]


def test_a_filter_is_one_hidden_units_weights(ax):
    rbm = ebm.RBM(256, 4)
    rbm.weights[16 + 5, 2] = 1
    is_dark = plot.filters(rbm, ax=ax).images[0].get_array()[..., 0] < 0.1
    assert np.argwhere(is_dark).tolist() == [[17 + 1 + 1, 1 + 5]]


@pytest.mark.parametrize("case", [zoo.two_valued("dense"), zoo.mixed("dense")])
def test_the_landscape_marks_exactly_the_local_minima(case, ax):
    states, energies = case.states(), case.energies()
    is_near = (states[:, None] != states).sum(axis=2) == 1
    is_minimum = np.array(
        [(energies[near] >= own).all() for near, own in zip(is_near, energies, strict=True)]
    )
    _, others, minima = plot.landscape(case.model(), ax=ax).collections
    assert np.allclose(minima.get_offsets()[:, 1], energies[is_minimum])
    assert np.allclose(others.get_offsets()[:, 1], energies[~is_minimum & np.isfinite(energies)])


def test_hidden_units_are_summed_out(ax):
    case = random_case([ebm.Binary()] * 4, bipartite(2, 2), seed=0, hidden=(2, 3))
    free_energies = -np.log(case.weights().reshape(4, 4).sum(axis=1))
    drawn = np.concatenate(
        [dots.get_offsets()[:, 1] for dots in plot.landscape(case.model(), ax=ax).collections[1:]]
    )
    assert np.allclose(np.sort(drawn), np.sort(free_energies))


def test_probabilities_stand_beside_the_datas_and_sum_to_one(ax):
    case = random_case([ebm.Binary()] * 4, bipartite(2, 2), seed=0, hidden=(3,))
    truth = case.probabilities(beta=2).reshape(8, 2).sum(axis=1)
    plot.probabilities(case.model(), [[1, 1, 0], [0, 0, 1], [1, 1, 0]], beta=2, n=4, ax=ax)
    assert [text.get_text() for text in ax.get_xticklabels()] == ["110", "001", "all others"]
    assert ax.containers[0].datavalues == pytest.approx([2 / 3, 1 / 3, 0])
    assert ax.containers[1].datavalues == pytest.approx([truth[6], truth[1], 1 - truth[6] - truth[1]])


def test_training_prefers_the_validation_scores_that_exist(ax):
    history = ebm.History(0, [Epoch(1, 5, 0.1, 1, 0.3), Epoch(2, 10, 0.2, 1, 0.2, -4.0)])
    plot.training({"$a^$": history}, x="updates", ax=ax)
    assert ax.lines[0].get_xydata().tolist() == [[10, -4.0]]
    assert (ax.get_xlabel(), ax.get_ylabel()[:10]) == ("updates", "validation")


def test_annealing_ends_at_the_best_energy_and_the_last_second(ax):
    best = ebm.minimize(of_graph(nx.karate_club_graph()), seed=0)
    assert plot.annealing(best, ax=ax).lines[0].get_xydata()[-1] == pytest.approx([best.seconds, best.energy])


def test_mixing_draws_each_chain_in_order(ax):
    drawn = chain_of(zoo.two_valued("dense").model())
    assert np.array_equal(plot.mixing(drawn, ax=ax).lines[1].get_ydata(), drawn.energies[1::4])
    assert f"{drawn.r_hat():.2f}" in ax.get_title()


def test_autocorrelation_of_a_value_that_alternates(ax):
    plot.autocorrelation(chain_of(ebm.RBM(2, 1)), np.arange(64) // 4 % 2, n_lags=3, ax=ax)
    assert ax.lines[-1].get_ydata() == pytest.approx([1, -1, 1, -1])


@pytest.mark.parametrize("shape", [None, (1, 5)])
def test_an_animation_has_a_frame_for_each_state(shape, ax, tmp_path):
    model = zoo.two_valued("dense").model()
    for run in (ebm.trace(model, seed=0), chain_of(model)):
        ax.clear()
        plot.animate(run, shape=shape, n=3, ax=ax).save(tmp_path / "chain.gif", writer="pillow", dpi=30)
        assert Image.open(tmp_path / "chain.gif").n_frames == 3


def test_without_axes_a_figure_is_made_and_no_setting_changes():
    matplotlib.use("agg")
    settings = dict(matplotlib.rcParams)
    assert plot.weights(ebm.RBM(2, 2)).figure is pyplot.gcf()
    pyplot.close()
    assert dict(matplotlib.rcParams) == settings


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.graph(ebm.RBM(30_000, 1)), "20,000 units"),
        (lambda: plot.graph(ebm.RBM(2, 2), layout="tree"), "layout must be"),
        (lambda: plot.graph(ebm.BoltzmannMachine(5), layout="lattice"), "does not have the shape"),
        (lambda: plot.landscape(ebm.RBM(784, 2)), "4,096 at most"),
        (lambda: plot.landscape(ebm.RBM(2, 2, ebm.Gaussian())), "discrete"),
        (lambda: plot.filters(ebm.BoltzmannMachine(4)), "has none"),
        (lambda: plot.samples(np.zeros((2, 6)), shape=(2, 2)), "of 6 pixels"),
        (lambda: plot.mixing(chain_of(ebm.RBM(2, 1), 4)), "more samples"),
        (lambda: plot.training(ebm.RBM(2, 1)), "what ebm.fit returns"),
        (lambda: plot.annealing(ebm.RBM(2, 1)), "what ebm.minimize"),
    ],
)
def test_what_cannot_be_drawn_is_refused_with_the_reason(draw, message):
    with pytest.raises((TypeError, ValueError), match=message):
        draw()

"""The comparison's numbers against plain sums, its sentences against its numbers, its page in a browser."""

import dataclasses
import itertools
import shutil

import numpy as np
import pandas as pd
import pytest
from oracle import Case

import ebm
from ebm.cli import main
from ebm.teaching import datasets, experiments, findings, replay

NAMES = ["</script><b id=x>", "$\\oops{$ & {{name}}", '映画 "quoted"', "a very long name " * 5]
ROWS = [[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 1], [0, 1, 1, 0], [1, 0, 0, 1]]
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """One run of the command on a CSV file: its result, and the page that it wrote."""
    folder, results = tmp_path_factory.mktemp("compare"), []
    pd.DataFrame(ROWS, columns=NAMES).assign(id=range(5)).to_csv(folder / "a<i>.csv", index=False)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="0"):
        compare = ebm.compare
        patch.setattr(
            "ebm.teaching.comparison.compare", lambda *a, **k: results.append(compare(*a, **k)) or results[0]
        )
        patch.chdir(folder)
        main(
            [
                "compare",
                "a<i>.csv",
                "--exclude",
                "id",
                "--hidden",
                "3",
                "--updates",
                "400",
                "--n-threads",
                "1",
            ]
        )
    return results[0], folder / "report.html"


@pytest.fixture(scope="module")
def result(made):
    return made[0]


def as_case(model):
    graph, index = model.to_networkx(), model.index
    edges = {(index(a), index(b)): weight for a, b, weight in graph.edges(data="weight")}
    return Case([ebm.Binary()] * model.n_units, [bias for _, bias in graph.nodes(data="bias")], edges)


def joint(model, beta=1.0):
    """The probabilities, with a row for each visible state and a column for each hidden one."""
    return as_case(model).probabilities(beta).reshape(2 ** np.count_nonzero(~model.hidden), -1)


def number(row):
    return int("".join(map(str, row)), 2)


def test_divergences_are_the_true_ones(result):
    truth = np.bincount(list(map(number, ROWS)), minlength=16) / len(ROWS)
    for run in (*result.machines.values(), *result.gradients.values(), result.copier):
        learned = joint(run.model).sum(axis=1)
        assert run.kl[-1] == pytest.approx(
            sum(p * np.log(p / q) for p, q in zip(truth, learned, strict=True) if p)
        )
    for run in (*result.machines.values(), *result.gradients.values()):
        assert run.updates[-1] == (400 if run in result.machines.values() else 200)
        assert run.kl[-1] < run.kl[0] and (np.diff(run.seconds) > 0).all()


def test_only_the_rbms_hidden_units_are_independent(result):
    hidden = np.array(list(itertools.product((0, 1), repeat=3)))
    for name, found in result.dependence.items():
        weights = joint(result.machines[name].model)[number(found.row)]
        covariance = np.cov(hidden.T, aweights=weights, ddof=0)
        assert found.correlation == pytest.approx(
            covariance / np.sqrt(np.outer(*[covariance.diagonal()] * 2)), abs=1e-9
        )
        assert found.joint - found.product == pytest.approx(covariance[found.pair], abs=1e-9)
    assert result.dependence["RBM"].strongest < 1e-9 < 1e-3 < result.dependence["Full BM"].strongest


def test_the_copier_reconstructs_perfectly_and_knows_nothing(result):
    assert result.copier.reconstruction_error[-1] < 1e-9
    assert joint(result.copier.model).sum(axis=1) == pytest.approx(np.full(16, 1 / 16))


def test_the_steps_of_an_update_grow_for_all_but_the_rbm(result):
    sizes = result.cost["RBM"].sizes
    expected = {"Visible-only BM": sizes, "Full BM": 10 * sizes + 2 * sizes, "RBM": 0 * sizes + 3}
    for name, cost in result.cost.items():
        assert cost.stages.tolist() == expected[name].tolist() and (cost.seconds > 0).all()


def test_parity_needs_hidden_units():
    lab, data = experiments.Experiment(4000, 0, 1, "cpu"), datasets.parity()
    runs = {name: lab.train(make(3, data.n_hidden), data) for name, make in experiments.MACHINES.items()}
    assert runs["Visible-only BM"].kl.min() >= np.log(2)
    assert max(runs["Full BM"].kl[-1], runs["RBM"].kl[-1]) < 0.35


@pytest.mark.parametrize(
    ("field", "scores", "blank", "sentence"),
    [
        ("machines", (0.5, 0.1, 0.1), "learning", "hidden units gave the closer fit"),
        ("machines", (0.1, 0.1, 0.1), "learning", "gained little or nothing"),
        ("machines", (0.1, 0.1, 0.5), "learning", "the RBM fits less closely"),
        ("parity", (0.7, 0.1, 0.1), "parity", "Both machines"),
        ("parity", (0.7, 0.1, 0.68), "parity", "One machine"),
        ("parity", (0.7, 0.7, 0.7), "parity", "Neither machine"),
        ("gradients", (0.1, 0.5, 0.1, 0.1), "gradients", ". CD-10 ended more than"),
        ("gradients", (0.1, 0.1, 0.1, 0.5), "gradients", "no shortcut ended"),
    ],
)
def test_sentences_follow_the_numbers(result, field, scores, blank, sentence):
    runs = zip(getattr(result, field).items(), scores, strict=True)
    changed = {name: dataclasses.replace(run, kl=np.array([kl])) for (name, run), kl in runs}
    assert sentence in findings.findings(dataclasses.replace(result, **{field: changed}))[blank]


def test_the_built_in_data():
    sizes = {name: make().table.shape for name, make in datasets.BUILT_IN.items()}
    assert sizes == {"bars-and-stripes": (14, 9), "parity": (4, 3), "films": (6, 6)}


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("party", {}, "neither a file nor one of bars-and-stripes"),
        (np.zeros((3, 13)), {}, "2 to 12 columns"),
        (np.zeros((0, 3)), {}, "some rows"),
        ([[0, 1], [1, 0.5]], {}, "'v1' has 0.5 in data row 2"),
        (pd.DataFrame({"a": [0, 1], "b": [None, 1]}), {}, "'b' has no value in data row 1"),
        (pd.DataFrame({"a": [0], "b": ["yes"]}), {}, "'b' holds"),
        ("parity", {"n_hidden": 9}, "8 at most"),
    ],
)
def test_bad_data_is_refused_before_any_training(data, options, message):
    with pytest.raises(ValueError, match=message):
        ebm.compare(data, **options)


def test_the_command_replaces_no_page_unasked(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(SystemExit, match="1"):
        main(["compare"])
    assert "exists" in capsys.readouterr().err and (tmp_path / "report.html").read_text() == "mine"


@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if found is None:
        pytest.skip("needs chromium on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=found, args=QUIET)


@pytest.mark.parametrize("width", [1280, 360])
def test_a_student_can_use_the_page(browser, made, width):
    result, path = made
    page, faults, fetched = browser.new_page(viewport={"width": width, "height": 740}, offline=True), [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: fetched.append(request.url))
    page.clock.install()
    page.goto(path.as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].filter(i => i.naturalWidth && i.alt).length") == len(
        result.figures
    )
    names = [name.strip() for name in NAMES]
    assert page.locator(".data th").all_text_contents()[:4] == names
    assert page.locator("#tables tr td:first-child").all_text_contents()[:4] == names
    assert page.locator("#x").count() == 0 and page.title().endswith("a<i>.csv")

    page.click("#step")
    page.locator("#temperature").fill(str(replay.TEMPERATURES.index(2)))
    assert page.text_content("#degrees") == "T = 2"
    for side, (name, n_redrawn) in enumerate({"Full BM": 1, "RBM": 4}.items()):
        model, graph = result.machines[name].model, page.locator("#graphs figure").nth(side)
        run, table = ebm.trace(model, beta=0.5, seed=0), page.locator("#tables table").nth(side)
        assert graph.locator("g.active").count() == table.locator("tr.active").count() == n_redrawn
        is_on = graph.locator("g").evaluate_all("nodes => nodes.map(node => +node.classList.contains('on'))")
        assert is_on == run.states[n_redrawn].tolist()
        shown = list(map(float, table.locator("tr.active td").all_text_contents()[1:4]))
        assert shown == pytest.approx([run[0].net_input, run[0].probability, run[0].draw], abs=0.0051)
        on_data = joint(model, 0.5).sum(axis=1)[list(set(map(number, ROWS)))].sum()
        assert f"{on_data:.1%}" in graph.locator(".share").text_content()

    page.click("#play")
    page.clock.run_for(60_000)
    assert page.text_content("#position") == "step 120 of 120" and page.is_disabled("#step")
    page.click("#back")
    assert page.text_content("#position") == "step 119 of 120"
    page.click("#reset")
    assert page.locator("tr.active").count() == 0
    assert not faults and [url for url in fetched if not url.startswith("data:")] == [path.as_uri()]
    page.close()

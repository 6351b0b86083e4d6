"""The files of QUBOs, programs, graphs, formulas and tours, and `ebm solve` on them."""

import gzip
import itertools
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ebm
from ebm.cli import main
from ebm.optimize.search import Search

FILES = {
    "a.qubo": "c note\np qubo 0 3 2 2\n0 0 -3\n2 2 1.5\nc couplers\n0 1 4\n1 2 -2\n",
    "a.qplib": "! note\nname\nQBN\nmaximize\n2 # variables\n1\n2 1 -6\n1.0\n1\n2 2.5\n7\n1e308\n",
    "b.qplib": "name\nLIQ\nminimize\n2\n1\n-1\n0\n0\n1\n1 2 1 2\n1\n1 1 1\n"
    "1e20\n-1e20\n0\n7\n0\n1\n0\n5\n1\n2 4\n",
    "a.col": "c note\np edge 4 4\nn 1 9\ne 1 2\ne 2 3\ne 3 1\ne 3 4\n",
    "a.clq": "p col 4 8\ne 1 2\ne 2 3\ne 3 1\ne 3 4\ne 2 1\ne 3 2\ne 1 3\ne 4 3\n",
    "a.cnf": "c note\np cnf 2  4 \n 1\n2 0 -1 0\n-2 0\n1 -2 0\n%\n0\n",
    "a.tsp": "NAME : a\nDIMENSION: 3\nEDGE_WEIGHT_TYPE : EUC_2D\n"
    "NODE_COORD_SECTION\n1 0 0\n3 3 4.2\n2 3 0\n EOF\n",
    "b.tsp": "DIMENSION: 3\nEDGE_WEIGHT_FORMAT: LOWER_DIAG_ROW\nEDGE_WEIGHT_SECTION\n0 1 0 20\n300 0\n",
    "a.qs": "# maximize obj: x\n# ObjectiveOffset 10\n# Vars Non-zeros\n2 3\n1 1 1\n1 2 -2\n2 2 0.5\n",
    "b.clq": "p edge 4 4\nn 4 2.5\ne 1 2\ne 2 3\ne 3 1\ne 3 4\n",
    "a.wcnf": "c note\np wcnf 2 4 5\n5 -1 -2 0\n4 1 0\n3 2 0\n4 2\n0\n",
    "b.wcnf": "c note\nh -1 -2 0\n4 1 0\n3 2 0\n4 2 0\n",
}
BEST = dict(zip(FILES, [-3, 9.5, -5, 3, 3, 1, 12, 321, 7.5, 3.5, 4, 4], strict=True))


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("problems")

    def write(name, content=None):
        content = FILES[name] if content is None else content
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder / name

    return write


@pytest.fixture
def command(capsys):
    def run(*arguments, code=0):
        with pytest.raises(SystemExit) as caught:
            main(["solve", "--time-limit", "0.2", "--seed", "0", *map(str, arguments)])
        output = capsys.readouterr()
        assert caught.value.code == code, output.err
        return json.loads(output.out) if "--json" in arguments else output.out + output.err

    return run


@pytest.mark.parametrize("name", FILES)
def test_each_format_is_solved_in_its_own_terms(name, file, command):
    packed = gzip.compress(("\ufeff" + FILES[name].replace("\n", " \r\n\r\n").replace(" ", "\t")).encode())
    for path in (file(name), file(name.upper() + ".gz", packed)):
        result = command(path, "--json")
        assert (result["objective"], result["feasible"]) == (BEST[name], True)


def test_the_options_that_a_file_cannot_give(file, command):
    result = command(file("q.txt", FILES["a.qubo"]), "--format", "qbsolv", "--maximize", "--json")
    assert (result["objective"], result["sense"], result["state"]) == (
        1.5,
        "maximize",
        {"0": 0, "1": 0, "2": 1},
    )
    assert "NO, 1 broken: edge" in command(file("a.col"), "--colors", 2)
    assert command(file("a.clq"), "--target", 2, "--json")["stop_reason"] == "target"
    assert command(file("b.clq"), "--unweighted", "--json")["objective"] == 3
    assert command(file("a.qs"), "--maximize", "--json")["objective"] == 11
    assert "--unweighted is for" in command(file("a.col"), "--unweighted", code=1)
    assert "--maximize is for" in command(file("a.tsp"), "--maximize", code=1)
    assert "--colors is for" in command(file("a.clq"), "--colors", 3, code=1)


@pytest.mark.parametrize("name", ["a.qplib", "a.clq", "a.cnf", "a.tsp"])
def test_an_exported_qubo_reads_back_with_its_offset(name, file, command, tmp_path):
    result = command(file(name), "--export-qubo", tmp_path / "out.qubo", "--json")
    model = ebm.read(tmp_path / "out.qubo")
    lowest = model.energy(list(itertools.product((0, 1), repeat=model.n_units))).min()
    assert lowest == BEST[name] * (-1 if result["sense"] == "maximize" else 1)


@pytest.mark.parametrize("name", ["a.wcnf", "b.wcnf"])
def test_a_hard_clause_is_a_constraint(name, file):
    outcome = ebm.read(file(name)).evaluate({1: 1, 2: 1})
    assert (outcome.objective, outcome.broken) == (0, {("clause", 0): 1})


def test_a_weight_just_below_a_huge_top_is_soft(file):
    problem = ebm.read(file("c.wcnf", f"p wcnf 1 1 {2**63 - 1}\n{2**63 - 2} 1 0\n"))
    assert problem.evaluate({1: 0}).feasible


@pytest.mark.parametrize(
    ("name", "content", "objective"),
    [
        ("a.uai", b"MARKOV # by pyAgrum\n1\n2\n1 # factors\n1 0 # scope 0\n\n2\n0.5 1\n# the end", 0),
        ("a.cnf", b"p cnf 1 2\n1 0\n-1", 1),
        ("a.tsp", "COMMENT: Gr\xf6tschel\n".encode("latin-1") + FILES["a.tsp"].encode(), 12),
    ],
)
def test_comments_and_a_missing_last_zero_do_no_harm(name, content, objective, file, command):
    assert command(file(name, content), "--json")["objective"] == objective


@pytest.mark.parametrize("content", ["", "name,age\nAda,36\n", "4 3\n2 3 4\n1\n1\n1\n", b"PK\3\4\0\0"])
def test_a_file_of_no_format_is_not_blamed_on_max_cut(content, file, command):
    message = command(file("notes.dat", content), code=1)
    assert "notes.dat, line" in message and "format" in message
    assert "Max-Cut" not in message


@pytest.mark.parametrize("evidence", ["1 1 0", "1\n1\n1 0\n"])
def test_evidence_clamps_every_command(evidence, file, capsys):
    network = file("n.uai", "MARKOV 2 2 3 1 2 0 1 6 1 2 9 3 4 5")
    assert ebm.read(file("n.uai.evid", evidence)) == {1: 0}

    def run(name, *more):
        with pytest.raises(SystemExit):
            main([name, str(network), "--evidence", f"{network}.evid", "--json", *more])
        output = capsys.readouterr()
        return json.loads(output.out) if output.out else output.err

    assert run("solve", "--time-limit", "0.05")["state"] == {"0": 1, "1": 0}
    assert run("score")["value"] == pytest.approx(np.log(1 + 3))
    assert run("score", "--clamp", "0=1")["value"] == pytest.approx(np.log(3))
    assert {state[1] for state in run("sample")["states"]} == {0}
    assert "disagree" in run("score", "--clamp", "1=2")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("2 1 0", "the file ends"),
        ("2 1 0 1 1", "variable 1 has another"),
        ("2\n1 0 0\n1 0 1\n0", ".*number of cases"),
    ],
)
def test_bad_evidence_is_refused(content, message, file):
    with pytest.raises(ValueError, match=rf"a\.evid, line 1: {message}"):
        ebm.read(file("a.evid", content))


def test_results_are_written_and_bad_paths_refused(file, command, tmp_path):
    command(file("a.clq"), "-o", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[4] == "4,0,3,True,clq,maximize,0"
    assert "Cannot write" in command(file("a.clq"), "-o", tmp_path / "absent" / "out.csv", code=1)
    assert "would overwrite" in command(file("a.qubo"), "--export-qubo", file("a.qubo"), code=1)


def test_ctrl_c_still_reports_and_writes(file, command, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Search, "report", interrupt)
    result = command(file("a.tsp"), "--json", "-o", tmp_path / "out.json", code=130)
    assert (result["stop_reason"], result["tour"]) == ("interrupt", [1, 2, 3])
    assert json.loads((tmp_path / "out.json").read_text()) == result


@pytest.mark.parametrize(
    "layout",
    [
        "FULL_MATRIX",
        *map("_".join, itertools.product(["UPPER", "LOWER", "UPPER_DIAG", "LOWER_DIAG"], ["ROW", "COL"])),
    ],
)
def test_every_layout_of_a_matrix(layout, file):
    matrix = np.array([[0, 1, 2, 4], [1, 0, 8, 16], [2, 8, 0, 32], [4, 16, 32, 0]])
    cells = [cell[:: -1 if "COL" in layout else 1] for cell in np.ndindex(4, 4)]
    side = {"F": (-1, 0, 1), "U": (1,), "L": (-1,)}[layout[0]] + (0,) * ("DIAG" in layout)
    listed = " ".join(str(matrix[i, j]) for i, j in cells if np.sign(j - i) in side)
    problem = ebm.read(
        file("m.tsp", f"DIMENSION: 4\nEDGE_WEIGHT_FORMAT: {layout}\nEDGE_WEIGHT_SECTION\n{listed}")
    )
    assert [problem.evaluate({"tour": tour}).objective for tour in ([1, 2, 3, 4], [1, 3, 2, 4])] == [45, 30]


@pytest.mark.parametrize(("metric", "distance"), [("CEIL_2D", 11), ("MAN_2D", 10), ("ATT", 4), ("GEO", 1169)])
def test_metrics(metric, distance, file):
    # For GEO, 10.30 is ten and a half degrees, of 111.32 km each.
    text = f"DIMENSION: 2\nEDGE_WEIGHT_TYPE: {metric}\nNODE_COORD_SECTION\n1 0 0\n2 10.30 0"
    assert ebm.read(file("m.tsp", text)).evaluate({"tour": [1, 2]}).objective == 2 * distance


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("a.qubo", "1 2 -2\n", "", "line 6: the file has 3 entries, but its header promises 4"),
        ("a.qubo", "0 1 4", "0 3 4", "line 6: expected a variable, 0 to 2"),
        ("a.qubo", "1.5", "nan", "line 4: expected a weight"),
        ("a.qplib", "QBN", "QCN", "line 3: the type QCN has continuous"),
        ("a.qplib", "\n1\n2 1", "\n0\n2 1", "line 7: expected the default"),
        ("a.col", "e 3 4\n", "", "line 6: the file has 3 edges"),
        ("a.col", "e 3 4", "e 0 4", "line 7: expected a vertex"),
        ("a.cnf", "0\n1 -2 0\n%\n0\n", "", "line 5: the file has 3 clauses"),
        ("a.wcnf", "3 2 0\n", "", "line 6: the file has 3 clauses"),
        ("a.wcnf", "3 2 0", "-3 2 0", "line 5: expected a weight, zero or more"),
        ("b.wcnf", "4 2 0", "4 2", "line 5: the last clause does not end with 0"),
        ("a.qs", "Offset 10", "Offset 1,5", "line 2: expected a number after ObjectiveOffset"),
        ("b.clq", "e 1 2", "n 4 1\ne 1 2", "line 3: vertex 4 has another weight"),
        ("b.clq", "e 1 2", "e 1 2 7", "line 3: only vertices can have weights"),
        ("a.tsp", "2 3 0\n", "", "line 7: expected city 3 of 3"),
        ("a.tsp", "2 3 0", "1 3 0", "line 7: city 1 is listed twice"),
        ("a.tsp", "NAME : a", "TYPE: CVRP", "line 1: TYPE must be one of TSP, ATSP"),
        ("a.tsp", ": 3", ": 85900", "line 2: expected the number of cities, 1 to 10,000"),
    ],
)
def test_a_bad_file_is_refused_by_name_and_line(name, old, new, message, file):
    with pytest.raises(ValueError, match=f"{name}, {message}"):
        ebm.read(file(name, FILES[name].replace(old, new)))


@settings(max_examples=300)
@given(
    st.sampled_from(list(FILES)), st.integers(0, 90), st.integers(0, 9), st.text("0129 -.e\n:", max_size=2)
)
def test_any_edit_reads_or_names_a_line(file, name, at, removed, inserted):
    try:
        read = ebm.read(file(name, FILES[name][:at] + inserted + FILES[name][at + removed :]))
    except ValueError as error:
        assert f"{name}, line " in str(error)
    else:
        assert isinstance(read, ebm.Model | ebm.Problem)

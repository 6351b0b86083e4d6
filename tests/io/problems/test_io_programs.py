"""LP and MPS files, and the bounds that their integers get."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ebm
from ebm.problems.programs import whole_bounds
from ebm.problems.terms import Constraints, Terms

LP = """\\ Caf\xe9
Maximize
 gain: 2 a + 3 b - n + [ 4 a * b - 6 n ^ 2 ] / 2 + 7 one
Subject To
 room: 2 a + 3 b + n <= 6
 tie: a - n >= -1
Bounds
 -1 <= n <= 2
 one = 1
Binary
 a b
General
 n
End
"""
MPS = """NAME example
* Caf\xe9
OBJSENSE
 MAX
ROWS
 N gain
 L room
 G tie
COLUMNS
 MARKER 'MARKER' 'INTORG'
 a gain 2 room 2
 a tie 1
 b gain 3 room 3
 n gain -1 room 1
 n tie -1
 one gain 0
 MARKER 'MARKER' 'INTEND'
RHS
 rhs room 6 tie -1
 rhs gain -7
BOUNDS
 BV bound a
 BV bound b
 LI bound n -1
 UI bound n 2
 FX bound one 1
QUADOBJ
 a b 2
 n n -6
ENDATA
"""
TEXTS = {"a.lp": LP, "a.mps": MPS}


@pytest.fixture
def read(tmp_path):
    def read(name, text):
        (tmp_path / name).write_bytes(text.encode("latin-1"))
        return ebm.read(tmp_path / name)

    return read


@pytest.mark.parametrize("name", TEXTS)
def test_every_state_is_judged_as_the_file_says(name, read):
    problem = read(name, TEXTS[name])
    for a, b, n in itertools.product((0, 1), (0, 1), range(-1, 3)):
        outcome = problem.evaluate({"a": a, "b": b, "n": n, "one": 1})
        excess = {"room": 2 * a + 3 * b + n - 6, "tie": n - a - 1}
        assert outcome.objective == -outcome.energy == 2 * a + 3 * b - n + 2 * a * b - 3 * n * n + 7
        assert outcome.broken == {row: amount for row, amount in excess.items() if amount > 0}
    with pytest.raises(ValueError, match="from -1 to 2"):
        problem.evaluate({"a": 0, "b": 0, "n": 3, "one": 1})


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("a.lp", "General\n n\n", "", ": The variable 'n' is continuous; only"),
        (
            "a.mps",
            " b gain",
            " M 'MARKER' 'INTEND'\n f gain 1\n M 'MARKER' 'INTORG'\n b gain",
            ": .*'f' is cont",
        ),
        ("a.lp", "-1 <= n <= 2", "n free", ": The integer variable 'n' has no bound"),
        ("a.lp", "-1 <= n <= 2", "0.2 <= n <= 0.8", ": The bounds of 'n' have no whole number"),
        ("a.lp", "End\n", "", ", line 13: .*expected `end`"),
        ("a.lp", "a - n >=", "a - n + 4 >=", ", line 6: .*move the constant"),
        ("a.lp", "a - n >=", "[ a * n ] >=", ", line 6: .*dimod.lp.load"),
        ("a.lp", "one", "caf\xe9", ".*UTF-8"),
        ("a.mps", "3 room", "3 rooom", ': .*"rooom" in COLUMNS section is not defined'),
        ("a.mps", "ENDATA\n", "", ": HiGHS"),
    ],
)
def test_what_cannot_be_read_whole_is_refused(name, old, new, message, read):
    with pytest.raises(ValueError, match=name + message):
        read(name, TEXTS[name].replace(old, new))


def test_a_file_may_have_no_constraints(read):
    problem = read("a.lp", "Min\n x - y + [ 6 x * y ] / 2\nBin\n x y\nEnd")
    assert problem.evaluate({"x": 1, "y": 1}).objective == 3


def test_a_makespan_and_a_slack_need_no_stated_bound(read):
    text = "Min\n span + s\nst\n span - 5 a >= 0\n span + 7 a >= 7\n s + 3 a = 4\nBin\n a\nGen\n span s\nEnd"
    assert ebm.minimize(read("a.lp", text), seed=0).state == {"span": 5, "s": 1, "a": 1}


@settings(max_examples=150)
@given(st.integers(0, 10**6))
def test_derived_bounds_keep_an_optimum(seed):
    rng = np.random.default_rng(seed)
    matrix, cost, sides = rng.integers(-2, 3, (3, 3)), rng.integers(-2, 3, 3), rng.integers(-3, 4, 3)
    lower, upper = np.where(rng.random((2, 3)) < 0.6, [sides, sides + 1], [[-np.inf], [np.inf]])
    low, high = np.where(rng.random((2, 3)) < 0.6, [[-1], [1]], [[-np.inf], [np.inf]])
    cells = np.nonzero(matrix)
    rows = Constraints(Terms.products(cells[0], matrix[cells], cells[1]), 3, str, lower, upper)
    try:
        bounds = whole_bounds("abc", low, high, Terms.products(0, cost, np.arange(3)), rows)
    except ValueError as error:
        assert "has no bound" in str(error)
        return

    def least_cost(states):
        loads = states @ matrix.T
        return (states @ cost)[((lower <= loads) & (loads <= upper)).all(axis=1)].min(initial=10**6)

    def box(low, high):
        return np.stack(np.meshgrid(*map(np.arange, low, high + 1)), axis=-1).reshape(-1, 3)

    wider = box(np.maximum(low, bounds[0] - 8), np.minimum(high, bounds[1] + 8))
    assert least_cost(box(*bounds)) == least_cost(wider)


@pytest.mark.parametrize("opening", ["*SENSE:Maximize\nNAME t", "NAME t\nOBJSENSE MAXIMIZE"])
def test_every_way_to_ask_for_a_maximum_in_mps(opening, tmp_path):
    body = (
        "ROWS\n N gain\n L room\nCOLUMNS\n x gain 3 room 2\nRHS\n RHS room 5\nBOUNDS\n UI BND x 4\nENDATA\n"
    )
    (path := tmp_path / "small.mps").write_text(f"{opening}\n{body}")
    assert ebm.minimize(ebm.read(path), seed=0).objective == 6


def test_subscripts_in_names_and_a_constant_that_a_row_fixes(tmp_path):
    (path := tmp_path / "small.lp").write_text(
        "Maximize\n x[0,1] + 2 x[1,1] + 3 ONE + [ 8 x[0,1] * x[1,1] ] / 2\n"
        "Subject To\n c[0]: x[0,1] + x[1,1] <= 1\n one: ONE = 1\nBinaries\n x[0,1] x[1,1]\nEnd\n"
    )
    problem = ebm.read(path)
    answer = ebm.minimize(problem, seed=0)
    assert (answer.objective, answer.state) == (5, {"x[0,1]": 0, "x[1,1]": 1, "ONE": 1})
    assert list(problem.evaluate(dict.fromkeys(answer.state, 1)).broken) == ["c[0]"]

"""Integer programs in the formats LP and MPS, which HiGHS parses."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Hashable, Sequence
from pathlib import Path

import highspy
import numpy as np
import scipy.sparse as sp

from ebm.io.text import LineError
from ebm.problems.problem import Problem, build_problem
from ebm.problems.programs import refuse_continuous, whole_bounds
from ebm.problems.statement import Sense
from ebm.problems.terms import Constraints, Terms
from ebm.problems.variables import Family

OPTIONS = {"small_matrix_value": 1e-12, "large_matrix_value": np.inf, "infinite_cost": np.inf}
"""HiGHS drops small coefficients and refuses large ones, for the sake of its own solvers."""
LOSS = re.compile(r"\bignor(ed|ing)\b(?! user constraint matrix)", re.IGNORECASE)
"""A warning with this word means that part of the file was left out, unless that is an empty matrix."""
SUBSCRIPT = re.compile(r"(?<=\w)\[([^\[\]\s]*)\]")
OPEN, CLOSE = "\N{MATHEMATICAL LEFT WHITE SQUARE BRACKET}", "\N{MATHEMATICAL RIGHT WHITE SQUARE BRACKET}"
"""Gurobi writes names such as x[0,1], whose brackets HiGHS would take for those of a quadratic term."""
MAXIMUM = re.compile(r"^(\*\s*SENSE:|OBJSENSE[ \t]+)\s*MAX\w*[ \t]*$", re.IGNORECASE | re.MULTILINE)
"""Ways to ask for a maximum that HiGHS passes over. The first is PuLP's, and comes before the name."""


def parse_lp(text: str) -> tuple[Problem, Sense]:
    return _problem(_read(SUBSCRIPT.sub(rf"{OPEN}\1{CLOSE}", text), ".lp"))


def parse_mps(text: str) -> tuple[Problem, Sense]:
    model = _read(text, ".mps")
    if MAXIMUM.search(text):
        model.lp_.sense_ = highspy.ObjSense.kMaximize
    return _problem(model)


def _read(text: str, suffix: str) -> highspy.HighsModel:
    highs, log = highspy.Highs(), list[str]()
    highs.setOptionValue("log_to_console", False)
    for name, value in OPTIONS.items():
        highs.setOptionValue(name, value)
    highs.cbLogging.subscribe(lambda event: log.append(event.message))
    # HiGHS reads only from a file, and tells the format by the suffix.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model" + suffix)
        path.write_text(text, encoding="utf-8")
        status = highs.readModel(str(path))
    faults = [entry for entry in log if entry.startswith("ERROR") or LOSS.search(entry.partition("\n")[0])]
    if faults:
        raise _error(faults[0].replace(str(path), "the file"))
    if status == highspy.HighsStatus.kError:
        raise ValueError(f"HiGHS cannot read this as {suffix[1:].upper()}")
    return highs.getModel()


def _error(entry: str) -> ValueError:
    """An entry of the log has a headline, and for an LP file the place and some help."""
    headline = re.sub(r"^(ERROR|WARNING):", "", entry.partition("\n")[0]).strip()
    message = "; ".join([f"HiGHS reports: {headline}", *re.findall("= help: (.*)", entry)])
    if headline.startswith("quadratic constraints"):
        message += "; dimod.lp.load reads them, and ebm.minimize takes its result"
    place = re.search(r"--> the file:(\d+)", entry)
    return LineError(int(place[1]), message) if place else ValueError(message)


def _with_brackets(names: list[str]) -> list[str]:
    return [name.replace(OPEN, "[").replace(CLOSE, "]") for name in names]


def _problem(model: highspy.HighsModel) -> tuple[Problem, Sense]:
    """The variables keep their names, in the family "x"."""
    lp, hessian = model.lp_, model.hessian_
    labels, n, m = _with_brackets(lp.col_names_), lp.num_col_, lp.num_row_
    if not n or len(labels) != n:
        raise ValueError("the file has no variables, or no distinct name for each")
    if garbled := [label for label in labels if "\N{REPLACEMENT CHARACTER}" in label]:
        raise ValueError(f"the name {garbled[0]!r} is not UTF-8 text; save the file as UTF-8")
    low, high = np.array(lp.col_lower_), np.array(lp.col_upper_)
    kinds = lp.integrality_ or [highspy.HighsVarType.kContinuous] * n
    if highspy.HighsVarType.kSemiInteger in kinds:
        name = labels[kinds.index(highspy.HighsVarType.kSemiInteger)]
        raise ValueError(f"the variable {name!r} is semi-integer; state its gap with a binary variable")
    matrix = lp.a_matrix_
    cells = sp.csc_array((matrix.value_, matrix.index_, matrix.start_), (m, n)).tocsr().tocoo()
    # Some writers state the objective's constant by a continuous variable that its bounds or a row fix at 1.
    is_one = (np.array(lp.row_lower_) == 1) & (np.array(lp.row_upper_) == 1)
    is_fixing = (is_one & (np.bincount(cells.row, minlength=m) == 1))[cells.row] & (cells.data == 1)
    is_fixed = np.isin(np.arange(n), cells.col[is_fixing]) & (low <= 1) & (high >= 1)
    low[is_fixed] = high[is_fixed] = 1
    is_whole = (np.array(kinds) == highspy.HighsVarType.kInteger) | ((low == high) & (low == np.floor(low)))
    refuse_continuous([labels[at] for at in np.flatnonzero(~is_whole)])

    objective = Terms.products(0, lp.col_cost_, np.arange(n))
    if hessian.dim_:
        # The objective has x'Qx / 2, and HiGHS holds one triangle of Q.
        q = sp.csc_array((hessian.value_, hessian.index_, hessian.start_), (n, n)).tocoo()
        products = Terms.products(0, np.where(q.row == q.col, q.data / 2, q.data), q.col, q.row)
        objective = Terms.join([objective, products])
    objective = objective.select(objective.weights != 0)
    objective.validate("the objective")
    names: Sequence[Hashable] = _with_brackets(lp.row_names_) or range(m)
    loads = Terms.products(cells.row, cells.data, cells.col)
    rows = Constraints(loads, m, names.__getitem__, lp.row_lower_, lp.row_upper_)
    sense: Sense = "maximize" if lp.sense_ == highspy.ObjSense.kMaximize else "minimize"
    cost = objective._replace(weights=-objective.weights) if sense == "maximize" else objective
    family = Family("x", labels, list(labels), *whole_bounds(labels, low, high, cost, rows))
    problem = build_problem(family, sense=sense, objective=objective, offset=lp.offset_, constraints=[rows])
    return problem, sense

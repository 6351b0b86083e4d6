"""Integer programs. Each is stated as a dimod CQM, from which CP-SAT's model follows, and which judges."""

import itertools
import lzma
import math
import operator

import dimod
import networkx as nx
import numpy as np
from ortools.linear_solver.python import model_builder
from ortools.sat.python import cp_model

import ebm
from benchmarks.constrained_cases import Case

COMPARISONS = {"Le": operator.le, "Ge": operator.ge, "Eq": operator.eq}
LARGEST = 10**6
"""CP-SAT needs a bound on every integer."""


def _case(name, cqm, problem=None, is_maximum=False):
    """If `is_maximum`, the CQM has minus the objective. ebm gets `problem`, or else the CQM."""
    model = cp_model.CpModel()
    bounds = {v: (int(cqm.lower_bound(v)), int(min(cqm.upper_bound(v), LARGEST))) for v in cqm.variables}
    x = {v: model.new_int_var(*bounds[v], "") for v in cqm.variables}

    def stated(expression):
        terms = [(x[v], bias) for v, bias in expression.iter_linear()]
        for u, v, bias in expression.iter_quadratic():
            product = model.new_bool_var("")
            model.add_multiplication_equality(product, [x[u], x[v]])
            terms.append((product, bias))
        return sum(_whole(bias) * variable for variable, bias in terms) + _whole(expression.offset)

    cost = [stated(cqm.objective)]
    for row in cqm.constraints.values():
        load = stated(row.lhs)
        if row.lhs.is_soft():
            excess = model.new_int_var(0, LARGEST, "")
            load = load - excess if row.sense.name == "Le" else load + excess
            cost.append(_whole(row.lhs.weight()) * excess)
        model.add(COMPARISONS[row.sense.name](load, _whole(row.rhs)))
    model.minimize(sum(cost))

    def evaluate(state):
        judged = dimod.SampleSet.from_samples_cqm(state, cqm).first
        is_within = all(low <= state[v] <= high for v, (low, high) in bounds.items())
        if not (judged.is_feasible and is_within):
            return None
        return -judged.energy if is_maximum else judged.energy

    def from_solver(solver):
        return {v: solver.value(variable) for v, variable in x.items()}

    given = cqm if problem is None else problem
    return Case(name, given, operator.attrgetter("state"), model, from_solver, evaluate, is_maximum)


def _whole(number):
    assert number == int(number), f"CP-SAT takes whole numbers, not {number}"
    return int(number)


def from_files(folder):
    """ebm reads each file itself. The CQM comes from another reader."""
    for path in sorted(folder.glob("qoblib/*.lp.xz")):
        text = lzma.decompress(path.read_bytes()).decode()
        yield _case(path.name, dimod.lp.loads(text), ebm.read(path), "\nMaximize" in text)
    for path in sorted(folder.glob("mip/*.mps")):
        yield _case(path.name, _read_mps(path), ebm.read(path))
    for path in sorted(folder.glob("wcnf/*.wcnf.xz")):
        yield _case(path.name, _read_wcnf(path), ebm.read(path))


def _read_mps(path):
    reader, cqm = model_builder.Model(), dimod.CQM()
    assert reader.import_from_mps_file(str(path))
    program = reader.export_to_proto()
    names = [variable.name for variable in program.variable]
    for variable in program.variable:
        bounds = {"lower_bound": variable.lower_bound, "upper_bound": variable.upper_bound}
        cqm.add_variable("INTEGER", variable.name, **bounds)
    cqm.set_objective((variable.name, variable.objective_coefficient) for variable in program.variable)
    for row in program.constraint:
        terms = [(names[at], weight) for at, weight in zip(row.var_index, row.coefficient, strict=True)]
        for sense, bound in ((">=", row.lower_bound), ("<=", row.upper_bound)):
            if math.isfinite(bound):
                cqm.add_constraint(terms, sense, bound)
    return cqm


def _read_wcnf(path):
    lines = lzma.decompress(path.read_bytes()).decode().splitlines()
    (_, _, n, _, top), *clauses = (line.split() for line in lines if line and line[0] != "c")
    cqm = dimod.CQM()
    cqm.add_variables("BINARY", range(1, int(n) + 1))
    for weight, *literals, _ in (map(int, clause) for clause in clauses):
        terms = [(abs(literal), np.sign(literal)) for literal in literals]
        least = 1 - sum(literal < 0 for literal in literals)
        cqm.add_constraint(terms, ">=", least, weight=weight if weight < int(top) else None)
    return cqm


def roster(path):
    """The shift scheduling problem of Curtois and Qu, with a bit for each nurse, day and shift."""
    blocks = (block.split() for block in path.read_text().split("SECTION_")[1:])
    section = {name: [line.split(",") for line in lines] for name, *lines in blocks}
    days = range(int(section["HORIZON"][0][0]))
    shifts = {shift: int(minutes) for shift, minutes, _ in section["SHIFTS"]}
    nurses = [nurse for nurse, *_ in section["STAFF"]]
    x = {key: dimod.Binary(key) for key in itertools.product(nurses, days, shifts)}
    cqm = dimod.CQM()
    add = cqm.add_constraint
    for nurse, caps, *limits in section["STAFF"]:
        most_minutes, least_minutes, most_run, least_run, least_rest, most_weekends = map(int, limits)
        works = [sum(x[nurse, day, shift] for shift in shifts) for day in days]
        minutes = sum(shifts[shift] * x[nurse, day, shift] for day in days for shift in shifts)
        add(minutes <= most_minutes)
        add(minutes >= least_minutes)
        for shift, cap in (entry.split("=") for entry in caps.split("|")):
            add(sum(x[nurse, day, shift] for day in days) <= int(cap))
        for day in days:
            add(works[day] <= 1)
        for day, (shift, _, barred) in itertools.product(days[:-1], section["SHIFTS"]):
            for following in filter(None, barred.split("|")):
                add(x[nurse, day, shift] + x[nurse, day + 1, following] <= 1)
        for day in days[:-most_run]:
            add(sum(works[day : day + most_run + 1]) <= most_run)
        for is_on, least in ((works, least_run), ([1 - work for work in works], least_rest)):
            for length in range(1, least):
                for day in days[: -length - 1]:
                    run = sum(is_on[day + 1 : day + length + 1])
                    add(run - is_on[day] - is_on[day + length + 1] <= length - 1)
        weekends = [(works[saturday], works[saturday + 1]) for saturday in days[5::7]]
        add(sum(a + b - a * b for a, b in weekends) <= most_weekends)
    for nurse, *days_off in section["DAYS_OFF"]:
        add(sum(x[nurse, int(day), shift] for day in days_off for shift in shifts) <= 0)
    for day, shift, wanted, under, over in section["COVER"]:
        cover = sum(x[nurse, int(day), shift] for nurse in nurses)
        add(cover >= int(wanted), weight=int(under))
        add(cover <= int(wanted), weight=int(over))
    denied = sum(int(w) * (1 - x[n, int(day), shift]) for n, day, shift, w in section["SHIFT_ON_REQUESTS"])
    forced = sum(int(w) * x[n, int(day), shift] for n, day, shift, w in section["SHIFT_OFF_REQUESTS"])
    cqm.set_objective(denied + forced)
    return _case(path.name, cqm)


def generated():
    rng = np.random.default_rng(0)
    yield _case("colouring with costs, 100 x 8", _colouring(rng, 100, 8))
    yield _case("set packing, 1,000 x 500", _set_packing(rng, 1000, 500))
    yield _case("assignment with capacities and conflicts, 100 x 10", _assignment(rng, 100, 10))


def _one_hot(costs):
    """A bit for each (row, column), with one column for each row."""
    cqm = dimod.CQM()
    cqm.add_variables("BINARY", np.ndindex(costs.shape))
    cqm.set_objective(np.ndenumerate(costs))
    for row in range(len(costs)):
        cqm.add_constraint([((row, column), 1) for column in range(costs.shape[1])], "==", 1)
    return cqm


def _keep_apart(cqm, graph, n_columns):
    for (u, v), column in itertools.product(graph.edges, range(n_columns)):
        cqm.add_constraint([((u, column), 1), ((v, column), 1)], "<=", 1)


def _colouring(rng, n_nodes, n_colours):
    cqm = _one_hot(rng.integers(1, 20, (n_nodes, n_colours)))
    _keep_apart(cqm, nx.gnp_random_graph(n_nodes, 0.2, seed=rng), n_colours)
    return cqm


def _set_packing(rng, n_sets, n_items):
    """Minus the value of disjoint sets."""
    has_item = rng.random((n_items, n_sets)) < 0.015
    cqm = dimod.CQM()
    cqm.add_variables("BINARY", range(n_sets))
    cqm.set_objective(enumerate(-has_item.sum(axis=0) * rng.integers(5, 15, n_sets)))
    for sets in has_item:
        cqm.add_constraint([(int(number), 1) for number in np.flatnonzero(sets)], "<=", 1)
    return cqm


def _assignment(rng, n_jobs, n_machines):
    """A job costs less where it takes more room, as in Chu and Beasley's type D. Some may not meet."""
    sizes = rng.integers(1, 101, (n_jobs, n_machines))
    cqm = _one_hot(111 - sizes + rng.integers(-10, 11, sizes.shape))
    for machine, column in enumerate(sizes.T):
        loads = [((job, machine), size) for job, size in enumerate(column)]
        cqm.add_constraint(loads, "<=", int(0.8 * column.sum() / n_machines))
    _keep_apart(cqm, nx.gnp_random_graph(n_jobs, 0.03, seed=rng), n_machines)
    return cqm

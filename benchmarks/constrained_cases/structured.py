"""Well-known problems, for which each solver has a form of its own."""

import itertools
import math
import operator

import networkx as nx
import numpy as np
from ortools.sat.python import cp_model

import ebm
from benchmarks.constrained_cases import Case


def graphs_and_orders(folder):
    yield colouring(folder / "dimacs/le450_15c.col")
    yield colouring(folder / "dimacs/DSJC125.5.col")
    yield bisection(folder / "walshaw/3elt.graph")
    yield tour(folder / "tsplib/berlin52.tsp")
    yield tour(folder / "tsplib/kroA200.tsp")
    yield quadratic_assignment(folder / "qaplib/nug30.txt")


def _lines(path):
    return [line.split() for line in path.read_text().splitlines()]


def _values_of(variables):
    return lambda solver: {key: solver.value(variable) for key, variable in variables.items()}


def colouring(path):
    graph = nx.Graph((int(words[1]), int(words[2])) for words in _lines(path) if words[:1] == ["e"])
    most = max(nx.greedy_color(graph).values())
    model = cp_model.CpModel()
    colour = {node: model.new_int_var(0, most, "") for node in graph}
    highest = model.new_int_var(0, most, "")
    for u, v in graph.edges:
        model.add(colour[u] != colour[v])
    model.add_max_equality(highest, colour.values())
    model.minimize(highest)

    def evaluate(colours):
        return None if any(colours[u] == colours[v] for u, v in graph.edges) else len({*colours.values()})

    return Case(path.name, ebm.read(path), operator.attrgetter("state"), model, _values_of(colour), evaluate)


def bisection(path):
    graph = nx.Graph({node: list(map(int, words)) for node, words in enumerate(_lines(path)[1:], 1)})
    model = cp_model.CpModel()
    side = {node: model.new_bool_var("") for node in graph}
    is_cut = {edge: model.new_bool_var("") for edge in graph.edges}
    for (u, v), cut in is_cut.items():
        model.add(side[u] == side[v]).only_enforce_if(~cut)
    model.add(sum(side.values()) == len(graph) // 2)
    model.minimize(sum(is_cut.values()))

    def evaluate(sides):
        is_even = sum(sides.values()) == len(graph) // 2
        return sum(sides[u] != sides[v] for u, v in graph.edges) if is_even else None

    problem = ebm.problems.graph_partition(graph)
    return Case(path.name, problem, operator.attrgetter("state"), model, _values_of(side), evaluate)


def tour(path):
    """For a file of the type EUC_2D."""
    points = {int(w[0]): (float(w[1]), float(w[2])) for w in _lines(path) if w and w[0].isdigit()}
    distance = {(a, b): int(math.dist(points[a], points[b]) + 0.5) for a in points for b in points if a != b}
    model = cp_model.CpModel()
    is_taken = {arc: model.new_bool_var("") for arc in distance}
    model.add_circuit([(a, b, taken) for (a, b), taken in is_taken.items()])
    model.minimize(sum(distance[arc] * taken for arc, taken in is_taken.items()))

    def from_solver(solver):
        following, cities = dict(arc for arc, taken in is_taken.items() if solver.value(taken)), [1]
        while len(cities) < len(points):
            cities.append(following[cities[-1]])
        return cities

    def evaluate(cities):
        if sorted(cities) != sorted(points):
            return None
        return sum(distance[arc] for arc in itertools.pairwise([*cities, cities[0]]))

    return Case(path.name, ebm.read(path), operator.itemgetter("tour"), model, from_solver, evaluate)


def quadratic_assignment(path):
    n, *numbers = map(int, path.read_text().split())
    flows, distances = np.reshape(numbers, (2, n, n))
    model = cp_model.CpModel()
    location = {facility: model.new_int_var(0, n - 1, "") for facility in range(n)}
    model.add_all_different(location.values())
    costs = []
    for i, j in itertools.combinations(range(n), 2):
        table = (flows[i, j] * distances + flows[j, i] * distances.T).ravel().tolist()
        costs.append(model.new_int_var(0, max(table), ""))
        model.add_element(n * location[i] + location[j], table, costs[-1])
    model.minimize(sum(costs))

    def evaluate(locations):
        order = [locations[facility] for facility in range(n)]
        return int((flows * distances[np.ix_(order, order)]).sum()) if len({*order}) == n else None

    problem = ebm.problems.quadratic_assignment(flows, distances)
    return Case(path.name, problem, operator.itemgetter("location"), model, _values_of(location), evaluate)


def job_shop(path):
    """ebm has no intervals, so it gets start times, and a disjunction for each pair on a machine."""
    _, *jobs = (list(map(int, words)) for words in _lines(path) if words and words[0][0] != "#")
    machine = {(job, step): at for job, row in enumerate(jobs) for step, at in enumerate(row[::2])}
    length = {(job, step): span for job, row in enumerate(jobs) for step, span in enumerate(row[1::2])}
    in_order = [(a, b) for a, b in itertools.pairwise(length) if a[0] == b[0]]
    rivals = [(a, b) for a, b in itertools.combinations(length, 2) if machine[a] == machine[b]]
    horizon = sum(length.values())

    model = cp_model.CpModel()
    begins = {task: model.new_int_var(0, horizon, "") for task in length}
    for a, b in in_order:
        model.add(begins[a] + length[a] <= begins[b])
    for at in set(machine.values()):
        tasks = [task for task in length if machine[task] == at]
        model.add_no_overlap([model.new_fixed_size_interval_var(begins[t], length[t], "") for t in tasks])
    makespan = model.new_int_var(0, horizon, "")
    model.add_max_equality(makespan, [begins[task] + length[task] for task in length])
    model.minimize(makespan)

    problem = ebm.Problem()
    start = problem.integer("start", list(length), high=horizon)
    end = {task: start[task] + length[task] for task in length}
    problem.add_constraint("order", [end[a] <= start[b] for a, b in in_order])
    problem.add_constraint("machine", [(end[a] <= start[b]) | (end[b] <= start[a]) for a, b in rivals])
    problem.set_objective(ebm.problems.maximum(list(end.values())))

    def evaluate(starts):
        ends = {task: starts[task] + length[task] for task in length}
        is_ordered = all(ends[a] <= starts[b] for a, b in in_order) and min(starts.values()) >= 0
        is_apart = all(ends[a] <= starts[b] or ends[b] <= starts[a] for a, b in rivals)
        return max(ends.values()) if is_ordered and is_apart else None

    return Case(path.name, problem, operator.itemgetter("start"), model, _values_of(begins), evaluate)

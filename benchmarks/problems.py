"""Problems from files, builders and expressions, against their listed values.

python -m benchmarks.problems DATA
"""

import csv
import itertools
import statistics

import networkx as nx
import numpy as np

import ebm
from benchmarks import rosters
from benchmarks.harness import SEEDS, run_suite, timed
from ebm.io.formats import read_instance


def _rows(data, folders, time_limit):
    """The listed value is the target, so a run's time is the time that it took to get there."""
    with (data / "optimise" / "best_known.csv").open() as file:
        listed = [row for row in csv.DictReader(file) if row["file"].split("/")[0] in folders]
    for row in listed:
        instance = read_instance(data / "optimise" / row["file"], unweighted="unweighted" in row["objective"])
        value = float(row["value"].removeprefix(">="))
        runs = [
            ebm.minimize(instance.model, time_limit=time_limit, target=instance.target(value), seed=seed)
            for seed in SEEDS
        ]
        n_reached = sum(
            run.energy <= instance.objective(value) and not getattr(run, "broken", {}) for run in runs
        )
        yield {
            "File": row["name"],
            "Listed": round(value),
            "Worst found": round(instance.objective(max(run.energy for run in runs))),
            "Reached": f"{n_reached} of {len(runs)}",
            "Median seconds": statistics.median(run.seconds for run in runs),
            "Longest": max(run.seconds for run in runs),
        }


def graphs_and_formulas(data):
    """Colouring, clique and SAT files, 10 s at most."""
    return _rows(data, {"dimacs", "satlib"}, 10.0)


def tours(data):
    """TSPLIB files, 10 s at most."""
    return _rows(data, {"tsplib"}, 10.0)


def _row(name, listed, build, judge, time_limit=5.0):
    """`judge` works out an answer's cost afresh, and makes it infinite if a rule is broken."""
    build_seconds, problem = timed(build)
    runs = [ebm.minimize(problem, time_limit=time_limit, target=listed, seed=seed) for seed in SEEDS]
    costs = [judge(run) for run in runs]
    assert costs == [run.objective if run.feasible else np.inf for run in runs]
    return {
        "Problem": name,
        "Listed": listed,
        "Median": float(np.median(costs)),
        "Worst": float(max(costs)),
        "Seconds to build": build_seconds,
        "Median seconds": statistics.median(run.seconds for run in runs),
    }


def placements(data):
    """Quadratic assignment, 5 s at most."""
    for name, listed in (("nug30", 6124), ("tai50a", 4938796)):
        n, *numbers = map(int, (data / "optimise" / "qaplib" / f"{name}.txt").read_text().split())
        flows, distances = np.reshape(numbers, (2, n, n))

        def built(flows=flows, distances=distances):
            return ebm.problems.quadratic_assignment(flows, distances)

        def stated(flows=flows, distances=distances):
            problem = ebm.Problem()
            p, lookup = problem.permutation("location", len(flows)), ebm.problems.lookup
            problem.set_objective(
                sum(w * lookup(distances, p[i], p[j]) for (i, j), w in np.ndenumerate(flows))
            )
            return problem

        def judge(answer, flows=flows, distances=distances):
            p = answer["location"]
            cost = sum(w * distances[p[i], p[j]] for (i, j), w in np.ndenumerate(flows))
            return cost if len(set(p)) == len(p) else np.inf

        yield _row(name, listed, built, judge)
        yield _row(f"{name}, as lookups", listed, stated, judge)


def nurses(data):
    """nurse_instance2, with a working weekend as a product or linearised, 5 s at most."""
    sections = rosters.read(data / "optimise" / "schedules" / "nurse_instance2.txt")
    for has_choices, has_products in itertools.product((True, False), repeat=2):
        problem, roster = rosters.model(sections, has_choices=has_choices, has_products=has_products)
        name = f"{'Choices' if has_choices else 'Bits'}, {'products' if has_products else 'linearised'}"
        row = _row(name, 828, lambda p=problem: p, lambda run, r=roster: rosters.penalty(sections, r(run)))
        del row["Seconds to build"]
        yield row


def large_graphs(data):
    """A colouring and a bisection, 5 s at most."""
    lines = map(str.split, (data / "optimise" / "dimacs" / "le450_15c.col").read_text().splitlines())
    graph = nx.Graph([words[1:] for words in lines if words[:1] == ["e"]])
    lines = (data / "optimise" / "walshaw" / "3elt.graph").read_text().splitlines()[1:]
    mesh = nx.Graph((node, int(word)) for node, line in enumerate(lines, 1) for word in line.split())

    def colours(answer):
        return (
            len(set(answer.state.values())) if all(answer[a] != answer[b] for a, b in graph.edges) else np.inf
        )

    def cut(answer):
        half = [node for node in mesh if answer[node]]
        return nx.cut_size(mesh, half) if 2 * len(half) == len(mesh) else np.inf

    yield _row("le450_15c", 15, lambda: ebm.problems.coloring(graph), colours)
    yield _row("3elt in halves", 90, lambda: ebm.problems.graph_partition(mesh), cut)


def side_constraints(data):
    """kroA200 with constraints on its tour, 0.5 s. The listed length is that without them."""
    path = data / "optimise" / "tsplib" / "kroA200.tsp"
    points = np.loadtxt(path.read_text().split("NODE_COORD_SECTION")[1].replace("EOF", "").splitlines())[
        :, 1:
    ]
    distances, places = np.floor(np.linalg.norm(points[:, None] - points, axis=2) + 0.5), np.arange(200)
    rules = {
        "None": lambda tour: [],
        "The first city": lambda tour: [tour[0] == 0],
        "The first and the middle city": lambda tour: [tour[0] == 0, tour[100] == 5],
        "Two precedences": lambda tour: [(tour == a) @ places <= (tour == a + 4) @ places for a in (3, 20)],
    }
    for name, rule in rules.items():

        def build(rule=rule):
            problem = ebm.problems.tsp(distances)
            problem.add_constraint("side", rule(problem["tour"]))
            return problem

        def judge(answer, rule=rule):
            tour = np.array(answer["tour"])
            is_allowed = all(rule(tour)) and len(set(tour)) == len(tour)
            return distances[tour, np.roll(tour, -1)].sum() if is_allowed else np.inf

        yield _row(name, 29368, build, judge, time_limit=0.5)


if __name__ == "__main__":
    parts = [graphs_and_formulas, tours, placements, nurses, large_graphs, side_constraints]
    run_suite(__doc__.splitlines()[0], parts)

"""Problems with constraints: `ebm.minimize` beside OR-Tools' CP-SAT, in equal time on two threads.

python -m benchmarks.constrained DATA

Neither solver's word is taken: each answer is judged by its case's own evaluator. Reading, building
and compiling are outside the time limit for both.
"""

import csv
import math
import statistics

from ortools.sat.python import cp_model

import ebm
from benchmarks.constrained_cases import programs, structured
from benchmarks.harness import SEEDS, run_suite

TIME_LIMIT = 2.0
N_THREADS = 2


def _by_ebm(case, seed):
    answer = ebm.minimize(case.problem, time_limit=TIME_LIMIT, seed=seed, n_threads=N_THREADS)
    objective = case.evaluate(case.from_answer(answer))
    assert answer.feasible == (objective is not None), f"ebm misjudges its answer to {case.name}"
    assert objective is None or math.isclose(objective, answer.objective, abs_tol=1e-6), case.name
    return objective, answer.seconds


def _by_cp_sat(case, seed):
    solver = cp_model.CpSolver()
    solver.parameters.max_time_in_seconds = TIME_LIMIT
    solver.parameters.num_workers = N_THREADS
    solver.parameters.random_seed = seed
    status = solver.solve(case.cp_model)
    assert status not in (cp_model.MODEL_INVALID, cp_model.INFEASIBLE), case.name
    objective = None if status == cp_model.UNKNOWN else case.evaluate(case.from_solver(solver))
    assert status == cp_model.UNKNOWN or objective is not None, f"CP-SAT's model of {case.name} is wrong"
    return objective, solver.wall_time


def _rows(data, cases):
    with (data / "optimise" / "best_known.csv").open() as file:
        listed = {row["file"].split("/")[-1]: row["value"] for row in csv.DictReader(file)}
    for case in cases:
        sign = -1 if case.is_maximum else 1
        row = {"Problem": case.name, "Sense": "max" if case.is_maximum else "min"}
        row["Listed"] = listed.get(case.name, "")
        costs = {}
        for name, solve in {"ebm": _by_ebm, "CP-SAT": _by_cp_sat}.items():
            objectives, seconds = zip(*(solve(case, seed) for seed in SEEDS), strict=True)
            costs[name] = statistics.median_high(math.inf if o is None else sign * o for o in objectives)
            row[name] = "none feasible" if costs[name] == math.inf else round(sign * costs[name])
            row[f"{name}, seconds"] = statistics.median(seconds)
        row["Better"] = "tie" if costs["ebm"] == costs["CP-SAT"] else min(costs, key=costs.get)
        yield row


def program_files(data):
    """LP, MPS and WCNF files, median objective after 2 s."""
    return _rows(data, programs.from_files(data / "optimise"))


def graphs_and_orders(data):
    """Colourings, a bisection, tours and a quadratic assignment, median objective after 2 s."""
    return _rows(data, structured.graphs_and_orders(data / "optimise"))


def schedules(data):
    """A job shop and a nurse roster, median objective after 2 s."""
    folder = data / "optimise" / "schedules"
    return _rows(
        data, [structured.job_shop(folder / "ft10.txt"), programs.roster(folder / "nurse_instance2.txt")]
    )


def generated(data):
    """Generated models, given to ebm as dimod's CQMs, median objective after 2 s."""
    return _rows(data, programs.generated())


if __name__ == "__main__":
    run_suite(__doc__.splitlines()[0], [program_files, graphs_and_orders, schedules, generated])

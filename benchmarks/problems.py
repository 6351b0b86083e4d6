"""Problem files through `ebm.read` and `ebm.minimize`, against their listed values.

python -m benchmarks.problems DATA
"""

import csv
import statistics

import ebm
from benchmarks.harness import run_suite
from ebm.io.formats import read_instance

SEEDS = range(5)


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


if __name__ == "__main__":
    run_suite(__doc__.splitlines()[0], [graphs_and_formulas, tours])

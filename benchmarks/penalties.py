"""QUBOs whose constraints are penalties, with their variables shuffled and no hints.

python -m benchmarks.penalties DATA
"""

import csv
import statistics

import networkx as nx
import numpy as np
import scipy.sparse as sp
from scipy.optimize import LinearConstraint, milp

import ebm
from benchmarks.harness import SEEDS, run_suite
from ebm.io.formats import read_instance

TIME_LIMIT = 5.0


class Qubo:
    """``x @ matrix @ x + offset``, written and evaluated without ebm."""

    def __init__(self, matrix, offset=0.0):
        self.matrix, self.offset = sp.csr_array(matrix, dtype=float), offset

    @classmethod
    def of_costs(cls, costs):
        return cls(sp.diags_array(np.ravel(costs).astype(float)))

    def with_equalities(self, rows, totals, strength):
        rows = sp.csr_array(rows, dtype=float)
        totals = np.broadcast_to(totals, rows.shape[0]).astype(float)
        matrix = self.matrix.copy()
        matrix.resize(rows.shape[1], rows.shape[1])
        penalty = rows.T @ rows - 2 * sp.diags_array(rows.T @ totals)
        return Qubo(matrix + strength * penalty, self.offset + strength * totals @ totals)

    def with_limits(self, rows, limits, strength):
        """Each inequality gets binary slack bits."""
        slack = sp.block_diag([[2 ** np.arange(int(limit).bit_length())] for limit in limits])
        return self.with_equalities(sp.hstack([sp.csr_array(rows), slack]), limits, strength)

    def shuffled(self, seed=0):
        order = np.random.default_rng(seed).permutation(self.matrix.shape[0])
        return Qubo(self.matrix[order][:, order], self.offset)

    def model(self):
        return ebm.Model.from_qubo(self.matrix, offset=self.offset)

    def energy(self, bits):
        return float(bits @ (self.matrix @ bits.astype(float)) + self.offset)


def one_hot_rows(n, k):
    return sp.kron(sp.eye_array(n), np.ones((1, k)))


def permutation(first, second, strength):
    """Bit (i, a) says that i goes to a, and two bits cost ``first[i, j] * second[a, b]``."""
    n = len(first)
    lines = sp.vstack([one_hot_rows(n, n), sp.kron(np.ones((1, n)), sp.eye_array(n))])
    return Qubo(sp.kron(sp.csr_array(first), sp.csr_array(second))).with_equalities(lines, 1, strength)


def tour(distances):
    return permutation(np.roll(np.eye(len(distances)), 1, axis=1), distances, distances.max())


def colouring(graph, n_colours):
    edges = sp.triu(nx.to_scipy_sparse_array(graph))
    return Qubo(sp.kron(edges, sp.eye_array(n_colours))).with_equalities(
        one_hot_rows(len(graph), n_colours), 1, 1.0
    )


def _optimum(costs, *constraints):
    limits = [LinearConstraint(*constraint) for constraint in constraints]
    return round(
        milp(costs, constraints=limits, integrality=1, bounds=(0, 1), options={"mip_rel_gap": 0}).fun
    )


def _planted_colouring(rng):
    colours = np.arange(300) % 8
    has_edge = np.triu(rng.random((300, 300)) < 0.15, 1) & (colours[:, None] != colours)
    return colouring(nx.from_numpy_array(has_edge), 8), 0


def _set_packing(rng):
    members, values = (rng.random((100, 400)) < 0.03).astype(float), rng.integers(1, 21, 400)
    overlaps = np.triu(members.T @ members, 1)
    return Qubo(25 * overlaps - np.diag(values)), _optimum(-values, (members, 0, 1))


def _knapsack(rng, n_limits=1, n=200):
    weights = rng.integers(1, 100, (n_limits, n))
    values, limits = weights.sum(axis=0) // n_limits + rng.integers(1, 50, n), weights.sum(axis=1) // 3
    qubo = Qubo.of_costs(-values).with_limits(weights, limits, 2.0 * values.max())
    return qubo, _optimum(-values, (weights, 0, limits))


def _assignment_with_capacities(rng, n=60, k=6):
    costs, sizes = rng.integers(10, 51, n * k), rng.integers(5, 26, n * k)
    jobs, loads = one_hot_rows(n, k), np.tile(np.eye(k), n) * sizes
    limits = 0.8 * loads.sum(axis=1) // k
    qubo = Qubo.of_costs(costs).with_equalities(jobs, 1, 200.0).with_limits(loads, limits, 200.0)
    return qubo, _optimum(costs, (jobs, 1, 1), (loads, 0, limits))


GENERATED = {
    "Colouring, 300 nodes in 8 colours": _planted_colouring,
    "Set packing, 400 sets": _set_packing,
    "Knapsack, 200 items": _knapsack,
    "Knapsack, 60 items and 5 limits": lambda rng: _knapsack(rng, 5, 60),
    "Assignment, 60 jobs to 6 machines with capacities": _assignment_with_capacities,
}
FILES = ["C500-9", "R_1000_005_1", "frb45-21-3", "a51", "portfolio_a010", "portfolio_a050", "labs020"]


def _listed(data):
    with (data / "optimise" / "best_known.csv").open() as file:
        rows = csv.DictReader(file)
        return {row["name"]: (data / "optimise" / row["file"], row["value"]) for row in rows}


def file_qubo(data, name):
    path, value = _listed(data)[name]
    if name == "nug30":
        flows, distances = np.array(path.read_text().split()[1:], float).reshape(2, 30, 30)
        return permutation(flows, distances, flows.sum(axis=1).max() * distances.max()), float(value)
    model = read_instance(path).model
    if name == "berlin52":
        return tour(model.statement.structure.distances), float(value)
    entries, offset = model.to_qubo()
    index = {label: number for number, label in enumerate(model.labels)}
    ends = np.array([(index[a], index[b]) for a, b in entries]).T
    return Qubo(sp.coo_array((list(entries.values()), ends), (len(index),) * 2), offset), float(value)


def _row(name, qubo, best):
    """The best value is the target, so a run's time is the time that it took to get there."""
    qubo = qubo.shuffled()
    model = qubo.model()
    runs = [ebm.minimize(model, time_limit=TIME_LIMIT, target=best, seed=seed) for seed in SEEDS]
    energies = [qubo.energy(run.states[0]) for run in runs]
    assert np.allclose(energies, [run.energy for run in runs], rtol=0, atol=1e-3)
    flips = ebm.minimize(
        model, sampler=ebm.PopulationSearch(), time_limit=TIME_LIMIT / 5, target=best, seed=0
    )
    return {
        "QUBO": name,
        "Bits": model.n_units,
        "Best known": round(best),
        "Median": round(statistics.median(energies)),
        "Worst": round(max(energies)),
        "Median seconds": statistics.median(run.seconds for run in runs),
        "Found by": statistics.mode(run.method for run in runs),
        "Flips alone, 1 s": round(qubo.energy(flips.states[0])),
    }


def files(data):
    """QUBO files, 5 s at most."""
    return (_row(name, *file_qubo(data, name)) for name in FILES)


def permutations(data):
    """A tour and a quadratic assignment as one-hot QUBOs, 5 s at most."""
    return (_row(name, *file_qubo(data, name)) for name in ("berlin52", "nug30"))


def generated(data):
    """Generated QUBOs, against a planted optimum or SciPy's exact one, 5 s at most."""
    return (_row(name, *make(np.random.default_rng(0))) for name, make in GENERATED.items())


if __name__ == "__main__":
    run_suite(__doc__.splitlines()[0], [files, permutations, generated])

"""Put 40 jobs on 8 machines at the least cost, with capacities, conflicts and pinned jobs."""

import numpy as np

import ebm

rng = np.random.default_rng(0)
jobs, machines = [f"job {number}" for number in range(40)], list("ABCDEFGH")
hours = {job: rng.integers(2, 20) / 2 for job in jobs}
price = {job: {machine: rng.integers(10, 60) for machine in machines} for job in jobs}
capacity = dict.fromkeys(machines, round(1.05 * sum(hours.values()) / len(machines), 1))
conflicts = [(jobs[a], jobs[b]) for a, b in (rng.choice(40, 2, replace=False) for _ in range(30))]
pinned = {"job 0": "A", "job 7": "C", "job 21": "H"}

problem = ebm.Problem()
place = problem.choice("place", jobs, options=machines)
load = {machine: sum(hours[job] * (place[job] == machine) for job in jobs) for machine in machines}
problem.set_objective(sum(place[job].lookup(price[job]) for job in jobs))
problem.add_constraint("capacity", {machine: load[machine] <= capacity[machine] for machine in machines})
problem.add_constraint("conflict", {(a, b): place[a] != place[b] for a, b in conflicts})
problem.add_constraint("pinned", {job: place[job] == machine for job, machine in pinned.items()})

answer = ebm.minimize(problem, time_limit=1.0, seed=0)
if not answer.feasible:
    raise SystemExit(f"No schedule was found; the nearest breaks {answer.broken}")
print(f"Cost {answer.objective:g}, with every constraint met")
for machine in machines:
    given = ", ".join(job for job in jobs if answer[place[job]] == machine)
    print(f"{machine}: {answer[load[machine]]:4.1f} of {capacity[machine]} hours: {given}")

"""`ebm solve`: from a problem file to its best answer."""

import json
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any

import typer

from ebm.cli import pictures
from ebm.cli.cluster import connect
from ebm.cli.options import Device, Evidence, Json, Plot, Scheduler, Seed, Threads
from ebm.cli.outputs import print_lines, require_output

DEFAULT_SECONDS = 0.5
MOST_SHOWN = 5


def solve(
    file: Annotated[Path, typer.Argument(help="The problem. It may be compressed as .gz, .xz or .bz2.")],
    time_limit: Annotated[
        float, typer.Option(help="Seconds of search, without reading and compiling.")
    ] = DEFAULT_SECONDS,
    target: Annotated[float | None, typer.Option(help="Stop at this objective or a better one.")] = None,
    format: Annotated[
        str | None,
        typer.Option(
            help="maxcut, bqp, qs, qbsolv, qplib, lp, mps, col, clq, cnf, wcnf, tsplib or uai.",
            show_default="by suffix",
        ),
    ] = None,
    maximize: Annotated[bool, typer.Option("--maximize", help="Maximise a bqp, qs or qbsolv file.")] = False,
    colors: Annotated[
        int | None, typer.Option(help="Colour a graph with this many colours, not the fewest.", min=1)
    ] = None,
    unweighted: Annotated[
        bool, typer.Option("--unweighted", help="Find the largest clique, whatever the file's weights.")
    ] = False,
    evidence: Evidence = None,
    export_qubo: Annotated[
        Path | None, typer.Option(help="Also write the problem as a .qubo file, with its offset.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the result to a .json or .csv file.")
    ] = None,
    plot: Plot = None,
    seed: Seed = None,
    n_threads: Threads = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Solve a problem file: Max-Cut, QUBO, LP, MPS, QPLIB, colouring, clique, Max-SAT, TSP or UAI."""
    import ebm
    from ebm.io.formats import read_evidence, read_instance
    from ebm.io.problems.qbsolv import write_qbsolv
    from ebm.io.problems.results import write_result

    require_output(output, file, evidence, suffixes=(".json", ".csv"))
    require_output(export_qubo, file, evidence, output)
    require_output(plot, file, export_qubo, suffixes=pictures.SUFFIXES)
    began = time.perf_counter()
    instance = read_instance(file, format, maximize=maximize, colors=colors, unweighted=unweighted)
    clamp = None if evidence is None else read_evidence(evidence)
    read_seconds = time.perf_counter() - began
    if export_qubo is not None:
        write_qbsolv(export_qubo, instance.qubo, is_negated=instance.sense == "maximize")
    try:
        with connect(scheduler) as executor:
            best = ebm.minimize(
                instance.model,
                time_limit=time_limit,
                target=None if target is None else instance.target(target),
                clamp=clamp,
                seed=seed,
                n_threads=n_threads,
                device=device,
                executor=executor,
            )
    except ebm.Interrupted as interrupt:
        best = interrupt.best
    objective, broken = instance.objective(best.energy), getattr(best, "broken", {})
    result = {
        "file": str(file),
        "format": instance.format,
        "problem": instance.description,
        "sense": instance.sense,
        "objective": int(objective) if objective.is_integer() and abs(objective) < 2**53 else objective,
        "feasible": not broken,
        "broken": {_name(name): amount for name, amount in broken.items()},
        "stop_reason": best.stop_reason,
        "seed": best.seed,
        "read_seconds": read_seconds,
        "compile_seconds": best.compile_seconds,
        "search_seconds": best.seconds,
        "state": {str(label): value for label, value in best.state.items()},
    }
    if instance.format == "tsplib" and isinstance(best, ebm.Answer):
        result["tour"] = best["tour"]
    if as_json:
        print(json.dumps(result))
    else:
        print_lines(_describe(result, output))
    if output is not None:
        write_result(output, result)
    # A model's trace holds energies, and a problem's its objectives already.
    sign = instance.objective(1) if isinstance(best, ebm.Solution) else 1
    progress = SimpleNamespace(trace=best.trace * [1, sign], seconds=best.seconds, objective=objective)
    pictures.write_plot(plot, lambda ax: ebm.plot.annealing(progress, ax=ax))
    if best.stop_reason == "interrupt":
        raise typer.Exit(130)


def _name(name: Any) -> str:
    return " ".join(map(str, name)) if isinstance(name, tuple) else str(name)


def _describe(result: dict[str, Any], output: Path | None) -> dict[str, str]:
    broken = list(result["broken"])
    shown = ", ".join(broken[:MOST_SHOWN]) + (", ..." if len(broken) > MOST_SHOWN else "")
    size = f"{len(result['state']):,} variables"
    lines = {
        "Problem": f"{result['problem']}, {size} (format {result['format']}, {result['sense']})",
        "Objective": f"{result['objective']:.15g}",
        "Feasible": "yes" if result["feasible"] else f"NO, {len(broken):,} broken: {shown}",
        "Stopped": result["stop_reason"].replace("_", " "),
        "Seconds": "search {search_seconds:.2f}, reading {read_seconds:.2f}, compiling {compile_seconds:.2f}",
        "Seed": str(result["seed"]),
        "State": "add --json or -o FILE to get it" if output is None else f"in {output}",
    }
    lines["Seconds"] = lines["Seconds"].format_map(result)
    return lines

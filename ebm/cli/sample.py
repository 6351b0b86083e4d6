"""`ebm sample`: draw states from a model."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from ebm.cli import options, pictures
from ebm.cli.cluster import connect
from ebm.cli.options import Count
from ebm.cli.outputs import report, require_output


def sample(
    file: options.ModelFile,
    n_samples: Annotated[int, typer.Option("--n-samples", "-n", help="How many to draw.", min=1)] = 100,
    output: Annotated[Path | None, options.output("An .npy, .npz, .csv or .tsv file.", "print CSV")] = None,
    clamp: options.Clamps = None,
    evidence: options.Evidence = None,
    hidden: Annotated[bool, typer.Option("--hidden", help="Give the hidden units' values too.")] = False,
    beta: options.Beta = 1.0,
    sampler: Annotated[
        Literal["gibbs", "metropolis", "tempering"] | None,
        typer.Option(help="Run this sampler, without checking that the chains agree."),
    ] = None,
    burn_in: Annotated[
        Count, typer.Option(help="Sweeps before the first draw, in place of that check.", min=0)
    ] = None,
    thin: Annotated[Count, typer.Option(help="Sweeps between a chain's draws.", min=1)] = None,
    n_chains: Annotated[Count, typer.Option(help="Chains to run side by side.", min=1)] = None,
    time_limit: Annotated[
        float | None, typer.Option(help="The most seconds to wait for the chains to agree.", min=0)
    ] = None,
    format: options.ModelFormat = None,
    plot: options.Plot = None,
    seed: options.Seed = None,
    n_threads: options.Threads = None,
    device: options.Device = "cpu",
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Draw samples from a model, given any clamped units."""
    import ebm
    from ebm.cli.inputs import open_model, parse_clamp, unit_names
    from ebm.io.tables.delimited import write_delimited
    from ebm.io.tables.files import WRITABLE, write_table

    require_output(output, file, evidence, suffixes=WRITABLE)
    require_output(plot, file, suffixes=pictures.SUFFIXES)
    source, model = open_model(file, format)
    kinds = {"gibbs": ebm.Gibbs, "metropolis": ebm.Metropolis, "tempering": ebm.ParallelTempering}
    with connect(scheduler) as executor:
        samples = ebm.sample(
            source,
            n_samples,
            sampler=kinds[sampler]() if sampler else None,
            n_chains=n_chains,
            beta=beta,
            clamp=parse_clamp(model, clamp, evidence),
            burn_in=burn_in,
            thin=thin,
            time_limit=time_limit,
            seed=seed,
            n_threads=n_threads,
            device=device,
            executor=executor,
        )
    is_shown = hidden | ~model.hidden
    states = samples.states[:, is_shown]
    names = [name for name, shown in zip(unit_names(model), is_shown, strict=True) if shown]
    if output is not None:
        write_table(output, states, names)
    elif not as_json:
        write_delimited(sys.stdout.buffer, states, names, ",")
    pictures.write_plot(plot, lambda ax: ebm.plot.samples(samples, ax=ax))
    if output is None and not as_json:
        return
    used = "exact" if samples.sampler == "exact" else type(samples.sampler).__name__
    result = {"sampler": used, "converged": samples.converged, "seed": samples.seed, "columns": names}
    if output is None:
        result |= {"states": states.tolist(), "energies": samples.energies.tolist()}
    else:
        result |= {"n_samples": n_samples, "output": str(output)}
    verdict = {True: "converged", False: "NOT converged", None: "not checked"}[samples.converged]
    lines = {
        "Samples": f"{n_samples:,} rows of {len(names):,} columns, in {output}",
        "Sampler": f"{used}, {verdict}",
        "Seed": str(samples.seed),
    }
    report(result, lines, as_json)

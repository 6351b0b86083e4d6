"""`ebm score`: a model's log Z, or the likelihood of data."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ebm.cli import options
from ebm.cli.cluster import connect
from ebm.cli.outputs import report, require_output

if TYPE_CHECKING:
    from ebm.inference.estimate import Estimate


def score(
    file: options.ModelFile,
    data: Annotated[Path | None, typer.Argument(help="Rows to score. Without them, log Z.")] = None,
    output: Annotated[Path | None, options.output("Each row's log p, as .npy, .npz, .csv or .tsv.")] = None,
    method: Annotated[
        Literal["exact", "ais"] | None, typer.Option(help="Insist on one.", show_default="exact if cheap")
    ] = None,
    time_limit: Annotated[float, typer.Option(help="The most seconds to spend.", min=0)] = 50.0,
    clamp: options.Clamps = None,
    evidence: options.Evidence = None,
    beta: options.Beta = 1.0,
    format: options.ModelFormat = None,
    key: options.Key = None,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    header: options.Header = None,
    threshold: options.Threshold = None,
    scale: options.Scale = None,
    seed: options.Seed = None,
    n_threads: options.Threads = None,
    device: options.Device = "cpu",
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Give a model's log Z, or the mean log-likelihood of data, in nats."""
    import ebm
    from ebm.cli.inputs import Reader, open_model, parse_clamp
    from ebm.io.tables.files import WRITABLE, write_table
    from ebm.runtime.seeds import resolve_seed

    if data is None and any(o is not None for o in (output, key, columns, exclude, header, threshold, scale)):
        raise ValueError("--output and the options for reading a table need a data file after the model")
    require_output(output, file, data, evidence, suffixes=WRITABLE)
    source, model = open_model(file, format)
    seed = resolve_seed(seed)
    fixed = parse_clamp(model, clamp, evidence)
    settings: dict[str, Any] = {"beta": beta, "clamp": fixed, "method": method, "time_limit": time_limit}
    settings |= {"seed": seed, "n_threads": n_threads, "device": device}
    result: dict[str, Any]
    lines: dict[str, str | None]
    if data is None:
        # A DBN's directed layers are normalised, so its Z is that of its top RBM.
        if isinstance(source, ebm.DBN) and beta == 1 and fixed is None:
            model = source.top
        with connect(scheduler) as executor:
            estimate = ebm.log_partition(model, executor=executor, **settings)
        result = {"quantity": "log_partition"}
        lines = {"log Z": _with_error(estimate)}
    else:
        rows = Reader(columns, exclude, header, threshold, scale).read_for(model, data, key)
        with connect(scheduler) as executor:
            estimate = ebm.log_likelihood(source, rows, executor=executor, **settings)
        assert estimate.rows is not None
        n_forbidden = int((estimate.rows == -float("inf")).sum())
        result = {"quantity": "log_likelihood", "n_rows": len(rows), "n_forbidden_rows": n_forbidden}
        forbidden = f", {n_forbidden:,} of them forbidden" if n_forbidden else ""
        lines = {"Data": f"{data}, {len(rows):,} rows{forbidden}"}
        lines["log p"] = f"{_with_error(estimate)} per row"
        if source is not model:
            result["quantity"] = "log_likelihood_bound"
            lines["log p"] = f"at least {lines['log p']}, a variational lower bound"
        if output is not None:
            write_table(output, estimate.rows[:, None], ["log_likelihood"])
    for name in ("value", "stderr", "exact", "method", "converged", "ess", "reverse"):
        result[name] = getattr(estimate, name)
    result["seed"] = seed
    method_line = f"{estimate.method}, " + (_diagnosis(estimate) if estimate.method == "AIS" else "exact")
    lines["Method"] = f"log Z by {method_line}" if result["quantity"].endswith("bound") else method_line
    lines["Seed"] = None if estimate.exact else str(seed)
    lines["Rows"] = f"in {output}" if output else None
    report(result, lines, as_json)


def _with_error(estimate: "Estimate") -> str:
    return f"{estimate.value:.10g}" if estimate.exact else f"{estimate.value:.3f} +- {estimate.stderr:.3f}"


def _diagnosis(estimate: "Estimate") -> str:
    reverse = "" if estimate.reverse is None else f"; in reverse {estimate.reverse:.3f}"
    verdict = "converged" if estimate.converged else "NOT converged"
    return f"{verdict}; effective sample size {estimate.ess:.0f}{reverse}"

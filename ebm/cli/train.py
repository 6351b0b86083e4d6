"""`ebm train`: from a table of data to a saved model."""

import itertools
import math
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ebm.cli import options, pictures
from ebm.cli.options import Count
from ebm.cli.outputs import print_lines, report, require_output

MOST_SHOWN = 60


def train(
    data: Annotated[Path, typer.Argument(help="A row per example: .npy, .npz, CSV or other delimited text.")],
    output: Annotated[Path | None, options.output("Where to save the model.", "DATA.ebm")] = None,
    model: Annotated[
        Literal["rbm", "bm", "dbn"],
        typer.Option(help="A restricted or a fully connected Boltzmann machine, or a deep belief network."),
    ] = "rbm",
    hidden: Annotated[
        str | None,
        typer.Option(
            metavar="N[,N...]",
            help="Hidden units; for dbn, those of each layer.",
            show_default="one per column, 8 to 500; for bm, 0; for dbn, two such layers",
        ),
    ] = None,
    units: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]TYPE",
            help="binary, spin, categorical or gaussian: for all columns, or for one. May be repeated.",
            show_default="from the values",
        ),
    ] = None,
    key: options.Key = None,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    header: options.Header = None,
    threshold: options.Threshold = None,
    scale: options.Scale = None,
    sampler: Annotated[
        Literal["pcd", "cd", "exact", "pseudo-likelihood"], typer.Option(help="How gradients are found.")
    ] = "pcd",
    k: Annotated[Count, typer.Option("--k", "-k", help="Sweeps per step of pcd or cd.", min=1)] = None,
    epochs: Annotated[Count, typer.Option(help="Passes over the data.", min=1)] = None,
    batch_size: Annotated[Count, typer.Option(help="Rows per step.", min=1)] = None,
    learning_rate: Annotated[float | None, typer.Option(help="The rate at the start.", min=0)] = None,
    weight_decay: Annotated[float | None, typer.Option(help="An L2 penalty on the weights.", min=0)] = None,
    validation: Annotated[Path | None, typer.Option(help="Held-out rows to score along the way.")] = None,
    validation_key: Annotated[
        str | None, typer.Option(help="Their array: in the --validation file, or else in DATA.")
    ] = None,
    patience: Annotated[
        Count, typer.Option(help="Stop after this many scores without a new best, and keep the best.", min=1)
    ] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(help="Keep the run in this file, and resume from it if it exists.")
    ] = None,
    plot: options.Plot = None,
    seed: options.Seed = None,
    n_threads: options.Threads = None,
    device: options.Device = "cpu",
    as_json: options.Json = False,
) -> None:
    """Fit a Boltzmann machine to a table of data, and save it.

    Settings that are left out follow from the model and the data. Ctrl-C saves what has been learned.
    """
    import ebm
    from ebm.cli import design
    from ebm.cli.inputs import Reader

    output = output or _default_output(data)
    require_output(output, data, validation, checkpoint)
    require_output(checkpoint, data, validation)
    require_output(plot, data, validation, output, checkpoint, suffixes=pictures.SUFFIXES)
    validation = validation or (data if validation_key else None)
    if patience and not validation:
        raise ValueError("--patience needs held-out rows, from --validation or --validation-key")
    if validation == data and validation_key is None:
        raise ValueError("--validation is the training data; for another array of it, use --validation-key")
    method = _method(sampler, k)
    reader = Reader(columns, exclude, header, threshold, scale)
    sizes = design.hidden_sizes(model, hidden)
    table = reader.read(data, key)
    types = design.choose_units(table, units or [])
    machine: Any
    if model == "dbn":
        machine = design.build_dbn(types, table.names, sizes)
        bottom, sizes = machine.layers[0], machine.sizes[1:]
    else:
        machine = bottom = design.build(model, types, table.names, sizes[0] if sizes else None)
        sizes = [int(machine.hidden.sum())]
    held_out = reader.read_for(bottom, validation, validation_key) if validation else None
    result: dict[str, Any] = {
        "data": str(data),
        "n_rows": len(table.values),
        "columns": table.names,
        "model": model,
        "visible": Counter(map(design.type_name, types)),
        "n_hidden": sum(sizes),
        "layers": sizes,
    }
    if not as_json:
        print_lines(_describe_start(result))

    try:
        history = ebm.fit(
            machine,
            table.values,
            sampler=method,
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            validation=held_out,
            patience=patience,
            checkpoint=ebm.Checkpoint(checkpoint) if checkpoint else None,
            seed=seed,
            n_threads=n_threads,
            device=device,
        )
    except KeyboardInterrupt:
        _keep_unfinished(machine, output, "Interrupted")
        if checkpoint and checkpoint.exists():
            typer.echo(f"The same command resumes from {checkpoint}.", err=True)
        raise typer.Exit(130) from None
    except ebm.DivergenceError:
        _keep_unfinished(machine, output, "Stopped")
        raise
    ebm.save(machine, output)
    histories: Any = history if model == "dbn" else [history]
    top = histories[-1]
    scored = top[top.best_epoch - 1] if patience and top.best_epoch else top[-1]
    result |= {
        "output": str(output),
        "epochs": top[-1].epoch,
        "updates": sum(own[-1].updates for own in histories),
        "seconds": sum(own[-1].seconds for own in histories),
        "stop_reason": top.stop_reason,
        "saved_epoch": scored.epoch,
        "reconstruction_error": scored.reconstruction_error,
        "validation_log_likelihood": scored.validation_log_likelihood,
        "seed": top.seed,
    }
    report(result, _describe_end(result), as_json)
    pictures.write_plot(plot, lambda ax: ebm.plot.training(history, ax=ax), partial(_draw_weights, bottom))


def _draw_weights(model: Any, ax: Any) -> None:
    """As filters, if the columns look like the pixels of a square image."""
    from ebm.plot import images

    n_visible = int((~model.hidden).sum())
    is_image = model.hidden.any() and images.image_shape(n_visible, images.visible_names(model))
    (images.filters if is_image else images.weights)(model, ax=ax)


def _default_output(data: Path) -> Path:
    output = Path(f"{data.name.split('.')[0] or 'model'}.ebm")
    if output.exists():
        raise ValueError(f"{output} exists; name the output with -o, which may replace a file")
    return output


def _method(name: str, k: int | None) -> Any:
    import ebm

    if name in ("exact", "pseudo-likelihood"):
        if k is not None:
            raise ValueError(f"--k is for pcd and cd; --sampler {name} runs no chains")
        return ebm.Exact() if name == "exact" else ebm.PseudoLikelihood()
    if name == "cd":
        return ebm.CD(k or 1)
    return ebm.PCD(k) if k else None


def _keep_unfinished(model: Any, output: Path, event: str) -> None:
    """An unfinished model never replaces a file."""
    import ebm

    if not any(term.parameters.any() for term in model.terms):
        return
    spares = (output.with_stem(f"{output.stem}-unfinished-{n}") for n in itertools.count(1))
    path = next(path for path in itertools.chain([output], spares) if not path.exists())
    ebm.save(model, path)
    typer.echo(f"{event}. The model so far is in {path}.", err=True)


def _describe_start(result: dict[str, Any]) -> dict[str, str | None]:
    names = result["columns"]
    n_columns = result["visible"].total()
    shown = names and ", ".join(names[:MOST_SHOWN]) + (", ..." if n_columns > MOST_SHOWN else "")
    visible = ", ".join(f"{count:,} {name}" for name, count in result["visible"].items())
    hidden = " + ".join(f"{size:,}" for size in result["layers"])
    return {
        "Data": f"{result['data']}, {result['n_rows']:,} rows of {n_columns:,} columns",
        "Columns": shown,
        "Model": f"{result['model'].upper()}; visible units: {visible}; hidden units: {hidden}",
    }


def _describe_end(result: dict[str, Any]) -> dict[str, str | None]:
    score = result["validation_log_likelihood"]
    early = ", stopped early" if result["stop_reason"] == "patience" else ""
    of_top = ", in the top RBM" if len(result["layers"]) > 1 else ""
    return {
        "Trained": "{epochs:,} epochs, {updates:,} updates, {seconds:.1f} s".format_map(result) + early,
        "Fit": f"mean squared reconstruction error {result['reconstruction_error']:.4g}{of_top}",
        "Held out": None if math.isnan(score) else f"log-likelihood {score:.4f} per row{of_top}",
        "Seed": str(result["seed"]),
        "Saved": "{output}, as of epoch {saved_epoch:,}".format_map(result),
    }

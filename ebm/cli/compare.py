"""`ebm compare`: a page that shows a class why an RBM is restricted."""

from pathlib import Path
from typing import Annotated

import typer

from ebm.cli import options
from ebm.cli.outputs import require_output

DEFAULT_OUTPUT = Path("report.html")


def compare(
    data: Annotated[
        str, typer.Argument(help="bars-and-stripes, parity, films, or a table with 2 to 12 columns of 0/1.")
    ] = "bars-and-stripes",
    output: Annotated[Path | None, options.output("The page to write.", str(DEFAULT_OUTPUT))] = None,
    hidden: Annotated[
        int | None, typer.Option(help="Hidden units.", min=2, max=8, show_default="suits the data")
    ] = None,
    updates: Annotated[int, typer.Option(help="Training steps for each machine.", min=1)] = 4000,
    key: options.Key = None,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    header: options.Header = None,
    threshold: options.Threshold = None,
    seed: Annotated[int, typer.Option(help="Fix the random numbers.", min=0)] = 0,
    n_threads: options.Threads = None,
    device: options.Device = "cpu",
) -> None:
    """Train three kinds of Boltzmann machine, and explain them on a web page."""
    from ebm.cli.inputs import Reader
    from ebm.teaching import comparison, datasets

    if output is None and DEFAULT_OUTPUT.exists():
        raise ValueError(f"{DEFAULT_OUTPUT} exists; name the output with -o, which may replace a file")
    output = output or DEFAULT_OUTPUT
    require_output(output, Path(data), suffixes=(".html", ".htm"))
    if data not in datasets.BUILT_IN:
        reader = Reader(columns, exclude, header, threshold, None)
        patterns = datasets.from_file(Path(data), lambda path: reader.read(path, key))
    elif (key, columns, exclude, header, threshold) == (None,) * 5:
        patterns = datasets.as_patterns(data)
    else:
        raise ValueError(f"{data} is built in, so it takes no options for reading a file")
    result = comparison.compare(
        patterns, n_hidden=hidden, n_updates=updates, seed=seed, n_threads=n_threads, device=device
    )
    result.save(output)
    print(f"{result}\n\nOpen {output} in a browser.")

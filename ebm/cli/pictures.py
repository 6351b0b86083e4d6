"""The option `--plot`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

SUFFIXES = ".png", ".svg", ".pdf"


def write_plot(path: Path | None, *panels: Callable[..., Any]) -> None:
    """Call each of the `panels` with an `ax` of its own, side by side, and save the figure."""
    if path is None:
        return
    from matplotlib.figure import Figure

    from ebm.io.atomic import atomic_write

    figure = Figure((6 * len(panels), 4.8), layout="constrained")
    for panel, ax in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        panel(ax)
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)

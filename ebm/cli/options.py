"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer
from typer.models import OptionInfo


def output(help: str, default: str | bool = False) -> OptionInfo:
    return typer.Option("--output", "-o", help=help, show_default=default)


Count = int | None
Seed = Annotated[int | None, typer.Option(help="Fix the random numbers.", min=0, show_default="random")]
Threads = Annotated[int | None, typer.Option(help="CPU threads to use.", min=1, show_default="all")]
Device = Annotated[str, typer.Option(help="Where to compute.", metavar="cpu|cuda")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Plot = Annotated[Path | None, typer.Option(help="Draw the result in a .png, .svg or .pdf file.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Share the chains among a Dask scheduler's workers.")
]

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model, or a .uai file.")]
ModelFormat = Annotated[
    str | None, typer.Option("--format", help="Read MODEL as a problem file, such as maxcut or bqp.")
]
Beta = Annotated[float, typer.Option(help="The inverse temperature.", min=0)]
Clamps = Annotated[
    list[str] | None,
    typer.Option("--clamp", metavar="NAME=VALUE", help="Hold a unit at a value. May be repeated."),
]
Evidence = Annotated[Path | None, typer.Option(help="A UAI evidence file, whose variables stay as observed.")]

Key = Annotated[str | None, typer.Option(help="The array to read from an .npz file.")]
Columns = Annotated[
    list[str] | None,
    typer.Option(metavar="A,B,...", help="The columns to use: names, or positions from 0 if there are none."),
]
Exclude = Annotated[list[str] | None, typer.Option(metavar="A,B,...", help="Columns to leave out.")]
Header = Annotated[
    bool | None,
    typer.Option("--header/--no-header", help="Whether text starts with names.", show_default="detected"),
]
Threshold = Annotated[
    float | None, typer.Option(help="Read values above this as 1 and others as 0: 127 for 0-255 pixels.")
]
Scale = Annotated[
    float | None, typer.Option(help="Divide values by this: 255 turns pixels into probabilities.")
]

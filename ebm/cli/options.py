"""The options that every command takes."""

from typing import Annotated

import typer

Seed = Annotated[int | None, typer.Option(help="Repeat a run exactly.", min=0, show_default="random")]
Threads = Annotated[int | None, typer.Option(help="CPU threads to use.", min=1, show_default="all")]
Device = Annotated[str, typer.Option(help="Where to compute.", metavar="cpu|cuda")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]

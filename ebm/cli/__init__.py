"""The `ebm` command. Each subcommand imports the library when it runs, so that help appears at once."""

import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import typer

from ebm.cli import compare, demo, sample, score, solve, train

USER_ERRORS = (ValueError, OSError, RuntimeError, ArithmeticError, ImportError, MemoryError)
"""What the library raises for a bad file, option or machine. Anything else is a bug, and shows its trace."""
ARGUMENT = re.compile(r"(?<!\S)(?:time_limit|burn_in|n_chains|learning_rate|weight_decay)(?=[.,]?(?: |$))")
"""Arguments that the library's messages name, and that are options here."""

app = typer.Typer(
    help="Sample, learn and anneal energy-based models.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (demo.demo, solve.solve, train.train, sample.sample, score.score, compare.compare):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"ebm {version('ebm-machines')}")
        raise typer.Exit


@app.callback()
def _root(
    version: bool = typer.Option(False, "--version", help="Show the version.", callback=_print_version),
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit: with 0, with 1 after an error, 2 for bad usage, or 130 after Ctrl-C."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(arguments, prog_name="ebm")
    except USER_ERRORS as error:
        print(f"Error: {_describe(error)}", file=sys.stderr)
        sys.exit(1)


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"Warning: {_describe(message)}", file=sys.stderr)


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    text = " ".join(str(error).splitlines()).replace("sampler=ebm.Gibbs()", "--sampler gibbs")
    return ARGUMENT.sub(lambda name: "--" + name[0].replace("_", "-"), text) or type(error).__name__

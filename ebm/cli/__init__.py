"""The `ebm` command. Each subcommand imports the library when it runs, so that help appears at once."""

import sys
import warnings
from collections.abc import Sequence

import typer

from ebm.cli import compare, demo, sample, score, solve, train
from ebm.cli.messages import describe

USER_ERRORS = (ValueError, OSError, RuntimeError, ArithmeticError, ImportError, MemoryError)
"""What the library raises for a bad file, option or machine. Anything else is a bug, and shows its trace."""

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


@app.callback(invoke_without_command=True)
def _root(version: bool = typer.Option(False, "--version", help="Show the version.")) -> None:
    if version:
        from importlib import metadata

        print(f"ebm {metadata.version('ebm-machines')}")
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit: with 0, with 1 after an error, 2 for bad usage, or 130 after Ctrl-C."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(arguments, prog_name="ebm")
    except USER_ERRORS as error:
        print(f"Error: {describe(error)}", file=sys.stderr)
        sys.exit(1)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"Warning: {describe(message)}", file=sys.stderr)

"""The library names arguments, and the command line names options."""

import re
from pathlib import Path

import pytest

import ebm
from ebm.cli.messages import describe


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("pick one with `key`", "pick one with --key"),
        ("pass `format='bqp'`", "pass --format bqp"),
        ("use `exclude='first name'`", "use --exclude 'first name'"),
        ("`header=True` or `header=False`", "--header or --no-header"),
        ("raise time_limit.", "raise --time-limit."),
        ("the key of `ebm solve`", "the key of `ebm solve`"),
    ],
)
def test_arguments_become_options(message, shown):
    assert describe(ValueError(message)) == shown


def test_the_library_names_no_option():
    root = Path(ebm.__file__).parent
    library = [path for path in root.rglob("*.py") if root / "cli" not in path.parents]
    assert [path for path in library if re.search(r'(?<!style=")--[a-z]', path.read_text("utf-8"))] == []

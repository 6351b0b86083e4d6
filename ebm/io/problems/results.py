"""Write the result of a solve as JSON or CSV."""

from __future__ import annotations

import csv
import io
import json
from pathlib import Path
from typing import Any

from ebm.io.atomic import FilePath, atomic_write

SUMMARY = ("objective", "feasible", "format", "sense", "seed")
"""Repeated in each row of a CSV file, which so stays one plain table."""


def write_result(path: FilePath, result: dict[str, Any]) -> None:
    """A .csv file gets a row for each variable of ``result["state"]``; any other gets JSON."""
    text = io.StringIO()
    if Path(path).suffix.lower() == ".csv":
        writer, summary = csv.writer(text, lineterminator="\n"), [result[name] for name in SUMMARY]
        writer.writerow(["variable", "value", *SUMMARY])
        writer.writerows([*entry, *summary] for entry in result["state"].items())
    else:
        print(json.dumps(result, indent=2), file=text)
    with atomic_write(path) as file:
        file.write(text.getvalue().encode())

"""What every suite shares: its command line, a clock and a table."""

import argparse
import os
import platform
import time
from pathlib import Path

SEEDS = range(int(os.environ.get("EBM_SEEDS", "5")))


def run_suite(description, parts):
    """Run the chosen `parts`: generators that take the data folder and yield a dict per table row."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds optimise/ and learn/")
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    arguments = parser.parse_args()
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for name in arguments.only:
        print(f"\n### {by_name[name].__doc__.splitlines()[0]}\n")
        print_table(by_name[name](arguments.data))


def print_table(rows):
    """Print Markdown a row at a time, so that a run which is cut short still leaves its results."""
    for number, row in enumerate(rows):
        if number == 0:
            print("| " + " | ".join(row) + " |\n|" + "---|" * len(row))
        print("| " + " | ".join(map(_cell, row.values())) + " |", flush=True)


def _cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) and not isinstance(value, bool) else str(value)


def timed(call):
    """The seconds that `call` takes, and its result."""
    began = time.perf_counter()
    result = call()
    return time.perf_counter() - began, result


def race(calls, rounds=3):
    """The best (seconds, result) of each named call. They take turns, so that noise hits all alike."""
    best = {}
    for _ in range(rounds):
        for name, call in calls.items():
            seconds, result = timed(call)
            if name not in best or seconds < best[name][0]:
                best[name] = seconds, result
    return best

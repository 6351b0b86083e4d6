"""The library's errors and warnings, reworded to name options where they name Python arguments."""

import re

QUOTED = re.compile(r"`(colors|columns|exclude|format|header|key|maximize|unweighted)(?:=([^`]+))?`")
"""Arguments that are also ordinary words. A message puts them in backticks: `key`, or `format='bqp'`."""
BARE = re.compile(r"(?<!\S)(time_limit|burn_in|n_chains|learning_rate|weight_decay)()(?=[.,]?(?: |$))")


def describe(error: Exception | str) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    text = " ".join(str(error).splitlines()).replace("sampler=ebm.Gibbs()", "--sampler gibbs")
    return QUOTED.sub(_as_option, BARE.sub(_as_option, text)) or type(error).__name__


def _as_option(argument: re.Match[str]) -> str:
    name, value = argument[1].replace("_", "-"), argument[2]
    if value == "False":
        return f"--no-{name}"
    if not value or value == "True":
        return f"--{name}"
    return f"--{name} " + re.sub(r"^'(\w+)'$", r"\1", value)

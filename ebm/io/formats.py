"""Read the field's problem files. A new format is a parser and a row of `FORMATS`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from ebm.graph.model import Model
from ebm.io.atomic import FilePath
from ebm.io.text import LineError, content_suffix, read_text
from ebm.io.triplets import parse_bqp, parse_maxcut
from ebm.io.uai import parse_uai

Sense: TypeAlias = Literal["maximize", "minimize"]


class Format(NamedTuple):
    description: str
    sense: Sense
    suffixes: tuple[str, ...]
    parse: Callable[[str], Model]


FORMATS = {
    "maxcut": Format("Max-Cut", "maximize", (), parse_maxcut),
    "bqp": Format("QUBO", "minimize", (".sparse",), parse_bqp),
    "uai": Format("Markov network", "maximize", (".uai",), parse_uai),
}
DEFAULT_FORMAT = "maxcut"
"""Max-Cut files go by any suffix or none."""


@dataclass(frozen=True)
class Instance:
    """A problem from a file. Lower energies of `model` are better, whichever the `sense`."""

    model: Model
    format: str
    description: str
    sense: Sense

    def objective(self, energy: float) -> float:
        """An energy in the problem's own terms: the cut, the cost or the log potential."""
        return 0.0 - float(energy) if self.sense == "maximize" else float(energy)


def read(path: FilePath, format: str | None = None) -> Model:
    """The model in a Max-Cut ("maxcut"), QUBO ("bqp") or UAI ("uai") file, which may be compressed.

    Without `format`, a .sparse file is a QUBO, a .uai file is UAI, and any other is Max-Cut.
    """
    return read_instance(path, format).model


def read_instance(path: FilePath, format: str | None = None) -> Instance:
    """Like `read`, along with what the file's problem is and how to state its objective."""
    if format is None:
        suffix = content_suffix(path)
        format = next((name for name, known in FORMATS.items() if suffix in known.suffixes), DEFAULT_FORMAT)
    if format not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    description, sense, _, parse = FORMATS[format]
    try:
        return Instance(parse(read_text(path)), format, description, sense)
    except LineError as error:
        raise ValueError(f"{path}, {error}") from None

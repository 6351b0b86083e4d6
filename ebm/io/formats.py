"""Read the field's problem files. A new format is a parser and a row of `FORMATS`."""

from __future__ import annotations

import pkgutil
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from ebm.graph.model import Model
from ebm.io.atomic import FilePath
from ebm.io.text import LayoutError, LineError, content_suffix, read_text

if TYPE_CHECKING:
    from ebm.problems import Problem

Sense: TypeAlias = Literal["maximize", "minimize"]


class Format(NamedTuple):
    description: str
    sense: Sense | None
    """None if the file says: its parser then returns the sense too."""
    suffixes: tuple[str, ...]
    parser: str
    """Imported on use, since some parsers bring in the kernels."""
    option: str | None = None


FORMATS = {
    "maxcut": Format("Max-Cut", "maximize", (), "triplets:parse_maxcut"),
    "bqp": Format("QUBO", "minimize", (".sparse",), "triplets:parse_bqp", "maximize"),
    "qs": Format("QUBO", "minimize", (".qs",), "triplets:parse_qs", "maximize"),
    "lp": Format("Integer program", None, (".lp",), "programs:parse_lp"),
    "mps": Format("Integer program", None, (".mps",), "programs:parse_mps"),
    "uai": Format("Markov network", "maximize", (".uai",), "uai:parse_uai"),
    "qbsolv": Format("QUBO", "minimize", (".qubo",), "qbsolv:parse_qbsolv", "maximize"),
    "qplib": Format("Quadratic program", None, (".qplib",), "qplib:parse_qplib"),
    "col": Format("Colouring", "minimize", (".col",), "dimacs:parse_colouring", "colors"),
    "clq": Format("Maximum clique", "maximize", (".clq",), "dimacs:parse_clique", "unweighted"),
    "cnf": Format("Max-SAT", "minimize", (".cnf",), "dimacs:parse_cnf"),
    "wcnf": Format("Weighted Max-SAT", "minimize", (".wcnf",), "dimacs:parse_wcnf"),
    "tsplib": Format("Travelling salesman", "minimize", (".tsp", ".atsp"), "tsplib:parse_tsplib"),
}
DEFAULT_FORMAT = "maxcut"
"""Max-Cut files go by any suffix or none."""
EVIDENCE_SUFFIX = ".evid"


@dataclass(frozen=True)
class Instance:
    """A problem from a file. Lower energies are better, whichever the `sense`."""

    model: Model | Problem
    format: str
    description: str
    sense: Sense

    def objective(self, energy: float) -> float:
        """An energy in the problem's own terms: the cut, the cost or the log potential."""
        return 0.0 - float(energy) if self.sense == "maximize" else float(energy)

    def target(self, objective: float) -> float:
        """The `target` of `minimize` that stands for an objective."""
        return self.objective(objective) if isinstance(self.model, Model) else objective

    @property
    def qubo(self) -> Model:
        return self.model if isinstance(self.model, Model) else self.model.to_model()


def read(
    path: FilePath,
    format: str | None = None,
    *,
    maximize: bool = False,
    colors: int | None = None,
    unweighted: bool = False,
) -> Any:
    """What a problem file holds, ready for `ebm.minimize`. The file may be compressed.

    Max-Cut, QUBO and UAI files give a `Model`; graphs, formulas, tours and constrained programs
    give a `Problem`; UAI evidence, in a .evid file, gives a dict for `clamp`. Without `format`,
    the suffix decides, and any other file is tried as Max-Cut. `maximize` is for a QUBO, `colors`
    for a graph that is to have a given number of colours, and `unweighted` for the largest clique
    of a graph whose file has weights.
    """
    if format is None and content_suffix(path) == EVIDENCE_SUFFIX:
        return read_evidence(path)
    return read_instance(path, format, maximize=maximize, colors=colors, unweighted=unweighted).model


def read_evidence(path: FilePath) -> dict[int, int]:
    """The observed values in a UAI evidence file, by variable."""
    return _parse(path, "uai:parse_evidence", {})


def read_instance(
    path: FilePath,
    format: str | None = None,
    *,
    maximize: bool = False,
    colors: int | None = None,
    unweighted: bool = False,
) -> Instance:
    """Like `read`, along with what the file's problem is and how to state its objective."""
    suffix = content_suffix(path)
    if format is None:
        format = next((name for name, known in FORMATS.items() if suffix in known.suffixes), None)
    is_guess = format is None
    if format is None:
        format = DEFAULT_FORMAT
    if format not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    description, sense, _, parser, option = FORMATS[format]
    if colors is not None and option != "colors":
        raise ValueError(
            f"`colors` is for the format col, but {path} is read as {format}; pass `format='col'`"
        )
    if unweighted and option != "unweighted":
        raise ValueError(f"`unweighted` is for the format clq, but {path} is read as {format}")
    given = {"maximize": maximize, "colors": colors, "unweighted": unweighted}
    parsed = _parse(path, parser, {option: given[option]} if option else {}, is_guess)
    model, stated = parsed if sense is None else (parsed, sense)
    if maximize and option != "maximize" and stated != "maximize":
        raise ValueError(
            f"`maximize` is for the formats bqp, qs and qbsolv, but {path} is {format}, and minimises"
        )
    return Instance(model, format, description, "maximize" if maximize else stated)


def _parse(path: FilePath, parser: str, options: dict[str, Any], is_guess: bool = False) -> Any:
    # Only comments can hold more than ASCII, and their encoding does not matter.
    text = read_text(path, errors="replace")
    if "\0" in text:
        raise ValueError(f"{path}, line 1: this is not UTF-8 text, so it is in no format of problem file")
    try:
        return pkgutil.resolve_name(f"ebm.io.problems.{parser}")(text, **options)
    except LineError as error:
        if is_guess and isinstance(error, LayoutError):
            suffixes = ", ".join(suffix for known in FORMATS.values() for suffix in known.suffixes)
            raise ValueError(
                f"{path}, line {error.line}: cannot tell the format of this file, which has none of the "
                f"suffixes {suffixes}, and is no list of edges ({error.problem}); pass `format`"
            ) from None
        raise ValueError(f"{path}, {error}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None

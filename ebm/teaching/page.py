"""Fill the template of the comparison's page with text, pictures and the player's script."""

from __future__ import annotations

import base64
import html
import io
import json
import re
import warnings
from importlib.resources import files

import matplotlib
from matplotlib.figure import Figure

from ebm.graph.display import name_of
from ebm.teaching import replay
from ebm.teaching.datasets import Patterns
from ebm.teaching.findings import findings
from ebm.teaching.results import Results

MOST_PATTERNS = 16
BLANK = re.compile(r"\{\{(.+?)\}\}")


def render(results: Results, figures: dict[str, Figure]) -> str:
    assets = files("ebm.teaching") / "assets"
    blanks = {name: html.escape(text) for name, text in findings(results).items()}
    blanks |= {name: _data_url(figure) for name, figure in figures.items()}
    blanks |= {name: (assets / name).read_text("utf-8") for name in ("page.css", "player.js")}
    # With no "<" in it, no column name can end the script element.
    blanks["replay"] = json.dumps(replay.script(results), separators=(",", ":")).replace("<", "\\u003c")
    blanks["patterns"] = _pictures(results.data) if results.data.shape else _table(results.data)
    return BLANK.sub(lambda blank: blanks[blank[1]], (assets / "page.html").read_text("utf-8"))


def _data_url(figure: Figure) -> str:
    drawing = io.BytesIO()
    # The browser sets the text, so letters that Matplotlib's font lacks are no loss.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(drawing, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()


def _pictures(data: Patterns) -> str:
    assert data.shape is not None
    tiles = (
        f'<span role="img" aria-label="{"".join(map(str, row))}" style="--width:{data.shape[1]}">'
        + "".join(f'<i class="bit{bit}"></i>' for bit in row)
        + "</span>"
        for row in data.rows
    )
    return f'<div class="pictures">{"".join(tiles)}</div>'


def _table(data: Patterns) -> str:
    names = "".join(f"<th>{html.escape(name_of(name))}</th>" for name in data.columns)
    rows = (
        "<tr>" + "".join(f'<td class="bit{bit}">{bit}</td>' for bit in row) + f"<td>{share:.1%}</td></tr>"
        for row, share in zip(data.rows[:MOST_PATTERNS], data.shares, strict=False)
    )
    is_cut = len(data.rows) > MOST_PATTERNS
    caption = f"<caption>The {MOST_PATTERNS} commonest patterns</caption>" if is_cut else ""
    table = f'<table class="data">{caption}<tr>{names}<th>share</th></tr>{"".join(rows)}</table>'
    return f'<div class="scroll">{table}</div>'

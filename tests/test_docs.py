"""The manual's examples run: each page's ```python blocks, in order, as one script in an empty folder."""

import re
import runpy
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parent.parent
FENCED = re.compile(r"^```([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def script_of(page):
    """The page's examples, each on the lines that it has in the page, so that traces point there."""
    script = ""
    for block in FENCED.finditer(page):
        if block[1].strip() == "python":
            script += "\n" * (page.count("\n", 0, block.start(2)) - script.count("\n")) + block[2]
    return script


SCRIPTS = {
    page.name: script
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (script := script_of(page.read_text(encoding="utf-8")))
}


def test_only_plain_python_blocks_are_taken():
    page = "Text\n```python\na = 1\n```\n```python skip\nb = 2\n```\n```sh\nls\n```\n```python\nc = 3\n```\n"
    assert script_of(page) == "\n\na = 1" + "\n" * 9 + "c = 3\n"


@pytest.mark.parametrize("page", SCRIPTS)
def test_examples_run(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    # Numba and `inspect` need an example's functions to lie in a real file.
    script = tmp_path / f"{page}.py"
    script.write_text(SCRIPTS[page], encoding="utf-8")
    runpy.run_path(str(script), run_name="__main__")


def test_the_api_reference_is_current():
    generator = runpy.run_path(str(ROOT / "docs" / "write_api.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["render"](), "run docs/write_api.py"


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]

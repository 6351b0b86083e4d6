"""Write api.md from the docstrings. Run `python docs/write_api.py` after changing a public name.

It lists every exported name, and each method that the manual, an example or its class's docstring names.
"""

import inspect
import itertools
import re
from pathlib import Path

import ebm
import ebm.ocean
import ebm.sklearn

PAGE = Path(__file__).with_name("api.md")
MODULES = ebm, ebm.exact, ebm.problems, ebm.applications, ebm.plot, ebm.testing, ebm.sklearn, ebm.ocean
EXPORTED = [getattr(module, name) for module in MODULES for name in module.__all__]

ROOT = PAGE.parents[1]
SOURCES = ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.py")
MANUAL = "\n".join(
    path.read_text(encoding="utf-8") for path in SOURCES if path.name not in ("api.md", "architecture.md")
)


def parameters(function):
    shown = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return str(inspect.Signature(shown))


def summary(thing):
    return " ".join((thing.__doc__ or "").strip().split("\n\n")[0].split()).replace("``", "`")


def methods(kind):
    """The methods that users need, with those inherited from bases that have no entry of their own."""
    bases = itertools.takewhile(lambda base: base not in EXPORTED, kind.__mro__[1:])
    names = {name for owner in (kind, *bases) for name in vars(owner) if not name.startswith("_")}
    for name in sorted(names):
        member = inspect.getattr_static(kind, name)
        function = getattr(member, "__func__", member)
        is_own = inspect.isfunction(function) and function.__module__.startswith("ebm")
        if is_own and re.search(rf"((?<!ebm)\.|`|def ){name}[(`]", f"{MANUAL}{kind.__doc__}"):
            yield name, function


def entry(name, thing):
    is_made_by_users = inspect.isfunction(thing) or not (
        issubclass(thing, BaseException)
        or summary(thing).startswith("What ")
        or inspect.isabstract(thing)
        or vars(thing).get("_is_protocol")
    )
    signature = f"`{parameters(thing)}`" if is_made_by_users else ""
    lines = [f"- **`{name}`**{signature}: {summary(thing)}"]
    for method, function in methods(thing) if inspect.isclass(thing) else ():
        lines.append(f"  - `{method}{parameters(function)}` {summary(function)}".rstrip())
    return "\n".join(lines)


def render():
    parts = ["# API reference", "Generated from the docstrings; `help()` on any name gives the whole text."]
    for module in MODULES:
        things = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
        entries = [entry(name, thing) for name, thing in things.items() if not inspect.ismodule(thing)]
        parts += [f"## {module.__name__.replace('inference.', '')}", "\n".join(entries)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")

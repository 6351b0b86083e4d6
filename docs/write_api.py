"""Write api.md from the docstrings. Run `python docs/write_api.py` after changing a public name."""

import inspect
from pathlib import Path

import ebm
import ebm.ocean
import ebm.sklearn

PAGE = Path(__file__).with_name("api.md")
MODULES = ebm, ebm.exact, ebm.problems, ebm.applications, ebm.plot, ebm.testing, ebm.sklearn, ebm.ocean


def parameters(function):
    shown = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return str(inspect.Signature(shown))


def summary(thing):
    return " ".join((thing.__doc__ or "").strip().split("\n\n")[0].split()).replace("``", "`")


def entry(name, thing):
    is_made_by_users = inspect.isfunction(thing) or not (
        issubclass(thing, BaseException) or summary(thing).startswith("What ") or inspect.isabstract(thing)
    )
    is_protocol = vars(thing).get("_is_protocol")
    lines = [f"- **`{name}`**{f'`{parameters(thing)}`' * (not is_protocol) if is_made_by_users else ''}"]
    lines[0] += f": {summary(thing)}"
    for attribute, member in sorted(vars(thing).items()) if inspect.isclass(thing) else ():
        function = getattr(member, "__func__", member)
        is_own = inspect.isfunction(function) and function.__module__.startswith("ebm")
        if is_own and not attribute.startswith("_"):
            lines.append(f"  - `{attribute}{parameters(function)}` {summary(function)}".rstrip())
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

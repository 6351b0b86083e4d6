"""What the verbs know of a stack of models, such as a deep belief network."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from ebm.graph.terms import HasTerms

Options = ParamSpec("Options")
Result = TypeVar("Result")


class Stack(HasTerms):
    """Models on top of each other, which together are not one undirected graph.

    A verb that accepts a stack calls the stack's method of the same name.
    """


def accepts_stack(
    verb: Callable[Concatenate[Any, Options], Result],
) -> Callable[Concatenate[Any, Options], Result]:
    @functools.wraps(verb)
    def dispatch(model: Any, *arguments: Options.args, **options: Options.kwargs) -> Result:
        if isinstance(model, Stack):
            return getattr(model, verb.__name__)(*arguments, **options)
        return verb(model, *arguments, **options)

    return cast(Callable[Concatenate[Any, Options], Result], dispatch)

"""Let `sample`, `fit` and their like accept a stack of models, such as a deep belief network."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from ebm.graph.terms import HasTerms

Options = ParamSpec("Options")
Result = TypeVar("Result")


class Stack(HasTerms):
    """Models on top of each other, which together are not one undirected graph.

    A function that accepts a stack calls the stack's method of the same name.
    """


def accepts_stack(
    function: Callable[Concatenate[Any, Options], Result],
) -> Callable[Concatenate[Any, Options], Result]:
    @functools.wraps(function)
    def dispatch(model: Any, *arguments: Options.args, **options: Options.kwargs) -> Result:
        if isinstance(model, Stack):
            return getattr(model, function.__name__)(*arguments, **options)
        return function(model, *arguments, **options)

    return cast(Callable[Concatenate[Any, Options], Result], dispatch)

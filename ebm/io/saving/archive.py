"""Save a model to a file, and load it again."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ebm.applications.application import Application
from ebm.graph.model import Model
from ebm.graph.stack import Stack
from ebm.io.atomic import FilePath
from ebm.io.saving import container
from ebm.io.saving.stacks import decode_any, encode_any
from ebm.networks.network import Network
from ebm.problems import Problem


def save(model: Model | Stack | Network | Application | Problem, path: FilePath) -> None:
    """Write a model, DBN, network, application or problem to `path`. An earlier file survives any failure.

    Labels must be strings, numbers or nested tuples of them.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(Model.from_qubo([[-3, 4], [0, -1]]), f"{folder}/model.ebm")
    ...     load(f"{folder}/model.ebm").energy([1, 0])
    -3.0
    """
    container.write(path, {"model": encode_any(model)})


def load(path: FilePath, functions: Mapping[str, Any] | None = None) -> Any:
    """The model that `save` wrote. A file holds no code, and loading runs none from it.

    `functions` supplies your own code by name: a factor's function under the factor's name, and
    an instance of your `Unit` or `Term` subclass under its class name. If one is needed and
    missing, the error lists the names. A function of few discrete units may be left out; its
    factor then loads as a frozen table with the same energy.
    """
    if not isinstance(functions, Mapping | None):
        raise TypeError(f"functions must map names to objects, such as {{'f': f}}, not {functions!r}")
    sections = container.read(path)
    try:
        return decode_any(sections["model"], functions or {})
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {error}") from error
    except (LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: its description of the model fails with {error!r}") from error

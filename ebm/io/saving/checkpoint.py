"""Keep a run of training in a file: a saved model, with the rest of the run beside it."""

from __future__ import annotations

import tempfile
import time
from pathlib import Path

from ebm.io.atomic import FilePath
from ebm.io.saving import container
from ebm.io.saving.stacks import encode_any
from ebm.learning.checkpoints import Trainable
from ebm.runtime.checks import whole_number

DEFAULT_SECONDS = 10.0


class Checkpoint:
    """Training that is given this resumes from `path` if it exists, and writes there as it goes.

    It writes after the last epoch and after `every` epochs; by default, after an epoch when ten
    seconds have passed. `ebm.load` opens the file as a model.
    """

    def __init__(self, path: FilePath, every: int | None = None) -> None:
        self.path = Path(path)
        self.every = None if every is None else whole_number("every", every)
        self._written = time.monotonic()

    def read(self, model: Trainable) -> container.Record | None:
        # What would fail at the first write should fail before any work is done.
        tempfile.TemporaryFile(dir=self.path.parent).close()
        encode_any(model)
        if not self.path.exists():
            return None
        sections = container.read(self.path)
        if "run" not in sections:
            raise ValueError(f"{self.path} holds a model but no run to resume, and is left as it is")
        parameters = sections["run"]["parameters"]
        if [array.shape for array in parameters] != [array.shape for array in model.parameter_arrays]:
            raise ValueError(f"{self.path} is the checkpoint of a model of another shape than {model!r}")
        model.parameter_arrays = parameters
        return sections["run"]

    def is_due(self, epoch: int) -> bool:
        return epoch % self.every == 0 if self.every else time.monotonic() > self._written + DEFAULT_SECONDS

    def write(self, model: Trainable, run: container.Record) -> None:
        parameters = model.parameter_arrays
        container.write(self.path, {"model": encode_any(model), "run": run | {"parameters": parameters}})
        self._written = time.monotonic()

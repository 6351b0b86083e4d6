"""The option `--scheduler`."""

import contextlib
from typing import Any

CONNECT_SECONDS = WORKER_SECONDS = 30


def connect(address: str | None) -> contextlib.AbstractContextManager[Any]:
    """A Dask client for the scheduler at `address`, or None without one."""
    if address is None:
        return contextlib.nullcontext()
    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError('--scheduler needs Dask: in the ebm folder, run `pip install ".[dask]"`') from error
    client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    try:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
    except TimeoutError:
        client.close()
        raise OSError(f"The scheduler has no workers; start one with `dask worker {address}`") from None
    return client

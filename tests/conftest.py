import functools

import pytest
from hypothesis import settings

from ebm.kernels.device import open_device

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@functools.cache
def why_no_gpu():
    try:
        open_device("cuda", None)
    except RuntimeError as error:
        return str(error)
    return None


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """The `device` argument of the verbs. `pytest -m gpu` selects the runs on a GPU."""
    if request.param == "cuda" and why_no_gpu():
        pytest.skip("needs a GPU")
    return request.param

"""For D-Wave's Ocean: `minimize` as a sampler, a twin of dwave-samplers' annealer, and conversions."""

try:
    from ebm.ocean.annealer import Neal, SimulatedAnnealingSampler
    from ebm.ocean.convert import from_bqm, to_bqm
    from ebm.ocean.sampler import Sampler
except ModuleNotFoundError as error:
    if error.name != "dimod":
        raise
    raise ImportError('ebm.ocean needs dimod: in the ebm folder, run `pip install ".[ocean]"`') from error

__all__ = ["Neal", "Sampler", "SimulatedAnnealingSampler", "from_bqm", "to_bqm"]

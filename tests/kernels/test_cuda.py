"""The CUDA kernels, at sizes that the simulator can run. Every launch is also compiled for real chips.

Noise is a function of the seed, the chain, the sweep and the row. So on a small model the GPU
follows the CPU draw for draw, and inherits the CPU's far longer tests of its distribution.
"""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import simulator
import zoo
from oracle import FALSE_ALARM, Case, assert_distributed, bipartite, chi_square, complete, random_case

import ebm
from ebm.graph import factors
from ebm.kernels.backends import open_device
from ebm.kernels.chains import Chains
from ebm.kernels.compiler.jit import inline
from ebm.kernels.layout import MatrixView
from ebm.kernels.plan import Plan
from ebm.kernels.rules import EAGER_METROPOLIS, GIBBS, METROPOLIS
from ebm.runtime.seeds import stream

LOOPS = {"blocks": "lanes", "colours": "lanes", "dense": "dense", "layers": "layers"}
every_loop = pytest.mark.parametrize("loop", LOOPS, indirect=True)


@pytest.fixture
def loop(request, cuda, monkeypatch):
    """Steer the planner to one of the GPU's loops. Returns the zoo's name for that kind of model."""
    from ebm.kernels.cuda import device

    zoo.force(monkeypatch, LOOPS[request.param])
    if request.param == "colours":
        monkeypatch.setattr(device, "LAUNCH_UPDATES", -1e9)
    return LOOPS[request.param]


def run(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)


def test_kernels_are_compiled_for_real_chips(cuda):
    if not simulator.HAS_COMPILER:
        pytest.skip("CUDA kernels are simulated but not compiled: that needs the cuda12 or cuda13 extra")
    from numba.cuda import types

    from ebm.kernels.cuda.driver import Kernel

    def sweep_blocks(x):
        x[0] = 1.0 / (1.5 + x[1] * 0.1)

    with pytest.raises(AssertionError, match="float64"):
        simulator.check_compiles(Kernel(sweep_blocks, 32), (types.float32[::1],))


def test_the_numpy_functions_that_numba_cuda_lacks(cuda):
    from ebm.kernels.cuda.ufuncs import FORMULAS

    for ufunc, formula in FORMULAS.items():
        for values in ((0.3, 2.0), (1.5, 1.5), (0.0, 4.0)):
            assert formula(*values[: ufunc.nin]) == pytest.approx(ufunc(*values[: ufunc.nin]))

    def evaluate(_, __, x, n):
        x[0] = np.exp(x[1]) + np.expm1(n) + np.log1p(x[1]) + np.sqrt(n) + np.abs(-x[1]) + np.abs(-n)
        x[0] += np.square(n) + np.sign(-x[1]) + np.power(x[1], n) + np.logaddexp(0, x[1])

    device, expected = open_device(cuda, None), np.array([0, 0.5])
    x = device.upload(expected)
    device.for_each(inline(evaluate), range(1), 1, x, 3)
    evaluate(0, 0, expected, 3)
    np.testing.assert_allclose(device.download(x), expected)


@every_loop
def test_distribution(loop, cuda):
    """A thousand draws, which suffice to tell beta from twice beta."""
    case = random_case(zoo.TWO_VALUED[:3], zoo.graph_for(loop, 3), seed=4, scale=0.4)
    # In a dense block every simulated thread repeats every change, so that model is kept small.
    copies = 1 if loop == "dense" else 16
    options = {"n_chains": 16, "burn_in": 0, "thin": 4, "seed": 0, "device": cuda}
    samples = ebm.sample(zoo.tiled(case, copies), 1024 // copies, sampler=ebm.Gibbs(), **options)
    draws = zoo.untiled(samples.states, copies)
    assert_distributed(case, draws)
    assert chi_square(case, draws, beta=2.0) < FALSE_ALARM


def test_numbas_own_simulator_switch():
    """`NUMBA_ENABLE_CUDASIM=1` is read at import, so it needs a process of its own."""
    test = f"{Path(__file__)}::test_distribution[real-blocks]"
    done = run("-m", "pytest", test, "-q", "-p", "no:cacheprovider", NUMBA_ENABLE_CUDASIM="1")
    assert "1 passed" in done.stdout, done.stdout


def assert_follows_the_cpu(model, rule=GIBBS, *, n_chains=3, clamp=None, **plan_options):
    betas = np.random.default_rng(0).uniform(0.5, 1.5, (3, n_chains))
    results = []
    for name in ("cpu", "cuda"):
        plan = Plan(model, open_device(name, None), n_chains, **plan_options)
        chains = Chains(plan, n_chains, stream(0), clamp)
        # The sums are recomputed at the first of these sweeps, and again at the last.
        chains.sweeps_done, before = 253, chains.energies()
        draws = np.empty((2, n_chains, model.n_units), dtype=model.state_dtype)
        chains.sweep(rule, betas[:1])
        chains.sweep(rule, betas[1:], draws=draws)
        results.append((before, draws, chains.energies(), chains.spawn(2).states))
    for on_cpu, on_gpu in zip(*results, strict=True):
        np.testing.assert_allclose(on_gpu, on_cpu, rtol=1e-5, atol=1e-4)


@every_loop
@pytest.mark.parametrize(
    ("weight_type", "rule"), [("int16", EAGER_METROPOLIS), ("float32", METROPOLIS), ("float64", GIBBS)]
)
def test_two_valued_units(loop, weight_type, rule):
    assert_follows_the_cpu(zoo.tiled(zoo.two_valued(loop, weight_type), 2), rule)


@every_loop
def test_categorical_units_tables_and_a_clamp_per_chain(loop):
    clamp = np.array([[2, np.nan, np.nan, np.nan], [np.nan, -1, np.nan, 0], [np.nan] * 4])
    assert_follows_the_cpu(zoo.mixed(loop).model(), clamp=clamp)


@every_loop
def test_gaussian_units_under_an_anchor(loop):
    assert_follows_the_cpu(zoo.gaussian(loop).model(), anchor=np.array([-0.5, 0.4, 0.6, -1.0]))


@every_loop
def test_a_users_unit(loop):
    assert_follows_the_cpu(zoo.custom(loop).model())


@pytest.mark.parametrize("loop", ["blocks", "colours"], indirect=True)
def test_compiled_factors(loop, monkeypatch):
    monkeypatch.setattr(factors, "MAX_TABLE", 0)
    assert_follows_the_cpu(zoo.mixed(loop).model())
    assert_follows_the_cpu(
        dataclasses.replace(zoo.gaussian(loop), factors=[(zoo.double_well, (1, 2))]).model()
    )


@pytest.mark.parametrize("loop", ["blocks"], indirect=True)
def test_a_function_that_only_the_cpu_can_run_is_named(loop, cuda):
    if not simulator.HAS_COMPILER:
        pytest.skip("needs the cuda12 or cuda13 extra")

    def allocating(x):
        return (x * x)[0]

    model = dataclasses.replace(zoo.gaussian(loop), factors=[(allocating, (0, 1))]).model()
    with pytest.raises(ebm.FactorError, match=r'allocating.* on device="cuda"'):
        ebm.sample(model, 1, n_chains=1, burn_in=1, device=cuda)


@pytest.mark.parametrize("loop", ["blocks", "colours"], indirect=True)
def test_more_chains_than_a_block_holds(loop):
    assert_follows_the_cpu(zoo.two_valued(loop, n=3).model(), n_chains=70)


@pytest.mark.parametrize("loop", ["dense"], indirect=True)
@pytest.mark.parametrize("shared_bytes", [0, 1024])
def test_a_dense_model_with_more_units_than_threads(loop, shared_bytes, monkeypatch):
    monkeypatch.setattr("ebm.kernels.cuda.dense.SHARED_BYTES", shared_bytes)
    weights = np.triu(np.random.default_rng(0).normal(0, 1, (40, 40)), 1)
    assert_follows_the_cpu(ebm.Model.from_ising(np.ones(40), weights), n_chains=1)


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3, 19, 17), (67, 3, 126)])
def test_matrix_product(shape, dtype, cuda):
    device, (n_rows, n_inner, n_columns) = open_device(cuda, None), shape
    device.n_multiprocessors = 2  # so that the wider shape gets the larger tiles
    rng = np.random.default_rng(0)
    a, b, out = (rng.integers(-3, 4, (n, 128)).astype(dtype) for n in (n_rows, n_inner, n_rows))
    windows = [MatrixView(device.upload(matrix.ravel()), 0, 128) for matrix in (a, b, out)]
    device.product(*windows, shape, add=True)
    out[:, :n_columns] += a[:, :n_inner] @ b[:, :n_columns]
    np.testing.assert_array_equal(device.download(windows[2].array).reshape(out.shape), out)


def test_annealing_finds_the_ground_state(cuda):
    case = random_case([ebm.Spin()] * 6, complete(6), seed=0)
    best = ebm.minimize(case.model(), sampler=ebm.SimulatedAnnealing(30), n_chains=6, seed=0, device=cuda)
    assert best.energy == pytest.approx(case.energies().min())


PLAIN_STEP = {"epochs": 1, "learning_rate": 1.0, "schedule": "constant", "centre": False, "shuffle": False}


@pytest.mark.parametrize(("sampler", "expected"), [(ebm.CD(1), 0.207442), (ebm.PCD(6), 0.331572)])
def test_the_gradient_of_a_one_by_one_rbm(sampler, expected, cuda):
    copies, n_rows = 16, 64
    model = zoo.tiled(Case([ebm.Binary()] * 2, [-1.0, -2.0], {(0, 1): 3.0}, hidden=(1,)), copies)
    options = {"optimizer": ebm.SGD(), "weight_decay": 0, "batch_size": n_rows, "seed": 0, **PLAIN_STEP}
    ebm.fit(model, np.ones((n_rows, copies)), sampler=sampler, device=cuda, **options)
    # A draw's variance is at most a quarter, so five standard errors leave under 1e-6 of false alarms.
    assert model.terms[-1].parameters.mean() - 3 == pytest.approx(
        expected, abs=2.5 / (copies * n_rows) ** 0.5
    )


@pytest.mark.parametrize("loop", ["blocks", "dense", "layers"], indirect=True)
@pytest.mark.parametrize(("sampler", "optimizer"), [(ebm.CD(2), ebm.SGD(0.5)), (ebm.PCD(1), ebm.Adam())])
def test_training_follows_the_cpu(loop, sampler, optimizer, cuda):
    pairs = bipartite(2, 2) if loop == "layers" else complete(4)
    case = random_case([ebm.Binary()] * 4, pairs, seed=5, hidden=(2, 3))
    sampler = dataclasses.replace(sampler, positive_sweeps=2)
    data, models = np.array([[0, 1], [1, 1], [1, 0], [0, 1], [1, 1]]), [case.model(), case.model()]
    for model, name in zip(models, ("cpu", cuda), strict=True):
        options = {"optimizer": optimizer, "learning_rate": 0.1, "batch_size": 3, "epochs": 1, "seed": 0}
        ebm.fit(model, data, sampler=sampler, device=name, **options)
    on_cpu, on_gpu, at_first = (
        np.concatenate([term.parameters.ravel() for term in model.terms]) for model in (*models, case.model())
    )
    assert np.abs(on_cpu - at_first).max() > 0.01
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-4)


@pytest.mark.parametrize("loop", ["blocks", "layers"], indirect=True)
def test_training_gaussian_units_on_incomplete_rows_follows_the_cpu(loop, cuda):
    case = dataclasses.replace(zoo.gaussian(loop), hidden=(2, 3))
    data, models = np.array([[0.3, 1], [np.nan, -1], [1, 0.2], [-2, 0.5]]), [case.model(), case.model()]
    for model, name in zip(models, ("cpu", cuda), strict=True):
        ebm.fit(model, data, sampler=ebm.PCD(positive_sweeps=2), batch_size=2, epochs=1, seed=0, device=name)
    for on_cpu, on_gpu in zip(*(model.terms for model in models), strict=True):
        np.testing.assert_allclose(on_gpu.parameters, on_cpu.parameters, atol=1e-4)


def test_a_device_array_is_accepted_as_data(cuda):
    data, models = np.array([[0, 1], [1, 1], [1, 0]], dtype=np.float32), [ebm.RBM(2, 1), ebm.RBM(2, 1)]
    for model, given in zip(models, (data, open_device(cuda, None).upload(data)), strict=True):
        ebm.fit(model, given, sampler=ebm.CD(1), epochs=1, seed=0, device=cuda)
    np.testing.assert_array_equal(models[0].terms[-1].parameters, models[1].terms[-1].parameters)


def test_running_out_of_memory_says_what_to_do(cuda, monkeypatch):
    from ebm.kernels.cuda import driver

    def exhausted(*_):
        raise RuntimeError("[2] Call to cuMemAlloc results in CUDA_ERROR_OUT_OF_MEMORY")

    monkeypatch.setattr(driver.cuda, "device_array", exhausted)
    with pytest.raises(MemoryError, match=r"GPU has no room.*fewer chains"):
        ebm.sample(ebm.RBM(2, 2), 1, burn_in=1, device=cuda)


ON_BOTH = """
import sys, ebm
ebm.sample(ebm.RBM(2, 2), 1, burn_in=1)
assert "numba.cuda.dispatcher" not in sys.modules
{sabotage}
ebm.sample(ebm.RBM(2, 2), 1, burn_in=1, device="cuda")
"""


@pytest.mark.parametrize(
    ("sabotage", "cause"),
    [
        ("", "no GPU answers" if simulator.HAS_COMPILER else "numba-cuda is not installed"),
        ("sys.modules['numba.cuda'] = None", "numba-cuda fails to import"),
    ],
)
def test_without_a_gpu_the_cpu_works_and_cuda_says_why_not(sabotage, cause):
    done = run("-c", ON_BOTH.format(sabotage=sabotage), CUDA_VISIBLE_DEVICES="", NUMBA_ENABLE_CUDASIM="0")
    last_line = done.stderr.splitlines()[-1]
    assert last_line.startswith('RuntimeError: device="cuda" cannot be used')
    assert cause in last_line and "pip install" in last_line

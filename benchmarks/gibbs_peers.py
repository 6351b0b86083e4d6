"""Block Gibbs in THRML and hamon, which share an interface, compiled and ready to be timed."""

import importlib

import networkx as nx
import numpy as np

import ebm


def spin_glass(graph, seed=0):
    """Edges (n_edges, 2) between nodes 0 to n - 1, and Gaussian weights for them."""
    edges = np.array(nx.convert_node_labels_to_integers(graph).edges)
    return edges, np.random.default_rng(seed).normal(0, 0.5, len(edges))


def spin_model(edges, weights):
    model = ebm.Model()
    spins = model.add_units("s", int(edges.max()) + 1, ebm.Spin())
    model.connect(spins, edges=edges, weights=weights)
    return model


def our_gibbs(model, n_chains, n_sweeps, **options):
    """A call that runs the chains from a random start and returns their last states."""

    def run():
        settings = {"n_chains": n_chains, "burn_in": 0, "thin": n_sweeps, "seed": 0, "progress": False}
        return ebm.sample(model, n_chains, sampler=ebm.Gibbs(), **settings, **options).states

    run()
    return run


def peer_gibbs(name, scopes, weights, n_chains, n_sweeps):
    """The same for a peer, on the energy ``-sum_k weights[k] * prod(spins[scopes[k]])``."""
    import jax

    peer = importlib.import_module(name)
    nodes = [peer.SpinNode() for _ in range(scopes.max() + 1)]
    classes = _colour_classes(scopes, len(nodes))
    blocks = [peer.Block([nodes[unit] for unit in members]) for members in classes]
    factor = peer.models.SpinEBMFactor(
        [peer.Block([nodes[unit] for unit in column]) for column in scopes.T],
        jax.numpy.asarray(weights, dtype="float32"),
    )
    conditionals = [peer.models.SpinGibbsConditional() for _ in blocks]
    program = peer.FactorSamplingProgram(peer.BlockGibbsSpec(blocks, []), conditionals, [factor], [])
    schedule = peer.SamplingSchedule(n_warmup=n_sweeps, n_samples=1, steps_per_sample=1)

    def chain(key):
        key, *starts = jax.random.split(key, 1 + len(classes))
        start = [jax.random.bernoulli(k, shape=(len(c),)) for k, c in zip(starts, classes, strict=True)]
        return peer.sample_states(key, program, schedule, start, [], [peer.Block(nodes)])[0][0]

    keys = jax.random.split(jax.random.key(0), n_chains)
    compiled, keys = (jax.jit(jax.vmap(chain)), keys) if n_chains > 1 else (jax.jit(chain), keys[0])
    compiled = compiled.lower(keys).compile()
    return lambda: 2 * np.atleast_2d(compiled(keys)).astype(np.int8) - 1


def _colour_classes(scopes, n_units):
    graph = nx.empty_graph(n_units)
    for shift in range(1, scopes.shape[1]):
        graph.add_edges_from(zip(scopes[:, shift:].flat, scopes[:, :-shift].flat, strict=True))
    colourings = (nx.greedy_color(graph, order) for order in ("connected_sequential_bfs", "smallest_last"))
    colour = min(colourings, key=lambda colouring: max(colouring.values()))
    return [[unit for unit in graph if colour[unit] == c] for c in range(max(colour.values()) + 1)]

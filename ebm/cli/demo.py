"""`ebm demo`: learn, sample and anneal, on two classic data sets that NetworkX ships."""

from typing import Any

from ebm.cli.options import Device, Seed, Threads

N_HIDDEN = 3
N_SAMPLES, N_SHOWN = 20_000, 6
SEARCH_SECONDS = 0.2


def demo(seed: Seed = 0, n_threads: Threads = None, device: Device = "cpu") -> None:
    """Train an RBM, sample from it and anneal a graph, on real data."""
    print("The first run compiles ebm's kernels, which takes a while. Later runs reuse them.", flush=True)
    options = {"seed": seed, "n_threads": n_threads, "device": device}
    _sample(*_learn(options), options)
    _anneal(options)
    print("\nNext, try your own files: ebm train --help, ebm solve --help")


def _learn(options: dict[str, Any]) -> tuple[Any, Any]:
    import networkx as nx
    import numpy as np

    import ebm

    graph = nx.davis_southern_women_graph()
    women, events = graph.graph["top"], graph.graph["bottom"]
    went = np.array([[graph.has_edge(woman, event) for event in events] for woman in women])
    _heading(f"1. Learn which of {len(women)} women went to which of {len(events)} social events")
    print(f"Data: Davis, Gardner and Gardner, 1941. Model: an RBM with {N_HIDDEN} hidden units.", flush=True)

    rbm = ebm.RBM(events, N_HIDDEN)
    ebm.fit(rbm, went, **options)
    independent = ebm.Model()
    independent.add_units("events", events, bias=np.log(went.mean(axis=0) / (1 - went.mean(axis=0))))
    before, after = (ebm.log_likelihood(model, went, **options).value for model in (independent, rbm))
    print(f"Exact log-likelihood per woman: {after:.2f}, against {before:.2f} if events were independent.\n")
    print(f"{'':<20} {'events 1 to 14 (# went)':<29}P(hidden unit is on)")
    features = rbm.transform(went, n_threads=options["n_threads"], device=options["device"])
    for woman, row, hidden in zip(women, went, features, strict=True):
        print(f"{woman:<20} {_marks(row)}  {' '.join(f'{chance:.2f}' for chance in hidden)}")
    return rbm, went


def _sample(rbm: Any, went: Any, options: dict[str, Any]) -> None:
    import ebm

    _heading("2. Sample new women from the model")
    samples = ebm.sample(rbm, N_SAMPLES, **options)
    for number, row in enumerate(samples.visible[:N_SHOWN], 1):
        print(f"{f'Sample {number}':<20} {_marks(row)}")
    print(f"\n{'Chance of going to event 5':<32} model  data")
    print(f"{'  for anyone':<32} {samples['E5'].mean():5.0%} {went[:, 4].mean():5.0%}")
    for event in (3, 12):
        chance = ebm.sample(rbm, N_SAMPLES, clamp={f"E{event}": 1}, **options)["E5"].mean()
        observed = went[went[:, event - 1], 4].mean()
        print(f"{f'  for those at event {event}':<32} {chance:5.0%} {observed:5.0%}")


def _anneal(options: dict[str, Any]) -> None:
    import networkx as nx

    import ebm

    graph = nx.les_miserables_graph()
    _heading(f"3. Anneal: seat the {len(graph)} characters of Les Miserables at two tables")
    print("Data: Knuth, 1993. Goal: part as many of their encounters as possible (Max-Cut).", flush=True)
    total = graph.size(weight="weight")
    couplings = {(a, b): weight / 2 for a, b, weight in graph.edges(data="weight")}
    model = ebm.Model.from_ising({}, couplings, offset=-total / 2)
    best = ebm.minimize(model, time_limit=SEARCH_SECONDS, **options)
    most = -ebm.exact.ground_state(model).energy
    print(f"Parted {-best.energy:.0f} of {total:.0f}. Exact inference says that {most:.0f} is the most.\n")
    busiest = sorted(graph, key=graph.degree(weight="weight"), reverse=True)
    for number, side in enumerate((1, -1), 1):
        guests = [name for name in busiest if best.state[name] == side * best.state[busiest[0]]]
        print(f"Table {number}: {', '.join(guests[:N_SHOWN])} and {len(guests) - N_SHOWN} more")


def _heading(title: str) -> None:
    print(f"\n{title}\n{'-' * len(title)}", flush=True)


def _marks(row: Any) -> str:
    return " ".join("#" if value else "." for value in row)

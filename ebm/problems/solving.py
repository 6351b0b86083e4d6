"""One call of `minimize` on a problem: its options, its best states, and the choice of a search."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ebm.graph.checks import Array, finite_copy, whole_number
from ebm.graph.labels import is_frame
from ebm.kernels.cpu.device import Cpu
from ebm.kernels.device import open_device
from ebm.kernels.moves.record import INFEASIBLE
from ebm.kernels.pacing import progress_bar
from ebm.kernels.seeds import HOST, KEYS, resolve_seed, stream
from ebm.optimize.minimize import minimize
from ebm.optimize.search import Interrupted, Search, Status
from ebm.problems.answer import Answer, Outcome, Progress
from ebm.problems.polynomials import Polynomials
from ebm.problems.qubo import Qubo
from ebm.problems.runs import Runs
from ebm.problems.walker import Brief, Verdict

if TYPE_CHECKING:
    from ebm.problems.problem import Problem

UNTIMED_CHAINS = 2
"""Not the number of threads, so that a seed fixes the result."""


class Solve:
    def __init__(
        self,
        problem: Problem,
        time_limit: float | None,
        target: float | None,
        n_best: int,
        callback: Callable[[Progress], Any] | None,
        seed: int | None,
        clamp: Any,
        start: Any,
    ) -> None:
        self.sign, self.seed, self.n_chains = problem.sign, resolve_seed(seed), 0
        self.target = None if target is None else self.sign * float(finite_copy("target", target, ()))
        told = (lambda status: callback(self._progress(status))) if callable(callback) else callback
        self.search = Search(time_limit=time_limit, target=self.target, n_best=n_best, callback=told)
        self.problem, self.variables = problem, problem.variables.snapshot()
        self.pins, self.is_pinned = self.variables.encode({} if clamp is None else clamp, "clamp")
        is_quick = problem.shortcut and problem.shortcut.can_pin(self.is_pinned)
        self.form = problem.form if is_quick else problem.polynomials()
        if is_frame(start):
            start = [row for _, row in start.astype(object).iterrows()]
        starts = [] if start is None else start if isinstance(start, list) else [start]
        self.starts = [self._pinned(problem.values_of(state, "start")) for state in starts]
        self._verdicts: dict[bytes, Verdict] = {}
        if n_best == 1:
            self.search.target = max(self.search.target, self._bound)

    @property
    def _bound(self) -> float:
        form = self.form
        if self.problem.bound is not None:
            return self.sign * self.problem.bound
        is_constant = isinstance(form, Polynomials) and not form.objective.rows.size
        return self.sign * form.offset if isinstance(form, Polynomials) and is_constant else -np.inf

    def _pinned(self, values: Array) -> Array:
        return self.problem.complete(self.variables.pin(values, self.pins, self.is_pinned))

    def offer(self, states: Iterable[Array]) -> None:
        """Judge some states on the problem as it was stated. Any feasible one beats any other."""
        for state in states:
            values = self.problem.complete(state)
            verdict = self._verdicts[values.tobytes()] = self._verdict(values)
            badness = len(verdict.broken) + np.log1p(verdict.excess)
            cost = INFEASIBLE * badness if verdict.broken else self.sign * verdict.objective
            self.search.offer(np.array([cost]), values[None])
        self._verdicts = {kept.tobytes(): self._verdict(kept) for _, kept in self.search.best}

    def _verdict(self, values: Array) -> Verdict:
        return self._verdicts.get(values.tobytes()) or self.form.judge(values)

    def run(
        self,
        sampler: Any,
        n_chains: int | None,
        place: dict[str, Any],
        progress: bool | None,
    ) -> Answer:
        """`place` holds the verbs' `device`, `n_threads` and `executor`."""
        machine, form = open_device(place["device"], place["n_threads"], place["executor"]), self.form
        n_chains = None if n_chains is None else whole_number("n_chains", n_chains)
        guess = [] if self.problem.guess is None else [self._pinned(self.problem.guess)]
        self.offer([*self.starts, *guess] or [self._scattered(0)])
        is_plain = isinstance(form, Polynomials) and Qubo.is_plain(form) and not self.is_pinned.all()
        reason = None
        try:
            if self.search.stop_reason == "target":
                pass
            elif sampler is not None or is_plain or not isinstance(machine, Cpu):
                reason = self._run_model(sampler, n_chains, place, progress)
            else:
                self._run_walkers(machine, n_chains, self.starts or guess, progress)
        except KeyboardInterrupt:
            raise Interrupted(self._answer("interrupt")) from None
        return self._answer(reason)

    def _scattered(self, chain: int) -> Array:
        return self._pinned(self.variables.scatter(np.random.default_rng(stream(self.seed, HOST, chain))))

    def _run_walkers(
        self, cpu: Cpu, n_chains: int | None, starts: list[Array], progress: bool | None
    ) -> None:
        search = self.search
        usual = cpu.n_at_once if search.time_limit < np.inf else UNTIMED_CHAINS
        self.n_chains = n_chains or max(usual, len(starts))
        chains = range(self.n_chains)
        brief = Brief(
            [starts[chain % len(starts)] if starts else self._scattered(chain) for chain in chains],
            [stream(self.seed, KEYS, chain) for chain in chains],
            self.is_pinned,
            search.n_best,
            search.target + 1e-9 * abs(search.target) if search.target > -np.inf else -np.inf,
        )
        with progress_bar("Searching", progress) as show:
            search.show = lambda fraction, _: show(fraction, self._note())
            if not (self.is_pinned.all() or search.is_over):
                Runs(search, self.form.walkers(brief), cpu, self.offer).fill(is_warm=bool(self.starts))

    def _note(self) -> str:
        objective, broken, _ = self._verdict(self.search.best[0][1])
        return f"{len(broken):,} broken" if broken else f"best {objective:.10g}"

    def _run_model(
        self,
        sampler: Any,
        n_chains: int | None,
        place: dict[str, Any],
        progress: bool | None,
    ) -> str:
        search, form = self.search, self.problem.polynomials()
        qubo = Qubo(form)
        model, n_own = qubo.model(), len(qubo.own_labels)

        def offer_bits(states: Array) -> None:
            self.offer(self._pinned(qubo.decode(bits[:n_own])) for bits in states)

        def watch(status: Status) -> bool:
            if status.energy < watched[0]:
                watched[0] = status.energy
                offer_bits(status.values[None])
            search.report()
            return search.stop_reason in ("target", "callback")

        watched, pins = [np.inf], qubo.encode(self.pins)
        starts = [np.pad(qubo.encode(values), (0, model.n_units - n_own)) for values in self.starts]
        clamp: Mapping[Any, int] = {
            qubo.own_labels[bit]: pins[bit] for bit in np.flatnonzero(self.is_pinned[qubo.owner])
        }
        try:
            best = minimize(
                model,
                sampler=sampler,
                time_limit=max(search.remaining, 1e-6) if search.time_limit < np.inf else None,
                # With penalties, a low energy does not show that a state is feasible.
                target=search.target if Qubo.is_plain(form) and search.target > -np.inf else None,
                n_chains=n_chains,
                n_best=search.n_best,
                clamp=clamp or None,
                start=None if not starts else starts[0] if len(starts) == 1 else np.array(starts),
                callback=watch,
                seed=self.seed,
                progress=progress,
                **place,
            )
        except Interrupted as interrupt:
            offer_bits(interrupt.best.states)
            raise
        offer_bits(best.states)
        self.n_chains = best.n_chains
        return best.stop_reason

    def _fields(self, values: Array) -> tuple[Any, ...]:
        objective, broken, _ = self._verdict(values)
        return objective, not broken, dict(broken), self.sign * objective + 0.0, self.variables, values

    def _progress(self, status: Status) -> Progress:
        return Progress(*self._fields(status.values), seconds=status.seconds)  # type: ignore[misc]

    def _answer(self, reason: str | None) -> Answer:
        search = self.search
        if search.stop_reason == "target":
            reason = "optimal" if search.energy <= self._bound + 1e-12 * abs(search.energy) else "target"
        best = [values for cost, values in search.best if cost < INFEASIBLE or search.energy >= INFEASIBLE]
        trace = [(seconds, self.sign * cost) for seconds, cost in search.trace if cost < INFEASIBLE]
        return Answer(  # type: ignore[misc]
            *self._fields(best[0]),
            best=[Outcome(*self._fields(values)) for values in best],
            trace=np.array(trace).reshape(-1, 2),
            stop_reason=reason or search.stop_reason or "finished",
            seed=self.seed,
            n_chains=self.n_chains,
            seconds=search.watch.seconds,
            compile_seconds=search.watch.compile_seconds,
        )

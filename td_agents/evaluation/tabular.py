"""The model-based estimate and its uncertainty.

With N = (I − γQ)⁻¹, the error of the fitted values is N times the mean TD error of each state's
n steps. Those means are uncorrelated, so Var V̂ = N² (σ² / n), N being squared entry by entry.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csgraph

from td_agents.evaluation.intervals import Estimate, around, half_width, quantile
from td_envs import checks
from td_envs.checks import Bools, Floats, Ints
from td_envs.episodes import Episodes
from td_envs.model import graph
from td_envs.model.chain import Chain
from td_envs.model.exact import MAX_ABSORPTION_ENTRIES
from td_envs.model.solver import Flow

MAX_DOUBT = 0.5
"""A state has no value if its chance of reaching an unknown future is above this."""
STUCK_STEPS = 30
"""A set counts as closed once episodes have taken this many steps from each of its states."""

_MAX_DENSE_STATES = 2_000
_PROBES = 32


@dataclass(frozen=True)
class FittedModel:
    """A fitted chain and the counts behind it.

    Where the chain leads to a state whose future is unknown, that future is taken to be worth as
    much as the known one, and the interval grows by the chance of getting there.
    """

    chain: Chain
    visits: Floats
    """The number of steps taken from each state."""
    n_episodes: int
    gamma: float

    @cached_property
    def stuck(self) -> Bools:
        """The states of closed sets for which there is good evidence, if gamma is 1."""
        trapped = self.chain.trapped & (self.gamma == 1)
        if not trapped.any():
            return trapped
        member = csgraph.connected_components(self.chain.moves(), connection="strong")[1]
        plenty = np.bincount(member, self.visits - STUCK_STEPS) >= 0
        return np.asarray(trapped & plenty[member])

    @cached_property
    def endless(self) -> Bools:
        """The states that can reach a closed set that keeps paying."""
        edges, paying = self.chain.edges, np.zeros(self.chain.n_states, dtype=np.bool_)
        paying[edges.source[(edges.reward != 0) | (edges.noise != 0)]] = True
        paying &= self.stuck
        return graph.leading_to(self.chain.moves(), paying) if paying.any() else paying

    @cached_property
    def unknown(self) -> Bools:
        """The states that were never left, or only for each other and seldom."""
        return self.chain.unknown | (self.chain.trapped & ~self.stuck & (self.gamma == 1))

    @cached_property
    def doubt(self) -> Floats:
        """The discounted chance of reaching an unknown state."""
        into = self.chain.mean_over_moves(
            np.where(self.unknown, self.gamma, 0.0)[self.chain.edges.target]
        )
        return np.clip(self._total(into) + self.unknown, 0, 1)

    @cached_property
    def _inside(self) -> Bools:
        return ~(self.chain.absorbing | self.unknown | self.stuck)

    @cached_property
    def _flow(self) -> Flow:
        return Flow(self.chain.edges, self._inside, self.gamma)

    def _total(self, per_step: Floats, transposed: bool = False) -> Floats:
        """N, or its transpose, times `per_step`."""
        result = np.zeros(per_step.shape)
        result[self._inside] = self._flow.solve(per_step[self._inside], transposed)
        return result

    @cached_property
    def _known_share(self) -> Floats:
        return np.maximum(1 - self.doubt, 1e-12)

    def values(
        self, episodes: Episodes, rows: Ints, bounds: tuple[float, float]
    ) -> tuple[Estimate, Estimate]:
        """Each state's value and the start's. `rows` holds the state of each observation."""
        chain, edges = self.chain, self.chain.edges
        known_part = self._total(chain.expected_rewards)
        values = known_part / np.maximum(self._known_share, 1 - MAX_DOUBT)
        missing = (self.doubt > MAX_DOUBT) | self.endless
        onward = values[np.where(missing[edges.target], edges.source, edges.target)]
        targets = edges.reward + self.gamma * onward
        variance = chain.mean_over_moves((targets - values[edges.source]) ** 2 + edges.noise**2)
        reached = np.append(targets, [0.0] * bool(chain.absorbing.any()))
        spread = max(np.ptp(reached), np.ptp(episodes.rewards))
        scale = np.abs(reached).max()
        spread = float(spread if spread > 1e-9 * scale else scale or np.inf)

        margin, leverage = self._state_errors(variance / np.maximum(self.visits - 1, 1))
        if leverage is None or self.stuck.any():
            own = 1 / np.maximum(self._separate_visits(episodes, rows), 1)
            leverage = own if leverage is None else np.where(self.stuck, own, leverage)
        width = half_width(margin / self._known_share, leverage, spread, self.doubt)
        by_state = around(
            np.where(missing, np.nan, values), np.where(chain.absorbing, 0, width), bounds
        )
        start = self._at_start(known_part[:, None], variance[:, None], spread, bounds)
        if (chain.start[self.endless] > 0).any():
            return by_state, Estimate(np.nan, np.nan, np.nan)
        return by_state, Estimate._make(float(part[0]) for part in start)

    def absorption(self) -> tuple[Floats, Estimate]:
        """The chance of each end state, from each state and from the start. Gamma must be 1."""
        ends, moves = np.flatnonzero(self.chain.absorbing), self.chain.moves()
        size = self.chain.n_states * len(ends)
        checks.count("states times end states", size, 0, MAX_ABSORPTION_ENTRIES)
        known_part = self._total(moves[:, ends].toarray())
        known_part[ends, np.arange(len(ends))] = 1.0
        variance = np.maximum(moves @ known_part**2 - (moves @ known_part) ** 2, 0)
        chances = np.clip(known_part / self._known_share[:, None], 0, 1)
        chances[self.doubt > MAX_DOUBT] = np.nan
        return chances, self._at_start(known_part, variance, 1.0, (0.0, 1.0))

    def _at_start(
        self, known_part: Floats, variance: Floats, spread: float, bounds: tuple[float, float]
    ) -> Estimate:
        """Average columns of values over the start, whose frequencies are estimates too."""
        start, n = self.chain.start, self.n_episodes
        doubt, mean = start @ self.doubt, start @ known_part
        passes = self._total(start, transposed=True)
        total = passes**2 / np.maximum(self.visits - 1, 1) @ variance
        total += start @ (known_part - mean) ** 2 / max(n - 1, 1)
        leverage = max(1 / n, (passes / np.maximum(self.visits, 1)).max())
        share = 1 - doubt if doubt <= MAX_DOUBT else np.nan
        width = half_width(quantile() * np.sqrt(total) / share, leverage, spread, doubt)
        return around(mean / share, width, bounds)

    def _state_errors(self, variance: Floats) -> tuple[Floats, Floats | None]:
        """The usual margin of each value, and the most that any one step weighs in it."""
        inside, flow = self._inside, self._flow
        margin, leverage = np.zeros(len(inside)), np.zeros(len(inside))
        if flow.n > _MAX_DENSE_STATES:
            # Solving for random errors estimates the variance, and Student's t allows for that.
            rng, squares = np.random.default_rng(0), np.zeros(flow.n)
            for _ in range(_PROBES // 8):
                errors = np.sqrt(variance[inside, None]) * rng.standard_normal((flow.n, 8))
                squares += (flow.solve(errors) ** 2).sum(axis=1)
            margin[inside] = quantile(_PROBES) * np.sqrt(squares / _PROBES)
            return margin, None
        matrix = np.diag(flow.diagonal).astype(np.float64)
        np.subtract.at(matrix, (flow.source, flow.target), flow.rate)
        passes = np.linalg.inv(matrix)
        margin[inside] = quantile() * np.sqrt(passes**2 @ variance[inside])
        leverage[inside] = (passes / self.visits[inside]).max(axis=1, initial=0)
        return margin, leverage

    def _separate_visits(self, episodes: Episodes, rows: Ints) -> Floats:
        """Count visits, less the part of each that belongs to the return of the one before."""
        places = episodes.steps()[0]
        order = np.argsort(rows[places], kind="stable")
        owner = np.repeat(np.arange(len(episodes)), episodes.lengths)[order]
        state = rows[places[order]]
        again = (state[1:] == state[:-1]) & (owner[1:] == owner[:-1])
        shared = self.gamma ** np.diff(order)[again].astype(np.float64)
        return self.visits - np.bincount(state[1:][again], shared, len(self.visits))

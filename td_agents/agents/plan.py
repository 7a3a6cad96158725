"""From TD settings to the arguments of the compiled loop, for one agent or a lane of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from td_agents.agents.automatic import AutomaticRule, Experience
from td_agents.kernels.arguments import (
    DIVERGED,
    EPISODE,
    ORIGIN,
    SCALE,
    FeatureRows,
    Lookahead,
    Method,
    Pace,
    Summed,
    Traces,
    Visits,
    lanes,
)
from td_agents.kernels.lanes import aligned
from td_agents.schedules import PerEpisode, PerVisit, Schedule
from td_agents.weightings import Filter, Weighting
from td_envs.checks import Bools, Floats, Ints

_BUDGET = 10_000_000
_ONE = np.ones(1)


@dataclass
class Plan:
    """One setting, or one per lane. Lanes differ only in poles, taps and `alpha`.

    Between episodes it holds nothing that it could not rebuild.
    """

    weightings: Sequence[Weighting]
    schedules: Sequence[Schedule | None]
    gamma: float
    update: str
    bounds: tuple[float, float] | None
    dutch: bool
    traces: Traces | None = None
    _filters: list[Filter] = field(default_factory=list)
    _ahead: Lookahead | None = None
    _change: Floats | None = None

    def __post_init__(self) -> None:
        alphas = [np.atleast_1d(1.0 if s is None else s.alpha) for s in self.schedules]
        self._alpha = lanes(alphas)
        if self.schedules[0] is None:
            self._rule = AutomaticRule.of(self.weightings[0], self.gamma, self.update)

    def prepare(self, longest: int) -> None:
        """Read the weightings for episodes of `longest` steps, unless that is done."""
        if self._filters and not self.weightings[0].depends_on_t:
            return
        distinct = {id(weighting): weighting for weighting in self.weightings}
        read = {key: weighting.filter(longest) for key, weighting in distinct.items()}
        filters = [read[id(weighting)] for weighting in self.weightings]
        if not self._filters or filters[0] is not self._filters[0]:
            self._filters, self._method, self._ahead = filters, Method.of(filters, self.gamma), None

    def release(self) -> None:
        """Drop the traces and the buffers."""
        self.traces = self._ahead = self._change = None

    def visit_table(self, weights: Floats, matrix: FeatureRows | None) -> Floats:
        """What step sizes that count visits start from; empty if these do not."""
        table = np.zeros(
            (0 if isinstance(self.schedules[0], PerEpisode) else len(weights), ORIGIN + 1)
        )
        if self.schedules[0] is None:
            table[:, ORIGIN] = weights
            if matrix is not None:
                np.maximum.at(table[:, SCALE], matrix.columns, np.abs(matrix.values))
        return table

    def arguments(
        self, weights: Floats, table: Floats, past: Experience, lengths: Ints, terminated: Bools,
        longest: int,
    ) -> tuple[Any, ...]:  # fmt: skip
        """The arguments of `updates.learn` from `method` to `ahead`.

        `lengths` and `terminated` describe the coming episodes, in a sweep with a row per run.
        """
        self.prepare(longest)
        summed = None
        if self.update == "episode":
            if self._change is None or len(self._change) != len(weights):
                self._change = aligned(weights.shape)
            errors = aligned((0 if self._method.plain else longest, *weights.shape[1:]))
            summed = Summed(errors, self._change, *self.bounds or (-np.inf, np.inf))
        elif self.update == "online":
            traces = self.traces or Traces.of(self._filters, self.gamma, weights, self.dutch)
            self.traces = traces.resized(len(weights))
        elif self._ahead is None or len(self._ahead.returns) < longest:
            self._ahead = Lookahead.of(self._filters, self.gamma, 2 * longest)
        pace = self._pace(table, past, lengths, terminated)
        return self._method, *pace, summed, self.traces, self._ahead

    def _pace(
        self, table: Floats, past: Experience, lengths: Ints, terminated: Bools
    ) -> tuple[Pace, Visits | None]:
        schedule, factors = self.schedules[0], _ONE
        if schedule is None:
            rule = self._rule
            slowest, gains, overlap = rule.per_episode(past, lengths, terminated)
            visits = Visits(
                table, past.episodes, 1.0, 0.0, True, gains, rule.growth, overlap, rule.fading
            )
            return Pace(self._alpha, slowest), visits
        if isinstance(schedule, PerVisit):
            visits = Visits(table, 0, schedule.power, schedule.delay, False, _ONE, 0.0, _ONE, 0.0)
            return Pace(self._alpha, factors), visits
        if schedule.power:
            factors = schedule.factors(past.episodes + np.arange(1, lengths.shape[-1] + 1))
        return Pace(self._alpha, factors), None


def in_slices(loop: Callable[..., None], cursor: Ints, *arguments: Any) -> Iterator[None]:
    """Run a loop over `Steps` to the end, yielding now and then so that Ctrl-C is noticed."""
    while cursor[EPISODE] < len(arguments[2].terminated) and not cursor[DIVERGED]:
        loop(*arguments, cursor, _BUDGET)
        yield

"""What the loops in `updates` take, and how it is built from weightings.

Arrays marked "lanes" have a last axis of WIDTH settings in a sweep, and none for a single agent.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from td_agents.kernels.lanes import aligned
from td_agents.weightings import Filter
from td_envs.checks import Bools, Floats, Ints

NEGLIGIBLE = 1e-18
"""A weight this small, relative to the first, cannot change a float64 sum."""

EPISODE, TIME, N_ACTIVE, DIVERGED = range(4)
"""The entries of the cursor, which lets a loop stop and resume."""

RECENT, TOTAL, SEEN_IN, SEEN_AT, RATE, SCALE, ORIGIN = range(7)
"""The columns of `Visits.table`."""


class Steps(NamedTuple):
    """Episodes laid out as in `Episodes`, with each observation replaced by a row number."""

    rows: Ints
    rewards: Floats
    offsets: Ints
    terminated: Bools


class FeatureRows(NamedTuple):
    """A matrix of features in compressed sparse rows. A table passes None instead."""

    starts: Ints
    columns: Ints
    values: Floats


class Method(NamedTuple):
    """A discounted `Filter`."""

    gamma: float
    poles: Floats
    """Always two (lanes)."""
    delays: Ints
    taps: Floats
    """The rows, end to end (lanes)."""
    last_row: int
    plain: bool
    """Whether the numerator is 1."""

    @staticmethod
    def of(filters: Sequence[Filter], gamma: float) -> "Method":
        """One filter, or one per lane with the same delays and number of rows."""
        own = filters if gamma == 1 else [each.discounted(gamma) for each in filters]
        poles = lanes([(*each.poles, 0.0, 0.0)[:2] for each in own])
        taps = lanes([each.taps.ravel() for each in own])
        plain = len(taps) == 1 and bool((taps == 1).all())
        delays = np.array(own[0].delays, dtype=np.int64)
        return Method(gamma, poles, delays, taps, len(own[0].taps) - 1, plain)


class Pace(NamedTuple):
    """The step size: `alpha` times this episode's factor, or times the rate in `Visits`."""

    alpha: Floats
    """One, or one per weight (lanes)."""
    factors: Floats
    """One, or one per episode."""


class Visits(NamedTuple):
    """What step sizes that depend on the visits need."""

    table: Floats
    """One row per weight."""
    earlier_episodes: int
    power: float
    delay: float
    automatic: bool
    gains: Floats
    """For the automatic rule: F for each episode. Its f(q) is in `Pace.factors`."""
    growth: float
    """F is at least this many times the length of the episode so far."""
    overlap: Floats
    """How much a visit counts, in each episode, when several features share it."""
    fading: float
    """The logarithm of the share of recent visits that is left one step later."""


class Summed(NamedTuple):
    """For episode updates."""

    errors: Floats
    """Room for the longest episode, unless the method is plain (lanes)."""
    change: Floats
    """Δw, which is zero between episodes (lanes)."""
    low: float
    high: float


class Traces(NamedTuple):
    """For online updates."""

    first: Floats
    second: Floats
    """The output of each pole, for each weight (lanes)."""
    active: Ints
    expires: Ints
    """When each trace becomes negligible; −1 if it is not in `active`."""
    memory: int
    dutch: bool
    old_value: Floats

    @staticmethod
    def of(filters: Sequence[Filter], gamma: float, weights: Floats, dutch: bool) -> "Traces":
        """Empty traces for `weights`."""
        memory = max(_memory(each, gamma) for each in filters)
        first, second = aligned(weights.shape), aligned(weights.shape)
        active, expires = np.zeros(len(weights), np.int64), np.full(len(weights), -1)
        return Traces(first, second, active, expires, memory, dutch, np.zeros(weights[:1].shape))

    def resized(self, n_weights: int) -> "Traces":
        """The same traces, for a table that has grown."""
        if n_weights == len(self.active):
            return self
        added = 0, n_weights - len(self.active)
        first, second = np.pad(self.first, added), np.pad(self.second, added)
        active, expires = (
            np.pad(self.active, added),
            np.pad(self.expires, added, constant_values=-1),
        )
        return self._replace(first=first, second=second, active=active, expires=expires)


class Lookahead(NamedTuple):
    """For sequential updates."""

    returns: Floats
    """Room for the longest episode (lanes)."""
    ks: Ints
    c: Floats
    """γ^k C_tk for the `ks` that matter, rows end to end (lanes)."""
    h: Floats
    """γ^j h_tj for j < reach, rows end to end (lanes)."""
    reach: int

    @staticmethod
    def of(filters: Sequence[Filter], gamma: float, longest: int) -> "Lookahead":
        """Enough for episodes of `longest` steps."""
        reach = max(int(each.delays[-1]) + _memory(each, gamma) + 1 for each in filters)
        reach = max(1, min(reach, longest))
        h, powers = (
            lanes([each.response(reach + 1) for each in filters]),
            gamma ** np.arange(reach + 1),
        )
        powers = powers.reshape(-1, *[1] * (h.ndim - 2))
        c = (h[:, :-1] - h[:, 1:]) * powers[1:]
        ks = np.flatnonzero(c.any(axis=(0, *range(2, h.ndim))))
        shape = -1, *h.shape[2:]
        c, h = (np.ascontiguousarray(x.reshape(shape)) for x in (c[:, ks], (h * powers)[:, :-1]))
        return Lookahead(aligned((longest, *shape[1:])), ks + 1, c, h, reach)


class Scoring(NamedTuple):
    """For a sweep: measure after each episode, and start afresh after each run."""

    rows: Ints
    truth: Floats
    shares: Floats
    mse: Floats
    """One per episode (lanes)."""
    run_length: int
    initial: Floats
    """The first weights (lanes)."""
    first_visits: Floats


def lanes(arrays: Sequence[ArrayLike]) -> Floats:
    """One array as it is, or several side by side."""
    stacked = np.array(arrays, dtype=np.float64)
    return stacked[0] if len(arrays) == 1 else np.moveaxis(stacked, 0, -1).copy()


def _memory(own: Filter, gamma: float) -> int:
    """For how many steps the poles keep an input from being negligible."""
    if own.poles == (1,) and not own.taps.sum(axis=1).any():  # the taps cancel it, as in n-step
        return int(own.delays[-1])
    slowest = gamma * max(map(abs, own.poles), default=0.0)
    if slowest in (0, 1):
        return int(slowest) * 2**60
    # The margin covers the linear growth of a double pole.
    return math.ceil(math.log(NEGLIGIBLE) / math.log(slowest) * (0.8 + 0.2 * len(own.poles)))

"""The step size that needs no tuning: α_i = min(1 / (F m_i), 1 / (f(q) N_i)).

m_i counts the recent visits to weight i and N_i all of them; the kernel keeps both. F bounds how
far a visit can push, so the first term prevents overshoot. f(q) estimates the rate of the slowest
mode, so the second is the fastest decay under which that mode still converges like an average.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from td_agents.kernels.arguments import Steps
from td_agents.weightings import Filter, Weighting
from td_envs.checks import Bools, Floats, Ints

_JUDGED_ROWS = 200
_UNKNOWN_LENGTH = 1e6
_OVERLAP_POWER = 1 / 3


@dataclass(frozen=True)
class Experience:
    """How much an agent has seen."""

    episodes: int = 0
    steps: int = 0
    terminations: int = 0

    def after(self, steps: Steps, n_episodes: int) -> "Experience":
        """With the first `n_episodes` of `steps` added."""
        return Experience(
            self.episodes + n_episodes,
            self.steps + int(steps.offsets[n_episodes] - steps.offsets[0]),
            self.terminations + int(np.count_nonzero(steps.terminated[:n_episodes])),
        )


@dataclass(frozen=True)
class AutomaticRule:
    """The parts of the rule that follow from the weighting, the discount and the timing."""

    shape: Filter
    gamma: float
    gain: float
    """F: the largest |f| on the circle of radius γ."""
    fading: float
    """The logarithm of how much of m_i is left a step later."""
    looks_ahead: bool
    """Whether an episode's length is known when its first update is made."""

    @staticmethod
    def of(weighting: Weighting, gamma: float, update: str) -> "AutomaticRule":
        """The rule for this kind of agent."""
        own = weighting.filter(_JUDGED_ROWS)
        if weighting.depends_on_t:  # judge it by its strongest row
            if getattr(weighting, "function", None):  # whatever has been computed beyond these
                own = own._replace(taps=own.taps[:_JUDGED_ROWS])
            c = np.diff(own.taps, axis=1, append=0) * gamma ** (own.delays + 1)
            gains = np.abs(own.taps[:, 0]) + np.abs(c).sum(axis=1)
            shape, gain = own._replace(taps=own.taps[[gains.argmax()]]), gains.max()
        else:
            # f peaks at −1, near 1 (two poles), or at the ripples of its longest delay.
            ripple = np.pi / max(own.delays[-1], 1) * np.arange(1, 4)
            angles = np.concatenate([np.linspace(0, np.pi, 257)[1:], np.geomspace(1e-9, 1, 512)])
            points = gamma * np.exp(1j * np.concatenate([angles, ripple]))
            shape, gain = own, np.abs(weighting.f(points)).max()
        rule = AutomaticRule(shape, gamma, float(gain), 0.0, update != "online")
        resonant = len(shape.poles) == 2 or min(shape.poles, default=0) < 0
        if update == "episode" or resonant:  # every visit of the episode counts in full
            return rule
        # Online, a visit matters for as long as its trace lasts; sequentially, not at all.
        span = float(np.abs(shape.at(gamma * (1 - 1e-9)))) if update == "online" else 1.0
        return replace(rule, fading=math.log(1 - 1 / span) if span > 1 + 1e-6 else -50.0)

    def per_episode(
        self, past: Experience, lengths: Ints, terminated: Bools
    ) -> tuple[Floats, Floats, Floats]:
        """For each episode: f(q), F, and what a visit counts for where features overlap."""
        finished = number = past.episodes + np.arange(1.0, lengths.shape[-1] + 1)
        taken = past.steps + lengths.cumsum(axis=-1, dtype=np.float64)
        ended = past.terminations + terminated.cumsum(axis=-1)
        if not self.looks_ahead:
            taken, ended, finished = taken - lengths, ended - terminated, number - 1
            unknown = finished == 0
            taken, ended = np.where(unknown, _UNKNOWN_LENGTH, taken), ended + unknown
            finished = finished + unknown
        taken = np.maximum(taken, 1)
        # q is the chance of going on. A cut-off stops the filter, but does not leave the chain.
        slowest = np.abs(
            (1 - self.gamma * taken / (taken + ended))
            * self.shape.at(self.gamma * taken / (taken + finished))
        )
        gains = np.full(lengths.shape, self.gain)
        if self.shape.poles == (1, 1) and self.gamma == 1:  # F is infinite; an episode is not
            reach = np.maximum(taken / finished, lengths * self.looks_ahead)
            gains = 2 * reach * np.abs(self.shape.taps).sum()
        # Overlapping features add slow modes that f does not see, so their steps fall more slowly.
        return slowest.ravel(), gains.ravel(), number**-_OVERLAP_POWER

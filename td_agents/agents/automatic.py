"""The step size that needs no tuning: α_i = min(1 / (F m_i), 1 / (f(q) N_i)).

m_i counts the recent visits to weight i and N_i all of them; the kernel keeps both. F bounds how
far a visit can push, so the first term prevents overshoot. f(q) estimates the rate of the slowest
mode, so the second is the fastest decay under which that mode still converges like an average.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from td_agents.kernels.arguments import Steps
from td_agents.weightings import Filter, Weighting, typical_filter
from td_envs.checks import Bools, Floats, Ints, frozen
from td_envs.compiled import kernel

_UNKNOWN_LENGTH = 1_000_000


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
        own = typical_filter(weighting)
        if weighting.depends_on_t:  # judge it by its strongest row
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

    @property
    def growth(self) -> float:
        """At λ = μ = 1, F is infinite; this many times the episode's length stands in for it."""
        return 2.0 * (self.shape.poles == (1, 1) and self.gamma == 1)

    def per_episode(
        self, past: Experience, lengths: Ints, terminated: Bools
    ) -> tuple[Floats, Floats, Floats]:
        """For each episode: f(q), F, and what a visit counts for where features overlap."""
        shape, runs = self.shape, lengths.reshape(-1, lengths.shape[-1])
        slowest, gains, overlap = out = np.empty((3, lengths.size))
        poles = (*map(float, shape.poles), 0.0, 0.0)[:2]
        _follow(
            runs, frozen(terminated.reshape(runs.shape)), past.episodes, past.steps,
            past.terminations, poles, shape.delays, shape.taps[0], self.gamma, self.gain,
            self.growth, self.looks_ahead, out,
        )  # fmt: skip
        return slowest, gains, overlap


@kernel
def _follow(
    lengths: Ints, terminated: Bools, episodes: int, steps: int, terminations: int,
    poles: tuple[float, ...], delays: Ints, taps: Floats, gamma: float, gain: float,
    growth: float, looks_ahead: bool, out: Floats,
) -> None:  # fmt: skip
    for run in range(len(lengths)):
        n_steps, n_ended = steps, terminations
        for e in range(lengths.shape[1]):
            length, ends = lengths[run, e], terminated[run, e]
            finished = episodes + e + looks_ahead
            taken, ended = max(n_steps + length * looks_ahead, 1), n_ended + ends * looks_ahead
            if finished == 0:
                taken, ended, finished = _UNKNOWN_LENGTH, 1, 1
            n_steps, n_ended = n_steps + length, n_ended + ends
            # q is the chance of going on. A cut-off stops the filter, but does not leave the chain.
            q, z, h = gamma * taken / (taken + ended), gamma * taken / (taken + finished), 0.0
            for tap in range(len(delays)):
                h += taps[tap] * z ** delays[tap]
            place = run * lengths.shape[1] + e
            out[0, place] = abs((1 - q) * h / ((1 - poles[0] * z) * (1 - poles[1] * z)))
            reach = max(taken / finished, length * looks_ahead)
            out[1, place] = growth * reach if growth else gain
            # Overlapping features add slow modes that f does not see, so their steps fall slower.
            out[2, place] = 1 / np.cbrt(episodes + e + 1.0)

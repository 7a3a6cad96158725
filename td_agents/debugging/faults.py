"""The λ-return, with a switch for each common mistake.

A fault is named by finding the fewest switches that reproduce what the user's code gives.
"""

from collections.abc import Callable, Collection, Iterable
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_banded

from td_envs.checks import Bools, Floats

MOST_AT_ONCE = 3

FAULTS = {
    "truncation_as_termination": "A time limit is treated as the end of the task. Bootstrap from "
    "the final observation of a truncated episode.",
    "bootstrap_after_termination": "The value of the final observation is added after "
    "termination. It must count as 0.",
    "truncation_wins": "A step that is both terminated and truncated bootstraps. Termination "
    "must win.",
    "bootstrap_from_next_episode": "The last step of an episode bootstraps from the first "
    "observation of the next. Use the final observation.",
    "leak_across_episodes": "The return runs on into the next episode. Cut it wherever an "
    "episode ends.",
    "leak_across_truncation": "The return runs on into the next episode after a time limit. "
    "Cut it at `terminated | truncated`.",
    "flags_late": "The flags act one step late: step t uses those of step t − 1.",
    "flags_early": "The flags act one step early: step t uses those of step t + 1.",
    "no_discount": "The discount is not applied, or is close to 1 whatever gamma says.",
    "reward_discounted": "The step's own reward is discounted. Only what follows it should be.",
    "trace_not_discounted": "Later TD errors decay by λ. They must decay by γλ.",
    "gamma_lambda_swapped": "gamma and lam have changed places.",
    "lambda_zero": "λ has no effect: these are one-step targets.",
    "lambda_one": "λ has no effect: these are Monte Carlo targets.",
    "lambda_reversed": "1 − λ is used in place of λ.",
    "autoreset_step": "The step after an episode's end is learnt as a transition. A vector "
    "environment only resets in that step, so leave it out.",
    "advantages": "These are advantages. Add `values` to get returns.",
    "no_final_bootstrap": "The end of the rollout is treated as termination. Bootstrap from the "
    "last of `next_values`.",
}


class Rollout(NamedTuple):
    """Consecutive steps of one environment. Values have a column for each value function."""

    rewards: Floats
    values: Floats
    next_values: Floats
    terminated: Bools
    truncated: Bools


def lambda_returns(rollout: Rollout, gamma: float, lam: float, faults: Collection[str]) -> Floats:
    """V_t + g_t, where g_t = δ_t + γλ g_{t+1} within an episode, as code with `faults` has it."""
    rewards, values, following, terminated, truncated = rollout
    if "gamma_lambda_swapped" in faults:
        gamma, lam = lam, gamma
    if "no_discount" in faults:
        gamma = 1.0
    for fault, wrong in ("lambda_zero", 0.0), ("lambda_one", 1.0), ("lambda_reversed", 1 - lam):
        lam = wrong if fault in faults else lam
    if "reward_discounted" in faults:
        rewards = gamma * rewards
    if "bootstrap_from_next_episode" in faults:
        following = np.vstack([values[1:], following[-1:]])
    for fault, shift in ("flags_late", 1), ("flags_early", -1):
        if fault in faults:
            terminated, truncated = np.roll(terminated, shift), np.roll(truncated, shift)

    stops = terminated & ("bootstrap_after_termination" not in faults)
    if "truncation_as_termination" in faults:
        stops |= truncated
    if "truncation_wins" in faults:
        stops &= ~truncated
    stops[-1] |= "no_final_bootstrap" in faults
    cuts = terminated if "leak_across_truncation" in faults else terminated | truncated
    cuts = cuts & ("leak_across_episodes" not in faults)

    errors = rewards + gamma * ~stops[:, None] * following - values
    decay = (lam if "trace_not_discounted" in faults else gamma * lam) * ~cuts
    g = solve_banded((0, 1), np.array([np.roll(-decay, 1), np.ones(len(decay))]), errors)
    return np.asarray(g if "advantages" in faults else values + g)


def fewest_faults(
    candidates: Iterable[str], miss: Callable[[tuple[str, ...]], float]
) -> tuple[str, ...]:
    """The smallest set of faults whose `miss` is at most 1; empty if there is none."""
    names = list(candidates)
    for size in range(1, MOST_AT_ONCE + 1):
        misses = {faults: miss(faults) for faults in combinations(names, size)}
        if close := [faults for faults in misses if misses[faults] <= 1]:
            # Rounding must not choose between equal explanations: the commoner one is listed first.
            return min(close, key=lambda faults: round(misses[faults], 1))
    return ()

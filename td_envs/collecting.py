"""Gather episodes from any single or vector Gymnasium environment."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from td_envs import checks
from td_envs.checks import Seed
from td_envs.episodes import Episodes, discrete_ranges
from td_envs.model.chain import Chain
from td_envs.policies import actor

MAX_EPISODE_STEPS = 10_000_000
"""Without `max_steps`, an episode this long is taken for one that never ends."""


@dataclass
class _Log:
    """The episodes of one environment, the unfinished one last."""

    observations: list[Any] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[Any] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    terminated: list[bool] = field(default_factory=list)


def collect(
    env: gym.Env[Any, Any] | VectorEnv[Any, Any, Any] | str,
    n_episodes: int,
    *,
    policy: Any = None,
    seed: Seed = None,
    max_steps: int | None = None,
) -> Episodes:
    """Run `policy` (uniform by default) in `env` for `n_episodes`, each of at most `max_steps`.

    Each copy in a vector environment gives a fixed share, since keeping the first episodes to
    finish would favour short ones. Observations that are neither arrays nor tuples of discrete
    values are flattened.
    """
    env = gym.make(env) if isinstance(env, str) else env
    if not isinstance(env, gym.Env | VectorEnv):
        raise TypeError(f"expected a Gymnasium environment or id, not {type(env).__name__}")
    n_episodes = checks.count("n_episodes", n_episodes, 0)
    limit = MAX_EPISODE_STEPS if max_steps is None else checks.count("max_steps", max_steps)
    rng = np.random.default_rng(seed)
    env_seed = int(rng.integers(2**31))  # another stream than the policy's
    if isinstance(env, VectorEnv):
        space, action_space = env.single_observation_space, env.single_action_space
    else:
        space, action_space = env.observation_space, env.action_space
    act, keep, stored_space = actor(policy, space, action_space, rng), *_storage(space)

    def cut_off() -> bool:
        if max_steps is None:
            raise ValueError(
                f"an episode has run for {limit:,} steps and may never end; pass max_steps"
            )
        return True

    if isinstance(env, VectorEnv):
        if max_steps is not None:
            raise ValueError("give a vector environment its limit with max_episode_steps instead")
        logs = _run_vector(env, n_episodes, act, keep, env_seed, limit, cut_off)
    else:
        logs = [_run_single(env, n_episodes, act, keep, env_seed, limit, cut_off)]

    def joined(name: str) -> list[Any]:
        return [entry for log in logs for entry in getattr(log, name)]

    chain, labels = getattr(env.unwrapped, "chain", None), None
    if isinstance(chain, Chain) and space == spaces.Discrete(chain.n_states):
        labels = chain.labels
    nested = isinstance(action_space, spaces.Tuple | spaces.Dict)
    return Episodes.from_arrays(
        *map(joined, ("observations", "rewards", "lengths", "terminated")),
        actions=None if nested else joined("actions"),
        space=stored_space,
        labels=labels,
    )


def _storage(space: spaces.Space[Any]) -> tuple[Callable[[Any], Any], spaces.Space[Any]]:
    """How to keep an observation that its environment may overwrite, and the space of the copy."""
    if isinstance(space, spaces.Discrete):
        return int, space
    if space.shape is not None:
        return np.array, space
    if discrete_ranges(space) is not None:
        return tuple, space
    return lambda observation: spaces.flatten(space, observation), spaces.flatten_space(space)


def _run_single(
    env: gym.Env[Any, Any],
    n_episodes: int,
    act: Callable[[Any], Any],
    keep: Callable[[Any], Any],
    seed: int,
    limit: int,
    cut_off: Callable[[], bool],
) -> _Log:
    log = _Log()
    for episode in range(n_episodes):
        observation, _ = env.reset(seed=None if episode else seed)
        log.observations.append(keep(observation))
        length, terminated, truncated = 0, False, False
        while not (terminated or truncated or (length == limit and cut_off())):
            log.actions.append(action := act(observation))
            observation, reward, terminated, truncated, _ = env.step(action)
            log.observations.append(keep(observation))
            log.rewards.append(reward)
            length += 1
        log.lengths.append(length)
        log.terminated.append(terminated)
    return log


def _run_vector(
    env: VectorEnv[Any, Any, Any],
    n_episodes: int,
    act: Callable[[Any], Any],
    keep: Callable[[Any], Any],
    seed: int,
    limit: int,
    cut_off: Callable[[], bool],
) -> list[_Log]:
    n, space = env.num_envs, env.single_action_space
    mode = env.metadata["autoreset_mode"]
    logs, shares = [_Log() for _ in range(n)], [len(range(i, n_episodes, n)) for i in range(n)]
    running, times, restarting = [i for i in range(n) if shares[i]], [0] * n, [False] * n
    seen = list(iterate(env.observation_space, env.reset(seed=seed)[0]))
    actions = [act(observation) for observation in seen]
    while running:
        for i in running:
            if not restarting[i]:
                actions[i] = act(seen[i])
                if times[i] == 0:
                    logs[i].observations.append(keep(seen[i]))
        batch = concatenate(space, actions, create_empty_array(space, n))
        observations, rewards, terminated, truncated, info = env.step(batch)
        seen, ended = list(iterate(env.observation_space, observations)), terminated | truncated
        paid, over = rewards.tolist(), ended.tolist()
        for i in running:
            if restarting[i]:  # this step only reset the copy; it is no transition
                restarting[i] = False
                continue
            log, replaced = logs[i], over[i] and mode is AutoresetMode.SAME_STEP
            log.observations.append(keep(info["final_obs"][i] if replaced else seen[i]))
            log.actions.append(actions[i])
            log.rewards.append(paid[i])
            times[i] += 1
            if over[i] or (times[i] == limit and cut_off()):
                log.lengths.append(times[i])
                log.terminated.append(terminated[i])
                times[i], restarting[i] = 0, mode is AutoresetMode.NEXT_STEP
        if any(over):
            running = [i for i in running if len(logs[i].lengths) < shares[i]]
            if mode is AutoresetMode.DISABLED:
                observations, _ = env.reset(options={"reset_mask": ended})
                seen = list(iterate(env.observation_space, observations))
    return logs

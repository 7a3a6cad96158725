"""Read the `P` tables of Gymnasium's toy_text environments and their like."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from td_envs import checks
from td_envs.checks import Floats, Ints
from td_envs.environments.fixed_policy import FixedPolicy
from td_envs.environments.single import ChainEnv
from td_envs.model.chain import Chain
from td_envs.model.edges import Edges
from td_envs.policies import action_table

# By name, so that checking for SB3's Monitor does not import PyTorch.
_HARMLESS_WRAPPERS = frozenset(
    "HumanRendering Monitor OrderEnforcing PassiveEnvChecker RecordEpisodeStatistics "  # noqa: SIM905
    "RecordVideo RenderCollection TimeLimit".split()
)


class NoModelError(ValueError):
    """The environment's exact dynamics cannot be read."""


class DecisionTable(NamedTuple):
    """A `P` table as arrays. States and actions count from 0, and state n is the end."""

    edges: Edges
    """Probabilities are given the action."""
    action: Ints
    start: Floats
    states: spaces.Discrete
    actions: spaces.Discrete

    def under(self, policy: Any) -> Chain:
        """The chain that `policy` follows."""
        chances = action_table(policy, self.states, self.actions)
        source, target, probability, reward, _ = self.edges
        chain = Chain.from_edges(
            source,
            target,
            probability * np.nan_to_num(chances, nan=1 / self.actions.n)[source, self.action],
            reward,
            absorbing=np.arange(self.states.n + 1) == self.states.n,
            start=np.append(self.start, 0.0),
            normalize=True,  # each factor was checked, and their rounding errors add up
        )
        if len(missing := np.flatnonzero(np.isnan(chances[:, 0]) & chain.live[:-1])):
            states = chain.names.describe(missing + self.states.start)
            raise ValueError(f"the policy has no entry for the reachable states {states}")
        return chain


def layers(env: gym.Env[Any, Any]) -> Iterator[gym.Env[Any, Any]]:
    """The wrappers of `env` from the outside in, then the bare environment."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from layers(env.env)


def time_limit(env: gym.Env[Any, Any]) -> int | None:
    """The number of steps after which `env` truncates an episode, if it does."""
    limits = [e._max_episode_steps for e in layers(env) if isinstance(e, gym.wrappers.TimeLimit)]
    return min(limits, default=None)


def chain_from_env(env: gym.Env[Any, Any] | str, policy: Any) -> Chain:
    """See `Chain.from_env`."""
    source = _model_layer(gym.make(env) if isinstance(env, str) else env)
    if isinstance(source, ChainEnv):
        action_table(policy, spaces.Discrete(source.chain.n_states), spaces.Discrete(1))
        return source.chain
    if isinstance(source, FixedPolicy):
        if policy is not None:
            raise ValueError("this environment already has a fixed policy")
        return chain_from_env(source.env, source.policy)
    return decision_table(source).under(policy)


def decision_table(env: gym.Env[Any, Any]) -> DecisionTable:
    """Read `P[state][action]`, a list of (probability, next state, reward, terminated)."""
    owner: Any = _model_layer(env)
    states, actions = owner.observation_space, owner.action_space
    if not hasattr(owner, "P"):
        raise NoModelError(f"{owner} has no P table")
    if not (isinstance(states, spaces.Discrete) and isinstance(actions, spaces.Discrete)):
        raise NoModelError(f"a P table needs Discrete spaces, not {states} and {actions}")
    if getattr(owner, "fickle_passenger", False):
        raise NoModelError("Taxi's P table leaves out fickle_passenger, so it gives wrong values")
    n, first, rows = int(states.n), int(states.start), []
    for state, action in np.ndindex(n, int(actions.n)):
        place = f"P[{state + first}][{action + actions.start}]"
        try:
            outcomes = [tuple(o) for o in owner.P[state + first][action + int(actions.start)]]
            moves = [(p, n if end else to - first, r) for p, to, r, end in outcomes]
        except (LookupError, TypeError, ValueError):
            shape = "(probability, next state, reward, terminated)"
            raise ValueError(f"{place} must be a list of {shape}") from None
        if not abs((total := sum(move[0] for move in moves)) - 1) <= checks.ROUNDING:
            raise ValueError(f"{place} sums to {total:.10g}, not 1")
        if any(not (end or to in range(first, first + n)) for _, to, _, end in outcomes):
            raise ValueError(f"{place} leads to a state outside {states}")
        rows += [(state, action, *move) for move in moves]
    source, action_of, probability, target, reward = checks.finite("P", rows).T
    edges = Edges(source.astype(int), target.astype(int), probability, reward, np.zeros(len(rows)))
    # Gymnasium's name for the start, then the one of Gym's DiscreteEnv.
    start = getattr(owner, "initial_state_distrib", getattr(owner, "isd", None))
    start = _observed_start(owner, states) if start is None else checks.finite("start", start, (n,))
    return DecisionTable(edges, action_of.astype(int), start, states, actions)


def _observed_start(env: gym.Env[Any, Any], states: spaces.Discrete) -> Floats:
    """The one state in which `env` always starts."""
    trial = deepcopy(env)
    seen = {int(trial.reset(seed=seed)[0]) for seed in range(200)}
    if len(seen) > 1:
        raise NoModelError(
            f"{env} starts in several states; give it an initial_state_distrib with their chances"
        )
    return np.asarray(np.arange(states.n) + states.start == seen.pop(), dtype=np.float64)


def _model_layer(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """The outermost layer that holds a model, if nothing outside it changes the dynamics."""
    if not isinstance(env, gym.Env):
        raise TypeError(f"expected a single Gymnasium environment, not {type(env).__name__}")
    for layer in layers(env):
        if isinstance(layer, ChainEnv | FixedPolicy) or hasattr(layer, "P"):
            return layer
        kind = type(layer)
        changes = kind.step is not gym.Wrapper.step or kind.reset is not gym.Wrapper.reset
        if isinstance(layer, gym.Wrapper) and changes and kind.__name__ not in _HARMLESS_WRAPPERS:
            raise NoModelError(
                f"the wrapper {kind.__name__} may change states, actions or rewards, which a P "
                "table would not show. If it changes none, pass env.unwrapped"
            )
    raise NoModelError(
        f"{env.spec.id if env.spec else env} has no P table, so its exact values are unknown; "
        "evaluate can estimate them"
    )

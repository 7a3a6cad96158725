"""Any environment under a fixed policy."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from td_envs.policies import actor


class FixedPolicy(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Makes `env` a one-action environment: `policy` acts, and the agent only predicts.

    The policy is None (uniform), a table of actions or probabilities, a mapping, a callable or an
    SB3 model. `info["action"]` holds what it did.
    """

    def __init__(self, env: gym.Env[Any, Any], policy: Any = None) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, policy=policy, _disable_deepcopy=True)
        super().__init__(env)
        self.policy = policy
        self.action_space = gym.spaces.Discrete(1)
        self._observation: Any = None
        self._use(np.random.default_rng())

    def _use(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._act = actor(self.policy, self.env.observation_space, self.env.action_space, rng)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_act"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._use(self._rng)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            # The environment draws from default_rng(seed); the same stream would correlate them.
            self._use(np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(1,))))
        return self._observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._observation is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        chosen = self._act(self._observation)
        self._observation, reward, terminated, truncated, info = self.env.step(chosen)
        return self._observation, reward, terminated, truncated, {**info, "action": chosen}

"""A chain as a Gymnasium environment."""

from bisect import bisect_right
from itertools import accumulate
from typing import Any

import gymnasium as gym
import numpy as np

from td_envs.environments import rendering
from td_envs.environments.observations import chosen_start, observation_table, rows
from td_envs.environments.registry import METADATA
from td_envs.model.chain import Chain

_Row = tuple[list[float], list[tuple[int, float, float, bool]]]
_MAX_CACHED_MOVES = 1_000_000


class ChainEnv(gym.Env[Any, Any]):
    """A chain under its fixed policy.

    Action space: `Discrete(1)`; the action is ignored.
    Observations: the state's number or, with `features`, its row of that matrix. `features` may
        also name one: "one_hot", "groups", "hats" or "dependent".
    Rewards: the chain's. A terminal value is the reward of the last step.
    Start: drawn from `chain.start`, or chosen with `reset(options={"state": ...})`.
    End: on entering an absorbing state.

    `env.unwrapped.chain` is the model and `env.unwrapped.state` the current state's number.
    """

    metadata: dict[str, Any] = METADATA

    def __init__(
        self,
        chain: Chain,
        features: Any = None,
        render_mode: str | None = None,
        width: int | None = None,
    ) -> None:
        self.observation_space, self.features = observation_table(chain, features)
        self.action_space = gym.spaces.Discrete(1)
        self.chain, self.width = chain, rendering.checked_width(width)
        self.render_mode = rendering.checked_mode(render_mode)
        self.state = -1
        # Python lists and floats throughout: NumPy scalars cost ten times as much.
        self._starts = np.flatnonzero(chain.start).tolist()
        self._start_cuts = chain.start[self._starts].cumsum()[:-1].tolist()
        self._rows: dict[int, _Row] = {}
        self._n_cached_moves = 0
        self._draws: list[float] = []
        self._block_size = 16
        self._drawn_from: np.random.Generator | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if self._np_random is not self._drawn_from:  # reseeded, so the drawn block is stale
            self._draws, self._block_size = [], 16
        if options and "state" in options:
            self.state = chosen_start(self.chain, options["state"])
        else:
            draw = (self._draws or self._draw_block()).pop()
            self.state = self._starts[bisect_right(self._start_cuts, draw)]
        return self.state if self.features is None else rows(self.features, self.state), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        cuts, moves = self._rows.get(self.state) or self._build_row()
        draw = (self._draws or self._draw_block()).pop()
        state, reward, noise, terminated = moves[bisect_right(cuts, draw)]
        self.state = state
        if noise:
            reward += noise * self.np_random.standard_normal()
        if self.features is None:
            return state, reward, terminated, False, {}
        return rows(self.features, state), reward, terminated, False, {}

    def render(self) -> Any:
        return rendering.render(self.render_mode, self.chain, self.state, self.width)

    def _draw_block(self) -> list[float]:
        # Blocks start small, so that reseeding every episode stays cheap.
        self._block_size = min(2 * self._block_size, 4096)
        self._drawn_from = self.np_random
        draws: list[float] = self._drawn_from.random(self._block_size).tolist()
        self._draws = draws
        return draws

    def _build_row(self) -> _Row:
        chain, state = self.chain, self.state
        if state < 0:
            raise gym.error.ResetNeeded("call reset() before step()")
        if chain.absorbing[state]:  # as in FrozenLake, a finished episode stays finished
            return [], [(state, 0.0, 0.0, True)]
        if chain.unknown[state]:
            raise ValueError(f"no step out of state {chain.names.describe(state)} is known")
        if self._n_cached_moves >= _MAX_CACHED_MOVES:
            self._rows, self._n_cached_moves = {}, 0
        edges, own = chain.edges, slice(chain.row_starts[state], chain.row_starts[state + 1])
        targets = edges.target[own]
        columns = targets, edges.reward[own], edges.noise[own], chain.absorbing[targets]
        moves = list(zip(*[column.tolist() for column in columns], strict=True))
        self._n_cached_moves += len(moves)
        self._rows[state] = list(accumulate(edges.probability[own].tolist()))[:-1], moves
        return self._rows[state]

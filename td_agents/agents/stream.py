"""The unfinished episode of an agent that is fed one transition at a time."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from td_agents.agents.base import grown
from td_agents.agents.encoding import Encoder, empty_rows
from td_agents.kernels import updates
from td_agents.kernels.arguments import N_ACTIVE, FeatureRows, Steps
from td_envs import Episode, Episodes, checks
from td_envs.checks import Floats, Ints, frozen

_OPEN_ENDED = 2**60


class Stream:
    """The latest steps, laid out so that the kernel sees them as part of one episode.

    Only the `history` steps that the weighting looks back on are kept, so an endless episode takes
    constant memory. A negative first offset stands for the steps that were dropped.
    """

    def __init__(self, encoder: Encoder, history: int) -> None:
        self.encoder, self.history = encoder, history
        self.rows, self.rewards = np.zeros(64, dtype=np.int64), np.zeros(64)
        self.offsets, self.terminated = np.zeros(2, dtype=np.int64), np.zeros(1, dtype=np.bool_)
        self.phi: FeatureRows | None = encoder.matrix
        self.cursor = np.zeros(4, dtype=np.int64)
        self.time = self.dropped = 0
        self.arguments: tuple[Any, ...] = ()
        self._steps: Steps | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_steps": None, "arguments": ()}  # views would come back as copies

    @property
    def steps(self) -> Steps:
        """The buffers as the kernel takes them."""
        if self._steps is None:
            self._steps = Steps(
                *map(frozen, (self.rows, self.rewards, self.offsets, self.terminated))
            )
        return self._steps

    def newest(self) -> Ints:
        """The rows that the waiting transition leaves and enters."""
        return self.rows[self.time - self.dropped :][:2]

    def add(self, state: Any, reward: Any, after: Any, terminated: bool, ends: bool) -> Encoder:
        """Check a transition and make it the waiting one. Returns an encoder that covers it."""
        if type(reward) is not float or not math.isfinite(reward):
            reward = checks.number("reward", np.asarray(reward).item())
        if self.time - self.dropped + 2 > len(self.rows):
            self._make_room()
        place, encoder = self.time - self.dropped, self.encoder
        if encoder.features is None:
            named = not isinstance(state, np.ndarray | list) and encoder.n_features is None
        else:
            named = encoder.matrix is not None
        if named:
            encoder, row, next_row = self._rows_of(state, after, terminated)
            joined = row == self.rows[place]
        else:
            encoder, joined = self._write_vectors(state, after, terminated, place)
            row, next_row = place, place + 1
        if self.time and not joined and not self._forgets():
            raise ValueError(
                f"this transition starts from {state!r}, which is not where the last one ended. "
                "Pass terminated or truncated as True at the end of each episode"
            )
        self.rows[place], self.rows[place + 1], self.rewards[place] = row, next_row, reward
        self.offsets[1], self.terminated[0] = place + 1 if ends else _OPEN_ENDED, terminated
        return encoder

    def run(self, weights: Floats) -> Ints:
        """Learn from the waiting transition, and return the kernel's cursor."""
        updates.learn(weights, self.phi, self.steps, *self.arguments, self.cursor, 1)  # type: ignore[call-arg]
        self.time += 1
        return self.cursor

    def _forgets(self) -> bool:
        """Whether no earlier step matters, so that transitions need not connect."""
        return self.history == 0 and self.cursor[N_ACTIVE] == 0

    def _rows_of(self, state: Any, after: Any, terminated: bool) -> tuple[Encoder, int, int]:
        encoder = self.encoder
        numbering, numbers = encoder.numbering, (int, np.integer)
        if isinstance(state, numbers) and isinstance(after, numbers) and numbering.first == (0,):
            n = numbering.n_states if self.phi is None else len(self.phi.starts) - 1
            if 0 <= state < n and 0 <= after < n:
                return encoder, int(state), int(after)
        if numbering.first != (0,) or numbering.sizes is not None:
            rows = encoder.rows([state, after])
            if rows.max() >= numbering.n_states:
                raise ValueError(f"unknown state {state!r} or {after!r}")
        elif isinstance(state, tuple):
            raise ValueError("tuples need their space: learn one collected episode first")
        else:
            encoder, (rows, *_), _ = encoder.encode(
                Episodes([Episode([state, after], [0], terminated)])
            )
        return encoder, int(rows[0]), int(rows[1])

    def _write_vectors(
        self, state: Any, after: Any, terminated: bool, place: int
    ) -> tuple[Encoder, bool]:
        vectors = self.encoder.design([state] if terminated else [state, after])
        vectors = vectors.toarray() if sparse.issparse(vectors) else vectors
        encoder = self.encoder.sized(vectors)
        if self.phi is None:
            self.phi = empty_rows(len(self.rows), len(self.rows) * vectors.shape[1])
        own = slice(self.phi.starts[place], self.phi.starts[place + 1])
        joined = vectors[0][vectors[0] != 0].tobytes() == self.phi.values[own].tobytes()
        if joined or not self.time or self._forgets():
            updates.compress(frozen(vectors), place, self.phi)
        return encoder, joined

    def _make_room(self) -> None:
        shift = max(self.time - self.dropped - self.history, 0)
        size = max(64, 2 * (len(self.rows) - shift))
        self.rows, self.rewards = grown(self.rows[shift:], size), grown(self.rewards[shift:], size)
        if self.phi is not None and self.encoder.matrix is None:
            first, room = self.phi.starts[shift], len(self.rows) * self.encoder.n_weights
            starts = grown(self.phi.starts[shift:] - first, len(self.rows) + 1)
            self.phi = FeatureRows(starts, *(grown(part[first:], room) for part in self.phi[1:]))
            self.rows -= shift
        self.dropped += shift
        self.offsets[0], self._steps = -self.dropped, None

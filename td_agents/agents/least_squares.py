"""LSTD: where TD would settle if it saw the same episodes again and again."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import linalg, sparse

from td_agents.agents.base import LinearAgent, UnsuitableEpisodes, grown
from td_agents.agents.encoding import as_dense, as_sparse
from td_agents.kernels.arguments import FeatureRows
from td_agents.returns import filtered
from td_agents.weightings import Weighting, checked_weighting
from td_envs import Episodes
from td_envs.checks import Floats, Ints

MAX_WEIGHTS = 5_000
_BLOCK_ENTRIES = 200_000


class LSTD(LinearAgent):
    """Least-squares TD with any weighting: solves Σ_t φ(s_t) g_t = 0 over all episodes so far.

    It keeps a dense matrix, so it takes up to 5,000 weights. Those that the episodes leave open
    stay at `initial`. If the equations contradict each other, as when cut-off episodes only ever
    circle among paying states at gamma = 1, it takes their least-squares solution.
    """

    def __init__(
        self, weighting: Weighting, *, gamma: float = 1.0, features: Any = None, initial: Any = 0.0
    ) -> None:
        super().__init__(gamma=gamma, features=features, initial=initial)
        self.weighting = checked_weighting(weighting)
        self._matrix, self._vector, self._squares = np.zeros((0, 0)), np.zeros(0), np.zeros(0)
        self._solved = True

    def __repr__(self) -> str:
        return f"LSTD({self.weighting!r}, gamma={self.gamma})"

    def _learn(self, batch: Episodes) -> None:
        encoder, steps, phi = self._encode(batch)
        if (n := encoder.n_weights) > MAX_WEIGHTS:
            raise UnsuitableEpisodes(
                f"LSTD takes up to {MAX_WEIGHTS:,} weights, not {n:,}; use TD, or for a table "
                "ModelBased, which equals LSTD(0)"
            )
        self.weighting.filter(int(batch.lengths.max()))  # a function may refuse; nothing is lost
        self._adopt(encoder, steps)
        if len(self._vector) < n:
            self._vector, self._squares = grown(self._vector, n), grown(self._squares, n)
            self._matrix = np.pad(self._matrix, (0, len(self._vector) - len(self._matrix)))
        self._solved = False
        for first, stop in _blocks(batch.offsets, max(_BLOCK_ENTRIES // n, 1_000)):
            part = batch[first:stop]
            begin = batch.offsets[first] + first
            self._add(part, steps.rows[begin : begin + len(part.observations)], phi, n)

    def _add(self, part: Episodes, rows: Ints, phi: FeatureRows | None, n: int) -> None:
        """A += Φᵀ H(Φ − γΦ′) and b += Φᵀ H r, over the columns that these episodes touch."""
        places, absorbed = part.steps()
        ends = np.zeros(part.n_steps, dtype=np.bool_)
        ends[part.offsets[1:][part.lengths > 0] - 1] = True
        now, later = rows[places], np.where(absorbed, rows[places], rows[places + 1])
        reach = self.gamma * ~absorbed
        if phi is None:
            used = np.flatnonzero(np.bincount(np.concatenate([now, later])))
            table: Any = sparse.eye_array(n, format="csr")[:, used] if len(used) > 64 else None
            if table is None:
                table = np.zeros((n, len(used)))
                table[used, np.arange(len(used))] = 1
        else:
            distinct, numbers = np.unique(np.concatenate([now, later]), return_inverse=True)
            table, (now, later) = as_sparse(phi, n)[distinct], np.split(numbers, 2)
            used = np.flatnonzero(np.bincount(table.indices))
            table = table[:, used]
            if 16 * table.nnz > len(distinct) * len(used):
                table = table.toarray()
        design = table[now]
        self._vector[used] += design.T @ filtered(part.rewards, ends, self.weighting, self.gamma)
        self._squares[used] += (design * design).sum(axis=0)
        width = max(
            1, 20 * _BLOCK_ENTRIES // max(part.n_steps, 1)
        )  # bounds a long episode's memory
        for first in range(0, len(used), width):
            block = table[:, first : first + width]
            change = as_dense(block[now] - block[later] * reach[:, None])
            summed = design.T @ filtered(change, ends, self.weighting, self.gamma)
            self._matrix[np.ix_(used, used[first : first + width])] += summed

    def _current(self) -> Floats:
        if not self._solved:
            n, seen = self._encoder.n_weights, np.flatnonzero(self._squares)
            self._weights[: np.size(self.initial) if np.ndim(self.initial) else n] = self.initial
            residual = self._vector[seen] - self._matrix[seen, :n] @ self._weights[:n]
            scale = self._squares[seen] ** -0.5  # so that the features' units do not matter
            matrix = self._matrix[np.ix_(seen, seen)] * scale * scale[:, None]
            self._weights[seen] += scale * _solve(matrix, scale * residual)
            self._solved = True
        return self._weights


def _blocks(offsets: Ints, n_steps: int) -> Iterator[tuple[int, int]]:
    """Ranges of whole episodes with about `n_steps` each."""
    first = 0
    while first < len(offsets) - 1:
        stop = min(int(np.searchsorted(offsets, offsets[first] + n_steps)), len(offsets) - 1)
        yield first, stop
        first = stop


def _solve(matrix: Floats, vector: Floats) -> Floats:
    """The solution; the shortest one where dependent features leave a choice."""
    if len(vector) == 0:
        return vector
    factors, pivots, singular = linalg.lapack.dgetrf(matrix)
    if not singular and linalg.lapack.dgecon(factors, np.abs(matrix).sum(axis=0).max())[0] > 1e-12:
        return np.asarray(linalg.lu_solve((factors, pivots), vector))
    return np.asarray(linalg.lstsq(matrix, vector, cond=1e-12, lapack_driver="gelsy")[0])

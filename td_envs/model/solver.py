"""Solve (I − γQ) x = b to a checked accuracy, by whichever method suits the graph."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse import csgraph
from scipy.sparse import linalg as sparse_linalg

from td_envs.checks import Bools, Floats, Ints
from td_envs.model.edges import Edges

TOLERANCE = 1e-10
"""The largest error accepted, relative to the largest entry of the solution."""

_NARROW_BAND = 48
_MULTIGRID_FROM = 200_000
_MAX_SEPARATOR = 10_000
_MAX_BAND_ENTRIES = 50_000_000

_Inverse = Callable[[Floats], Floats]


class SolverError(ArithmeticError):
    """No method reached a trustworthy answer."""


class Flow:
    """I − γQ on the `inside` states, each of which must be able to leave them or be discounted.

    It is kept as the flows between states and the leak out of each. Forming 1 − Q_ii instead
    would round a rare exit away.
    """

    def __init__(self, edges: Edges, inside: Bools, gamma: float = 1.0) -> None:
        self.n = n = int(np.count_nonzero(inside))
        place = np.where(inside, np.cumsum(inside) - 1, -1)
        source, target, rate = place[edges.source], place[edges.target], gamma * edges.probability
        leaves = (source >= 0) & (target < 0)
        stays = np.flatnonzero((source >= 0) & (target >= 0) & (source != target))
        self.leak = np.bincount(source[leaves], rate[leaves], n) + (1.0 - gamma)
        self.source, self.target, self.rate = source[stays], target[stays], rate[stays]
        self.diagonal = self.leak + np.bincount(self.source, self.rate, n)

    def solve(self, rhs: Floats, transposed: bool = False) -> Floats:
        """Solve for a vector, or for each column of a matrix."""
        if not rhs.any():
            return np.zeros(rhs.shape)
        columns = rhs.reshape(self.n, -1)
        with np.errstate(all="ignore"):
            for method in self._methods():
                try:
                    inverse = method(transposed)
                    solved = [self._refine(inverse, b, transposed) for b in columns.T]
                except SolverError:
                    continue
                return np.stack(solved, axis=1).reshape(rhs.shape)
            return self._eliminate(columns, transposed).reshape(rhs.shape)

    def _methods(self) -> Iterator[Callable[[bool], _Inverse]]:
        # Elimination suits walks and fills in on well-mixed graphs, where Krylov methods excel.
        if self._bandwidth <= _NARROW_BAND:
            yield self._banded_lu
            return
        yield partial(self._krylov, iterations=min(50 + self.n // 200, 300))
        if self.n >= _MULTIGRID_FROM:
            yield self._multigrid
        if self.n <= _MAX_SEPARATOR or self._narrowed[1] <= _MAX_SEPARATOR:
            yield self._sparse_lu
        else:
            yield partial(self._krylov, iterations=5_000)

    def _refine(self, inverse: _Inverse, rhs: Floats, transposed: bool) -> Floats:
        """Correct the solution until the correction, which estimates its error, is negligible."""
        solution, last = inverse(rhs), np.inf
        for _ in range(20):
            correction = inverse(self._residual(solution, rhs, transposed))
            solution += correction
            size = np.abs(correction).max()
            if size <= TOLERANCE * np.abs(solution).max() < np.inf:
                return solution
            if not size < last / 2:
                break
            last = size
        raise SolverError

    def _residual(self, x: Floats, rhs: Floats, transposed: bool) -> Floats:
        if not transposed:
            flows = self.rate * (x[self.source] - x[self.target])
            return rhs - self.leak * x - np.bincount(self.source, flows, self.n)
        # What enters and leaves a state nearly cancels, so sum it in extended precision.
        flows, net = self.rate * x[self.source], (rhs - self.leak * x).astype(np.longdouble)
        np.add.at(net, self.target, flows.astype(np.longdouble))
        np.subtract.at(net, self.source, flows.astype(np.longdouble))
        return net.astype(np.float64)

    @cached_property
    def _bandwidth(self) -> int:
        return int(np.abs(self.source - self.target).max(initial=0))

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        places = self.source.astype(np.int32), self.target.astype(np.int32)  # as PyAMG needs
        flows = sparse.csr_array((self.rate, places), shape=(self.n, self.n))
        return sparse.csr_array(sparse.diags_array(self.diagonal) - flows)

    @cached_property
    def _narrowed(self) -> tuple[Ints, int]:
        """A new place for each state that keeps moves short, and the longest move then."""
        place = np.argsort(csgraph.reverse_cuthill_mckee(self._matrix))
        return place, int(np.abs(place[self.source] - place[self.target]).max(initial=0))

    def _probed(self, solve: Callable[[Floats, bool], Floats], transposed: bool) -> _Inverse:
        """Refuse factors that have lost a rare exit: the leaks must solve to all ones."""
        if not np.abs(solve(self.leak, False) - 1).max() < 0.01:
            raise SolverError
        return lambda rhs: solve(rhs, transposed)

    def _banded_lu(self, transposed: bool) -> _Inverse:
        width = self._bandwidth
        height = 3 * width + 1
        places = self.target * height + 2 * width + self.source - self.target
        band = np.bincount(places, -self.rate, self.n * height).reshape(self.n, height).T * 1.0
        band[2 * width] = self.diagonal
        factors, pivots, _ = lapack.dgbtrf(band, width, width, overwrite_ab=True)
        return self._probed(
            lambda rhs, flip: lapack.dgbtrs(factors, width, width, rhs, pivots, trans=flip)[0],
            transposed,
        )

    def _sparse_lu(self, transposed: bool) -> _Inverse:
        try:  # the diagonal dominates, so no pivoting is needed
            factors = sparse_linalg.splu(
                self._matrix.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0
            )
        except RuntimeError:  # singular in floating point
            raise SolverError from None
        return self._probed(lambda rhs, flip: factors.solve(rhs, "T" if flip else "N"), transposed)

    def _multigrid(self, transposed: bool) -> _Inverse:
        import pyamg

        matrix = self._matrix.T.tocsr() if transposed else self._matrix
        levels = pyamg.ruge_stuben_solver(matrix, coarse_solver="splu")
        return self._krylov(transposed, iterations=60, guess=levels.aspreconditioner())

    def _krylov(self, transposed: bool, iterations: int, guess: Any = None) -> _Inverse:
        matrix = self._matrix.T if transposed else self._matrix
        guess = sparse.diags_array(1 / self.diagonal) if guess is None else guess
        # BiCGSTAB breaks down on a right-hand side with few entries, unless it starts elsewhere.
        start = np.random.default_rng(0).random(self.n)

        def inverse(rhs: Floats) -> Floats:
            scale = np.linalg.norm(rhs)
            if scale == 0:
                return np.zeros(self.n)
            solution, failed = sparse_linalg.bicgstab(
                matrix, rhs / scale, start / self.n, rtol=1e-6, maxiter=iterations, M=guess
            )
            if failed:
                raise SolverError
            return np.asarray(solution * scale)

        return inverse

    def _eliminate(self, rhs: Floats, transposed: bool) -> Floats:
        """Remove states one by one without ever subtracting (Grassmann, Taksar and Heyman).

        It is slow, and accurate however rare the exits are.
        """
        n, (place, width) = self.n, self._narrowed
        if n * (2 * width + 1) > _MAX_BAND_ENTRIES:
            raise SolverError(
                f"these {n:,} states are left too rarely to solve for accurately in float64, and "
                "are too many for exact elimination. Use gamma < 1 or a horizon"
            )
        # A square view of banded storage; only entries within `width` of the diagonal are used.
        store = np.zeros(n * (2 * width + 1))
        rates = np.lib.stride_tricks.as_strided(store[width:], (n, n), (16 * width, 8))
        np.add.at(rates, (place[self.source], place[self.target]), self.rate)
        order = np.argsort(place)
        leak, x, outflow = self.leak[order], rhs[order], np.empty(n)
        forward = rates.T if transposed else rates
        for k in range(n):
            later = slice(k + 1, k + 1 + width)
            outflow[k] = leak[k] + rates[k, later].sum()
            share = rates[later, k] / outflow[k]
            leak[later] += share * leak[k]
            x[later] += np.outer(forward[later, k] / outflow[k], x[k])
            rates[later, later] += np.outer(share, rates[k, later])
        for k in reversed(range(n)):
            later = slice(k + 1, k + 1 + width)
            x[k] = (x[k] + forward[k, later] @ x[later]) / outflow[k]
        if not np.isfinite(x).all():
            raise SolverError("the answer overflows float64: some states are almost never left")
        return x[place]

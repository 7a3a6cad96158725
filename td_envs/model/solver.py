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
"""The error accepted in an entry, relative to it or to the largest right-hand side."""
MAX_CANCELLATION = 1e10
"""How many times larger than the solution its terms may be. Beyond, rounding would decide it."""

_FAST_LEAK = 1e-4
_MAX_BAND = 256
_MAX_BAND_ENTRIES = 50_000_000
_MAX_ELIMINATION_WORK = 2e11
_MAX_SEPARATOR = 5_000
_MULTIGRID_FROM = 400_000

_Solve = Callable[[Floats, Floats | float], Floats]
"""Solves for a right-hand side. Entries below the second argument are held to its accuracy."""


class SolverError(ArithmeticError):
    """No method reached a trustworthy answer."""


class _Inaccurate(Exception):
    """This method cannot vouch for its answer; try the next."""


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
        self.leak = np.bincount(source[leaves], rate[leaves], n).astype(np.float64) + (1 - gamma)
        self.source, self.target, self.rate = source[stays], target[stays], rate[stays]
        self.diagonal = self.leak + np.bincount(self.source, self.rate, n)

    def solve(self, rhs: Floats, transposed: bool = False) -> Floats:
        """Solve for a vector, or for each column of a matrix."""
        if not rhs.any():
            return np.zeros(rhs.shape)
        columns = rhs.reshape(self.n, -1).T
        units = np.ldexp(1.0, np.frexp(np.abs(columns).max(axis=1, keepdims=True))[1] - 1)
        with np.errstate(all="ignore"):
            solved: Floats = self._solve_rows(columns / units, transposed) * units
        if not np.isfinite(solved).all():
            raise SolverError("the answer, or the number of steps behind it, overflows float64")
        # Rounding must not make a probability or a variance negative.
        return (solved.clip(0) if rhs.min() >= 0 else solved).T.reshape(rhs.shape)

    def _solve_rows(self, rows: Floats, transposed: bool) -> Floats:
        for method in self._methods():
            try:
                solve = method(transposed)
                return np.array([self._solve_row(solve, row, transposed) for row in rows])
            except _Inaccurate:
                continue
        raise SolverError(
            f"these {self.n:,} states are left too slowly to solve for accurately by iteration, "
            "and are too many for exact elimination. Use a smaller gamma or a horizon"
        )

    def _solve_row(self, solve: _Solve, rhs: Floats, transposed: bool) -> Floats:
        mixed = rhs.min() < 0 < rhs.max()
        # Since the leaks solve to ones, a right-hand side that they bound has small terms.
        if not mixed or (not transposed and (_FAST_LEAK * np.abs(rhs) <= self.leak).all()):
            return solve(rhs, 1.0)
        # Where signs mix, no method can do better than the rounding of the terms.
        terms = solve(np.abs(rhs), 1.0)
        solution = solve(rhs, (_FAST_LEAK * terms).clip(1))
        if terms.max() > MAX_CANCELLATION * np.abs(solution).max():
            raise SolverError(
                "gains and losses cancel over so many steps that rounding would decide the answer. "
                "Use a smaller gamma or a horizon"
            )
        return solution

    def _methods(self) -> Iterator[Callable[[bool], _Solve]]:
        # Factoring suits walks and fills in on well-mixed graphs, where Krylov methods excel.
        n, band, moves = self.n, self._bandwidth, len(self.rate)
        if band <= np.clip(12 * moves / n, 48, _MAX_BAND) and 3 * band * n <= _MAX_BAND_ENTRIES:
            yield self._banded_lu
        else:
            flat = self._is_flat()
            if not flat or self.leak.min() > 0.02:
                yield partial(self._krylov, iterations=150 if flat else 40)
            if not flat and (self._matrix + self._matrix.T).nnz <= 3 * n + 2 * _MAX_SEPARATOR:
                yield self._sparse_lu  # a forest, but for a few moves
            elif flat or self._narrowed[1] ** 2 <= 8 * n:
                if n >= _MULTIGRID_FROM and self._hubs is None and self._narrowed[1] > 100:
                    yield self._multigrid
                yield self._sparse_lu
            else:
                width = self._narrowed[1]
                yield partial(self._gauss_seidel, iterations=min(width**3 // (10 * moves), 1_000))
                # Factors that are nearly dense would save nothing over elimination.
                if width <= _MAX_SEPARATOR and not (4 * width > n and self._is_eliminable()):
                    yield self._sparse_lu
        if self._is_eliminable():
            yield self._elimination

    @cached_property
    def _hubs(self) -> Bools | None:
        """The states that very many moves touch, such as a start that is often returned to."""
        degree = np.bincount(self.source, minlength=self.n)
        degree += np.bincount(self.target, minlength=self.n)
        hubs: Bools = degree > 100 + 50 * degree.mean()
        return hubs if 0 < np.count_nonzero(hubs) <= 100 else None

    def _is_flat(self) -> bool:
        """Whether as few moves cross each cut as in a grid, which keeps the factors sparse."""
        low, high = np.minimum(self.source, self.target), np.maximum(self.source, self.target)
        if self._hubs is not None:  # factored last, they cost one row each
            high = np.where(self._hubs[low] | self._hubs[high], low, high)
        crossing = np.bincount(low, minlength=self.n) - np.bincount(high, minlength=self.n)
        return bool(crossing.cumsum().max() ** 2 <= 64 * self.n)

    def _is_eliminable(self) -> bool:
        width = self._narrowed[1]
        entries = self.n * min(2 * width + 1, self.n)
        return entries <= _MAX_BAND_ENTRIES and self.n * width**2 <= _MAX_ELIMINATION_WORK

    def _residual(self, x: Floats, rhs: Floats, transposed: bool) -> Floats:
        if not transposed:
            flows = self.rate * (x[self.source] - x[self.target])
            return rhs - self.leak * x - np.bincount(self.source, flows, self.n)
        # What enters and leaves a state nearly cancels. Rounded to one grid per state, the flows
        # add up exactly, and what the rounding left over is small.
        flows = self.rate * x[self.source]
        sizes = np.abs(flows)
        gross = np.bincount(self.source, sizes, self.n) + np.bincount(self.target, sizes, self.n)
        grid = np.ldexp(4.0, np.frexp(gross)[1])
        coarse, fine = np.zeros(self.n), np.zeros(self.n)
        for states, signed in (self.target, flows), (self.source, -flows):
            rounded = (grid[states] + signed) - grid[states]
            coarse += np.bincount(states, rounded, self.n)
            fine += np.bincount(states, signed - rounded, self.n)
        return (coarse + fine) + (rhs - self.leak * x)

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

    def _refined(self, inverse: Callable[[Floats, bool], Floats], transposed: bool) -> _Solve:
        """Correct a factored solution until the correction, its estimated error, is negligible."""
        # Factors that have lost a rare exit would still converge. The leaks must solve to ones.
        if not np.abs(inverse(self.leak, False) - 1).max() < 0.01:
            raise _Inaccurate

        def solve(rhs: Floats, floor: Floats | float) -> Floats:
            solution, last = inverse(rhs, transposed), np.inf
            while True:
                correction = inverse(self._residual(solution, rhs, transposed), transposed)
                solution += correction
                if _negligible(np.abs(correction), solution, floor):
                    return solution
                if not (size := np.abs(correction).max()) < last / 2:
                    raise _Inaccurate
                last = size

        return solve

    def _banded_lu(self, transposed: bool) -> _Solve:
        width = self._bandwidth
        height = 3 * width + 1
        # Factor the transpose, whose columns are diagonally dominant: no rows are then swapped.
        places = self.source * height + 2 * width + self.target - self.source
        band = np.bincount(places, -self.rate, self.n * height).astype(np.float64, copy=False)
        band[2 * width :: height] = self.diagonal
        factors, pivots, _ = lapack.dgbtrf(
            band.reshape(self.n, height).T, width, width, overwrite_ab=True
        )
        return self._refined(
            lambda rhs, flip: lapack.dgbtrs(factors, width, width, rhs, pivots, trans=not flip)[0],
            transposed,
        )

    def _sparse_lu(self, transposed: bool) -> _Solve:
        try:  # the diagonal dominates, so no pivoting is needed
            factors: Any = sparse_linalg.splu(
                self._matrix.tocsc(),
                permc_spec="MMD_AT_PLUS_A" if self._hubs is None else "COLAMD",
                diag_pivot_thresh=0,
                panel_size=4,
                options={"SymmetricMode": True},
            )
        except RuntimeError:  # singular in floating point
            raise _Inaccurate from None
        return self._refined(lambda rhs, flip: factors.solve(rhs, "NT"[flip]), transposed)

    def _multigrid(self, transposed: bool) -> _Solve:
        import pyamg

        matrix = self._matrix.T.tocsr() if transposed else self._matrix
        levels = pyamg.ruge_stuben_solver(matrix, coarse_solver="splu")
        try:
            return self._krylov(transposed, iterations=40, guess=levels.aspreconditioner())
        except RuntimeError:  # the coarsest level is singular in floating point
            raise _Inaccurate from None

    def _gauss_seidel(self, transposed: bool, iterations: int) -> _Solve:
        """Precondition by sweeps that visit a state after those it leads to, where it can."""
        from pyamg.relaxation.relaxation import gauss_seidel

        # SciPy numbers the components in the order that its depth-first search finishes them.
        member = csgraph.connected_components(self._matrix, connection="strong")[1]
        order = np.argsort(member, kind="stable")
        matrix = sparse.csr_array(self._matrix.T if transposed else self._matrix)[order][:, order]

        def sweep(rhs: Floats) -> Floats:
            ordered, result = np.zeros(self.n), np.empty(self.n)
            gauss_seidel(matrix, ordered, rhs[order], sweep="symmetric")
            result[order] = ordered
            return result

        guess = sparse_linalg.LinearOperator(matrix.shape, sweep, dtype=np.float64)
        return self._krylov(transposed, iterations + 20, guess)

    def _krylov(self, transposed: bool, iterations: int, guess: Any = None) -> _Solve:
        """Iterate until the error is provably small.

        A small residual is not enough: it hides any error in a set that is rarely left. The error
        is at most the largest residual times the solution for a right-hand side of ones.
        """
        matrix = self._matrix.T if transposed else self._matrix
        if guess is None:
            guess = sparse_linalg.LinearOperator(
                matrix.shape, lambda x: x / self.diagonal, dtype=np.float64
            )
        # BiCGSTAB breaks down on a right-hand side with few entries, unless it starts elsewhere.
        start = np.random.default_rng(0).random(self.n) / self.n

        def steps(rhs: Floats, rtol: float) -> Iterator[tuple[Floats, float]]:
            """Ever better solutions, each with its largest residual."""
            solution, residual, last = np.zeros(self.n), rhs, np.inf
            yield solution, np.abs(residual).max()
            while (size := float(np.linalg.norm(residual))) < last / 2:
                step, info = sparse_linalg.bicgstab(
                    matrix, residual / size, start, rtol=rtol, maxiter=iterations, M=guess
                )
                if info > 0:
                    break
                solution, last = solution + size * step, size
                residual = self._residual(size * step, residual, transposed)
                yield solution, np.abs(residual).max()
            raise _Inaccurate

        if transposed or self.leak.min() < _FAST_LEAK:
            rough = steps(np.ones(self.n), 0.3 / self.n**0.5)
            gain = 2 * next(solution for solution, worst in rough if worst < 0.5)
        else:
            gain = np.full(self.n, 1 / self.leak.min())

        def solve(rhs: Floats, floor: Floats | float) -> Floats:
            peak = np.zeros(self.n)  # an overshoot that later steps undo leaves its rounding
            for solution, worst in steps(rhs, 1e-7):
                peak = np.maximum(peak, np.abs(solution))
                if _negligible(gain * worst, solution, floor):
                    break
            if not _negligible(np.finfo(float).eps * peak, solution, floor):
                raise _Inaccurate
            return solution

        return solve

    def _elimination(self, transposed: bool) -> _Solve:
        from td_envs.model.elimination import eliminate

        place, width = self._narrowed
        order = np.argsort(place)
        solve = eliminate(
            place[self.source], place[self.target], self.rate, self.leak[order], width
        )
        return lambda rhs, floor: solve(rhs[order], transposed)[place]


def _negligible(error: Floats, solution: Floats, floor: Floats | float) -> bool:
    """Whether each entry is accurate, so that one huge value excuses no error in the others."""
    size = np.maximum(np.abs(solution), floor)
    return bool(size.max() < np.inf and (error <= TOLERANCE * size).all())

"""A chain's answers in exact rational arithmetic, as an oracle for the solver."""

from fractions import Fraction

import numpy as np


def solve(chain, per_step, gamma=1, transposed=False):
    """(I − γQ)⁻¹ per_step over the non-absorbing states, with each row scaled to sum to 1."""
    inner = np.flatnonzero(~chain.absorbing).tolist()
    rows = {state: {state: Fraction(1)} for state in inner}
    for state in inner:
        own = slice(*chain.row_starts[state : state + 2])
        chances = [Fraction(p) for p in chain.edges.probability[own]]
        for target, chance in zip(chain.edges.target[own].tolist(), chances, strict=True):
            if target in rows:
                i, j = (target, state) if transposed else (state, target)
                rows[i][j] = rows[i].get(j, 0) - Fraction(gamma) * chance / sum(chances)
    x = {state: Fraction(per_step[state]) for state in inner}
    for place, k in enumerate(inner):
        for i in inner[place + 1 :]:
            if factor := rows[i].pop(k, 0) / rows[k][k]:
                x[i] -= factor * x[k]
                for j, entry in rows[k].items():
                    if j != k:
                        rows[i][j] = rows[i].get(j, 0) - factor * entry
    for k in reversed(inner):
        x[k] = (x[k] - sum(entry * x[j] for j, entry in rows[k].items() if j != k)) / rows[k][k]
    return np.array([float(x.get(state, 0)) for state in range(chain.n_states)])

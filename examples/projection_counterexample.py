"""Clipping to known bounds can stop convergence (Gurvits, Lin and Hanson, 1994, section 4.1)."""

import numpy as np

from td_agents import TD, Lambda, Mixture, robustly_anti_stable
from td_envs import random_walk

# The paper's mean matrix. Its eigenvalues have positive real parts, so the free error goes to 0.
a = np.array([[2, -8], [0.5, -1]])
print("eigenvalues:", np.linalg.eigvals(a).round(3))
print("robustly anti-stable:", robustly_anti_stable(a))

# From (1, 1), every step points out of the box, and clipping undoes it.
free, clipped = np.ones(2), np.ones(2)
for n in range(1, 100_001):
    free = free - a @ free / n
    clipped = np.clip(clipped - a @ clipped / n, -1, 1)
    if n in (10, 1_000, 100_000):
        print(f"after {n:>7,} steps: free {free.round(3)}, clipped {clipped}")

# TD takes bounds where this cannot happen: a table, and a weighting that converges on every chain.
agent = TD(Lambda(0.8), bounds=(0, 1)).learn(random_walk().sample(5_000, seed=0))
print("\nTD(0.8) within [0, 1]:", agent.predict([1, 2, 3, 4, 5]).round(2))
try:
    TD(Mixture([2, -1]), bounds=(0, 1))
except ValueError as error:
    print("refused:", error)

"""How often do `evaluate`'s 95% intervals hold the exact value?

Each run draws another random chain of 20 states. The argument is the number of runs.
"""

import sys

import numpy as np

from td_agents import evaluate
from td_envs import random_chain

runs = int(sys.argv[1]) if sys.argv[1:] and sys.argv[1].isdecimal() else 50
print("episodes  gamma  limit  states  start  flagged as not Markov")
for episodes, gamma, limit in [
    (3, 1, None), (30, 1, None), (300, 1, None), (3000, 1, None), (3000, 0.9, None), (3000, 1, 3),
]:  # fmt: skip
    states, starts, flagged = [], [], 0
    for seed in range(runs):
        chain = random_chain(20, noise=0.5, seed=seed)
        result = evaluate(chain, episodes=episodes, gamma=gamma, max_steps=limit, seed=runs + seed)
        truth, start = chain.values(gamma), result.start_value
        states += list(
            ((result.low <= truth) & (truth <= result.high))[result.status == "estimated"]
        )
        starts.append(start.low <= chain.start @ truth <= start.high)
        flagged += result.markov_violation is not None
    shares = f"{np.mean(states):6.1%}  {np.mean(starts):5.1%}"
    print(f"{episodes:8}  {gamma:5}  {limit or '-':>5}  {shares}  {flagged} of {runs}")

"""Training backwards as well as forwards learns the wrong values (Dayan, 1992, section 2.6).

A goes with equal odds to B, which then pays 1, or to C, which pays 0. So B is worth 1. Backward
training also pulls B towards A's 1/2, and settles at 3/4.
"""

from td_agents import TD, BackwardTD, Lambda, PerEpisode
from td_envs import Chain

chain = Chain(
    [
        [0, 0.5, 0.5, 0, 0],
        [0, 0, 0, 1, 0],
        [0, 0, 0, 0, 1],
        [0, 0, 0, 1, 0],
        [0, 0, 0, 0, 1],
    ],
    labels=["A", "B", "C", "Y", "Z"],
    terminal_values={"Y": 1},
    start="A",
)
episodes, steps = chain.sample(20_000, seed=0), PerEpisode(0.2, delay=20)

print(f"{'':>20} A, B, C")
print(f"{'true values':>20}", chain.values()[:3])
for lam in 0, 0.5, 1:
    for name, kind in ("forward", TD), ("backward", BackwardTD):
        agent = kind(Lambda(lam), steps).learn(episodes)
        print(f"{f'{name}, lambda {lam}':>20}", agent.predict(["A", "B", "C"]).round(2))

"""A million states, start to finish, each chain in its own process: python benchmarks/scale.py."""

import multiprocessing
import resource
import time

import td_envs
from td_agents import TD, Lambda

CHAINS = {
    "walk": lambda n: td_envs.random_walk(n),
    "grid": lambda n: td_envs.grid_world(round(n**0.5)),
    "random graph": lambda n: td_envs.random_chain(n, n_successors=5, p_end=0.01),
}


def stages(name, n):
    seconds = []

    def timed(work):
        began = time.perf_counter()
        result = work()
        seconds.append(f"{time.perf_counter() - began:.2f} s")
        return result

    chain = timed(lambda: CHAINS[name](n))
    timed(lambda: td_envs.collect(td_envs.ChainEnv(chain), 100, max_steps=1000, seed=0))
    episodes = timed(lambda: chain.sample(100_000, max_steps=100, seed=0))
    timed(chain.values)
    timed(lambda: TD(Lambda(0.8)).learn(episodes))
    return seconds


def row(name):
    stages(name, 100)  # loads the compiled loops
    seconds = stages(name, 1_000_000)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"| {name} | {' | '.join(seconds)} | {peak:.1f} GB |", flush=True)


if __name__ == "__main__":
    print("| Chain | Build | Collect | Sample | Solve | Train | Peak memory |\n|---|" + "--:|" * 6)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        pool.map(row, CHAINS, chunksize=1)

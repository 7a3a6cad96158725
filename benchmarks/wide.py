"""Time every kind of call at three sizes, to show its overhead and how it grows.

python benchmarks/wide.py [part of a name]
"""

import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
from harness import best_time
from run import duration
from scipy import sparse

import td_agents as agents
import td_envs as envs
from td_agents import LSTD, TD, Lambda, LambdaMu, Mixture, NStep, Table

RNG = np.random.default_rng(0)
CHAIN = envs.random_chain(300, p_end=0.02)
DENSE = RNG.normal(size=(301, 32))
SPARSE = sparse.random_array((301, 4000), density=0.002, rng=RNG)
STEPS, STATES = (1_000, 100_000, 1_000_000), (20, 10_000, 100_000)
FOLDER = tempfile.TemporaryDirectory()


@cache
def episodes(n_steps):
    return CHAIN.sample(n_steps // 50, seed=0)


def learning(make, data=episodes):
    return on_each(data, lambda batch: make().learn(batch).predict(batch[0].observations), STEPS)


def one_episode(n):
    return envs.random_chain(300, p_end=0).sample(1, max_steps=n, seed=0)


def vectors(n):
    own = episodes(n)
    seen = DENSE[own.observations]
    return envs.Episodes.from_arrays(seen, own.rewards, own.lengths, own.terminated)


def on_each(build, call, sizes=STATES):
    return sizes, lambda n: partial(call, build(n))


def on_episodes(call):
    return on_each(episodes, call, STEPS)


def feed(batch):
    agent = TD(Lambda(0.8), update="online")
    for episode in batch:
        states = episode.observations.tolist()
        for t, reward in enumerate(episode.rewards.tolist()):
            agent.observe(states[t], reward, states[t + 1], t + 2 == len(states))


def saved(thing):
    thing.save(path := Path(FOLDER.name, "saved"))
    type(thing).load(path)


def grid(n):
    return envs.grid_world(round(n**0.5))


def by_runs(call):
    return (1, 20, 200), lambda runs: lambda: call(episodes=100, runs=runs, seed=0, progress=False)


JOBS = {
    **{
        f"TD, {update}, {name} (steps)": learning(
            lambda w=weighting, u=update, f=features: TD(w, update=u, features=f)
        )
        for update in ("episode", "online", "sequential")
        for name, weighting, features in [
            ("λ", Lambda(0.8), None),
            ("λ and μ", LambdaMu(0.6, 0.3), None),
            ("1000-step", NStep(1000), None),
            ("20 C_k", Mixture(np.full(20, 0.05)), None),
            ("C_tk", Table(np.full((500, 20), 0.05)), None),
            ("32 dense features", Lambda(0.8), DENSE),
            ("sparse features", Lambda(0.8), SPARSE),
        ]
    },
    "TD, one episode (steps)": learning(lambda: TD(Lambda(0.8), gamma=0.9), one_episode),
    "TD, vector observations (steps)": learning(lambda: TD(Lambda(0.8)), vectors),
    "TD, an episode per call (steps)": on_episodes(
        lambda batch: [*map(TD(Lambda(0.8)).learn, batch)]
    ),
    "TD, a stream (steps)": on_episodes(lambda batch: TD(Lambda(0.8)).learn(iter(batch))),
    "TD.observe (steps)": on_episodes(feed),
    "TrueOnlineTD (steps)": learning(lambda: agents.TrueOnlineTD(0.8, 0.01)),
    "BackwardTD (steps)": learning(lambda: agents.BackwardTD(Lambda(0.5), 0.01)),
    "LSTD, table (steps)": learning(lambda: LSTD(Lambda(0.8))),
    "LSTD, 32 dense features (steps)": learning(lambda: LSTD(Lambda(0.8), features=DENSE)),
    "ModelBased (steps)": learning(agents.ModelBased),
    "MonteCarlo, first visit (steps)": learning(lambda: agents.MonteCarlo(first_visit=True)),
    "Chain.fit (steps)": on_episodes(envs.Chain.fit),
    "evaluate (steps)": on_episodes(agents.evaluate),
    "Episodes.save and load (steps)": on_episodes(saved),
    "collect (steps)": on_episodes(lambda b: envs.collect(envs.ChainEnv(CHAIN), len(b), seed=0)),
    "values, walk (states)": on_each(envs.random_walk, envs.Chain.values),
    "values, grid (states)": on_each(grid, envs.Chain.values),
    "values, random (states)": on_each(envs.random_chain, envs.Chain.values),
    "visits, random (states)": on_each(envs.random_chain, envs.Chain.visits),
    "Chain.save and load (states)": on_each(envs.random_chain, saved),
    "analyze (states)": on_each(
        envs.random_chain,
        lambda c: agents.analyze(c, TD(Lambda(0.8), 0.01)).stable,
        (10, 100, 1000),
    ),
    "mse of 100 episodes (states)": on_each(
        envs.random_chain, lambda c: agents.analyze(c, TD(Lambda(0.8), 0.01)).mse(100), (5, 20, 200)
    ),
    "compare, TD and LSTD (runs)": by_runs(
        lambda **size: agents.compare(envs.boyan(), {1: TD(Lambda(0)), 2: LSTD(Lambda(0))}, **size)
    ),
    **{
        f"sweep, 32 {update} settings (runs)": by_runs(
            lambda u=update, **size: agents.sweep(
                CHAIN, [Lambda(0.8), NStep(8)], np.linspace(0.01, 0.1, 16), update=u, **size
            )
        )
        for update in ("episode", "online", "sequential")
    },
}

if __name__ == "__main__":
    print("| Call (unit of size) | Sizes | Small | Large | Ten times that |\n|---|---|--:|--:|--:|")
    for name, (sizes, prepare) in JOBS.items():
        if "".join(sys.argv[1:]) in name:
            times = [duration(best_time(prepare(size), 1)) for size in sizes]
            print(f"| {name} | {', '.join(map(str, sizes))} | {' | '.join(times)} |", flush=True)

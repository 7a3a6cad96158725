"""Stepping, sampling and solving chains, beside Gymnasium, JAX, QuantEcon and SciPy."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import jax
import numpy as np
import quantecon
from harness import Row, best_time
from scipy import sparse
from scipy.sparse.linalg import spsolve

import td_envs
from td_envs import Chain

jax.config.update("jax_enable_x64", True)


def rows() -> Iterator[Row]:
    yield single_step()
    yield vector_step()
    yield sample("19-state walk", td_envs.random_walk(19))
    yield sample("1000-state jump walk", td_envs.jump_walk())
    yield sample("5,000 random states", td_envs.random_chain(5000, n_successors=5, p_end=0.01))
    yield values("5,000 random states", td_envs.random_chain(5000, n_successors=5), 100, repeats=1)
    yield values("5,000-state walk", td_envs.random_walk(5000), 1 / 1.5)
    yield values("70 × 70 grid", td_envs.grid_world(70), 1 / 1.5)
    yield values("300 × 300 grid", td_envs.grid_world(300), 1 / 1.5)
    yield collect("td_envs/RandomWalk-v0", 10_000)
    yield collect("FrozenLake-v1", 3_000)
    yield vector_collect()


def assert_same_shares(ours: Any, theirs: Any) -> None:
    """Two streams of states spend the same share of their time in each fifth of the states."""
    span = (0, max(np.max(ours), np.max(theirs)))
    shares = [np.histogram(seen, 5, span)[0] / np.size(seen) for seen in (ours, theirs)]
    np.testing.assert_allclose(*shares, atol=0.02)


def restarting(chain: Chain) -> sparse.csr_array:
    """The transitions of one endless run, in which an absorbing state leads to the start."""
    ends, start = sparse.csr_array(chain.absorbing[:, None]), sparse.csr_array(chain.start[None])
    return chain.moves() + ends @ start


def single_step(n_steps: int = 50_000) -> Row:
    """The same lake on both sides, always heading down, with the resets that it needs."""
    lake = gym.make("FrozenLake-v1")
    own = gym.make("td_envs/Chain-v0", chain=Chain.from_env(lake, np.ones(16, int)))

    def run(env: gym.Env[Any, Any], action: int) -> int:
        env.reset(seed=0)
        n_episodes = 0
        for _ in range(n_steps):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
                n_episodes += 1
        return n_episodes

    np.testing.assert_allclose(run(own, 0), run(lake, 1), rtol=0.05)
    ours, theirs = best_time(lambda: run(own, 0)), best_time(lambda: run(lake, 1))
    return Row(f"step through gym.make, {n_steps:,} steps", "FrozenLake-v1", ours, theirs, 8)


def vector_step(n_envs: int = 1024, n_steps: int = 1000) -> Row:
    env = gym.make_vec("td_envs/RandomWalk-v0", n_envs, n_states=19)
    chain, actions = env.unwrapped.chain, np.zeros(n_envs, dtype=np.int64)
    # Two successors per state, so that the peer needs no search.
    targets = np.full((chain.n_states, 2), chain.start.argmax())
    paid = np.zeros((chain.n_states, 2))
    targets[1:-1], paid[1:-1] = chain.edges.target.reshape(-1, 2), chain.edges.reward.reshape(-1, 2)
    targets, paid, ends = map(jax.numpy.asarray, (targets, paid, chain.absorbing))

    @jax.jit
    def step(key: Any, states: Any) -> Any:
        key, own = jax.random.split(key)
        move = (jax.random.uniform(own, (n_envs,)) < 0.5).astype(int)
        return key, targets[states, move], paid[states, move], ends[targets[states, move]]

    def theirs() -> Any:
        key, states = jax.random.PRNGKey(0), jax.numpy.full(n_envs, chain.start.argmax())
        for _ in range(n_steps):
            key, states, _, _ = step(key, states)
        return np.asarray(states)

    def ours() -> Any:
        env.reset(seed=0)
        for _ in range(n_steps):
            states = env.step(actions)[0]
        return states

    np.testing.assert_allclose(ours().std(), theirs().std(), rtol=0.1)
    job = f"vector step, {n_envs:,} environments × {n_steps:,} steps"
    return Row(job, "a jitted JAX step", best_time(ours), best_time(theirs), 3)


def sample(name: str, chain: Chain, n_steps: int = 1_000_000) -> Row:
    n_episodes = int(n_steps / (chain.start @ chain.absorption_times()))
    seen = chain.sample(n_episodes, seed=0).observations
    matrix, times = restarting(chain), []
    for form in matrix.toarray(), sparse.csr_matrix(matrix):  # the peer gets its faster form
        peer = quantecon.MarkovChain(form)

        def theirs(peer: Any = peer) -> Any:
            rng = np.random.default_rng(0)
            return peer.simulate_indices(len(seen), init=int(seen[0]), random_state=rng)

        assert_same_shares(seen, theirs())
        times.append(best_time(theirs))
    ours = best_time(lambda: chain.sample(n_episodes, seed=0), repeats=20)
    return Row(f"chain.sample, {name}, 1 M steps", "QuantEcon", ours, min(times), 4)


def values(name: str, chain: Chain, target: float, repeats: int = 5) -> Row:
    inner = ~chain.absorbing
    matrix = (sparse.eye_array(chain.n_states) - chain.moves())[inner][:, inner].tocsc()
    rewards, answers = chain.expected_rewards[inner], []
    theirs = best_time(lambda: answers.append(spsolve(matrix, rewards)), repeats=repeats)
    np.testing.assert_allclose(chain.values()[inner], answers[0], rtol=1e-8, atol=1e-9)
    return Row(f"chain.values, {name}", "spsolve", best_time(chain.values), theirs, target)


def plain_loop(env: gym.Env[Any, Any], n_episodes: int) -> list[Any]:
    """What a user would write: one list of transitions per episode."""
    env.reset(seed=0)
    env.action_space.seed(1)
    choose = env.action_space.sample if env.action_space.n > 1 else int
    episodes = []
    for _ in range(n_episodes):
        (state, _), steps, over = env.reset(), [], False
        while not over:
            action = choose()
            following, reward, terminated, truncated, _ = env.step(action)
            steps.append((state, action, reward, following, terminated))
            state, over = following, terminated or truncated
        episodes.append(steps)
    return episodes


def beside_plain_loop(job: str, env: Any, single: gym.Env[Any, Any], n_episodes: int) -> Row:
    episodes = td_envs.collect(env, n_episodes, seed=0)
    left = [step[0] for episode in plain_loop(single, n_episodes) for step in episode]
    assert_same_shares(episodes.observations[episodes.steps()[0]], left)
    ours = best_time(lambda: td_envs.collect(env, n_episodes, seed=0))
    theirs = best_time(lambda: plain_loop(single, n_episodes))
    return Row(f"collect, {job}, {n_episodes:,} episodes", "a plain loop", ours, theirs)


def collect(name: str, n_episodes: int) -> Row:
    return beside_plain_loop(name, gym.make(name), gym.make(name), n_episodes)


def vector_collect(name: str = "td_envs/RandomWalk-v0") -> Row:
    return beside_plain_loop(f"1,024 × {name}", gym.make_vec(name, 1024), gym.make(name), 30_000)

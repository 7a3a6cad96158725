import copy
import pickle
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger

from td_agents import DivergenceError, LinearA2C, PPOCritic, UnsuitableEpisodes
from td_envs import Episode, Episodes, collect, random_walk

WALK = random_walk()
STATES = np.arange(7)
FEATURES = np.random.default_rng(0).uniform(-1, 1, (7, 3))
CRITICS = [LinearA2C, partial(PPOCritic, n_epochs=2)]


def online_td0(episodes, features, alpha, gamma, initial):
    w = np.full(features.shape[1], initial)
    for episode in episodes:
        x = features[episode.observations]
        for t, reward in enumerate(episode.rewards):
            following = 0 if episode.terminated and t == len(episode) - 1 else x[t + 1] @ w
            w = w + alpha * (reward + gamma * following - x[t] @ w) * x[t]
    return features @ w


@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.integers(0, 999), st.sampled_from([0.5, 1.0]), st.integers(1, 6), st.integers(0, 3))
def test_linear_critic_is_online_td0(seed, gamma, max_steps, kind):
    episodes = WALK.sample(8, seed=seed, max_steps=max_steps)
    features = [None, FEATURES, sparse.csr_array(FEATURES), FEATURES.__getitem__][kind]
    agent = LinearA2C(0.2, gamma=gamma, initial=0.3, features=features)
    agent.learn(episodes[:3]).learn(iter(episodes[3:]))
    expected = online_td0(episodes, FEATURES if kind else np.eye(7), 0.2, gamma, 0.3)
    np.testing.assert_allclose(agent.predict(STATES)[1:-1], expected[1:-1], atol=1e-6)


def test_a_rollout_per_episode_is_td_lambda():
    episodes, v = WALK.sample(10, seed=1, max_steps=7), np.full(7, 0.5)
    for e in episodes:
        following = v[e.observations[1:]]
        following[-1] *= not e.terminated
        errors = e.rewards + 0.9 * following - v[e.observations[:-1]]
        for t in range(len(e)):
            v[e.observations[t]] += 0.1 * errors[t:] @ (0.9 * 0.7) ** np.arange(len(e) - t)
    agent = LinearA2C(0.1, gamma=0.9, lam=0.7, n_steps=None, initial=0.5).learn(episodes)
    np.testing.assert_allclose(agent.weights, v, atol=1e-6)


@pytest.mark.parametrize("n_steps", [2, 3, 7, 100])
def test_every_step_counts_once_whatever_the_rollout(n_steps):
    episodes = [Episode([s, 9], [s + 1.0]) for s in range(7)]
    episodes.insert(2, Episode([8], [], terminated=False))
    agent = LinearA2C(0.5, n_steps=n_steps).learn(episodes[:6]).learn([]).learn(episodes[6:])
    np.testing.assert_allclose(agent.predict(STATES), (STATES + 1) / 2, rtol=1e-6)
    assert agent.model.num_timesteps == 7


def test_ppo_critic_is_stock_ppo_on_the_live_environment():
    env = gym.make("td_envs/RandomWalk-v0", max_episode_steps=4)
    episodes = collect(copy.deepcopy(env), 12, seed=5)
    options = {"n_steps": episodes.n_steps, "batch_size": episodes.n_steps, "gamma": 0.9}

    class Playback(gym.Env):
        observation_space, action_space = env.observation_space, env.action_space
        queue = iter([*episodes, episodes[0]])

        def reset(self, seed=None):
            self.episode, self.t = next(self.queue), 0
            return self.episode.observations[0], {}

        def step(self, action):
            e, self.t = self.episode, self.t + 1
            end = self.t == len(e)
            return e.observations[self.t], e.rewards[self.t - 1], end and e.terminated, end, {}

    stock = PPO(
        "MlpPolicy", Playback(), seed=int(np.random.default_rng(3).integers(2**32)), **options
    )
    stock.set_logger(Logger(None, []))
    expected = stock.learn(episodes.n_steps).policy.predict_values(torch.arange(7)).detach()
    ours = PPOCritic(seed=3, **options).learn(episodes)
    np.testing.assert_allclose(ours.predict(STATES), expected.ravel(), atol=1e-5)


def test_ppo_critic_learns_from_a_few_episodes_at_a_time():
    agent, episodes = PPOCritic(seed=0), WALK.sample(100, seed=0)
    for first in range(0, 100, 10):
        agent.learn(episodes[first : first + 10])
    assert agent.model.num_timesteps == episodes.n_steps
    assert np.corrcoef(agent.predict(STATES)[1:-1], WALK.values()[1:-1])[0, 1] > 0.9


@pytest.mark.parametrize("make", CRITICS)
def test_copies_go_on_alike(make):
    episodes = WALK.sample(4, seed=2)
    agent = pickle.loads(pickle.dumps(make(seed=2**63))).learn(episodes[:2])
    agents = [agent, copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))]
    first, *others = [a.learn(episodes[2:]).predict(STATES) for a in agents]
    np.testing.assert_array_equal(others, [first, first])


def test_seed_attribute_decides_in_any_thread_and_nothing_global_changes(tmp_path, monkeypatch):
    def run(seed):
        agent = copy.deepcopy(template)
        agent.seed = seed
        return agent.learn(episodes[:2]).learn(episodes[2:]).predict(STATES).tolist()

    def global_state():
        numpy_state = pickle.dumps(np.random.get_state())  # noqa: NPY002
        return random.getstate(), numpy_state, torch.get_rng_state().tolist()

    template, episodes = PPOCritic(n_epochs=2, batch_size=4), WALK.sample(4, seed=0)
    before, alone = global_state(), [run(1), run(2)]
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, [1, 2, 1, 2])) == alone * 2
    assert alone[0] != alone[1]
    assert global_state() == before
    assert not list(tmp_path.iterdir())


def test_tables_grow_and_match_labels():
    linear = LinearA2C(0.5, initial=1.0).learn(Episode(["a", "end"], [3.0]))
    linear.learn(Episode(["b", "a", "end"], [0.0, 4.0]))
    assert linear.predict(["a", "b", "never"]).tolist() == [3.0, 1.5, 1.0]
    ppo = PPOCritic(seed=0).learn(Episode(["a", "end"], [3.0]))
    before = ppo.predict(["a"])
    ppo.ppo_options["learning_rate"] = 0.0
    assert ppo.learn(Episode(["b", "end"], [0.0])).predict(["a"]) == pytest.approx(before)


@pytest.mark.parametrize("make", CRITICS)
@pytest.mark.parametrize("name", ["CartPole-v1", "Blackjack-v1"])
def test_vectors_and_tuples(make, name):
    episodes = collect(gym.make(name), 2, seed=0)
    agent = make(seed=0)
    assert not agent.predict(episodes.observations).any()
    values = agent.learn(episodes).predict(episodes.observations)
    assert values.shape == (len(episodes.observations),)
    assert values.any()


def test_divergence_keeps_finite_weights():
    agent = LinearA2C(1e6)
    with pytest.raises(DivergenceError, match="step size"):
        agent.learn(WALK.sample(50, seed=0))
    assert np.isfinite(copy.deepcopy(agent).predict(STATES)).all()


def test_bad_input_leaves_the_agent_as_it_was():
    agent = LinearA2C(features=FEATURES).learn(WALK.sample(3, seed=0))
    before = agent.predict(STATES)
    with pytest.raises(ValueError, match="7"):
        agent.learn([Episode([1, 2], [1.0]), Episode([7, 1], [1.0])])
    np.testing.assert_array_equal(agent.predict(STATES), before)
    with pytest.raises(UnsuitableEpisodes, match="limit"):
        PPOCritic().learn(Episodes([Episode([0, 10**6], [1.0])]))
    with pytest.raises(TypeError, match="epochs"):
        PPOCritic(epochs=3)
    with pytest.raises(TypeError, match="schedule"):
        PPOCritic(learning_rate=lambda progress: progress)


def test_without_the_extra():
    script = """
import sys
import td_agents.sb3
from td_agents import LinearA2C, check_learner, score_critic
assert "torch" not in sys.modules
sys.modules["stable_baselines3"] = None
for use in LinearA2C, lambda: td_agents.sb3.ScoreCallback:
    try:
        use()
    except ModuleNotFoundError as error:
        print(error)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.count('pip install ".[sb3]"') == 2

from pathlib import Path

import gymnasium as gym
from numpy.testing import assert_array_equal

from td_agents import QLearning, score_critic
from td_envs import Chain, collect


def trained():
    env = gym.make("FrozenLake-v1", is_slippery=False)
    return env, QLearning(16, 4, gamma=0.9, initial=1.0).explore(env, 2000, seed=0)


def test_it_acts_and_is_scored_as_its_greedy_policy():
    env, agent = trained()
    assert collect(env, 3, policy=agent).lengths.tolist() == [6] * 3
    assert abs(Chain.from_env(env, agent).values(0.9)[0] - 0.9**5) < 1e-12
    assert score_critic(agent, env).rms < 0.01


def test_a_loaded_agent_goes_on_as_if_it_had_never_stopped(tmp_path):
    env, agent = trained()
    agent.save(tmp_path / "q")
    twin = QLearning.load(tmp_path / "q")
    assert_array_equal(twin.explore(env, 50, seed=1).q, agent.explore(env, 50, seed=1).q)


def test_format_1_opens():
    agent = QLearning.load(Path(__file__).parents[2] / "saved" / "QLearning-1.zip")
    assert agent.learn_transitions([0], [1], [2.0], [1], [True]).q[0, 1] == (4 + 2) / 2

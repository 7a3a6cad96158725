import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger

from td_agents import Lambda, LambdaMu, NStep, Table, weighted_returns
from td_agents.sb3 import WeightedDictRolloutBuffer, WeightedRolloutBuffer

SPACE = gym.spaces.Discrete(1)


def filled(kind, rewards, values, last, ends, **options):
    buffer = kind(len(rewards), SPACE, SPACE, "cpu", n_envs=rewards.shape[1], **options)
    buffer.rewards, buffer.values, buffer.advantages = rewards, values, np.zeros(rewards.shape)
    buffer.episode_starts[1:] = ends[:-1]
    buffer.compute_returns_and_advantage(torch.tensor(last), ends[-1])
    return buffer


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(0, 999), st.integers(1, 30), st.floats(0, 1, width=16), st.floats(0, 1))
def test_weighted_returns_equal_sb3s(seed, n, gamma, lam):
    rng = np.random.default_rng(seed)
    rewards, values, following = rng.normal(size=(3, n, 3))
    terminated, truncated = rng.random((2, n, 3)) < 0.2
    ends = terminated | truncated
    following[:-1] = np.where(ends[:-1], following[:-1], values[1:])
    arrays = rewards + gamma * following * (truncated & ~terminated), values, following[-1], ends
    stock = filled(RolloutBuffer, *arrays, gamma=gamma, gae_lambda=lam)
    ours = weighted_returns(
        rewards, values, following, terminated, truncated, Lambda(lam), gamma=gamma
    )
    np.testing.assert_allclose(ours, stock.returns, atol=1e-5)
    buffer = filled(WeightedRolloutBuffer, *arrays, gamma=gamma, gae_lambda=lam)
    np.testing.assert_allclose(buffer.advantages, stock.advantages, atol=1e-5)


def test_two_step_returns():
    rewards, values = np.array([[1.0, 2, 4, 8, 16]]).T, np.array([[0.0, 10, 20, 30, 40]]).T
    ends = np.array([[False, False, True, False, False]]).T
    buffer = filled(
        WeightedRolloutBuffer, rewards, values, [64.0], ends, gamma=0.5, weighting=NStep(2)
    )
    assert buffer.returns.ravel().tolist() == [1 + 1 + 5, 2 + 2, 4, 8 + 8 + 16, 16 + 32]


def as_dict(env):
    space = gym.spaces.Dict({"x": env.observation_space})
    return gym.wrappers.TransformObservation(env, lambda x: {"x": x}, space)


@pytest.mark.parametrize("algorithm", [A2C, PPO])
@pytest.mark.parametrize("wrapper", [None, as_dict])
def test_training_equals_stock_gae_under_time_limits(algorithm, wrapper, tmp_path):
    def train(**options):
        limit = {"max_episode_steps": 14}
        envs = make_vec_env("CartPole-v1", 2, env_kwargs=limit, wrapper_class=wrapper)
        policy = "MultiInputPolicy" if wrapper else "MlpPolicy"
        model = algorithm(policy, envs, n_steps=32, seed=0, **options)
        model.set_logger(Logger(None, []))
        return model.learn(128)

    def weighted(weighting):
        kind = WeightedDictRolloutBuffer if wrapper else WeightedRolloutBuffer
        return train(rollout_buffer_class=kind, rollout_buffer_kwargs={"weighting": weighting})

    stock, other = train(gae_lambda=0.7).policy.parameters_to_vector(), weighted(LambdaMu(0.7, 0.5))
    np.testing.assert_allclose(
        weighted(Lambda(0.7)).policy.parameters_to_vector(), stock, atol=1e-5
    )
    assert np.abs(other.policy.parameters_to_vector() - stock).max() > 1e-4
    other.save(tmp_path / "model")
    assert algorithm.load(tmp_path / "model").rollout_buffer.weighting == LambdaMu(0.7, 0.5)


def test_a_weighting_with_t_is_refused():
    with pytest.raises(ValueError, match="depends on t"):
        WeightedRolloutBuffer(4, SPACE, SPACE, weighting=Table([[1.0]]))

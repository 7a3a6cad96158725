"""PPO on CartPole with three weightings in place of GAE. Pass --full for a budget that can tell."""

import sys

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger

from td_agents import Lambda, LambdaMu, NStep
from td_agents.sb3 import WeightedRolloutBuffer

SEEDS, STEPS = (10, 20_480) if "--full" in sys.argv else (2, 4096)
# Each gives the TD errors a total weight of 20. The first is PPO's default.
WEIGHTINGS = Lambda(0.95), LambdaMu(0.9, 0.5), NStep(20)


def mean_episode_return(weighting, seed):
    envs = make_vec_env("CartPole-v1", n_envs=8, seed=seed)
    model = PPO(
        "MlpPolicy",
        envs,
        n_steps=128,
        batch_size=256,
        rollout_buffer_class=WeightedRolloutBuffer,
        rollout_buffer_kwargs={"weighting": weighting},
        seed=seed,
        device="cpu",
    )
    model.set_logger(Logger(None, []))
    model.learn(STEPS)
    return np.mean([episode["r"] for episode in model.ep_info_buffer])


torch.set_num_threads(1)
print(f"Return of the last 100 episodes in {STEPS:,} steps: mean ± standard error, {SEEDS} seeds")
for weighting in WEIGHTINGS:
    returns = [mean_episode_return(weighting, seed) for seed in range(SEEDS)]
    print(f"{weighting!s:14}{np.mean(returns):6.1f} ± {np.std(returns, ddof=1) / SEEDS**0.5:.1f}")

"""A neural critic for a fixed CartPole policy. Pass --full for a budget that can tell."""

import sys

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from td_agents import Lambda, LambdaMu, NeuralTD, NStep
from td_envs import collect

SEEDS, EPISODES = (10, 400) if "--full" in sys.argv else (2, 40)
WEIGHTINGS = Lambda(0), Lambda(0.95), LambdaMu(0.9, 0.5), NStep(20), Lambda(1)
GAMMA = 0.99


def play(n_episodes, seed):
    """Push the cart towards the side that the pole leans to. It falls in about 40 steps."""
    return collect(gym.make("CartPole-v1"), n_episodes, policy=lambda x: int(x[2] > 0), seed=seed)


def rms_error(weighting, episodes, seed):
    torch.manual_seed(seed)
    module = nn.Sequential(
        nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1)
    )
    agent = NeuralTD(module, weighting, 0.01, gamma=GAMMA, seed=seed).learn(episodes)
    return np.sqrt(np.mean((agent.predict(states) - exact) ** 2))


# The policy and the moves are certain, so a state's value follows from the steps it has left.
held_out = play(100, seed=1000)
states = np.concatenate([episode.observations[:-1] for episode in held_out])
steps_left = np.concatenate([np.arange(len(episode), 0, -1) for episode in held_out])
exact = (1 - GAMMA**steps_left) / (1 - GAMMA)

torch.set_num_threads(1)
data = [play(EPISODES, seed) for seed in range(SEEDS)]
print(f"RMS error after {EPISODES} episodes: mean ± standard error, {SEEDS} seeds")
print(f"{'best constant':14}{exact.std():6.2f}")
for weighting in WEIGHTINGS:
    errors = [rms_error(weighting, episodes, seed) for seed, episodes in enumerate(data)]
    print(f"{weighting!s:14}{np.mean(errors):6.2f} ± {np.std(errors, ddof=1) / SEEDS**0.5:.2f}")

"""Ask any kind of critic for its values. SB3 is recognised without importing it."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from td_agents.networks.running import as_floats, as_input, chunks, evaluating
from td_envs.checks import Floats


def is_sb3(critic: object) -> bool:
    """Whether `critic` is a model of Stable-Baselines3."""
    base = sys.modules.get("stable_baselines3.common.base_class")
    return base is not None and isinstance(critic, base.BaseAlgorithm)


def values_of(critic: Any, observations: NDArray[Any]) -> Floats:
    """One value per observation from an SB3 model, a `Predictor`, a function or a torch module."""
    torch = sys.modules.get("torch")
    if is_sb3(critic):
        answer = sb3_outputs(critic, observations)[0]
    elif hasattr(critic, "predict"):
        answer = critic.predict(observations)
    elif torch and isinstance(critic, torch.nn.Module):
        with evaluating(critic):
            answer = critic(as_input(critic, observations))
    elif callable(critic):
        answer = critic(observations)
    else:
        raise TypeError(
            "a critic is an SB3 model, an object with predict(observations), or a function of a "
            f"batch of observations; not {type(critic).__name__}"
        )
    values = as_floats("the critic's answer", answer)
    if values.shape not in ((len(observations),), (len(observations), 1)):
        raise ValueError(
            f"the critic must give one value for each of {len(observations)} observations, not "
            f"an array of shape {values.shape}"
        )
    return values.ravel()


def sb3_outputs(model: Any, observations: NDArray[Any]) -> tuple[Floats, Floats]:
    """A model's values, and the chances of its actions. DQN's are those of the greedy policy."""
    network, scaler = model.policy, model.get_vec_normalize_env()
    if not (hasattr(network, "q_net") or hasattr(network, "predict_values")):
        raise TypeError(f"only PPO, A2C and DQN can be scored, not {type(model).__name__}")
    values, chances = [], []
    with evaluating(network):
        for part in chunks(len(observations)):
            seen = observations[part]
            tensor = network.obs_to_tensor(scaler.normalize_obs(seen) if scaler else seen)[0]
            if hasattr(network, "q_net"):
                q = as_floats("Q", network.q_net(tensor))
                values.append(q.max(axis=1))
                chances.append(np.eye(q.shape[1])[q.argmax(axis=1)])
            else:
                values.append(as_floats("V", network.predict_values(tensor)).ravel())
                chances.append(as_floats("π", network.get_distribution(tensor).distribution.probs))
    joined = np.concatenate(values)
    return scaler.unnormalize_reward(joined) if scaler else joined, np.concatenate(chances)

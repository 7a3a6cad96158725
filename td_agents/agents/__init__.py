"""Agents: everything with `learn(episodes)` and `predict(observations)`."""

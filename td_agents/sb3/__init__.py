"""Stable-Baselines3: its critics as baselines, and a buffer, a callback and an adapter for it."""

from typing import Any

import lazy_loader

from td_envs.checks import require

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name in __all__:
        require("stable_baselines3", "sb3")
    return _load(name)

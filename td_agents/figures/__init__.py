"""Classic figures, each as a short function that a student can copy and change.

Each takes another `chain`, the number of `runs` and a `seed`, and returns a `Reproduction`.
"""

import inspect
from collections.abc import Callable
from typing import Any

from td_agents.figures import aggregation, boyan, long_walk, short_walk, sutton_1988, theory
from td_agents.figures.result import Reproduction
from td_envs import Chain

__all__ = ["FIGURES", "Reproduction", "reproduce"]

FIGURES: dict[str, Callable[..., Reproduction]] = {
    "sutton-3": sutton_1988.figure_3,
    "sutton-4": sutton_1988.figure_4,
    "sutton-5": sutton_1988.figure_5,
    "book-example-6.2": short_walk.example_6_2,
    "book-6.2": short_walk.figure_6_2,
    "book-7.2": long_walk.figure_7_2,
    "book-9.1": aggregation.figure_9_1,
    "book-9.2": aggregation.figure_9_2,
    "book-12.3": long_walk.figure_12_3,
    "book-12.6": long_walk.figure_12_6,
    "book-12.8": long_walk.figure_12_8,
    "boyan": boyan.td_against_lstd,
    "lambda-mu": theory.lambda_mu,
    "feature-bias": theory.feature_bias,
    "exact-curves": theory.exact_curves,
}
"""The protocols by name."""


def reproduce(name: str, chain: Any = None, **options: Any) -> Reproduction:
    """Run the protocol of a classic figure, such as "sutton-5", on its own chain or on `chain`.

    Every protocol takes `runs` and `seed`. `td-chains reproduce --list` shows the names.

    >>> data = reproduce("sutton-5").data
    >>> bool(data.loc[data["rms"].idxmin(), "lambda"] < 0.5)
    True
    """
    function = protocol(name)
    if chain is not None:
        chain = chain if isinstance(chain, Chain) else Chain.from_env(chain)
        if (stuck := chain.live & chain.trapped).any():
            raise ValueError(
                "the figures need episodes that end, but from these states none does: "
                + chain.names.describe(stuck.nonzero()[0])
            )
    return function(chain, **options)


def protocol(name: str) -> Callable[..., Reproduction]:
    """The function that draws the figure called `name`."""
    if name not in FIGURES:
        raise ValueError(f"unknown figure {name!r}; choose from {', '.join(FIGURES)}")
    return FIGURES[name]


def select(names: list[str]) -> list[str]:
    """The figures that `names` stand for: "sutton" means all that begin so, and none means all."""
    chosen = []
    for name in names or FIGURES:
        family = [own for own in FIGURES if own.startswith((f"{name}-", f"{name}."))]
        if not family:
            protocol(name)
        chosen += family or [name]
    return list(dict.fromkeys(chosen))


def script(name: str) -> str:
    """The source of a program that draws the figure: its module, and a call."""
    function = protocol(name)
    source = inspect.getsource(inspect.getmodule(function) or function)
    call = f'print(*{function.__name__}().save("my-{name}"))'
    return f'{source}\n\nif __name__ == "__main__":\n    {call}\n'

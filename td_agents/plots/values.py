"""Estimates beside the true values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from td_agents.plots import style
from td_envs import Chain, checks
from td_envs.checks import Floats

_FEW = 30


def estimates(
    chain: Chain, estimated: Any, ax: Axes | None = None, *, gamma: float | None = None
) -> Axes:
    """Estimates and true values, for the states that the start can reach and that do not absorb.

    `estimated` is an agent, one value per state or the result of `evaluate`, or a mapping from
    names to these. `gamma` is by default that of the agents, and otherwise 1.
    """
    named = estimated if isinstance(estimated, Mapping) else {"estimate": estimated}
    discounts = {each.gamma for each in named.values() if hasattr(each, "gamma")}
    if len(discounts := discounts | ({gamma} - {None})) > 1:
        raise ValueError(
            f"the values have different discounts, {sorted(discounts)}; plot them apart"
        )
    states = np.flatnonzero(chain.live)
    truth = chain.values(discounts.pop() if discounts else 1.0)[states]
    curves = [by_state(chain, each, str(name))[states] for name, each in named.items()]
    ax, few = style.axes(ax), len(states) <= _FEW
    places = np.arange(len(states)) if chain.labels else states
    ax.plot(places, truth, color="black", marker="s" * few, markersize=3, label="true value")
    for (name, each), curve in zip(named.items(), curves, strict=True):
        look = style.line_style(style.n_coloured(ax))
        ax.plot(places, curve, marker="o" * few, markersize=4, label=style.plain(name), **look)
        if hasattr(each, "low"):
            low, high = (by_state(chain, each, str(name), end)[states] for end in ("low", "high"))
            ax.fill_between(places, low, high, color=look["color"], alpha=0.18, linewidth=0)
    span = max(np.ptp(truth), np.abs(truth).max()) if len(truth) else 0
    if span and any((np.abs(curve - truth) > 10 * span).any() for curve in curves):
        ax.set_ylim(truth.min() - span, truth.max() + span)  # keep the truth readable
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if chain.labels:
        style.name_ticks(ax.xaxis, [chain.labels[state] for state in states], _FEW)
        ax.tick_params("x", labelrotation=90 * (sum(len(chain.labels[s]) for s in states) > 60))
    return style.finish(ax, "state", "value")


def by_state(chain: Chain, source: Any, name: str = "values", field: str = "values") -> Floats:
    """One number for each state of `chain`, from an agent, an evaluation or an array."""
    if hasattr(source, "low"):
        # An evaluation lists the states that its episodes knew, in their order.
        found = dict(zip(source.states.tolist(), getattr(source, field), strict=True))
        by_label = chain.labels if source.states.dtype.kind in "OUT" else None
        return np.array([found.get(key, np.nan) for key in by_label or range(chain.n_states)])
    if hasattr(source, "predict"):
        values, states = np.zeros(chain.n_states), np.flatnonzero(~chain.absorbing)
        labelled = chain.labels and getattr(source, "labels", None)
        values[states] = source.predict(np.array(chain.labels)[states] if labelled else states)
        return values
    values = checks.floats(name, source)
    if values.shape != (chain.n_states,):
        raise ValueError(
            f"{name} must have one value for each of the {chain.n_states:,} states, absorbing "
            f"ones included, not shape {values.shape}"
        )
    return values

"""What an agent sees of a state: its number or its feature vector."""

from typing import Any, cast

import numpy as np
from gymnasium import spaces
from scipy import sparse

from td_envs import checks, features
from td_envs.model.chain import Chain


def observation_table(chain: Chain, given: Any) -> tuple[spaces.Space[Any], Any]:
    """The observation space, and one row per state (None where the number is observed)."""
    if not isinstance(chain, Chain):
        raise TypeError(f"expected a Chain, not {type(chain).__name__}; build one with Chain(...)")
    if given is None:
        return spaces.Discrete(chain.n_states), None
    table: Any = features.named(given, chain) if isinstance(given, str) else given
    if sparse.issparse(table):
        table = sparse.csr_array(cast(Any, table), dtype=np.float64, copy=True)
        checks.finite("features", table.data)
    else:
        table = checks.finite("features", table).copy()
    if table.ndim != 2 or table.shape[0] != chain.n_states or table.shape[1] == 0:
        raise ValueError(
            f"features need one row for each of the {chain.n_states} states, absorbing ones "
            f"included, not shape {table.shape}"
        )
    # One range for all columns, because Gymnasium warns of a column whose bounds are equal.
    low, high = min(table.min(), 0.0), max(table.max(), 1.0)
    return spaces.Box(low, high, (table.shape[1],), np.float64), table


def rows(table: Any, states: Any) -> Any:
    """A fresh copy of the features of one state, or of an array of states."""
    if isinstance(table, np.ndarray):
        return table.take(states, axis=0)
    if np.ndim(states):
        return table[states].toarray()
    row, entries = np.zeros(table.shape[1]), slice(*table.indptr[states : states + 2])
    np.add.at(row, table.indices[entries], table.data[entries])
    return row


def chosen_start(chain: Chain, state: object) -> int:
    """Check the state that `reset(options={"state": ...})` asks for."""
    number = chain.index(state)
    if chain.absorbing[number]:
        raise ValueError(f"an episode cannot begin in the absorbing state {state!r}")
    return number

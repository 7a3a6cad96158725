"""Questions about a chain that depend only on which moves are possible."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from td_envs.checks import Bools


def reachable(moves: sparse.csr_array, origins: Bools) -> Bools:
    """The states that some path from `origins` visits, the origins included."""
    n, seeds = len(origins), np.flatnonzero(origins)
    # One added state that leads to every origin makes it a single search.
    targets = np.concatenate([moves.indices, seeds])
    parts = np.ones(len(targets)), targets, np.append(moves.indptr, len(targets))
    joined = sparse.csr_array(parts, shape=(n + 1, n + 1))
    found = np.zeros(n + 1, dtype=np.bool_)
    found[csgraph.breadth_first_order(joined, n, return_predecessors=False)] = True
    return found[:n]


def leading_to(moves: sparse.csr_array, goals: Bools) -> Bools:
    """The states from which some path visits `goals`, the goals included."""
    return reachable(moves.T.tocsr(), goals)


def in_closed_sets(moves: sparse.csr_array) -> Bools:
    """The states that every path from them can come back to."""
    n_sets, member = csgraph.connected_components(moves, connection="strong")
    left, entered = np.repeat(member, np.diff(moves.indptr)), member[moves.indices]
    closed = np.ones(n_sets, dtype=np.bool_)
    closed[left[left != entered]] = False
    return closed[member]

"""Tiny chains for debugging a value learner. Each adds one way to go wrong to those before it.

Every move is certain. A state is observed as a one-hot vector, and some states look alike: only
then do λ, and the value of an observation that ends an episode, change what is learnt.
"""

from typing import Any, NamedTuple


class Probe(NamedTuple):
    """States in a row. State i pays `rewards[i]` on moving to i + 1, and the last one absorbs."""

    topic: str
    looks: str
    """A letter for each state. "A" is observed as (1, 0, …), "B" as (0, 1, …), and so on."""
    rewards: tuple[float, ...]
    starts: tuple[int, ...] = (0,)
    limit: int | None = None

    def registration(self) -> dict[str, Any]:
        """The arguments that register it, all of them plain enough for JSON."""
        n = len(self.looks)
        chain = {
            "transitions": [[float(j == i + 1) for j in range(n)] for i in range(n)],
            "state_rewards": [*self.rewards, 0.0],
            "start": [(i in self.starts) / len(self.starts) for i in range(n)],
            "features": [[float(a == b) for b in sorted(set(self.looks))] for a in self.looks],
        }
        return {"kwargs": chain, "max_episode_steps": self.limit}


PROBES = {
    "ProbeReward": Probe("learning a single reward", "AA", (1.0,)),
    "ProbeDiscount": Probe("discounting", "ABCC", (0.0, 0.0, 2.0)),
    "ProbeTruncation": Probe("time limits", "ABCC", (-1.0, 0.0, 2.0), starts=(0, 1), limit=2),
    # Errors stay within ±1 here, where a Huber loss is still a squared one.
    "ProbeLambda": Probe("λ", "ABAB", (-1.0, 0.0, 1.0)),
    "ProbeLeak": Probe("λ under a time limit", "ABABB", (-1.0, 0.0, 1.0, 0.0), limit=3),
}

"""After Boyan (2002): TD(λ) against least squares, on his chain with four hat features."""

from td_agents import LSTD, TD, Lambda, PerEpisode, Predictor, compare, plots
from td_agents.figures.result import Reproduction, canvas
from td_envs import Chain, boyan, features

EPISODES, LAMBDA = 10_000, 0.4


def td_against_lstd(chain: Chain | None = None, *, runs: int = 10, seed: int = 0) -> Reproduction:
    """The Boyan chain: TD(λ) with falling step sizes against LSTD(λ)."""
    chain = chain or boyan()
    hats, weighting = features.hats(chain, 4), Lambda(LAMBDA)
    agents: dict[str, Predictor] = {"LSTD": LSTD(weighting, features=hats)}
    for first in 0.1, 0.01:
        for delay in 100, 1_000, 1_000_000:
            steps = PerEpisode(first, delay=delay)  # first (delay + 1) / (delay + n)
            agents[f"TD, α {first}, delay {delay:,}"] = TD(weighting, steps, features=hats)
    result = compare(chain, agents, episodes=EPISODES, runs=runs, seed=seed)
    figure, [ax] = canvas(f"The Boyan chain, λ = {LAMBDA}")
    plots.learning_curves(result, ax, log=True)
    return Reproduction(figure, result.to_frame()[["agent", "episodes", "rms", "rms_se"]])

"""`td-chains certify`."""

from typing import Annotated

import typer

from td_agents.cli.options import WEIGHTING_FORMS, Gamma, read_weighting


def certify(
    weighting: Annotated[str, typer.Argument(help=f"{WEIGHTING_FORMS}.")], gamma: Gamma = 1.0
) -> None:
    """Decide whether a weighting converges on every chain, or find one where it does not."""
    import td_agents

    print(td_agents.certify(read_weighting(weighting), gamma=gamma))

"""`td-chains score`."""

from typing import Annotated

import typer

from td_agents.cli.options import EnvArguments, EnvId, Policy, make_env, read_policy


def score(
    critic: Annotated[
        str,
        typer.Argument(
            help="A saved SB3 model as ppo:FILE, a2c:FILE or dqn:FILE, or a .json or .npy list "
            "with a value for each state. Loading a model can run code: use only files you trust."
        ),
    ],
    env: EnvId,
    arguments: EnvArguments = None,
    policy: Policy = "uniform",
    gamma: Annotated[
        float | None, typer.Option(help="The discount. By default the model's, or 1 for a list.")
    ] = None,
    worst: Annotated[int, typer.Option(min=0, help="How many of the worst states to list.")] = 10,
) -> None:
    """Score a critic against the exact values of its policy. A model that acts brings its own."""
    from td_agents import score_critic

    is_model = critic.lower().startswith(("ppo:", "a2c:", "dqn:"))
    if not (is_model or critic.lower().endswith((".json", ".npy"))):
        raise ValueError(f"write a model as ppo:FILE, a2c:FILE or dqn:FILE, not as {critic!r}")
    # Models and tables of values are stored just as policies are.
    result = score_critic(
        read_policy(critic), make_env(env, arguments), policy=read_policy(policy), gamma=gamma
    )
    print(result)
    if worst:
        states = result.to_frame().sort_values("error", key=abs, ascending=False, kind="stable")
        print(states.head(worst).to_string(index=False, float_format="{:.4g}".format))

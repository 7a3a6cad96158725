"""The `td-chains` command. Commands import the library when they run, so that help is immediate."""

import logging
import sys

import typer

from td_agents.cli.analyze import analyze
from td_agents.cli.certify import certify
from td_agents.cli.evaluate import evaluate
from td_agents.cli.experiments import compare, sweep
from td_agents.cli.probe import probe
from td_agents.cli.reproduce import reproduce
from td_agents.cli.score import score
from td_agents.cli.solve import solve

app = typer.Typer(
    help="Learn value predictions, and check them against exact answers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(compare)
app.command()(sweep)
app.command()(analyze)
app.command(context_settings={"ignore_unknown_options": True})(certify)  # for a negative λ
app.command()(evaluate)
app.command()(probe)
app.command()(reproduce)
app.command()(score)
app.command()(solve)


class _SayOnce(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)
        self.setLevel(logging.WARNING)


def main() -> None:
    """Run the command. Bad input gets its message and no traceback."""
    compiling = logging.getLogger("td_envs.compiled")
    compiling.setLevel(logging.INFO)
    compiling.handlers = [_SayOnce()]
    try:
        app()
    except (ValueError, TypeError, ArithmeticError, OSError, ModuleNotFoundError) as error:
        sys.exit(f"error: {error}")

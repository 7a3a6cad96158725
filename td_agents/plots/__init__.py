"""Pictures. Each draws on the Matplotlib axes it is given, or on new ones, and returns them."""

from td_agents.plots.curves import error_curves, learning_curves, step_size_curves

__all__ = ["error_curves", "learning_curves", "step_size_curves"]

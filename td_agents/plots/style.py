"""What all pictures share: their axes, colours and text."""

from typing import Any

from matplotlib.axes import Axes

COLOURS = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#555555"
"""Okabe and Ito's colour-blind-safe set, without the yellow that vanishes on white."""
BLUE, RED, GREEN, ORANGE = COLOURS[:4]
_DASHES = "-", "--", "-.", ":"
_LONGEST_LEGEND = len(COLOURS) * len(_DASHES)


def axes(ax: Axes | None) -> Axes:
    """`ax`, or those of a new pyplot figure, which a notebook or `plt.show()` will display."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(7, 4.2), layout="constrained")[1]


def line_style(number: int) -> dict[str, Any]:
    """A colour for each curve, and another dash once the colours run out."""
    lap, place = divmod(number, len(COLOURS))
    return {"color": COLOURS[place], "linestyle": _DASHES[lap % len(_DASHES)]}


def plain(text: object) -> str:
    """`text` as written: Matplotlib reads $…$ as a formula, and hides labels that begin with _."""
    escaped = str(text).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" * escaped.startswith("_") + escaped


def finish(ax: Axes, xlabel: str, ylabel: str, legend_title: str | None = None) -> Axes:
    """Label the axes, and add a legend if it can tell the curves apart."""
    ax.set(xlabel=plain(xlabel), ylabel=plain(ylabel), axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    n_labels = len(ax.get_legend_handles_labels()[1])
    if 0 < n_labels <= _LONGEST_LEGEND:
        # Only a layout engine makes room for a legend beside the axes.
        figure = ax.get_figure(root=True)
        beside = n_labels > 6 and figure is not None and figure.get_layout_engine() is not None
        place: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {"loc": "best"}
        title = legend_title and plain(legend_title)
        ax.legend(title=title, fontsize="small", ncols=1 + n_labels // 15, **place)
    return ax

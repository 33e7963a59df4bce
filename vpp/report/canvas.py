"""Matplotlib figures as inline SVG, in the page's colours."""

from collections.abc import Callable
from functools import wraps
from io import StringIO
from typing import Any, ParamSpec

import matplotlib
from matplotlib.figure import Figure

INK, GREY, BLUE, ORANGE, GREEN = "#1c2430", "#66707e", "#2166c4", "#d9651b", "#15905f"

STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # text stays text, which is smaller and faster than paths
    "svg.hashsalt": "vpp",
    "font.size": 9,
    "text.color": INK,
    "axes.edgecolor": "#c5cbd4",
    "axes.labelcolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#edf0f4",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
}

Arguments = ParamSpec("Arguments")


def render_as_svg(draw: Callable[Arguments, Figure]) -> Callable[Arguments, str]:
    """Return a function that calls `draw` with `STYLE` and returns its figure as SVG markup."""

    @wraps(draw)
    def render_figure(*args: Arguments.args, **kwargs: Arguments.kwargs) -> str:
        buffer = StringIO()
        with matplotlib.rc_context(STYLE):
            no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            draw(*args, **kwargs).savefig(buffer, format="svg", metadata=no_metadata)
        return "<svg" + buffer.getvalue().partition("<svg")[2]

    return render_figure

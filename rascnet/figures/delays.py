"""The figure of an explanation: the time of each slow flow, as a stacked bar of its causes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.patches import Patch

from rascnet.figures.figure import PanelFigure
from rascnet.figures.style import Chart

_MAX_BARS = 12


def draw_delay_shares(shares: Mapping[str, Mapping[str, float]]) -> PanelFigure:
    """Return a bar for each of the first flows in `shares`, which has fractions by cause.

    Every flow must list the same causes, so that a cause has the same colour in each figure.
    """
    chart, labels = Chart({"": {"": shares}}), list(shares)[:_MAX_BARS]
    axes, left = chart.axes[0], np.zeros(len(labels))
    for index, cause in enumerate(shares[labels[0]]):
        widths = 100 * np.array([shares[label][cause] for label in labels])
        if widths.any():
            style: dict[str, Any] = {
                "facecolor": colormaps["tab10"](index % 10),
                "hatch": "///" * (index // 10),
            }
            axes.barh(range(len(labels)), widths, left=left, **style)
            chart.figure.layout.legend_entries[cause] = Patch(**style)
        left += widths
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set(xlim=(0, 100), ylim=(len(labels) - 0.5, -0.5))
    return chart.finish_figure("Share of the completion time (%)", "", "x")

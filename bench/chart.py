"""The chart: for each suite and kind of work, swath's speed over the fastest peer's."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .results import Result, ratios

INK, GREY, GRID, FASTER, SLOWER = "#1f2328", "#656d76", "#e4e7eb", "#2f7ec7", "#d1603d"
WIDTH, LINE, HEADER, FOOTER = 10.0, 0.215, 0.8, 0.4  # Inches.
BARS_START, BARS_WIDTH = 0.48, 0.48  # As parts of a column.
STYLE = {"font.size": 9, "text.color": INK, "svg.hashsalt": "swath"}

Bars = dict[str, float]
Panel = tuple[str, Bars]


def draw(results: Sequence[Result], path: Path) -> None:
    """Draws the chart, in the format that the suffix of `path` names."""
    panels = [(result.title, _bars(result)) for result in results]
    columns = _split(panels, min(len(panels), 3 if len(panels) > 4 else 2))
    lines = max(map(_lines, columns))
    height = HEADER + lines * LINE + FOOTER
    values = [value for _, bars in panels for value in bars.values()]
    overall = ratios(row for result in results for row in result.rows)
    with mpl.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(WIDTH, height))
        title = f"swath's speed over the fastest other library: {geometric_mean(overall):.1f}x"
        subtitle = f"Geometric means of {len(overall)} cases, on a logarithmic scale. {results[0].machine}."
        figure.text(0.015, 1 - 0.3 / height, title, size=13, weight="bold")
        figure.text(0.015, 1 - 0.53 / height, subtitle, color=GREY)
        for at, column in enumerate(columns):
            left, width = (at + BARS_START) / len(columns), BARS_WIDTH / len(columns)
            axes = figure.add_axes((left, FOOTER / height, width, lines * LINE / height))
            _draw_scale(axes, min(1, *values), max(2, *values))
            axes.set_ylim(lines - 0.5, -0.5)
            _draw_column(axes, column, margin=(0.015 - BARS_START / len(columns)) / width)
        figure.savefig(path, dpi=120, metadata={"Date": None})


def _bars(result: Result) -> Bars:
    kinds = dict.fromkeys(row.kind for row in result.rows if row.ratio)
    return {kind: geometric_mean(ratios(row for row in result.rows if row.kind == kind)) for kind in kinds}


def _lines(panels: Sequence[Panel]) -> float:
    return sum(len(bars) + 1.6 for _, bars in panels) - 0.5


def _split(panels: Sequence[Panel], count: int) -> list[Sequence[Panel]]:
    """Cuts `panels`, in order, into `count` columns of which the longest is as short as can be."""
    if count == 1:
        return [panels]
    cuts = ([panels[:at], *_split(panels[at:], count - 1)] for at in range(1, len(panels) - count + 2))
    return min(cuts, key=lambda columns: max(map(_lines, columns)))


def _draw_scale(axes: Axes, least: float, most: float) -> None:
    """Positions are logarithms to base two."""
    start, end = math.log2(least), math.log2(most)
    ticks = range(0, math.floor(end) + 1, math.ceil(end / 5))
    axes.set_xlim(start - 0.02, end + 0.2 * (end - start))
    axes.set_xticks(ticks, [f"{2**tick}x" for tick in ticks])
    axes.set_yticks([])
    axes.tick_params(length=0, labelcolor=GREY, labelsize=8)
    axes.set_frame_on(False)


def _draw_column(axes: Axes, panels: Sequence[Panel], margin: float) -> None:
    """`margin` is where text starts, in widths of `axes`."""
    beside = axes.get_yaxis_transform()
    line = 0.0
    for title, bars in panels:
        axes.text(margin, line, title, transform=beside, va="center", weight="bold")
        ticks = axes.get_xticks()
        colors = [GRID if tick else GREY for tick in ticks]
        axes.vlines(ticks, line + 0.5, line + len(bars) + 0.5, colors, linewidth=0.7, zorder=0)
        for kind, ratio in bars.items():
            line, length = line + 1, math.log2(ratio)
            axes.text(margin, line, kind, transform=beside, va="center")
            axes.barh(line, length, height=0.66, color=FASTER if ratio >= 1 else SLOWER)
            axes.text(max(length, 0), line, f" {ratio:.{1 if ratio >= 1 else 2}f}x", va="center", size=8)
        line += 1.6
    axes.spines["bottom"].set_position(("data", line - 1.1))

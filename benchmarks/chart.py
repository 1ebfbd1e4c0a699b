"""The table's ratios as an SVG bar chart."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks.results import Result
from benchmarks.rows import CELLS, ROWS

_COLOURS = {"grpc-1": "#8fbbe0", "grpc-loaded": "#1f5f99", "rest-1": "#f5c283", "rest-loaded": "#c9690c"}
_BAR = 0.2


def draw(results: Sequence[Result], path: Path) -> None:
    ratios = {(result.row, result.cell): result.ratio for result in results if result.ratio is not None}
    rows = list(dict.fromkeys(row for row, _ in ratios))
    figure = Figure(figsize=(8, 1.1 + 0.7 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for index, cell in enumerate(CELLS.values()):
        if present := [row for row in rows if (row, cell.name) in ratios]:
            places = [rows.index(row) + (index - 1.5) * _BAR for row in present]
            lengths = [ratios[row, cell.name] for row in present]
            bars = axes.barh(places, lengths, _BAR, color=_COLOURS[cell.name], label=cell.title)
            axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=8)
    axes.axvline(1, color="#444444", linewidth=1, linestyle="--", zorder=0)
    axes.set_yticks(range(len(rows)), [ROWS[row].title for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.margins(x=0.08)
    axes.set_xlabel("Requests a second, Salver over TF Serving (dashed line: equal)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(CELLS), frameon=False)
    # Fixed ids and no date, so that the same results give the same file.
    with mpl.rc_context({"svg.hashsalt": "salver", "svg.fonttype": "none"}):
        figure.savefig(path, format="svg", metadata={"Date": None})

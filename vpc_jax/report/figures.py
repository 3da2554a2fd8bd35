"""Figures as SVG, in Okabe and Ito's palette. Series also differ in dash or marker."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_DASHES = ["-", "--", "-.", ":"]
_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # Names stay text.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.edgecolor": "0.85",  # Or a marker in the legend passes for a point.
    "legend.fontsize": 9,
}
Lines = Mapping[str, tuple[Any, Any]]


def _short(name: str, length: int) -> str:
    printable = "".join(c if c.isprintable() else "?" for c in name)
    return printable if len(printable) <= length else printable[: length - 1] + "…"


def _svg(lines: Lines, x_label: str, y_label: str, draw: Callable[..., Any]) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, in its own fonts.
        figure = Figure(figsize=(4.4, 3.1))
        # Fixed margins, because finding them takes longer than all the rest.
        axes = figure.add_axes((0.17, 0.16, 0.8, 0.81))
        for index, (x, y) in enumerate(lines.values()):
            draw(axes, x, np.array(y, float), index, _COLOURS[index % len(_COLOURS)])
        axes.set(xlabel=_short(x_label, 40), ylabel=_short(y_label, 30))
        axes.locator_params(nbins=4, steps=[1, 2, 5, 10])
        axes.legend(axes.lines, [_short(name, 28) for name in lines])
        svg = io.StringIO()
        unsaid = dict.fromkeys(["Date", "Creator", "Type", "Format"])
        figure.savefig(svg, format="svg", metadata=unsaid)
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def plot(lines: Lines, x_label: str, y_label: str, filled: bool = False) -> str:
    def draw(axes: Any, x: Any, y: Any, index: int, colour: str) -> None:
        marker = "o" if len(x) == 1 else ""
        axes.plot(x, y, _DASHES[index % len(_DASHES)], color=colour, marker=marker)
        if filled:
            axes.fill_between(x, y, color=colour, alpha=0.15)

    return _svg(lines, x_label, y_label, draw)


def scatter(points: Lines, x_label: str, y_label: str) -> str:
    def draw(axes: Any, x: Any, y: Any, index: int, colour: str) -> None:
        axes.plot(x, y, "o^sx"[index % 4], color=colour, markersize=3.5, alpha=0.7)

    return _svg(points, x_label, y_label, draw)


def densities(inliers: np.ndarray, ood: np.ndarray, name: str, score: str) -> str:
    edges = np.histogram_bin_edges(np.concatenate([inliers, ood]).astype(float), bins=50)
    lines = {
        label: (np.repeat(edges, 2)[1:-1], np.repeat(np.histogram(x, edges, density=True)[0], 2))
        for label, x in (("ID test", inliers), (f"OOD: {name}", ood))
    }
    return plot(lines, f"{score} score (higher for OOD)", "density", filled=True)


def roc(inliers: np.ndarray, sets: Mapping[str, np.ndarray]) -> str:
    lines = {}
    for name, ood in sets.items():
        is_id = np.arange(len(inliers) + len(ood)) < len(inliers)
        ood_accepted, id_accepted, _ = roc_curve(is_id, -np.concatenate([inliers, ood]))
        lines[name] = (100 * ood_accepted, 100 * id_accepted)
    return plot(lines, "OOD accepted (%)", "ID accepted (%)")


def curves(rows: Sequence[Mapping[str, float]], names: Sequence[str], y_label: str) -> str:
    lines = {
        name: ([r["step"] for r in rows if name in r], [r[name] for r in rows if name in r])
        for name in names
    }
    return plot(lines, "step", y_label)

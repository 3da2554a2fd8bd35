"""Figures as SVG. Lines differ in dash as well as in colour (Okabe and Ito's palette)."""

import io
import warnings
from collections.abc import Mapping, Sequence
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
    "legend.frameon": False,
}
Lines = Mapping[str, tuple[Any, Any]]


def _plot(lines: Lines, x_label: str, y_label: str, filled: bool = False) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, in its own fonts.
        figure = Figure(figsize=(4.4, 3.1), layout="constrained")
        axes = figure.subplots()
        for index, (x, y) in enumerate(lines.values()):
            colour = _COLOURS[index % len(_COLOURS)]
            axes.plot(x, y, _DASHES[index % len(_DASHES)], color=colour, marker="o" * (len(x) == 1))
            if filled:
                axes.fill_between(x, y, color=colour, alpha=0.15)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.locator_params(nbins=5)
        axes.legend(axes.lines, [name if len(name) < 30 else name[:28] + "…" for name in lines])
        svg = io.StringIO()
        figure.savefig(
            svg, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Type", "Format"])
        )
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def densities(inliers: np.ndarray, ood: np.ndarray, name: str, score: str) -> str:
    edges = np.histogram_bin_edges(np.concatenate([inliers, ood]).astype(float), bins=50)
    lines = {
        label: (np.repeat(edges, 2)[1:-1], np.repeat(np.histogram(x, edges, density=True)[0], 2))
        for label, x in (("ID test", inliers), (f"OOD: {name}", ood))
    }
    return _plot(lines, f"{score} score (higher for OOD)", "density", filled=True)


def roc(inliers: np.ndarray, sets: Mapping[str, np.ndarray]) -> str:
    lines = {}
    for name, ood in sets.items():
        is_id = np.arange(len(inliers) + len(ood)) < len(inliers)
        ood_accepted, id_accepted, _ = roc_curve(is_id, -np.concatenate([inliers, ood]))
        lines[name] = (100 * ood_accepted, 100 * id_accepted)
    return _plot(lines, "OOD accepted (%)", "ID accepted (%)")


def curves(rows: Sequence[Mapping[str, float]], names: Sequence[str], y_label: str) -> str:
    lines = {
        name: ([r["step"] for r in rows if name in r], [r[name] for r in rows if name in r])
        for name in names
    }
    return _plot(lines, "step", y_label)

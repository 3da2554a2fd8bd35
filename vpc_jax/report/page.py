"""report.html: one file that opens offline."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from vpc_jax.report import figures, table

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff; max-width: 66rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
.answer { font-size: 1.25rem }
.note, dt { color: #555 }
.scroll { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: .3rem .8rem; text-align: right; border-bottom: 1px solid #ddd }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
.grid { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fill, minmax(18rem, 1fr)) }
svg { width: 100%; height: auto }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2rem 1rem } dd { margin: 0 }
"""
_OWN_FIGURE = {"images_per_s": "images per second", "val_accuracy": "accuracy (%)"}


def _table(rows: Sequence[Sequence[str]]) -> str:
    lines = (
        "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
        for tag, row in zip(["th", *["td"] * len(rows)], rows, strict=False)
    )
    return f'<div class="scroll"><table>{"".join(lines)}</table></div>'


def _grid(title: str, svgs: Sequence[str]) -> str:
    cells = "".join(f"<div>{svg}</div>" for svg in svgs)
    return f'<h2>{title}</h2><div class="grid">{cells}</div>'


def _answer(results: Mapping[str, Any]) -> str:
    answer = f"The classifier gets <b>{results['accuracy']:.1f}%</b> of ID test images right."
    if sets := results["scores"][results["default_score"]]:
        worst = max(sets, key=lambda name: sets[name]["fpr95"])
        answer += (
            f" While accepting 95% of them, it rejects <b>{100 - table.mean(sets, 'fpr95'):.1f}%"
            f"</b> of OOD images on average, and {100 - sets[worst]['fpr95']:.1f}% of the hardest "
            f"set, {escape(worst)}."
        )
    return f'<p class="answer">{answer}</p>'


def _facts(results: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Method", f"{results['method']} on {results['model']}, seed {results['seed']}"
    yield "Training", f"{results['steps']:,} steps in {results['train_seconds']:,.0f} s"
    sets = {role.capitalize(): results[role] for role in ("outliers", "test", "calibration")}
    for role, about in [*sets.items(), *(("OOD", s) for s in results["ood_sets"].values())]:
        if about:
            yield role, f"{about['images']:,} images of {about['source']}"
    for asked, found in results["calibration"].get("false_alarms_on_test", {}).items():
        yield "False alarms", f"{found:.1f}% of ID test images when {float(asked):.0%} is asked"
    yield "Versions", ", ".join(f"{name} {v}" for name, v in results["versions"].items())


def render(
    title: str,
    results: Mapping[str, Any],
    inliers: np.ndarray,
    ood: Mapping[str, np.ndarray],
    log: Sequence[Mapping[str, float]],
) -> str:
    """`inliers` and `ood` hold the default score of each image; `log` is metrics.jsonl."""
    score, parts = results["default_score"], [f"<h1>{escape(title)}</h1>", _answer(results)]
    if ood:
        densities = [figures.densities(inliers, x, name, score) for name, x in ood.items()]
        parts += [
            _table(table.by_set(results, score)),
            f'<p class="note">{escape(table.LEGEND)}</p>',
            _grid("ROC curves and score densities", [figures.roc(inliers, ood), *densities]),
            "<h2>All scores</h2>" + _table(table.by_score(results)),
        ]
    if log:
        logged = list(
            dict.fromkeys(name for row in log for name in row if name not in ("step", "time"))
        )
        curves = [figures.curves(log, [n for n in logged if n not in _OWN_FIGURE], "loss")]
        curves += [figures.curves(log, [n], y) for n, y in _OWN_FIGURE.items() if n in logged]
        parts.append(_grid("Training", curves))
    facts = "".join(f"<dt>{name}</dt><dd>{escape(fact)}</dd>" for name, fact in _facts(results))
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>"
        f"<body>{''.join(parts)}<h2>About this run</h2><dl>{facts}</dl></body></html>"
    )

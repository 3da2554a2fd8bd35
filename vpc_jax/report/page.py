"""report.html: a run's results on one page."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from vpc_jax.report import figures, html, table

Results = Mapping[str, Any]
Arrays = Mapping[str, Mapping[str, np.ndarray]]
_OWN_FIGURE = {"images_per_s": "images per second", "val_accuracy": "accuracy (%)"}
_STATISTICS = {
    "cosine": "Largest cosine",
    "distance": "Distance",
    "l2_ebv": "L2, class vectors",
    "l2_vebv": "L2, vast vectors",
}
_COLLAPSE = {
    "variability": "Spread within classes, relative to that between them",
    "equinorm": "Variation in the class means' lengths",
    "equiangular": "Departure of their angles from a simplex",
    "self_duality": "1 − their cosine with the class vectors",
    "disagreement": "Share whose nearest class mean is not the prediction",
}


def _answer(results: Results) -> str:
    answer = f"The classifier gets {results['accuracy']:.1f}% of held-out ID images right."
    if not (sets := results["scores"][results["default_score"]]):
        return f"{answer} To see what it rejects, add a set with: {table.ADD_A_SET}"
    worst = max(sets, key=lambda name: sets[name]["fpr95"])
    mean, least = 100 - table.mean(sets, "fpr95"), 100 - sets[worst]["fpr95"]
    return (
        f"{answer} While accepting 95% of them, it rejects {mean:.1f}% of OOD images on average, "
        f"and {least:.1f}% of the hardest set, {worst}."
    )


def _detection(results: Results, arrays: Arrays) -> Iterator[str]:
    score, test = results["default_score"], arrays["test"]
    ood = {name: arrays[f"ood/{name}"] for name in results["ood_sets"]}
    yield html.table(table.by_set(results, score, intervals=True))
    yield html.note(f"{table.LEGEND} In brackets: 95% bootstrap intervals.")
    yield from (html.table(rows) for rows in table.extra_tables(results))
    yield html.tag("h2", "ROC curves and score densities")
    roc = figures.roc(test[score], {name: columns[score] for name, columns in ood.items()})
    yield html.grid(
        [roc, *(figures.densities(test[score], c[score], n, score) for n, c in ood.items())]
    )
    yield html.tag("h2", "All scores") + html.table(table.by_score(results))
    rival = "uncertainty" if "uncertainty" in test else "energy"
    yield html.grid(
        figures.densities(test[s], np.concatenate([c[s] for c in ood.values()]), "all sets", s)
        for s in dict.fromkeys([score, rival, "msp"])
    )


def _misses(results: Results, arrays: Arrays, names: Sequence[str]) -> Iterator[str]:
    def picture(pixels: np.ndarray, label: int, score: float) -> str:
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        data = base64.b64encode(file.getvalue()).decode()
        caption = html.tag("figcaption", f"{score:.6g} as {names[label]}")
        return f'<figure><img alt="" src="data:image/png;base64,{data}">{caption}</figure>'

    yield html.tag("h2", "The worst misses")
    yield html.note(f"Each with its {results['default_score']} score and predicted class.")
    titles = {f"ood/{name}": f"{name}: OOD that looks most like ID" for name in results["ood_sets"]}
    for key, title in {"test": "ID that looks most like OOD", **titles}.items():
        portrait, columns = arrays[f"portrait/{key}"], arrays[key]
        facts = (columns[name][portrait["worst"]] for name in ("label", results["default_score"]))
        yield html.tag("h3", title) + html.grid(
            map(picture, portrait["worst_pixels"], *facts), "gallery"
        )


def _features(results: Results, arrays: Arrays, names: Sequence[str]) -> Iterator[str]:
    test, sets = arrays["portrait/test"], [arrays[f"portrait/ood/{n}"] for n in results["ood_sets"]]
    plots = []
    for key, what in (
        ("mean_ebv", "class vector (EBV)"),
        ("mean_vebv", "vast vector (VEBV), sorted"),
    ):
        if key in test:
            means = {"ID": test[key]} | (
                {"OOD": np.mean([s[key] for s in sets], 0)} if sets else {}
            )
            # The vast vectors have no order of their own.
            order = np.argsort([*means.values()][-1]) if key == "mean_vebv" else ...
            lines = {name: (np.arange(len(y)), y[order]) for name, y in means.items()}
            plots.append(figures.plot(lines, what, "mean cosine"))
    count = test["three"].shape[1]
    clouds = {f"ID: {names[k]}": test["three"][test["three_truth"] == k] for k in range(count)}
    if sets:
        clouds["OOD"] = np.concatenate([s["three"][:: len(sets)] for s in sets])
    for other in range(1, count):
        points = {name: (x[:, 0], x[:, other]) for name, x in clouds.items()}
        plots.append(figures.scatter(points, *(f"cosine with {names[k]}" for k in (0, other))))
    yield html.tag("h2", "Where the features lie") + html.grid(plots)
    rows = {
        "ID": results["test"],
        **{f"OOD: {n}": about for n, about in results["ood_sets"].items()},
    }
    keys = [key for key in _STATISTICS if key in results["test"]["features"]]
    cells = [[name, *(f"{about['features'][k]:.3f}" for k in keys)] for name, about in rows.items()]
    yield html.table([["Mean over images", *(_STATISTICS[key] for key in keys)], *cells])
    yield html.note("Unit features against the unit class vectors; distance is to the nearest.")
    if collapse := results["collapse"]:
        cells = [[text, f"{collapse[key]:.3f}"] for key, text in _COLLAPSE.items()]
        yield html.table([["Neural collapse of held-out ID features", "0 is complete"], *cells])


def _training(log: Sequence[Mapping[str, float]]) -> Iterator[str]:
    logged = list(
        dict.fromkeys(name for row in log for name in row if name not in ("step", "time"))
    )
    curves = [figures.curves(log, [name for name in logged if name not in _OWN_FIGURE], "loss")]
    curves += [figures.curves(log, [name], y) for name, y in _OWN_FIGURE.items() if name in logged]
    yield html.tag("h2", "Training") + html.grid(curves)


def _facts(results: Results) -> Iterator[tuple[str, str]]:
    yield "Method", f"{results['method']} on {results['model']}, seed {results['seed']}"
    yield "Training", f"{results['steps']:,} steps in {results['train_seconds']:,.0f} s"
    yield "Protocol", results["protocol"]["protocol"]
    sets = {role.capitalize(): results[role] for role in ("outliers", "test", "calibration")}
    for role, about in [*sets.items(), *(("OOD", s) for s in results["ood_sets"].values())]:
        if about:
            yield role, f"{about['images']:,} images of {about['source']}"
    for asked, found in results["calibration"].get("false_alarms_on_test", {}).items():
        yield "False alarms", f"{found:.1f}% of ID test images when {float(asked):.0%} is asked"
    yield "Versions", ", ".join(f"{name} {v}" for name, v in results["versions"].items())


def render(
    title: str,
    results: Results,
    arrays: Arrays,
    class_names: Sequence[str],
    log: Sequence[Mapping[str, float]],
) -> str:
    """From the contents of results.json, scores.npz and metrics.jsonl."""
    facts = "".join(html.tag("dt", name) + html.tag("dd", fact) for name, fact in _facts(results))
    parts = [
        *(_detection(results, arrays) if results["ood_sets"] else ()),
        *_misses(results, arrays, class_names),
        *_features(results, arrays, class_names),
        *(_training(log) if log else ()),
        f"<h2>About this run</h2><dl>{facts}</dl>",
    ]
    return html.document(title, _answer(results), parts)

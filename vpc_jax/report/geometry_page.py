"""geometry.html: where ID and OOD logits lie."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from vpc_jax.report import figures, html

Found = Mapping[str, Any]
_LABELS = {"id_in": "ID-in", "id_out": "ID-out", "ood": "OOD"}
_TERMS = (
    "ID-in is the true class's logit of each correctly classified ID sample, and ID-out are its "
    "other logits. OOD is every logit of an OOD set. Overlap runs from 0, apart, to 1, the same."
)


def answer(found: Found) -> str:
    modes = found["id_in"]["mode"], found["id_out"]["mode"]
    text = "ID-in logits peak at {:z.2f}, and ID-out at {:z.2f}.".format(*modes)
    if not found["ood"]:
        return text
    overlap, name = max((found["overlaps"][f"id_in/ood_{name}"], name) for name in found["ood"])
    hardest = found["ood"][name]
    return (
        f"{text} The OOD set that overlaps ID-in most is {name}: it peaks at "
        f"{hardest['mode']:z.2f} and shares {overlap:.1%} of its density. Its logit vectors lie "
        f"{hardest['distance']['mean']:.1f} from the origin, and ID's "
        f"{found['id_distance']['mean']:.1f}."
    )


def _densities(curves: Mapping[str, Any], x_label: str, to_peak: bool = False) -> str:
    """A population that is too small stays in the legend, so that the others keep their colours."""
    lines: figures.Lines
    lines = {name: (c["x"], c["y"]) if c else ([], []) for name, c in curves.items()}
    if to_peak:
        lines = {name: (x, np.divide(y, max(y))) for name, (x, y) in lines.items()}
    return figures.plot(lines, x_label, "density / its peak" if to_peak else "density", filled=True)


def _table(found: Found) -> str:
    def row(name: str, population: Found, *rest: float | None) -> list[str]:
        values = [*(population[key] for key in ("mode", "mean", "std")), *rest]
        return [name, *("" if value is None else f"{value:z.3f}" for value in values)]

    overlaps = found["overlaps"]
    rows = [
        ["Logits", "Mode", "Mean", "Spread", "Overlap, ID-in", "Overlap, ID-out", "Vector length"],
        row("ID-in", found["id_in"], None, overlaps["id_in/id_out"], found["id_distance"]["mean"]),
        row("ID-out", found["id_out"], overlaps["id_in/id_out"], None, None),
    ]
    for name, ood in found["ood"].items():
        shared = (overlaps[f"{side}/ood_{name}"] for side in ("id_in", "id_out"))
        rows.append(row(f"OOD: {name}", ood, *shared, ood["distance"]["mean"]))
    return html.table(rows)


def _cells(found: Found, populations: Found) -> Iterator[str]:
    names, k = found.get("class_names") or range(found["classes"]), found["classes"]
    yield html.tag("h2", "Class by class")
    yield html.note(
        f"Each class's mean logit vector has a cosine of {found['axis_alignment']['mean']:z.3f} "
        f"with its own axis, on average. One that sums to 0 can reach {(1 - 1 / k) ** 0.5:z.3f}."
    )
    modes = {name: (range(k), p["cells"]["mode"]) for name, p in populations.items()}
    cosines = {"ID": (range(k), found["axis_alignment"]["classes"])}
    plots = [
        figures.scatter(modes, "class", "mode"),
        figures.scatter(cosines, "class", "cosine with axis"),
    ]
    for cell in range(len(found["id_in"]["cell_curves"])):
        curves = {name: p["cell_curves"][cell] for name, p in populations.items()}
        plots.append(_densities(curves, f"logit of {names[cell]}"))
    yield html.grid(plots)


def _tracking(rows: Sequence[Found]) -> Iterator[str]:
    keys = [key for key in rows[0]["curves"] if all(key in row["curves"] for row in rows)]
    shown = [*rows[:4], *rows[4:][-1:]]
    modes = {
        _LABELS[key]: ([row["step"] for row in rows], [row[key] for row in rows]) for key in keys
    }
    plots = [
        _densities(
            {f"step {row['step']}": row["curves"][key] for row in shown},
            f"{_LABELS[key]} logit",
            True,
        )
        for key in keys
    ]
    yield html.tag("h2", "During training") + html.grid(
        [figures.plot(modes, "step", "mode"), *plots]
    )
    yield html.note("Before training and after each epoch. The OOD densities are the first set's.")


def _mixes(mixes: Mapping[str, Sequence[Found]]) -> Iterator[str]:
    def plot(key: str, label: str) -> str:
        lines = {
            f"mixed with {'noise' if kind == 'noise' else 'another class'}": (
                [row["t"] for row in rows],
                [row[key] for row in rows],
            )
            for kind, rows in mixes.items()
        }
        return figures.plot(lines, "t, the share of the ID image", label)

    yield html.tag("h2", "From ID to near OOD")
    yield html.grid([plot("top_logit", "mean top logit"), plot("distance", "mean vector length")])


def render(title: str, found: Found) -> str:
    """From the content of geometry.json."""
    populations = {_LABELS[key]: found[key] for key in ("id_in", "id_out")}
    sets = {f"OOD: {name}": population for name, population in found["ood"].items()}
    known = {name: population["curve"] for name, population in populations.items()}
    with_each = [{**known, name: population["curve"]} for name, population in sets.items()]
    parts = [
        html.grid(_densities(curves, "logit") for curves in with_each or [known]),
        _table(found),
        html.note(
            f"{_TERMS} Softmax ignores a common shift; the mean ID logit is {found['offset']:z.2f}."
        ),
        *_cells(found, populations | dict(list(sets.items())[:1])),
        *(_tracking(found["tracking"]) if found.get("tracking") else ()),
        *(_mixes(found["mixes"]) if "mixes" in found else ()),
    ]
    return html.document(f"Logit geometry of {title}", answer(found), parts)

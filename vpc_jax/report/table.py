"""The table of results, as cells and as terminal text."""

import statistics
from collections.abc import Iterator, Mapping
from typing import Any

HEADINGS = {
    "fpr95": "FPR95 ↓",
    "auroc": "AUROC ↑",
    "aupr_in": "AUPR-In ↑",
    "aupr_out": "AUPR-Out ↑",
    "fpr95_ood_positive": "FPR95, OOD positive ↓",
}
ADD_A_SET = "vpc-jax eval --workdir=RUN --ood=NAME=SOURCE"
LEGEND = (
    "In percent. FPR95: OOD accepted when 95% of ID is accepted. "
    "FPR95, OOD positive (OpenOOD's, pytorch-ood's): ID rejected when 95% of OOD is rejected."
)


def mean(sets: Mapping[str, Any], metric: str) -> float:
    return statistics.fmean(figures[metric] for figures in sets.values())


def by_set(results: Mapping[str, Any], score: str, intervals: bool = False) -> list[list[str]]:
    """A heading, then a row for each OOD set."""
    bounds = results["intervals"].get(score, {}) if intervals else {}

    def cell(name: str, metric: str) -> str:
        interval = "\n({:.1f}–{:.1f})".format(*bounds[name][metric]) if bounds else ""
        return f"{results['scores'][score][name][metric]:.2f}{interval}"

    rows = [[name, *(cell(name, m) for m in HEADINGS)] for name in results["scores"][score]]
    return [[f"OOD set (score: {score})", *HEADINGS.values()], *rows]


def extra_tables(results: Mapping[str, Any]) -> Iterator[list[list[str]]]:
    """OpenOOD's groups, and each search of settings, where the run has them."""
    if groups := results["groups"].get(results["default_score"]):
        rows = [[name, *(f"{row[m]:.2f}" for m in HEADINGS)] for name, row in groups.items()]
        yield [["Group (mean over sets)", *HEADINGS.values()], *rows]
    for name, search in results["search"].items():
        edge = (
            f", at the grid's edge in {', '.join(search['at_edge'])}" if search["at_edge"] else ""
        )
        rows = [
            [
                ", ".join(f"{key}={value}" for key, value in row["settings"].items()),
                f"{row['auroc']:.2f}",
                f"chosen{edge}" if row["settings"] == search["chosen"] else "",
            ]
            for row in search["tried"]
        ]
        yield [[f"Search for {name}", "Validation AUROC", ""], *rows]


def by_score(results: Mapping[str, Any]) -> list[list[str]]:
    """A heading, then a row for each score with its mean over the OOD sets."""
    rows = [
        [score, *(f"{mean(sets, m):.2f}" for m in HEADINGS)]
        for score, sets in results["scores"].items()
    ]
    return [["Score (mean over sets)", *HEADINGS.values()], *rows]


def _aligned(rows: list[list[str]]) -> str:
    rows = [[heading.rstrip(" ↓↑") for heading in rows[0]], *rows[1:]]  # Any terminal prints it.
    first, *rest = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], rest)]) for row in rows
    )


def text(results: Mapping[str, Any]) -> str:
    accuracy = f"ID accuracy: {results['accuracy']:.2f}"
    extras = list(map(_aligned, extra_tables(results)))
    if not results["ood_sets"]:
        return "\n\n".join([accuracy, *extras, f"To measure detection: {ADD_A_SET}"])
    tables = by_set(results, results["default_score"]), by_score(results)
    return "\n\n".join([accuracy, *map(_aligned, tables), *extras, LEGEND])

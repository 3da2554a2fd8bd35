"""A sweep's table, as Markdown, CSV and LaTeX."""

import collections
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from vpc_jax import files
from vpc_jax.report import table
from vpc_jax.sweep import Sweep

Finished = Sequence[tuple[str, str, str, Any]]  # Column, row, score, and results or None.
_TEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_TEX |= {"±": r"$\pm$", "<": "$<$", ">": "$>$", "|": "$|$"} | {c: rf"\{c}" for c in "&%$#_{}"}


def _extras(results: dict[str, Any]) -> dict[str, float]:
    found = {key: results[key] for key in ("accuracy", "train_seconds")}
    found |= results.get("geometry", {})
    for name, value in results["test"]["features"].items():
        found[f"{name}_id"] = value
        if sets := results["ood_sets"].values():
            found[f"{name}_ood"] = np.mean([about["features"][name] for about in sets])
    return found


def _figures(sweep: Sweep, score: str, results: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    """(set, metric), the value, and its bootstrap interval if it has one."""
    sets = results["scores"][score]
    for name, row in sets.items():
        for metric in sweep.metrics:
            yield (
                (name, metric),
                row[metric],
                results["intervals"].get(score, {}).get(name, {}).get(metric),
            )
    for metric in sweep.metrics if sets else ():
        yield ("mean", metric), table.mean(sets, metric), None
    extras = _extras(results)
    yield from ((("", name), extras[name], None) for name in sweep.extras if name in extras)


def _heading(key: tuple[str, str]) -> str:
    return f"{key[0]} {table.HEADINGS.get(key[1], key[1]).rstrip(' ↓↑')}".strip()


def _markdown(title: str, rows: list[list[str]], note: str) -> str:
    def plain(text: str) -> str:
        return re.sub(r"([\\`*\[\]<>|]|\b_|_\b)", r"\\\1", " ".join(text.split()))

    lines = [[*map(plain, row)] for row in rows]
    lines.insert(1, ["---"] * len(rows[0]))
    return (
        f"# {plain(title)}\n\n"
        + "".join(f"| {' | '.join(x)} |\n" for x in lines)
        + f"\n{plain(note)}\n"
    )


def _latex(title: str, rows: list[list[str]], note: str) -> str:
    def plain(text: str) -> str:
        return "".join(_TEX.get(character, character) for character in text)

    head, *body = ("{}" + " & ".join(map(plain, row)) + " \\\\\n" for row in rows)
    return (
        f"\\begin{{table}}\n\\caption{{{plain(title)}. {plain(note)}}}\n"
        f"\\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}\n\\hline\n{head}\\hline\n"
        f"{''.join(body)}\\hline\n\\end{{tabular}}\n\\end{{table}}\n"
    )


def _data_if_unlike(finished: Finished) -> dict[tuple[str, str], str]:
    """Names each row's test sets, if some column sets figures from different data side by side."""
    data = {
        (column, row): f"{PurePath(results['test']['source']).name} against "
        + ", ".join(sorted(results["ood_sets"]))
        for column, row, _, results in finished
        if results
    }
    pairs = {(column, text) for (column, _), text in data.items()}
    return data if len(pairs) > len(dict(pairs)) else {}


def render(sweep: Sweep, finished: Finished, as_published: bool) -> dict[str, bytes]:
    """File suffix → content. The CSV has every set and the intervals, one figure a line."""
    seen: dict[Any, dict[Any, list[Any]]] = {}
    seeds: dict[Any, list[bool]] = collections.defaultdict(list)
    for column, row, score, results in finished:
        line = seen.setdefault((column, row), collections.defaultdict(list))
        seeds[column, row].append(bool(results))
        for key, *figure in _figures(sweep, score, results) if results else ():
            line[key].append(figure)
    keys = list(dict.fromkeys(key for line in seen.values() for key in line))
    shown = [key for key in keys if sweep.per_set or key[0] in ("mean", "")]
    published = sweep.published if as_published else {}
    data = _data_if_unlike(finished)
    rows = [["", "seeds", *map(_heading, shown)]]
    header = "column row set metric seeds mean std interval_low interval_high published"
    records: list[list[Any]] = [header.split()]
    for place, line in seen.items():
        cells = {}
        for key, figures in line.items():
            values, bounds = zip(*figures, strict=True)
            mean, paper = float(np.mean(values)), published.get((*place, *key))
            std = float(np.std(values, ddof=1)) if len(values) > 1 else None
            low, high = np.mean(bounds, axis=0).round(4) if all(bounds) else (None, None)
            records.append([*place, *key, len(values), round(mean, 4), std, low, high, paper])
            cells[key] = f"{mean:.2f}" + ("" if std is None else f" ± {std:.2f}")
            cells[key] += "" if paper is None else f" ({paper:.2f})"
        count = f"{sum(seeds[place])} of {len(seeds[place])}"
        label = ", ".join(filter(None, place)) + (f" (on {data[place]})" if place in data else "")
        rows.append([label, count, *(cells.get(key, "") for key in shown)])
    note = "Mean ± standard deviation over seeds. FPR95: OOD accepted when 95% of ID is accepted."
    note = " ".join(
        filter(None, [note, "In brackets: published." if published else "", sweep.note])
    )
    texts = {"md": _markdown(sweep.title, rows, note), "tex": _latex(sweep.title, rows, note)}
    return {
        "csv": files.csv_lines(records),
        **{k: files.encoded(text) for k, text in texts.items()},
    }

"""What a sweep file's `get_sweep()` returns."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Overrides = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Every row is run under every column, once for each seed.

    Rows and columns map a label to dotted config keys and their values; the key "config" names
    another config file. `published` maps (column, row, set, metric) to a paper's figure, where the
    set is "mean" for the mean over sets.
    """

    title: str
    config: str
    rows: Mapping[str, Overrides]
    columns: Mapping[str, Overrides] = dataclasses.field(default_factory=lambda: {"": {}})
    common: Overrides = dataclasses.field(default_factory=dict)
    seeds: Sequence[int] = (0, 1, 2)
    metrics: Sequence[str] = ("fpr95", "auroc")  # For each set that is shown.
    extras: Sequence[str] = ()  # Figures of a whole run, such as accuracy.
    per_set: bool = False
    # Keys for one (column, row), on top of theirs.
    exceptions: Mapping[tuple[str, str], Overrides] = dataclasses.field(default_factory=dict)
    published: Mapping[tuple[str, str, str, str], float] = dataclasses.field(default_factory=dict)
    note: str = ""

    def grid(self) -> Iterator[tuple[str, str, dict[str, Any]]]:
        for column, across in self.columns.items():
            for row, down in self.rows.items():
                own = self.exceptions.get((column, row), {})
                yield column, row, {"config": self.config, **self.common, **across, **down, **own}

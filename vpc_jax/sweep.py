"""What a sweep file's `get_sweep()` returns."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from vpc_jax import metrics
from vpc_jax.errors import require, require_known

Overrides = Mapping[str, Any]
_FEATURES = ("distance", "cosine", "l2_ebv", "l2_vebv")
_EXTRAS = (
    *("accuracy", "train_seconds", "id_in", "id_out", "ood", "overlap", "alignment"),
    *(f"{statistic}_{side}" for statistic in _FEATURES for side in ("id", "ood")),
)


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Every row is run under every column, once for each seed.

    Rows and columns map a label to dotted config keys and their values. The key "config" names
    another config file, and "method_from" one whose method alone is taken. `published` maps
    (column, row, set, metric) to a paper's figure, where the set is "mean" for the mean over sets.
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

    def __post_init__(self) -> None:
        require(isinstance(self.seeds, Iterable), "A sweep's seeds are a list, such as [0, 1, 2].")
        for name in self.metrics:
            require_known("metric", name, metrics.ALL)
        for name in self.extras:
            require_known("extra", name, _EXTRAS)

    def grid(self) -> Iterator[tuple[str, str, dict[str, Any]]]:
        for column, across in self.columns.items():
            for row, down in self.rows.items():
                own = self.exceptions.get((column, row), {})
                keys = {"config": self.config, **self.common, **across, **down, **own}
                if "method_from" in down and "method.name" not in down:
                    keys.pop("method.name", None)  # The row's method beats a common one.
                yield str(column), str(row), keys

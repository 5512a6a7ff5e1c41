"""What the functions of `api` return."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = Sequence[Mapping[str, Any]]

STORED = (
    "This run had finished before, so its stored result is returned. "
    "settings={'force': True} computes it again."
)

_ROWS_SHOWN = 60
_NAMING = (
    "task_label",
    "model_label",
    "other_label",
    "head",
    "mode",
    "control_name",
    "seed",
    "layer",
)


@dataclass(frozen=True)
class Direction:
    """A convex probe in the model's own units: its score is `vectors @ weights.T + bias`.

    It unpacks as `weights, bias`.
    """

    weights: NDArray[np.float64]
    """[D] for two classes or a number; else [K, D]."""
    bias: Any
    shift: NDArray[np.float64]
    """The same direction as a move of the vectors. For `mean_difference` it is that difference."""
    labels: list[str]
    """What each row of weights points towards."""
    layer: int

    def __iter__(self) -> Iterator[Any]:
        return iter((self.weights, self.bias))


@dataclass(frozen=True)
class Result:
    """A finished run."""

    record: dict[str, Any]
    """The content of result.json."""
    folder: Path
    _scores: Mapping[str, float | None] = field(default_factory=dict, compare=False)
    _shown: Mapping[str, Rows] = field(default_factory=dict, compare=False)
    was_stored: bool = field(default=False, compare=False)
    """Whether the run had finished before, so that this call computed nothing."""

    def direction(self, layer: int | None = None) -> Direction:
        """Of a convex probe: at that layer, or at the one that dev chose."""
        from probing.analyses.edge.apply import direction

        return Direction(**direction(self.folder, layer))

    def __repr__(self) -> str:
        stored = ", was_stored=True" if self.was_stored else ""
        return f"Result({self.folder}, {self._scores}{stored})"

    def _repr_html_(self) -> str:
        tables = "".join(_table(rows, title) for title, rows in self._shown.items())
        return f"{tables}<p>{escape(STORED)}</p>" if self.was_stored else tables


@dataclass(frozen=True)
class Report:
    """What a study found."""

    findings: list[str]
    """The sentences with which the page opens."""
    questions: dict[str, list[str]]
    """What its runs cannot tell, each with the commands that would."""
    cautions: list[str]
    page: Path
    superseded: list[str] = field(default_factory=list)
    """The runs on an older version of a model, a file or code, which the findings leave out."""

    def _repr_html_(self) -> str:
        lines = {"finding": self.findings, "not known": self.questions, "caution": self.cautions}
        rows = [{"": kind, " ": text} for kind, texts in lines.items() for text in texts]
        if self.superseded:
            rows.append({"": "superseded", " ": f"{len(self.superseded):,} run(s), listed apart"})
        return _table(rows, str(self.page))


@dataclass(frozen=True, repr=False)
class Features:
    """A model's vectors of some texts or targets, in their order."""

    vectors: NDArray[np.float32]
    """[L, N, D]. A target's two spans stand side by side."""
    layers: list[int]
    labels: list[Any] | None
    """None, if the texts came without."""

    def __repr__(self) -> str:
        return f"Features(vectors of shape {self.vectors.shape}, layers {self.layers})"


class Table(list[dict[str, Any]]):
    """A list of dicts, which a notebook shows by their names and main scores."""

    def _repr_html_(self) -> str:
        keys = dict.fromkeys(key for row in self for key, x in row.items() if x is not None)
        scores = [key for key in keys if key.startswith("test/") or "/" not in key]
        scores = [x for x in scores if any(isinstance(row.get(x), float) for row in self)]
        shown = [x for x in _NAMING if x in keys] + [
            x for x in scores if not x.endswith(("_low", "_high"))
        ]
        return _table([{key: row.get(key) for key in shown} for row in self], f"{len(self):,} rows")


def _table(rows: Rows, title: str) -> str:
    def cell(value: object) -> str:
        return escape(
            f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)
        )

    keys = list(dict.fromkeys(key for row in rows for key in row))
    lines = ["".join(f"<th>{cell(key)}</th>" for key in keys)]
    lines += [
        "".join(f"<td>{cell(row.get(key))}</td>" for key in keys) for row in rows[:_ROWS_SHOWN]
    ]
    lines += [f"<td>and {len(rows) - _ROWS_SHOWN:,} more</td>"] * (len(rows) > _ROWS_SHOWN)
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    # A notebook would take what stands between two dollar signs for a formula.
    opening = '<table class="tex2jax_ignore mathjax_ignore">'
    return f"{opening}<caption>{cell(title)}</caption>{body}</table>"

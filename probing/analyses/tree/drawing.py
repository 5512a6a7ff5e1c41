"""A few predicted trees over their gold arcs, as SVG. Any script shows, in the viewer's fonts."""

import unicodedata
from collections.abc import Sequence
from html import escape
from itertools import accumulate

from probing.data import trees
from probing.runs.record import Record

_SHOWN = 6
_READABLE_LENGTHS = range(7, 19)
_LONGEST_WORD = 24
_LETTER, _GAP, _MARGIN, _DEPTH_HEIGHT = 8, 18, 20, 90
_GOLD, _RIGHT, _WRONG, _UNSCORED = "#444444", "#0072B2", "#D55E00", "#AAAAAA"


def draw(lines: Sequence[Record]) -> str:
    """The first sentences of a readable length, so the choice does not depend on their scores."""
    shown = sorted(lines, key=lambda line: len(line["words"]) not in _READABLE_LENGTHS)[:_SHOWN]
    legend = (
        "Below: predicted edges, blue if right, dashed if wrong."
        if "edges" in shown[0]["preds"]
        else "Below: gold depths (rings) and predicted depths (blue); the root is at the top."
    )
    parts = [
        f'<text x="{_MARGIN}" y="{_MARGIN}">Above: gold arcs; grey is not scored. {legend}</text>'
    ]
    width, top = 900.0, 2.0 * _MARGIN
    for line in shown:
        sentence = _Sentence(line, top)
        parts += sentence.parts
        width, top = max(width, sentence.right + _MARGIN), sentence.bottom + _MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{top:.0f}" '
        'font-family="sans-serif" font-size="14">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


class _Sentence:
    def __init__(self, line: Record, top: float) -> None:
        words = list(map(_printable, line["words"]))
        widths = [_width(word) + _GAP for word in words]
        ends = list(accumulate(widths, initial=_MARGIN))
        self._x = [start + width / 2 for start, width in zip(ends, widths, strict=False)]
        self.right = ends[-1]
        arcs = [(min(w, h), max(w, h)) for w, h in enumerate(line["heads"]) if w != h]
        baseline = top + max(map(self._height, arcs), default=0) + 16
        colours = [_UNSCORED if mark else _GOLD for mark in line["punctuation"]]
        self.parts = [
            f'<text x="{x}" y="{baseline:.0f}" text-anchor="middle" fill="{colour}">'
            f"{escape(word)}</text>"
            for x, word, colour in zip(self._x, words, colours, strict=True)
        ]
        for a, b in arcs:
            colour = _UNSCORED if _UNSCORED in (colours[a], colours[b]) else _GOLD
            self._arc((a, b), baseline - 16, -1, colour)
        self.bottom = baseline + 8
        if "edges" in line["preds"]:
            self._edges([(a, b) for a, b in line["preds"]["edges"]], arcs)
        else:
            self._depths(line["preds"]["depths"], trees.depths(line["heads"]).tolist())

    def _edges(self, edges: list[tuple[int, int]], gold: list[tuple[int, int]]) -> None:
        for edge in edges:
            self._arc(edge, self.bottom, 1, _RIGHT if edge in gold else _WRONG)
        self.bottom += max(map(self._height, edges), default=0)

    def _depths(self, predicted: list[float], gold: list[float]) -> None:
        step, top = _DEPTH_HEIGHT / max(1, *predicted, *gold), self.bottom + 8
        for depths, style in (
            (gold, f'r="6" fill="none" stroke="{_GOLD}"'),
            (predicted, f'r="3.5" fill="{_RIGHT}"'),
        ):
            points = zip(self._x, depths, strict=True)
            self.parts += (
                f'<circle cx="{x}" cy="{top + d * step:.1f}" {style}/>' for x, d in points
            )
        self.bottom = top + _DEPTH_HEIGHT + 8

    def _height(self, arc: tuple[int, int]) -> float:
        return 2.4 * (self._x[arc[1]] - self._x[arc[0]]) ** 0.5

    def _arc(self, arc: tuple[int, int], y: float, direction: int, colour: str) -> None:
        left, right = self._x[arc[0]] + 2, self._x[arc[1]] - 2
        pull = y + direction * self._height(arc) * 4 / 3
        dashes = ' stroke-dasharray="5 3"' if colour == _WRONG else ""
        self.parts.append(
            f'<path d="M{left},{y:.1f} C{left},{pull:.1f} {right},{pull:.1f} {right},{y:.1f}" '
            f'fill="none" stroke="{colour}" stroke-width="1.5"{dashes}/>'
        )


def _printable(word: str) -> str:
    """XML cannot hold control characters, even escaped."""
    shown = "".join("\ufffd" if unicodedata.category(c) in ("Cc", "Cn") else c for c in word)
    return shown if len(shown) <= _LONGEST_WORD else shown[: _LONGEST_WORD - 1] + "…"


def _width(word: str) -> int:
    return _LETTER * sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in word)

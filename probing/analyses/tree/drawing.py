"""Draw a few predicted trees beside their gold arcs.

The drawing is SVG, so that words in any script show in the viewer's own fonts.
"""

import unicodedata
from collections.abc import Sequence
from html import escape

from probing.data import trees
from probing.printable import printable
from probing.runs.record import Record

Arc = tuple[int, int]
"""The positions of two linked words, the left one first."""

_SENTENCES_SHOWN = 6
_READABLE_LENGTHS = range(7, 19)  # Words.
_LONGEST_WORD = 24  # Characters.

# In pixels.
_LETTER_WIDTH = 8
_WORD_GAP = 18
_MARGIN = 20
_DEPTH_PLOT_HEIGHT = 90
_NARROWEST_DRAWING = 900.0

_GOLD_COLOUR = "#444444"
_CORRECT_COLOUR = "#0072B2"
_WRONG_COLOUR = "#D55E00"
_UNSCORED_COLOUR = "#AAAAAA"

_UP = -1
_DOWN = 1


def draw(lines: Sequence[Record]) -> str:
    """Return the SVG for some of the sentences in these lines of a predictions file.

    It shows the first sentences of a readable length, so the choice does not depend on the scores.
    """
    readable_first = sorted(lines, key=lambda line: len(line["words"]) not in _READABLE_LENGTHS)
    shown = readable_first[:_SENTENCES_SHOWN]
    legend = "Above: gold arcs; grey is not scored. "
    if "edges" in shown[0]["preds"]:
        legend += "Below: predicted edges, blue if right, dashed if wrong."
    else:
        legend += "Below: gold depths (rings) and predicted depths (blue); the root is at the top."
    elements = [f'<text x="{_MARGIN}" y="{_MARGIN}">{legend}</text>']
    width = _NARROWEST_DRAWING
    height = 2.0 * _MARGIN
    for line in shown:
        sentence = _SentenceDrawing(line, top=height)
        elements += sentence.elements
        width = max(width, sentence.right + _MARGIN)
        height = sentence.bottom + _MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
        'font-family="sans-serif" font-size="14">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(elements) + "\n</svg>\n"
    )


class _SentenceDrawing:
    """The SVG elements of one sentence: its words, gold arcs above and the prediction below."""

    def __init__(self, line: Record, top: float) -> None:
        self.elements: list[str] = []
        words = [_printable(word) for word in line["words"]]
        self._centres: list[float] = []
        self.right = _MARGIN
        for word in words:
            width = _text_width(word) + _WORD_GAP
            self._centres.append(self.right + width / 2)
            self.right += width

        heads = enumerate(line["heads"])
        gold_arcs = [(min(word, head), max(word, head)) for word, head in heads if word != head]
        text_y = top + max(map(self._arc_height, gold_arcs), default=0) + 16
        self._draw_words(words, line["punctuation"], text_y)
        for left, right in gold_arcs:
            is_scored = not (line["punctuation"][left] or line["punctuation"][right])
            colour = _GOLD_COLOUR if is_scored else _UNSCORED_COLOUR
            self._draw_arc((left, right), text_y - 16, _UP, colour)

        self.bottom = text_y + 8
        prediction = line["preds"]
        if "edges" in prediction:
            self._draw_edges([(left, right) for left, right in prediction["edges"]], gold_arcs)
        else:
            self._draw_depths(prediction["depths"], trees.depths(line["heads"]).tolist())

    def _draw_words(self, words: Sequence[str], punctuation: Sequence[bool], y: float) -> None:
        """Write the words on one line, with the punctuation in grey."""
        for x, word, is_punctuation in zip(self._centres, words, punctuation, strict=True):
            colour = _UNSCORED_COLOUR if is_punctuation else _GOLD_COLOUR
            self.elements.append(
                f'<text x="{x}" y="{y:.0f}" text-anchor="middle" fill="{colour}">'
                f"{escape(printable(word))}</text>"
            )

    def _draw_edges(self, predicted: Sequence[Arc], gold: Sequence[Arc]) -> None:
        """Draw the predicted edges below the words, coloured by whether they are right."""
        for edge in predicted:
            colour = _CORRECT_COLOUR if edge in gold else _WRONG_COLOUR
            self._draw_arc(edge, self.bottom, _DOWN, colour)
        self.bottom += max(map(self._arc_height, predicted), default=0)

    def _draw_depths(self, predicted: Sequence[float], gold: Sequence[float]) -> None:
        """Draw each word's gold depth as a ring below it, and its predicted depth as a dot."""
        pixels_per_level = _DEPTH_PLOT_HEIGHT / max(1, *predicted, *gold)
        top = self.bottom + 8
        ring = f'r="6" fill="none" stroke="{_GOLD_COLOUR}"'
        dot = f'r="3.5" fill="{_CORRECT_COLOUR}"'
        for depths, style in ((gold, ring), (predicted, dot)):
            for x, depth in zip(self._centres, depths, strict=True):
                y = top + depth * pixels_per_level
                self.elements.append(f'<circle cx="{x}" cy="{y:.1f}" {style}/>')
        self.bottom = top + _DEPTH_PLOT_HEIGHT + 8

    def _arc_height(self, arc: Arc) -> float:
        """Return an arc's height, which grows with its length so that nested arcs stay apart."""
        left, right = arc
        return 2.4 * (self._centres[right] - self._centres[left]) ** 0.5

    def _draw_arc(self, arc: Arc, y: float, direction: int, colour: str) -> None:
        """Draw an arc that starts and ends at the height y, and bends up or down."""
        left = self._centres[arc[0]] + 2
        right = self._centres[arc[1]] - 2
        # A cubic Bézier curve reaches three quarters of the way to its control points.
        control_y = y + direction * self._arc_height(arc) * 4 / 3
        path = f"M{left},{y:.1f} C{left},{control_y:.1f} {right},{control_y:.1f} {right},{y:.1f}"
        dashes = ' stroke-dasharray="5 3"' if colour == _WRONG_COLOUR else ""
        self.elements.append(
            f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="1.5"{dashes}/>'
        )


def _printable(word: str) -> str:
    """Return a word cut to a sensible length, without the characters that XML cannot hold."""
    printable = "".join(
        "\ufffd" if unicodedata.category(character) in ("Cc", "Cn") else character
        for character in word
    )
    return printable if len(printable) <= _LONGEST_WORD else printable[: _LONGEST_WORD - 1] + "…"


def _text_width(word: str) -> int:
    """Return a word's rough width in pixels. East Asian wide characters count twice."""
    wide_characters = sum(unicodedata.east_asian_width(character) in "WF" for character in word)
    return _LETTER_WIDTH * (len(word) + wide_characters)

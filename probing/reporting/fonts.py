"""Find the installed fonts that can draw a figure's text, which may be in any script."""

from functools import cache

from matplotlib.font_manager import FontEntry, fontManager
from matplotlib.ft2font import FT2Font

from probing.printable import printable
from probing.reporting.content import Figure

_USUAL_FONT = "DejaVu Sans"


def fonts_for(figure: Figure) -> tuple[list[str], str]:
    """Return the font families that a figure needs, and the characters that no font has."""
    texts = [f"{panel.title}{panel.x_label}{panel.y_label}" for panel in figure.panels]
    texts += [f"{row['series']}{row['x']}" for row in figure.values]
    drawn = printable("".join(texts))
    characters = frozenset(character for character in drawn if not character.isascii())
    return _fonts_with(characters)


@cache
def _fonts_with(characters: frozenset[str]) -> tuple[list[str], str]:
    """Return font families that cover the characters, the usual one first, and what none covers."""
    regular_fonts = [
        font
        for font in fontManager.ttflist
        if font.style == "normal"
        and font.weight in (400, "normal")
        and "Last Resort" not in font.name  # That font has a box for every character.
    ]
    families = [_USUAL_FONT]
    uncovered = set(characters)
    for font in sorted(regular_fonts, key=lambda font: (font.name != _USUAL_FONT, font.name)):
        if not uncovered:
            break
        covered = _covered_by(font, uncovered)
        if covered:
            families.append(font.name)
            uncovered -= covered
    return list(dict.fromkeys(families)), "".join(sorted(uncovered))


def _covered_by(font: FontEntry, characters: set[str]) -> set[str]:
    """Return those of the characters that a font has. An unreadable font has none."""
    try:
        face = FT2Font(font.fname)
        return {character for character in characters if face.get_char_index(ord(character))}
    except (OSError, RuntimeError):
        return set()

"""How a tokenizer joins two texts into one input."""

from dataclasses import dataclass
from typing import Any, Self

from probing.encoder.forward import PieceIds, in_second_segment


@dataclass(frozen=True)
class PairTemplate:
    prefix: PieceIds
    middle: PieceIds
    suffix: PieceIds
    marks_second: bool
    """Whether the second text's pieces have a segment embedding of their own."""

    @classmethod
    def of(cls, tokenizer: Any, has_segments: bool) -> Self:
        encoded = tokenizer("a", "a", return_token_type_ids=True)
        second = [has_segments and kind == 1 for kind in encoded["token_type_ids"]]
        pieces = zip(encoded["input_ids"], second, strict=True)
        ids = tuple(in_second_segment(piece) if marked else piece for piece, marked in pieces)
        a, b = ([at for at, of in enumerate(encoded.sequence_ids()) if of == n] for n in (0, 1))
        return cls(ids[: a[0]], ids[a[-1] + 1 : b[0]], ids[b[-1] + 1 :], second[b[0]])

    @property
    def specials(self) -> int:
        return len(self.prefix) + len(self.middle) + len(self.suffix)

    def join(self, first: PieceIds, second: PieceIds) -> tuple[PieceIds, int, int]:
        """The input, and where each text starts in it."""
        second = tuple(map(in_second_segment, second)) if self.marks_second else second
        opening = self.prefix + first + self.middle
        return opening + second + self.suffix, len(self.prefix), len(opening)

"""Where the training set is cut into blocks. Nothing here imports torch."""

from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise

from probing.errors import ProbingError
from probing.terminal import Notes


@dataclass
class MdlOptions:
    preset: list[float] = field(default_factory=list)
    """The fractions of `mdl=voita` or `mdl=coarse`. `fractions` and `sizes` replace them."""
    fractions: list[float] | None = None
    sizes: list[int] | None = None
    strict: bool = False
    warm_start: bool = False

    def __post_init__(self) -> None:
        if self.fractions is not None and self.sizes is not None:
            raise ProbingError("Give mdl.fractions or mdl.sizes, not both.")
        for key, cuts in (("fractions", self.fractions), ("sizes", self.sizes)):
            if cuts is not None and not (cuts and all(cut > 0 for cut in cuts)):
                raise ProbingError(f"mdl.{key}={cuts} needs at least one cut, each above 0.")
            if any(after < before for before, after in pairwise(cuts or ())):
                raise ProbingError(
                    f"mdl.{key}={cuts} must increase: each is the size of a prefix, not of a block."
                )
        if not all(0 < fraction <= 1 for fraction in self.fractions or self.preset):
            raise ProbingError(
                "mdl.fractions are shares of 1, not percentages: write 0.25 for 25%."
            )
        if (self.strict or self.warm_start) and not self.is_on:
            raise ProbingError("mdl.strict and mdl.warm_start need cuts too, such as mdl=voita.")

    @property
    def is_on(self) -> bool:
        return bool(self.sizes or self.fractions or self.preset)


def resolve_cuts(options: MdlOptions, sentences: int, notes: Notes) -> list[int]:
    """Prefix sizes in sentences. The whole training set is always the last.

    >>> resolve_cuts(MdlOptions(fractions=[0.001, 0.0625, 0.5]), 6851, Notes())
    [6, 428, 3425, 6851]
    """
    fractions = options.fractions or options.preset
    wanted = options.sizes or [int(Fraction(str(share)) * sentences) for share in fractions]
    smallest = 2 if options.strict else 1  # One sentence to learn from, and one to stop on.
    cuts = [*sorted({cut for cut in wanted if smallest <= cut < sentences}), sentences]
    if len(cuts) == 1:
        raise ProbingError(
            f"None of the MDL cuts {wanted} divides the {sentences:,} training sentences that have "
            f"targets. Give mdl.sizes from {smallest} to below that number."
        )
    merged = len(wanted) - len(cuts) + (sentences not in wanted)
    message = f"{merged} MDL cuts are too small, repeated or past the data, so the cuts are {cuts}."
    notes.add("merged_cuts", message, merged)
    return cuts

"""The ways of undoing part of an update that a repair tries, and the choice among them."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from probing.analyses.repair.result import Outcome, Setting

_SCALES = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.0)
_RAMP_STARTS = (0.75, 0.5, 0.25, 0.0)
_MOST_SINGLE_REVERTS = 12
_MOST_CUTS = 4
_RANDOM_SETS = 3


@dataclass(frozen=True)
class Candidate:
    """A family and its setting, as `Outcome` describes them."""

    family: str
    setting: Setting

    def scales(self, depth: int) -> tuple[float, ...]:
        """Return the share of the update for the embeddings, each block, final norm and head.

        >>> [round(scale, 6) for scale in Candidate("ramp", 0.4).scales(4)]
        [0.4, 0.4, 0.6, 0.8, 1.0, 0.4, 0.4]
        >>> Candidate("revert", [0, 2]).scales(2)
        (0.0, 1.0, 0.0, 0.0, 1.0)
        """
        if isinstance(self.setting, list):
            blocks = [float(block not in self.setting) for block in range(depth + 1)]
            return (*blocks, blocks[-1], 1.0)
        start = self.setting
        if self.family == "scale":
            return (start,) * (depth + 3)
        ramp = [start + (1 - start) * block / (depth - 1) for block in range(depth - 1)]
        return (start, *ramp, 1.0, start, start)


TUNED = Candidate("scale", 1.0)
UNTUNED = Candidate("scale", 0.0)


def first_candidates(depth: int) -> list[Candidate]:
    """Return the candidates that are always tried, from the simplest family on.

    In a deep model, neighbouring blocks are reverted together, so that their number stays small.
    """
    edges = _edges(depth, _MOST_SINGLE_REVERTS)
    alone = [[0], *(list(range(start, end)) for start, end in pairwise(edges))]
    cuts = _edges(depth, _MOST_CUTS)[1:-1]
    prefixes = [list(range(cut)) for cut in cuts]
    suffixes = [list(range(cut, depth + 1)) for cut in cuts]
    return [
        *(Candidate("scale", scale) for scale in _SCALES),
        *(Candidate("ramp", start) for start in _RAMP_STARTS),
        *(Candidate("revert", blocks) for blocks in (*alone, *prefixes, *suffixes)),
    ]


def partial_scales() -> list[Candidate]:
    """Return the candidates that scale the whole update down, but not to nothing."""
    return [Candidate("scale", scale) for scale in _SCALES if 0 < scale < 1]


def refinement(outcomes: Sequence[Outcome], family: str, keep: float) -> Candidate | None:
    """Return the setting halfway from a family's best one to the next that recovers more.

    That one keeps too little, so the best setting lies between the two.
    """
    members = [outcome for outcome in outcomes if outcome.family == family]
    best = choose(members, keep)
    upper, recovered = (best.setting, best.recovered or 0.0) if best else (1.0, 0.0)
    assert not isinstance(upper, list), "only a number can be refined"
    lower = {
        outcome.setting: outcome.recovered or 0.0
        for outcome in members
        if not isinstance(outcome.setting, list) and outcome.setting < upper
    }
    if not lower or lower[max(lower)] <= recovered:
        return None
    return Candidate(family, round((max(lower) + upper) / 2, 4))


def choose(outcomes: Sequence[Outcome], keep: float) -> Outcome | None:
    """Return the outcome that recovers most of those that keep enough. The first wins a tie."""
    allowed = [outcome for outcome in outcomes if outcome.keeps(keep)]
    return max(allowed, key=lambda outcome: outcome.recovered or 0.0, default=None)


def random_reverts(blocks: Sequence[int], depth: int, seed: int) -> list[Candidate]:
    """Return a few other sets of as many blocks, to show whether the choice of blocks matters."""
    generator = random.Random(seed)
    draws = (sorted(generator.sample(range(depth + 1), len(blocks))) for _ in range(100))
    others = [list(draw) for draw in dict.fromkeys(map(tuple, draws)) if list(draw) != blocks]
    return [Candidate("random", other) for other in others[:_RANDOM_SETS]]


def _edges(depth: int, most_runs: int) -> list[int]:
    """Cut the blocks from 1 into runs of about one length, and return where each starts or ends.

    >>> _edges(6, 4), _edges(2, 4)
    ([1, 2, 4, 5, 7], [1, 2, 3])
    """
    runs = min(depth, most_runs)
    return [1 + depth * run // runs for run in range(runs + 1)]

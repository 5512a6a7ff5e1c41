"""Share out units among parts, so that each part has its share of every class.

A stratum is a class, or for numbers a quantile bin. Only hashes of the content and whole numbers
decide, so a cut outlives a renamed file, another order of its rows and a new version of Python.
"""

import hashlib
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from probing.data.example import Example

_MOST_BINS = 10
_FEWEST_VALUES_IN_A_BIN = 10
# A class's shortfall counts so many times a part's: sizes decide only ties, or among tiny classes.
_CLASS_WEIGHT = 16
_SMALL_PART = 30


class Unit(NamedTuple):
    """Examples that stay together, with the counts of their targets."""

    examples: list[int]
    """The indices of the examples."""
    counts: dict[str, int]
    """How many targets lie in each stratum."""
    size: int
    """How many targets there are in all."""


def examples_in(units: Iterable[Unit]) -> list[int]:
    """Return the indices of the examples in these units."""
    return [index for unit in units for index in unit.examples]


def has_one_label_each(examples: Sequence[Example]) -> bool:
    """Tell whether every example has one target, with one label."""
    return all(
        len(example.targets) == 1 and len(example.targets[0].labels) == 1 for example in examples
    )


def strata_of(examples: Sequence[Example], is_regression: bool) -> list[list[str]] | None:
    """Return the strata of each example's targets, or None if the labels give no strata."""
    labels_by_example = [
        [label for target in example.targets for label in target.labels or ("",)]
        for example in examples
    ]
    counts = Counter(label for labels in labels_by_example for label in labels)
    if is_regression:
        bin_of = _quantile_bins(counts)
        return [[bin_of[label] for label in labels] for labels in labels_by_example]
    # Ids are no classes. Keeping each in train would hide that dev has none of them.
    are_ids = sum(count == 1 for count in counts.values()) > counts.total() / 2
    return None if are_ids or len(counts) < 2 else labels_by_example


def _quantile_bins(counts: Counter[str]) -> dict[str, str]:
    """Return the name of the quantile bin of each numeric label."""
    values = sorted(map(float, counts.elements()))
    bins = min(_MOST_BINS, max(2, len(values) // _FEWEST_VALUES_IN_A_BIN))
    bin_of = {}
    for label in counts:
        # With the middle rank, a value that most targets have gets a bin of its own.
        twice_middle_rank = bisect_left(values, float(label)) + bisect_right(values, float(label))
        bin_of[label] = str(bins * twice_middle_rank // (2 * len(values)))
    return bin_of


def ordered(
    examples: Sequence[Example],
    members: Sequence[list[int]],
    strata: Sequence[Sequence[str]] | None,
    seed: int,
) -> list[Unit]:
    """Return the units, given the indices of each one's examples, in the order to share them out.

    The largest come first, so that small ones even the parts out. Units of one size are sorted by
    stratum, and then at random.
    """
    units = []
    for indices in members:
        counts: dict[str, int] = {}
        for index in indices:
            for stratum in strata[index] if strata else [""] * len(examples[index].targets):
                counts[stratum] = counts.get(stratum, 0) + 1
        units.append(Unit(indices, counts, sum(counts.values())))

    def sort_key(unit: Unit) -> tuple[int, str, bytes]:
        text = min(examples[index].letters for index in unit.examples)
        rank = hashlib.sha256(f"{seed} {text}".encode()).digest()
        return -unit.size, min(unit.counts, default=""), rank

    return sorted(units, key=sort_key)


def share_out(
    units: Sequence[Unit], shares: Sequence[int], train_first: bool = True
) -> list[list[Unit]]:
    """Divide the units into parts whose sizes are in the proportions of `shares`.

    Each part gets targets, if enough units have some. With `train_first`, the first part gets
    every class, whatever that costs the others.
    """
    assignment = _Assignment(units, shares)
    assignment.fill()
    if train_first:
        assignment.add_missing_classes(0, at_any_cost=True)
    assignment.fill_empty_parts()
    for part in range(len(shares)):
        # With more classes than a part has room for, one of each would drain train.
        if len(assignment.units_with) <= assignment.room_in(part):
            assignment.add_missing_classes(part, at_any_cost=False)
    parts: list[list[Unit]] = [[] for _ in shares]
    for unit, part in zip(units, assignment.part_of, strict=True):
        parts[part].append(unit)
    return parts


class _Assignment:
    """Which part each unit is in, and how many targets of each stratum that gives each part."""

    def __init__(self, units: Sequence[Unit], shares: Sequence[int]) -> None:
        self.units = units
        self.shares = shares
        self.total_size = sum(unit.size for unit in units)
        self.units_with: defaultdict[str, list[int]] = defaultdict(list)  # By stratum.
        for number, unit in enumerate(units):
            for stratum in unit.counts:
                self.units_with[stratum].append(number)
        self.part_of = [0] * len(units)
        self.part_sizes = [0] * len(shares)
        self.stratum_sizes = {stratum: [0] * len(shares) for stratum in self.units_with}

    def room_in(self, part: int) -> int:
        """Return how many targets a part may hold: twice its share, or more if that is small."""
        return max(_SMALL_PART, 2 * self.total_size * self.shares[part] // sum(self.shares))

    def fill(self) -> None:
        """Put each unit in the part that is furthest behind in its strata. Rare ones count most."""
        all_shares = sum(self.shares)
        rarity = {
            stratum: len(self.units) // len(numbers) for stratum, numbers in self.units_with.items()
        }
        placed = 0
        for number, unit in enumerate(self.units):
            placed += unit.size
            shortfalls = [0] * len(self.shares)
            for stratum, count in unit.counts.items():
                sizes = self.stratum_sizes[stratum]
                weight = count * rarity[stratum]
                due = _CLASS_WEIGHT * (sum(sizes) + count) + placed
                for part, share in enumerate(self.shares):
                    held = _CLASS_WEIGHT * sizes[part] + self.part_sizes[part]
                    shortfalls[part] += weight * (share * due - all_shares * held)
            self._add(number, shortfalls.index(max(shortfalls)))

    def fill_empty_parts(self) -> None:
        """Give each empty part the smallest unit; if it can, one that costs train no class."""
        for part in range(len(self.shares)):
            if self.part_sizes[part]:
                continue
            candidates = [
                (self.part_of[number] == 0 and not self._is_spare(number), unit.size, number)
                for number, unit in enumerate(self.units)
                if 0 < unit.size < self.part_sizes[self.part_of[number]]
            ]
            if candidates:
                _, _, best = min(candidates)
                self._move(best, part)

    def add_missing_classes(self, part: int, at_any_cost: bool) -> None:
        """Give the part the smallest unit of each class that it lacks, rare classes first."""
        room = self.room_in(part)
        rare_first = sorted(self.units_with, key=lambda name: (len(self.units_with[name]), name))
        for stratum in rare_first:
            if self.stratum_sizes[stratum][part]:
                continue
            for number in reversed(self.units_with[stratum]):
                if at_any_cost or (self.units[number].size <= room and self._is_spare(number)):
                    self._move(number, part)
                    break

    def _is_spare(self, number: int) -> bool:
        """Tell whether a unit's part would still have each of the unit's classes without it."""
        part = self.part_of[number]
        counts = self.units[number].counts
        return all(self.stratum_sizes[stratum][part] > count for stratum, count in counts.items())

    def _add(self, number: int, part: int) -> None:
        """Put the unit with this number, which no part counts yet, in a part."""
        self.part_of[number] = part
        self._change_sizes(self.units[number], part, +1)

    def _move(self, number: int, part: int) -> None:
        """Move the unit with this number from its present part to another."""
        self._change_sizes(self.units[number], self.part_of[number], -1)
        self._add(number, part)

    def _change_sizes(self, unit: Unit, part: int, sign: int) -> None:
        """Add a unit's counts to a part's sizes, or subtract them if `sign` is -1."""
        self.part_sizes[part] += sign * unit.size
        for stratum, count in unit.counts.items():
            self.stratum_sizes[stratum][part] += sign * count

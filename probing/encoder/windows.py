"""Windows of whole words, for texts that are longer than the model's reach."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from probing.data.example import Span


class Windows:
    """Windows that overlap by half. They depend on the words alone, so tasks share features."""

    def __init__(self, starts: Sequence[int], capacity: int) -> None:
        self._starts, self._capacity = starts, capacity
        self._words = len(starts) - 1
        self.regular: list[Span] = []
        first = 0
        while first < self._words:
            end = self._end_from(first)
            if end == self._words:
                self.regular.append((self._first_until(end), end))
                break
            self.regular.append((first, end))
            first = max(first + 1, min(end, bisect_left(starts, starts[first] + capacity // 2)))

    def holding(self, first: int, end: int) -> Span | None:
        """The window that gives these words the most context on their poorer side, if any can."""
        starts = self._starts
        spare = self._capacity - (starts[end] - starts[first])
        if spare < 0:
            return None
        fitting = [(a, b) for a, b in self.regular if a <= first and end <= b]
        if fitting:
            return max(
                fitting, key=lambda w: min(starts[first] - starts[w[0]], starts[w[1]] - starts[end])
            )
        last = self._end_from(bisect_left(starts, starts[first] - spare // 2))
        return self._first_until(last), last

    def _end_from(self, first: int) -> int:
        return bisect_right(self._starts, self._starts[first] + self._capacity) - 1

    def _first_until(self, end: int) -> int:
        return bisect_left(self._starts, self._starts[end] - self._capacity)

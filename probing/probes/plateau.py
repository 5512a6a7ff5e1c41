"""When to lower the learning rate, and when to stop."""

import math
from dataclasses import dataclass

from probing.probes.options import Recipe

# A fall in dev loss counts as a gain if it is at least this share of the loss.
_MIN_LOSS_GAIN = 0.01
_NEGLIGIBLE_LOSS = 1e-4


@dataclass
class Plateau:
    """Counts checks of dev since the last gain. Each probe has its own."""

    recipe: Recipe
    learning_rate: float
    stale_checks: int = 0
    _checks_at_this_rate: int = 0
    _score: float = -math.inf
    _loss: float = math.inf

    def update(self, score: float | None, loss: float) -> None:
        """Without a score, the loss alone is watched."""
        gained = False
        if score is not None and score > self._score + self.recipe.min_gain:
            self._score, gained = score, True
        # F1 stays at 0 until some sigmoid passes 0.5; the loss shows the progress before that.
        watched = loss > _NEGLIGIBLE_LOSS if score is None else self.recipe.watch_loss and score < 1
        if self.recipe.name == "hewitt":
            due = self._loss - self.recipe.min_gain
        else:
            due = self._loss * (1 - _MIN_LOSS_GAIN)
        if watched and loss < due:
            self._loss, gained = loss, True
        self.stale_checks = 0 if gained else self.stale_checks + 1
        self._checks_at_this_rate = 0 if gained else self._checks_at_this_rate + 1
        if self._checks_at_this_rate >= self.recipe.lr_patience:
            self.learning_rate *= self.recipe.lr_factor
            self._checks_at_this_rate = 0

    @property
    def reached(self) -> bool:
        too_slow = self.learning_rate < self.recipe.min_learning_rate
        return self.stale_checks >= self.recipe.patience or too_slow

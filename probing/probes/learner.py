"""One probe in training: its weights, their running average, its best snapshot and its plateau."""

import math
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import nn

from probing.metrics.metric import LOSS, Metric
from probing.probes.options import USUAL_LOSS_GAIN, Recipe
from probing.probes.views import ProbeNetwork

_NEGLIGIBLE_LOSS = 1e-4


@dataclass
class Plateau:
    """Lowers one probe's learning rate when dev stops improving, and says when to stop."""

    recipe: Recipe
    learning_rate: float
    perfect: float = 1.0
    """The score that cannot be bettered."""
    trusts_perfect: bool = False
    """Whether dev is large enough that a perfect score ends the training."""
    stale_checks: int = 0
    _checks_at_this_rate: int = 0
    _best_score: float = -math.inf
    _best_loss: float = math.inf

    def update(self, score: float | None, loss: float) -> None:
        """Take in one check of dev. Without a score, only the loss counts."""
        gained = False
        if score is not None and self._score_improves(score):
            self._best_score = score
            gained = True
        if self._loss_improves(score, loss):
            self._best_loss = loss
            gained = True
        self.stale_checks = 0 if gained else self.stale_checks + 1
        self._checks_at_this_rate = 0 if gained else self._checks_at_this_rate + 1
        if self._checks_at_this_rate >= self.recipe.lr_patience:
            self.learning_rate *= self.recipe.lr_factor
            self._checks_at_this_rate = 0

    def _score_improves(self, score: float) -> bool:
        """Return whether the score gains enough on the best one, or is the first perfect one."""
        gains_enough = score > self._best_score + (self.recipe.min_gain or 0)
        return gains_enough or score >= self.perfect > self._best_score

    def _loss_improves(self, score: float | None, loss: float) -> bool:
        """Return whether the loss is watched, and lies far enough below the lowest one."""
        min_gain = self.recipe.min_gain or 0
        if score is None:
            is_watched = loss > _NEGLIGIBLE_LOSS
            relative_gain = min_gain
        else:
            # F1 stays at 0 until some sigmoid passes 0.5; the loss shows the progress before that.
            is_watched = self.recipe.watch_loss and score < self.perfect
            relative_gain = USUAL_LOSS_GAIN
        if self.recipe.absolute_loss_gain:
            return is_watched and loss < self._best_loss - min_gain
        return is_watched and loss < self._best_loss * (1 - relative_gain)

    @property
    def reached(self) -> bool:
        """Whether training should stop."""
        too_slow = self.learning_rate < self.recipe.min_learning_rate
        is_perfect = self.trusts_perfect and self._best_score >= self.perfect
        return self.stale_checks >= self.recipe.patience or too_slow or is_perfect


# The average looks back over about a ninth of the steps so far, so it suits any length of run.
_AVERAGING_POWER = 9


class Learner(nn.Module):
    """The training state of one probe.

    It keeps the snapshot that is best on dev by the metric `chosen_by`; the loss breaks ties.
    """

    def __init__(self, probe: ProbeNetwork, recipe: Recipe, chosen_by: Metric) -> None:
        super().__init__()
        self.probe = probe
        self.candidate = deepcopy(probe).requires_grad_(False) if recipe.average_weights else probe
        """What is scored on dev: the average, or the probe itself."""
        self.plateau = Plateau(recipe, recipe.learning_rate, chosen_by.oriented(chosen_by.best))
        self.chosen_by = chosen_by
        self.steps = self.best_step = 0
        self.history: list[dict[str, float]] = []
        self.merit = (-math.inf, -math.inf)
        """How good the best snapshot is on dev; higher is better."""
        self._best_state = deepcopy(probe.state_dict())
        self._losses: list[torch.Tensor] = []
        self._trained = list(probe.parameters())
        self._averaged = list(self.candidate.parameters())

    def parameter_groups(self) -> list[list[nn.Parameter]]:
        """Return the inner matrices, which a high rate would saturate, and then all the rest."""
        output_ids = {id(weight) for weight in self.probe.output_weights()}
        inner, rest = [], []
        for weight in self._trained:
            if weight.ndim > 1 and id(weight) not in output_ids:
                inner.append(weight)
            else:
                rest.append(weight)
        return [inner, rest]

    def learning_rates(self) -> list[float]:
        """Return the next step's learning rate for each parameter group."""
        recipe = self.plateau.recipe
        rate = self.plateau.learning_rate * min(1.0, (self.steps + 1) / max(1, recipe.warmup_steps))
        return [rate, rate * recipe.output_rate_factor]

    def note_loss(self, loss: torch.Tensor) -> None:
        """Record a step's loss for the training curve."""
        self._losses.append(loss.detach())

    def clip_gradients(self) -> None:
        """Scale the gradients down if their norm is above the recipe's limit."""
        max_norm = self.plateau.recipe.clip_norm
        gradients = [weight.grad for weight in self._trained if weight.grad is not None]
        norm = torch.stack(torch._foreach_norm(gradients)).norm()
        if not norm.is_cpu or norm > max_norm:  # Reading a GPU's value would mean waiting for it.
            nn.utils.clip_grads_with_norm_(self._trained, max_norm, norm)

    @torch.no_grad()
    def finish_step(self) -> None:
        """Update the running average of the weights, and clear the gradients."""
        if self.candidate is not self.probe:
            share = _AVERAGING_POWER / (_AVERAGING_POWER + self.steps)
            torch._foreach_lerp_([*self._averaged], [*self._trained], share)
        for weight in self._trained:
            weight.grad = None
        self.steps += 1

    def prepare_check(self) -> None:
        """Copy the buffers to the averaged probe, since a user's head may keep statistics there."""
        for averaged, trained in zip(self.candidate.buffers(), self.probe.buffers(), strict=True):
            averaged.copy_(trained)

    def check(self, dev: dict[str, float]) -> dict[str, float]:
        """Record the dev scores, keep the weights if they are the best, and return the point."""
        point = {"step": self.steps, "learning_rate": self.plateau.learning_rate}
        if self._losses:
            point["train/loss"] = float(torch.stack(self._losses).mean())
        point |= {f"dev/{key}": value for key, value in dev.items()}
        self._losses.clear()
        self.history.append(point)
        score = self.chosen_by.oriented(dev[self.chosen_by.name])
        loss = dev[LOSS.name]
        if (score, -loss) > self.merit:
            self.merit = (score, -loss)
            self.best_step = self.steps
            self._best_state = deepcopy(self.candidate.state_dict())
        self.plateau.update(None if self.chosen_by is LOSS else score, loss)
        return point

    def best(self) -> ProbeNetwork:
        """Return the network with the weights that were best on dev, in eval mode."""
        self.candidate.load_state_dict(self._best_state)
        return self.candidate.eval()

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
    """Counts checks of dev since the last gain. Each probe has its own."""

    recipe: Recipe
    learning_rate: float
    perfect: float = 1.0
    """The score that cannot be bettered."""
    trusts_perfect: bool = False
    """Whether dev is large enough that a perfect score ends the training."""
    stale_checks: int = 0
    _checks_at_this_rate: int = 0
    _score: float = -math.inf
    _loss: float = math.inf

    def update(self, score: float | None, loss: float) -> None:
        """Without a score, the loss alone is watched."""
        gained, least = False, self.recipe.min_gain or 0
        if score is not None and (
            score > self._score + least or score >= self.perfect > self._score
        ):
            self._score, gained = score, True
        # F1 stays at 0 until some sigmoid passes 0.5; the loss shows the progress before that.
        watched = (
            loss > _NEGLIGIBLE_LOSS
            if score is None
            else self.recipe.watch_loss and score < self.perfect
        )
        if self.recipe.absolute_loss_gain:
            due = self._loss - least
        else:
            due = self._loss * (1 - (least if score is None else USUAL_LOSS_GAIN))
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
        is_perfect = self.trusts_perfect and self._score >= self.perfect
        return self.stale_checks >= self.recipe.patience or too_slow or is_perfect


# The average looks back over about a ninth of the steps so far, so it suits any length of run.
_AVERAGING_POWER = 9


class Learner(nn.Module):
    """Keeps the snapshot that is best on dev by `chosen_by`, and then by the loss."""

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
        self._trained, self._averaged = list(probe.parameters()), list(self.candidate.parameters())

    def parameter_groups(self) -> list[list[nn.Parameter]]:
        """The inner matrices, which a high rate drives into saturation; then all the rest."""
        output = self.probe.output_weights()
        is_inner = [p.ndim > 1 and not any(p is weight for weight in output) for p in self._trained]
        pairs = list(zip(self._trained, is_inner, strict=True))
        return [[p for p, inner in pairs if inner], [p for p, inner in pairs if not inner]]

    def learning_rates(self) -> list[float]:
        """One for each parameter group."""
        recipe = self.plateau.recipe
        rate = self.plateau.learning_rate * min(1.0, (self.steps + 1) / max(1, recipe.warmup_steps))
        return [rate, rate * recipe.output_rate_factor]

    def note_loss(self, loss: torch.Tensor) -> None:
        self._losses.append(loss.detach())

    def clip_gradients(self) -> None:
        most = self.plateau.recipe.clip_norm
        gradients = [weight.grad for weight in self._trained if weight.grad is not None]
        norm = torch.stack(torch._foreach_norm(gradients)).norm()
        if not norm.is_cpu or norm > most:  # To look at a GPU's value would mean waiting for it.
            nn.utils.clip_grads_with_norm_(self._trained, most, norm)

    @torch.no_grad()
    def finish_step(self) -> None:
        if self.candidate is not self.probe:
            share = _AVERAGING_POWER / (_AVERAGING_POWER + self.steps)
            torch._foreach_lerp_([*self._averaged], [*self._trained], share)
        for weight in self._trained:
            weight.grad = None
        self.steps += 1

    def prepare_check(self) -> None:
        """A user's head may keep running statistics, which the average needs too."""
        for own, trained in zip(self.candidate.buffers(), self.probe.buffers(), strict=True):
            own.copy_(trained)

    def check(self, dev: dict[str, float]) -> dict[str, float]:
        """Take in the candidate's dev scores; return this point of the curves."""
        point = {"step": self.steps, "learning_rate": self.plateau.learning_rate}
        if self._losses:
            point["train/loss"] = float(torch.stack(self._losses).mean())
        point |= {f"dev/{key}": value for key, value in dev.items()}
        self._losses.clear()
        self.history.append(point)
        metric, loss = self.chosen_by, dev[LOSS.name]
        if (merit := (metric.oriented(dev[metric.name]), -loss)) > self.merit:
            self.merit, self.best_step = merit, self.steps
            self._best_state = deepcopy(self.candidate.state_dict())
        self.plateau.update(None if metric is LOSS else merit[0], loss)
        return point

    def best(self) -> ProbeNetwork:
        self.candidate.load_state_dict(self._best_state)
        return self.candidate.eval()

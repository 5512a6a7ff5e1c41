"""A rough forecast of a run's disk and time, from its operations and this machine's speed."""

import time
from dataclasses import dataclass
from typing import Any

import torch

from probing.encoder.caching import locate, missing, size_of
from probing.encoder.forward import FrozenEncoder
from probing.runs.plan import Plan

# A block multiplies each piece by about 12 D^2 weights, at two operations each.
_BLOCK_OPERATIONS = 24
_SHARE_OF_PEAK_SPEED = 0.9
_SHARE_OF_STEP_IN_PRODUCTS = 0.6
_SECONDS_OF_STEP_OVERHEAD = 0.003
_USUAL_CHECKS, _USUAL_GAIN = 20, 0.001


@dataclass(frozen=True)
class Estimate:
    total_bytes: int
    new_bytes: int
    new_pieces: int
    fits_budget: bool
    encoding_seconds: float
    training_seconds: float
    piece_seconds: float


def estimate(plan: Plan[Any, Any]) -> Estimate:
    request, encoder = plan.request, plan.encoder.build()
    groups = missing(request, locate(request, plan.store)[0])
    total_bytes = request.size(range(len(request.sequences)), len(request.layers))
    new_bytes = size_of(request, groups)
    new_pieces = sum(len(request.sequences[i]) for indices in groups.values() for i in indices)
    fits = not new_bytes or total_bytes <= plan.store.budget()

    settings, data = plan.inputs.settings, plan.data()
    batches, schedule = data.training_batches, plan.schedule(data)
    # Gains fall about as the square of the checks so far, so a higher bar is missed sooner.
    checks = _USUAL_CHECKS * min(
        1.0, (_USUAL_GAIN / (settings.recipe.min_gain or _USUAL_GAIN)) ** 0.5
    )
    steps = min(schedule.max_steps, schedule.check_every * round(checks + settings.recipe.patience))
    cuts = plan.inputs.cuts or [1]  # Each prefix of an MDL run costs about its share of a run.
    steps = round(steps * sum(cuts) / cuts[-1])
    batch = next(iter(batches))
    with plan.torch_settings():
        per_piece = _BLOCK_OPERATIONS * request.width**2 * max(0, *request.layers)
        piece_seconds = per_piece / _speed(encoder, encoder.precision) / _SHARE_OF_PEAK_SPEED
        weights = sum(p.numel() for probe in plan.new_probes() for p in probe.parameters())
        products = 4 * weights * len(batch.pieces) / _speed(encoder, "32")
    step_seconds = products / _SHARE_OF_STEP_IN_PRODUCTS + _SECONDS_OF_STEP_OVERHEAD
    if not fits:
        step_seconds += piece_seconds * sum(map(len, request.sequences)) / batches.steps_per_epoch
    encoding_seconds = piece_seconds * new_pieces if fits else 0.0
    return Estimate(
        total_bytes,
        new_bytes,
        new_pieces,
        fits,
        encoding_seconds,
        steps * step_seconds,
        piece_seconds,
    )


def _speed(encoder: FrozenEncoder, precision: str) -> float:
    """Operations a second in a large matrix product."""
    size = 4096 if encoder.device.type == "cuda" else 768
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    matrix = torch.ones(size, size, device=encoder.device, dtype=dtype)
    timings = []
    for _ in range(3):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        timings.append(time.perf_counter() - start)
    return 2 * size**3 / min(timings)

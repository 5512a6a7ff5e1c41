"""Check a folder that holds both an adapter and the weights of a whole model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from probing.errors import ProbingError
from probing.models.adapters import adapt, merged_weights
from probing.models.checkpoint import Checkpoint
from probing.models.loading import load_pretrained, loading
from probing.models.weight_files import ADAPTER_WEIGHTS, weight_files

_FLOAT32_TOLERANCE = 1e-5  # Merging adds up in another order on another device.


def require_one_model(base: Checkpoint, folder: Path) -> None:
    """Refuse the folder unless its full weights are the merged adapter's, or the adapter's base."""
    full = replace(base, folder=folder)
    adapter_files = weight_files(folder, ADAPTER_WEIGHTS)

    def load_base(model_class: Any, **options: Any) -> Any:
        return load_pretrained(base, model_class, **options)

    with torch.random.fork_rng(devices=[]), torch.no_grad(), loading(base):
        adapted = adapt(base.name, adapter_files, load_base)
        try:
            saved = load_pretrained(full, type(adapted))
        except ProbingError as error:
            difference = f"the full weights do not load ({error})"
        else:
            tolerance = _tolerance(full)
            tensor = _first_difference(adapted, saved, tolerance)
            if not tensor or not _first_difference(load_base(type(adapted)), saved, tolerance):
                return
            difference = f"they differ in '{tensor}'"
    raise ProbingError(
        f"model.path={base.name} holds both an adapter ({adapter_files[0].name}) and a whole model "
        f"({full.weights.paths[0].name}), and {difference}. Move the one that you do not mean to "
        f"another folder. If the adapter was trained on those weights, set model.base={base.name}."
    )


def _tolerance(checkpoint: Checkpoint) -> float:
    """Return the relative error that rounding to the checkpoint's type can cause."""
    name = checkpoint.config.get("dtype") or checkpoint.config.get("torch_dtype") or "float32"
    return max(torch.finfo(getattr(torch, name)).eps / 2, _FLOAT32_TOLERANCE)


def _first_difference(model: Any, saved: Any, tolerance: float) -> str | None:
    """Return the name of a tensor that both models were given, and in which they differ."""
    saved_weights = dict(saved.named_parameters(remove_duplicate=False))
    absent = {*model.absent_weights, *saved.absent_weights}
    for name, weight in merged_weights(model):
        if name in absent:
            continue
        other = saved_weights.get(name)
        if other is None or other.shape != weight.shape:
            return name
        if (weight.float() - other.float()).norm() > tolerance * weight.float().norm():
            return name
    return None

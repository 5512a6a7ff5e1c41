"""Dequantise a quantised checkpoint as it loads, or refuse it. Nothing here imports torch.

Quantised layers run kernels of their own, which depend on the device, and their weights cannot be
cast, compared or swapped like ordinary ones.
"""

from collections.abc import Mapping
from typing import Any

from probing.errors import ProbingError
from probing.models.weight_files import SavedTensor

_DEQUANTIZED = ("fp8", "mxfp4")
"""The methods that transformers undoes by itself, on any device."""
_KEY = "quantization_config"
_FP8_BLOCK = (128, 128)
_FP8_SCALES = ("weight_scale_inv", "scale", "qscale_weight")


def unreadable_method(config: Mapping[str, Any]) -> str | None:
    """Return the quantisation method of a config.json, if it has one that cannot be undone."""
    settings = _settings_in(config)
    if not settings:
        return None
    is_bitsandbytes = settings.get("load_in_4bit") or settings.get("load_in_8bit")
    method = settings.get("quant_method") or ("bitsandbytes" if is_bitsandbytes else "unknown")
    return None if method in _DEQUANTIZED else str(method)


def require_whole_scales(
    name: str, config: Mapping[str, Any], saved: Mapping[str, SavedTensor]
) -> None:
    """Refuse FP8 matrices that transformers would dequantise wrongly without a word.

    It takes a matrix without a scale as it is, and divides a matrix evenly among its scales even
    where the last block is a partial one.
    """
    settings = _settings_in(config)
    if settings.get("quant_method") != "fp8":
        return
    block = settings.get("weight_block_size") or _FP8_BLOCK
    for key, matrix in sorted(saved.items()):
        if not (key.endswith(".weight") and matrix.dtype.startswith("F8")):
            continue
        candidates = (key.removesuffix("weight") + ending for ending in _FP8_SCALES)
        scales = next((saved[scale] for scale in candidates if scale in saved), None)
        if scales is None:
            raise ProbingError(
                f"model.path={name}: the FP8 matrix '{key}' has no '{key}_scale_inv'. "
                "Download the model again, or give its 16-bit version."
            )
        last_axes = zip(matrix.shape[::-1], scales.shape[::-1], block[::-1], strict=False)
        for size, count, step in last_axes:
            if count > 1 and (count - 1) * step < size < count * step:
                raise ProbingError(
                    f"model.path={name}: the FP8 matrix '{key}' ends in a partial block, which "
                    "transformers does not dequantise correctly. Give the model's 16-bit version."
                )


def ask_for_dequantization(config: Any) -> None:
    """Make `from_pretrained` give ordinary layers for this transformers config, also on a GPU."""
    for part in (config, config.get_text_config(decoder=True)):
        settings = getattr(part, _KEY, None)
        if settings:
            setattr(part, _KEY, {**settings, "dequantize": True})
        elif settings is not None:  # transformers takes an empty one for a broken one.
            delattr(part, _KEY)


def _settings_in(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the quantisation settings of a config.json, which are empty if it has none."""
    for part in (config, config.get("text_config")):
        if isinstance(part, Mapping) and isinstance(part.get(_KEY), Mapping) and part[_KEY]:
            return dict(part[_KEY])
    return {}

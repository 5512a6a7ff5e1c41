"""From what a user writes for one model or for many, to the options of each."""

import filecmp
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from probing.errors import ProbingError
from probing.models.checkpoint import (
    ADAPTER_CONFIG,
    has_lost_its_base,
    holds_model,
    lacks_tokenizer,
)
from probing.runs.settings import ModelOptions
from probing.terminal import Notes

OptionsOf = Callable[[str], ModelOptions]
"""Of a preset, a path, a hub id, or a model's overrides in one string."""
Composer = Callable[[str, Sequence[str]], Any]
"""From a command's config name and overrides to its typed settings."""

MODEL_OVERRIDES = ("model=", "model.path=")
_CHECKPOINT = re.compile(r"checkpoint-\d+")


def words_of(overrides: str) -> tuple[str, ...]:
    """Split at spaces outside quotes, which stay for Hydra to read."""
    return tuple(re.findall(r"""(?:[^\s'"]|'[^']*'|"[^"]*")+""", overrides))


def names_in(given: Any, key: str) -> list[str]:
    """A setting that is one name, or a list of them."""
    names = given if isinstance(given, list) else [given] * (given is not None)
    if not all(isinstance(name, str | int) and name != "" for name in names):
        raise ProbingError(
            f"{key}={given} must be a folder, a hub id, a pattern or a list of them."
        )
    return list(map(str, names))


def one_model(name: str, options_of: OptionsOf) -> ModelOptions:
    """A hub id may end in @REVISION."""
    repository, _, revision = name.partition("@")
    is_local = any(Path(x).expanduser().exists() for x in (name, repository))
    if not revision or is_local or name.startswith((*MODEL_OVERRIDES, ".", "/", "~")):
        return options_of(name)
    usual = options_of(repository)
    return ModelOptions(usual.path, revision, f"{usual.label}@{revision}")


def tuned_models(
    names: Sequence[str],
    base: ModelOptions,
    options_of: OptionsOf,
    notes: Notes,
    given: Mapping[str, Any] | None = None,
) -> list[ModelOptions]:
    """A Trainer's folder or a pattern stands for its checkpoints. Each series is in step order.

    All get the keys `model.*` that are `given`.
    """
    models = [replace(x, **given or {}) for name in names for x in _expanded(name, options_of)]
    groups = [model.series or number for number, model in enumerate(models)]
    order = sorted(range(len(models)), key=lambda n: (groups.index(groups[n]), models[n].step or 0))
    return [_completed(models[number], base, notes) for number in order]


def _expanded(name: str, options_of: OptionsOf) -> Iterator[ModelOptions]:
    path = Path(name).expanduser()
    if name.startswith(MODEL_OVERRIDES):
        yield options_of(name)
    elif path.is_dir():
        yield from _in_folder(name)
    elif not path.exists() and re.search(r"[*?[]", name):
        matches = Path(path.anchor).glob(str(path.relative_to(path.anchor)))
        if not (found := sorted(filter(holds_model, matches))):
            raise ProbingError(f"No checkpoint matches {name}. Check the pattern.")
        for model in (_with_step(str(folder)) for folder in found):
            yield replace(model, series=model.series or (None if model.step is None else name))
    else:
        yield one_model(name, options_of)


def _in_folder(name: str) -> Iterator[ModelOptions]:
    """A Trainer may leave its final model beside the checkpoints. It is often one of them."""
    folder = Path(name).expanduser()
    saved = [x for x in folder.iterdir() if _CHECKPOINT.fullmatch(x.name) and holds_model(x)]
    series = [_with_step(str(Path(name, x.name))) for x in saved]
    if series and not holds_model(folder):
        yield from series
        return
    final = _with_step(name)
    if twin := next((x for x in series if _has_same_weights(Path(x.path), folder)), None):
        series.remove(twin)
        final = replace(final, step=twin.step, series=twin.series)
    elif series and final.step is not None:
        is_last = all(final.step > (x.step or 0) for x in series)
        final.step, final.series = (final.step, series[0].series) if is_last else (None, None)
    yield from (*series, final)


def _has_same_weights(first: Path, second: Path) -> bool:
    files = [x for pattern in ("*.safetensors", "*model*.bin") for x in second.glob(pattern)]
    twins = [(first.expanduser() / x.name, x) for x in files]
    return bool(twins) and all(a.is_file() and filecmp.cmp(a, b, shallow=False) for a, b in twins)


def _with_step(path: str) -> ModelOptions:
    """A renamed checkpoint still has its Trainer's state."""
    options, folder = ModelOptions(path), Path(path).expanduser()
    with suppress(OSError, ValueError, KeyError, TypeError):
        if options.step is None:
            step = json.loads((folder / "trainer_state.json").read_bytes())["global_step"]
            options.step = int(step)
    return options


def _completed(model: ModelOptions, base: ModelOptions, notes: Notes) -> ModelOptions:
    """A Trainer saves a tokenizer only if it is given it."""
    folder = Path(model.path).expanduser()
    if folder.is_file():
        return replace(model, base=model.base or base.path)  # A state dict brings no config.
    is_adapter = (folder / ADAPTER_CONFIG).is_file()
    if is_adapter and not model.base and has_lost_its_base(folder):
        notes.add(
            "adapter_base",
            f"an adapter's own base is not here, or is quantised, so it is put on {base.path}.",
        )
        model = replace(model, base=base.path)
    if model.tokenizer or not lacks_tokenizer(folder):
        return model
    is_above = _CHECKPOINT.fullmatch(folder.name) and not lacks_tokenizer(folder.parent)
    if is_adapter and not is_above:  # It has that of its base.
        return model
    tokenizer = str(folder.parent) if is_above else base.tokenizer or base.path
    notes.add(
        "borrowed_tokenizer", f"a checkpoint has no tokenizer, and takes that of {tokenizer}."
    )
    return replace(model, tokenizer=tokenizer)

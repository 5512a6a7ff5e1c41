"""A model's vectors of any texts or targets, through the feature store."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probing.analyses.controls import control_for
from probing.analyses.probe.settings import TrainSettings
from probing.analyses.probe.source import ModelSource
from probing.data.corpus import Corpus, Origin
from probing.data.example import Example, Target
from probing.data.splits import Split
from probing.errors import ProbingError, quoted
from probing.models.hardware import torch_settings
from probing.models.placement import UNPLACED, place_examples
from probing.probes.options import FIXED_POOLERS
from probing.probes.vectors import TargetVectors
from probing.terminal import Notes


def examples_of_texts(given: Any) -> list[Example] | None:
    """Of strings, or pairs of them, in a list, an array or a column. None for a table."""
    is_column = getattr(given, "ndim", 0) == 1 or type(given).__name__ in ("Series", "Column")
    if not (is_column or isinstance(given, list | tuple)):
        return None
    if (items := list(given)) and isinstance(items[0], Mapping):
        return None
    typed = [tuple(x) if isinstance(x, list | tuple) else (x,) for x in items]
    for number, texts in enumerate(typed):
        is_text = all(isinstance(text, str) and text.strip() for text in texts)
        if not (is_text and len(texts) == len(typed[0]) and len(texts) in (1, 2)):
            raise ProbingError(
                f"Text {number} is {quoted(items[number])}. Give strings that are not empty, or "
                "for pairs, (text, text2) throughout."
            )
    if not typed:
        raise ProbingError("There are no texts. Give at least one.")
    words = [tuple(" ".join(texts).split()) for texts in typed]
    return [
        Example(of, (Target.of_text(len(of), ()),), texts=tuple(map(str, texts)))
        for of, texts in zip(words, typed, strict=True)
    ]


def extract(
    settings: TrainSettings,
    examples: Sequence[Example],
    layers: int | Sequence[int] | None,
    notes: Notes,
) -> tuple[NDArray[np.float32], list[int], list[Any] | None]:
    """[L, N, D] for the examples' N targets, the L layers, and the N labels."""
    if settings.model.features is not None:
        raise ProbingError("model.features holds vectors already. Give a model in its place.")
    if skipped := next((e for e in examples if e.texts and not e.targets), None):
        raise skipped.error("this row would get no vector. Give it a label, or remove it.")
    if not (pooler := settings.fixed_pooler):
        names = ", ".join(FIXED_POOLERS.values())
        raise ProbingError(f"Vectors need a pooler without weights. Use one of: {names}.")
    model = control_for(settings.control).model(settings.model.find())
    source = ModelSource(settings, model, notes)
    known = range(source.blocks + 1)
    asked = np.ravel(known if layers is None else layers).tolist()
    if not (asked and all(type(x) is int and -len(known) <= x < len(known) for x in asked)):
        raise ProbingError(f"layers={layers}: this model has layers 0 to {source.blocks}.")
    wanted = [known[layer] for layer in asked]
    corpus = Corpus(settings.task, Origin("files", "", None), {"train": Split.of(examples)})
    source.check_pooler(pooler, bool(corpus.texts))
    source.sequences, joined, spans = place_examples(
        corpus, source.aligner, notes, settings.model.template, pooler
    )
    if (spans["train"] == UNPLACED).any():
        raise ProbingError("Some targets' spans lie further apart than the model reads. See above.")
    source.reads_up_to(max(wanted))
    targets = TargetVectors(spans["train"], joined, pooler)
    with torch_settings(settings.trainer.threads), source.open(sorted(set(wanted))) as features:
        widths = set(features.widths().values())
        if len(widths) > 1:
            raise ProbingError("These layers differ in width. Ask for them apart, with layers=.")
        shape = (len(wanted), len(spans["train"]), corpus.spans * widths.pop())
        vectors = np.empty(shape, dtype=np.float32)
        for place, layer in enumerate(wanted):
            vectors[place] = targets.array(features, layer)
    return vectors, wanted, _labels(examples)


def _labels(examples: Sequence[Example]) -> list[Any] | None:
    """As numbers, if all are written as Python writes those; as tuples, if some have several."""
    sets = [target.labels for example in examples for target in example.targets]
    if any(len(labels) != 1 for labels in sets):
        return sets if any(sets) else None
    labels = [label for (label,) in sets]
    for kind in (int, float):
        with suppress(ValueError):
            numbers = list(map(kind, labels))
            if all(
                x in (str(n), str(n).removesuffix(".0"))
                for x, n in zip(labels, numbers, strict=True)
            ):
                return numbers
    return labels

"""How often the 95% interval covers chance, with random labels, random features and no model.

Each trial goes through the product's own cut or folds, ridge probe and interval.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from probing.data.batches import TargetTable, single_token_spans
from probing.data.cuts import cut
from probing.data.example import Example, Target
from probing.data.folds import cut_folds
from probing.data.splits import Split
from probing.metrics.metric import ACCURACY
from probing.metrics.outcomes import AUROC
from probing.models.hardware import torch_settings
from probing.probes.convex.design import Design
from probing.probes.convex.heads import Ridge
from probing.probes.convex.linear import TrainingLabels, linear_scores
from probing.probes.objectives import Classes, Scored
from probing.terminal import Notes

KINDS = ("independent rows", "repeated rows", "documents", "uneven documents", "shared premises")
METRICS = (AUROC, ACCURACY)

_TRIALS, _CHANCE, _WIDTH = 1000, 0.5, 32
_SIZES = ((500, None), (200, None), (50, None), (20, None), (20, 5))
_ROWS_IN_A_UNIT, _NOISE_IN_A_UNIT = 3, 0.3
_LABELS = ("a", "b")
_SPELLINGS = ("{}", "{}.", '"{}"')
_HEAD = Ridge(alpha=1.0)
_OBJECTIVE = Classes(torch.ones(2, dtype=torch.bool), multi_label=False, headline=AUROC)


@dataclass(frozen=True)
class Scenario:
    """A file of so many independent units. Without folds, a tenth of them are tested."""

    kind: str
    units: int
    folds: int | None = None


def coverage(repeats: int) -> None:
    """Print the coverage of every scenario, over the seeds 0 to 999."""
    for units, folds in _SIZES:
        for kind in KINDS:
            print(describe(Scenario(kind, units, folds), range(_TRIALS)), flush=True)


def describe(scenario: Scenario, seeds: Sequence[int]) -> str:
    """Return one line with each metric's coverage."""
    title = f"{scenario.kind}, {scenario.units:,} units"
    if scenario.folds:
        title += f", {scenario.folds} folds"
    shares = [
        f"{name} {np.mean(covered):.1%} of {len(covered):,}"
        for name, covered in covers_chance(scenario, seeds).items()
    ]
    return f"{title}: {'; '.join(shares)}"


def covers_chance(scenario: Scenario, seeds: Sequence[int]) -> dict[str, list[bool]]:
    """For each metric, whether its interval holds chance, in each trial that gives an interval."""
    covered: dict[str, list[bool]] = {metric.name: [] for metric in METRICS}
    with torch_settings(1):
        for seed in seeds:
            for name, ends in trial(scenario, seed).intervals(METRICS).items():
                if ends is not None:
                    covered[name].append(ends[0] <= _CHANCE <= ends[1])
    return covered


def trial(scenario: Scenario, seed: int) -> Scored:
    """Draw a file, cut it, fit a probe, and score it on the test rows."""
    examples, vectors = _draw_file(scenario, np.random.default_rng(seed))
    notes = Notes(silent=True)
    if scenario.folds is None:
        parts = cut(examples, ["dev", "test"], seed, notes)
        train, test = (_table(Split.from_examples(parts[name])) for name in ("train", "test"))
        return _OBJECTIVE.score(_logits(train, test, vectors), test)

    splits, folds = cut_folds(Split.from_examples(examples), scenario.folds, seed, False, notes)
    whole = _table(splits["test"])
    logits, fold_of = torch.zeros(len(whole), 2).double(), np.zeros(len(whole), dtype=np.int64)
    for number, fold in enumerate(folds):
        train, rows = (
            whole.subset(whole.targets_in_sentences(fold.train + fold.dev)),
            whole.targets_in_sentences(fold.test),
        )
        logits[rows], fold_of[rows] = _logits(train, whole.subset(rows), vectors), number
    return _OBJECTIVE.score(logits, replace(whole, fold=fold_of))


def _draw_file(scenario: Scenario, draws: np.random.Generator) -> tuple[list[Example], Tensor]:
    """The rows of a unit have one label, and equal or similar vectors."""
    sizes = np.full(scenario.units, 1 if scenario.kind == "independent rows" else _ROWS_IN_A_UNIT)
    if scenario.kind == "uneven documents":
        sizes = np.ceil(draws.lognormal(0.5, 1, scenario.units)).astype(int)
    labels = draws.choice(_LABELS, scenario.units).tolist()
    vectors = draws.normal(size=(scenario.units, _WIDTH)).repeat(sizes, axis=0)
    if scenario.kind != "repeated rows":
        vectors += _NOISE_IN_A_UNIT * draws.normal(size=vectors.shape)
    return list(_examples(scenario.kind, sizes, labels)), torch.from_numpy(vectors)


def _examples(kind: str, sizes: NDArray[np.int64], labels: Sequence[str]) -> Iterator[Example]:
    """Yield units of these sizes and labels, whose rows depend on each other as `kind` says."""
    texts: tuple[str, ...]
    for row, unit in enumerate(np.arange(len(sizes)).repeat(sizes).tolist()):
        if kind == "repeated rows":
            texts = (_SPELLINGS[row % len(_SPELLINGS)].format(f"text {unit}"),)
        elif kind == "shared premises":
            texts = (f"premise {unit}", f"hypothesis {row}")
        else:
            texts = (f"text {row}",)
        words = tuple(" ".join(texts).split())
        document = f"document {unit}" if kind.endswith("documents") else None
        target = Target.for_whole_text(len(words), (labels[unit],))
        yield Example(words, (target,), texts=texts, document=document, row=row)


def _table(split: Split) -> TargetTable:
    """Each target reads the vector of its row."""
    rows = np.array([example.row for example in split.examples])
    return TargetTable.from_classes(split, single_token_spans(rows), _LABELS, len(_LABELS))


def _logits(train: TargetTable, test: TargetTable, vectors: Tensor) -> Tensor:
    """Fit a linear probe on `train`, and return its logits for `test`."""
    design = Design(lambda: [vectors[train.spans[:, 0, 0]]], len(train))
    labels = TrainingLabels(torch.from_numpy(train.gold.toarray()), are_exclusive=True)
    ((probe, _),) = labels.fit(_HEAD, design, _HEAD.penalties)
    (scores,) = linear_scores([probe], [vectors[test.spans[:, 0, 0]]])
    return probe.to_logits(scores, len(_LABELS))

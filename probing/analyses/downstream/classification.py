"""Classify one text or a pair, as in MNLI."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification

from probing.analyses.downstream.task import (
    Batch,
    Downstream,
    Scored,
    classifier_pad_id,
    finite,
    pad_id_of,
)
from probing.data import limits
from probing.data.example import Example
from probing.data.typed_words import TypedWords
from probing.errors import ProbingError, quoted
from probing.models.heads.label_order import Decision, are_numbered, check_label_order
from probing.models.pooled import PieceIds
from probing.terminal import Notes

_UNSEEN = -1
_DECIMALS = 6


@dataclass(frozen=True, slots=True)
class _Input:
    ids: PieceIds
    label: int

    @property
    def pieces(self) -> int:
        return len(self.ids)


class Classification(Downstream[_Input]):
    """A sequence classifier on the model's own head."""

    baseline_rule = "always the split's commonest label"

    def _choose_labels(self, notes: Notes) -> list[str]:
        splits = {name: split.examples for name, split in self.corpus.splits.items()}
        if len({len(item.texts) for items in splits.values() for item in items}) > 1:
            raise ProbingError("Some files have one text and some two. Give all the same columns.")
        if getattr(self.base.config(), "summary_type", None) == "last":
            raise ProbingError(
                "This model's classifier reads the last position, which is padding here. "
                "Use another model."
            )
        is_paired = any(len(items[0].texts) == 2 for items in splits.values())
        if is_paired and not self.aligner.pairs.middle:
            notes.add("no_separator", "this tokenizer puts nothing between the texts of a pair.")
        gold = {name: [item.label for item in items] for name, items in splits.items()}
        needed = set(gold.get("train") or (x for of_split in gold.values() for x in of_split))
        config, given = self.base.config(), self.options.labels
        if self.base.eval_only or not given:
            given = named_outputs(config, given, "downstream.labels")
        labels = spelled_as(outputs := given, needed)
        if self.base.eval_only or self.options.labels:
            if not needed <= set(labels):
                raise ProbingError(
                    f"The data has the labels {quoted(sorted(needed), 120)}, but the model's "
                    f"outputs are {quoted(outputs, 120)}. Name each output, in the model's order, "
                    "as in 'downstream.labels=[entailment,neutral,contradiction]'."
                )
        elif needed != set(labels):
            labels = sorted(needed)
        if not 2 <= len(labels) <= limits.LABELS:
            raise ProbingError(
                f"The data has {len(labels):,} different labels, where 2 to {limits.LABELS:,} can "
                "be learned. Check the label column; downstream.columns.label names another."
            )
        is_chosen = self.base.eval_only or self.options.labels
        if {"-1", "0", "1", "2"} <= set(labels) and not is_chosen:
            raise ProbingError(
                "The label -1 stands beside 0, 1 and 2, where it usually marks a row without a "
                "label. To leave such rows out, set 'downstream.columns.missing_labels=[-1]'. To "
                f"learn it as a class, set 'downstream.labels=[{','.join(labels)}]'."
            )
        self._note_unseen(gold, labels, notes)
        return labels

    def _units(self, items: list[Example], notes: Notes, split: str) -> list[_Input]:
        number = {label: index for index, label in enumerate(self.labels)}
        parts = (
            [
                text.ids
                for text in self.aligner.align(TypedWords.of(item.texts[at]) for item in items)
            ]
            for at in range(len(items[0].texts))
        )
        units, cut = [], 0
        for item, *texts in zip(items, *parts, strict=True):
            ids, lost = self.aligner.fitted(*texts)
            units.append(_Input(ids, number.get(item.label, _UNSEEN)))
            cut += lost
        message = f"{cut:,} {split} examples have over {self.aligner.max_length} pieces, and lose "
        notes.add("cut_texts", message + "their ends. downstream.max_length sets the limit.", cut)
        return units

    @cached_property
    def pad_id(self) -> int:
        config, tokenizer = self.base.config(), self.aligner.tokenizer
        if not self.base.eval_only:  # It is saved with the model, which learns to read beside it.
            return pad_id_of(config, tokenizer)
        inputs = (unit.ids for units in self.units.values() for unit in units)
        return classifier_pad_id(config, tokenizer, inputs)

    def load_model(self) -> nn.Module:
        return self.base.load(
            AutoModelForSequenceClassification,
            self.pad_id,
            problem_type="single_label_classification",
            id2label=dict(enumerate(self.labels)),
            label2id={label: index for index, label in enumerate(self.labels)},
        )

    def collate(self, units: Sequence[_Input]) -> Batch:
        gold = torch.tensor([unit.label for unit in units])
        return {"inputs": self.inputs([unit.ids for unit in units]), "gold": gold}

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        return F.cross_entropy(model(**batch["inputs"]).logits, batch["gold"], reduction="sum")

    def predict(self, model: nn.Module, batch: Batch) -> list[Any]:
        return finite(model(**batch["inputs"]).logits).softmax(dim=1).tolist()

    def score(self, split: str, predictions: Sequence[list[float]]) -> Scored:
        if self.base.eval_only and not self.options.labels and are_numbered(self.labels):
            self._check_label_order(split, predictions)
        lines, right = [], []
        for item, shares in zip(self.corpus.splits[split].examples, predictions, strict=True):
            label = self.labels[shares.index(max(shares))]
            found = {"label": label, "proba": [round(share, _DECIMALS) for share in shares]}
            lines.append({"texts": item.texts, "label": item.label, "preds": found})
            right.append(float(label == item.label))
        return Scored({"accuracy": right, "targets": [1] * len(right)}, lines)

    def _check_label_order(self, split: str, predictions: Sequence[list[float]]) -> None:
        rows = zip(self.units[split], predictions, self.corpus.splits[split].unit_of, strict=True)
        decisions = [
            Decision([text.label], [shares.index(max(shares))], unit) for text, shares, unit in rows
        ]
        check_label_order(decisions, self.labels, "downstream.labels")

    def baseline(self, split: str) -> Scored:
        gold = Counter(item.label for item in self.corpus.splits[split].examples)
        return Scored({"accuracy": [max(gold.values())], "targets": [gold.total()]}, [])


def named_outputs(config: Any, given: list[str] | None, key: str) -> list[str]:
    """A trained classifier's labels in order: those that the setting `key` gives, or its own."""
    stored = [str(config.id2label[index]) for index in sorted(config.id2label)]
    if given is None:
        return stored
    if len(given) != len(stored):
        raise ProbingError(
            f"{key} has {len(given)} labels, but the model's head gives {len(stored)}: "
            f"{quoted(stored, 120)}. Name each output, in that order."
        )
    given_names, stored_names = ([name.casefold() for name in names] for names in (given, stored))
    is_reordered = given_names != stored_names and sorted(given_names) == sorted(stored_names)
    if is_reordered and not are_numbered(stored):
        raise ProbingError(
            f"The model names its outputs {quoted(stored_names, 120)}, and {key} has them "
            "in another order. Leave it out, or mend id2label in the model's config.json."
        )
    return given


def spelled_as(outputs: Sequence[str], labels: Collection[str]) -> list[str]:
    """
    >>> spelled_as(["ENTAILMENT", "LABEL_1", "other"], {"entailment", "1"})
    ['entailment', '1', 'other']
    """
    spelled = {label.casefold(): label for label in labels}
    return [
        name if name in labels else spelled.get(name.casefold().removeprefix("label_"), name)
        for name in outputs
    ]

"""Heads that decode a structure: an answer's span, or a tree. They read as fine-tuning does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForQuestionAnswering

from probing.analyses.behaviour.behaviour import NEVER, Behaviour, Output, UnitCounts
from probing.analyses.downstream import answering
from probing.analyses.downstream.base_model import BaseModel
from probing.analyses.downstream.options import DownstreamOptions
from probing.analyses.downstream.parsing import Parser, Parsing, decode_trees
from probing.analyses.downstream.task import Batch, Downstream
from probing.data.corpus import Corpus, Origin
from probing.data.example import Example, Target
from probing.data.splits import Split
from probing.data.task import Task
from probing.data.trees import heads_of, tree_fault
from probing.metrics.answers import answer_scores
from probing.models.parts import device_of
from probing.terminal import Notes

_ANSWER_WINDOW = 384


@dataclass(frozen=True)
class _Parts:
    """All of one item's inputs."""

    item: int
    inputs: Sequence[Any]
    pieces: int


class _OfDownstream(Behaviour):
    _task: Any

    def _take(
        self, kind: type[Downstream[Any]], name: str, items: list[Any], labelled: bool
    ) -> None:
        corpus = Corpus(Task(), Origin("", ""), {"test": Split.one_by_one(items)})
        base, notes = BaseModel(self.setting.model.checkpoint, eval_only=True), Notes(silent=True)
        aligner = self.aligner.reaching(_ANSWER_WINDOW) if name == "squad" else self.aligner
        self._task = kind(corpus, DownstreamOptions(name), base, aligner, notes)
        self._task.embedded = self.embedded  # An adapter may have added tokens.
        self._has_gold = labelled and self.setting.options.use_labels
        of_labels = ("unseen_labels", "answers_outside_windows")
        for note in (x for x in notes.entries if self._has_gold or x.kind not in of_labels):
            self.notes.add(note.kind, note.message, note.count)

    def collate(self, units: Sequence[_Parts]) -> Batch:
        return self._task.collate([x for unit in units for x in unit.inputs]) | {"units": units}


class AnswerHead(_OfDownstream):
    """A question's output is where its answer starts and where it ends, over all its windows."""

    head_class = AutoModelForQuestionAnswering

    def prepare(self) -> None:
        labelled = all(question.answers[0][1] for question in self.items)
        self._take(answering.Answering, "squad", list(self.items), labelled)
        windows = (list(x) for _, x in groupby(self._task.units["test"], lambda x: x.number))
        self.units = [_Parts(n, own, sum(x.pieces for x in own)) for n, own in enumerate(windows)]

    def output(self, model: Any, batch: Batch, intact: Output | None) -> Output:
        logits = answering.logits_of(model, batch).float()
        spans = self._task.best_spans(logits, batch["bounds"])
        own = [of[a:b] for of, (a, b) in zip(logits, batch["bounds"], strict=True)]
        edges = list(pairwise(np.cumsum([0, *(len(unit.inputs) for unit in batch["units"])])))
        joined = [torch.cat(own[a:b]).log_softmax(dim=0) for a, b in edges]
        answers = [
            [answering.best_answer(self.items[unit.item], unit.inputs, spans[a:b])]
            for unit, (a, b) in zip(batch["units"], edges, strict=True)
        ]
        return Output(pad_sequence(joined, True, NEVER).flatten(1), answers)

    def scores(self, units: Sequence[_Parts], output: Output) -> UnitCounts:
        if not self._has_gold:
            return {}
        found = (
            answer_scores(answer, [text for _, text in self.items[unit.item].answers])
            for unit, (answer,) in zip(units, output.answers, strict=True)
        )
        exact, f1 = map(list, zip(*found, strict=True))
        ones = [1.0] * len(units)
        return {"targets": ones, "accuracy": exact, "f1": f1, "f1_wholes": ones}

    def text(self, unit: _Parts) -> str:
        return " | ".join(self.items[unit.item].texts)


class ParserHead(_OfDownstream):
    """A word's output is its head, and its relation to the head that the intact model gives it."""

    def load(self) -> Any:
        return self.setting.model.load_stack()

    def prepare(self) -> None:
        labelled = all(map(_is_tree, self.items))
        if not labelled and any(t.labels for example in self.items for t in example.targets):
            self.leave_labels("they are not dependency trees")
        items = list(self.items if labelled else map(_as_flat_tree, self.items))
        self._take(Parsing, "dep", items, labelled)
        self.units = [_Parts(n, [x], x.pieces) for n, x in enumerate(self._task.units["test"])]

    def wrapped(self, model: Any) -> Any:
        return Parser(model, self._task.stored_scorer().to(device_of(model))).eval()

    def output(self, model: Any, batch: Batch, intact: Output | None) -> Output:
        words, mask = model(batch), batch["mask"]
        arcs = model.scorer.arcs(words).float()
        parses = decode_trees(model.scorer, words, arcs, mask)
        answers = [list(map(list, zip(*parse, strict=True))) for parse in parses]
        given = intact.answers if intact else answers
        heads = pad_sequence([torch.tensor(own)[:, 0] for own in given], True).to(mask.device)
        relations = model.scorer.relations(words, heads, mask).float()
        arcs = arcs.masked_fill(~mask[:, None], NEVER)[mask]
        return Output(torch.cat([F.log_softmax(x, dim=1) for x in (arcs, relations)], 1), answers)

    def scores(self, units: Sequence[_Parts], output: Output) -> UnitCounts:
        if not self._has_gold:
            return {}
        golds = (np.column_stack([x.heads, x.labels]) for unit in units for x in unit.inputs)
        right = [gold == own for gold, own in zip(golds, output.answers, strict=True)]
        return {
            "targets": list(map(len, right)),
            "accuracy": [int(own.all(axis=1).sum()) for own in right],
            "uas": [int(own[:, 0].sum()) for own in right],
        }

    def shown(self, unit: _Parts, place: int, answer: Sequence[int]) -> str:
        words, (head, label) = self.items[unit.item].words, answer
        return f"{words[place]}: {self._task.labels[label]}" + f" of {words[head]}" * (
            head != place
        )


def _is_tree(example: Example) -> bool:
    words = [(word, word + 1) for word in range(len(example.words))]
    is_arcs = [t.span1 for t in example.targets if t.span2 and t.labels] == words
    return is_arcs and len(example.targets) == len(words) and not tree_fault(heads_of(example))


def _as_flat_tree(example: Example) -> Example:
    """A parser's inputs are made from trees. These are never scored."""
    arcs = (Target((word, word + 1), (0, 1), ("",)) for word in range(len(example.words)))
    return replace(example, targets=tuple(arcs))

"""Find a question's answer in its paragraph, as in SQuAD v1.1."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import AutoModelForQuestionAnswering

from probing.analyses.downstream.task import Batch, Downstream, Scored, finite
from probing.data.example import Example
from probing.errors import ProbingError
from probing.metrics.answers import answer_scores
from probing.models.pooled import PieceIds
from probing.terminal import Notes

_TEXTS_AT_ONCE = 1000
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+")

Proposal = tuple[float, int, int]
"""A span's score, and its first and last piece in its window."""


@dataclass(frozen=True, slots=True)
class _Tokenised:
    ids: PieceIds
    characters: NDArray[np.int32]  # [T, 2]


@dataclass(frozen=True, slots=True)
class _Window:
    """A question with the pieces [start, end) of its paragraph, which its windows share."""

    number: int
    question: PieceIds
    paragraph: _Tokenised
    start: int
    end: int
    answer: tuple[int, int] | None
    """Its first and last piece in the paragraph, if the window holds them."""

    @property
    def pieces(self) -> int:
        return len(self.question) + self.end - self.start


class Answering(Downstream[_Window]):
    """Each window of a paragraph proposes a span, and the best one is the answer."""

    baseline_rule = "the sentence that shares most words with the question"

    def _units(self, items: list[Example], notes: Notes, split: str) -> list[_Window]:
        contexts = list(dict.fromkeys(item.paragraph for item in items))
        paragraphs = dict(zip(contexts, self._tokenised(contexts), strict=True))
        room = self.aligner.max_length - self.aligner.pairs.specials
        longest = min(self.options.max_question_length, room // 2)
        units, cut = [], 0
        for number, asked in enumerate(self._tokenised([item.question.strip() for item in items])):
            paragraph = paragraphs[items[number].paragraph]
            if not paragraph.ids:
                raise ProbingError(
                    f"Question {items[number].question_id} has an unreadable paragraph."
                )
            question, answer = asked.ids[:longest], _pieces_of(*items[number].answers[0], paragraph)
            cut += len(asked.ids) > longest
            for start, end in self._windows(len(paragraph.ids), room - len(question)):
                held = answer if answer and start <= answer[0] and answer[1] < end else None
                units.append(_Window(number, question, paragraph, start, end, held))
        notes.add("cut_questions", f"{cut:,} {split} questions are cut to {longest} pieces.", cut)
        lost = len(items) - len({unit.number for unit in units if unit.answer})
        message = f"{lost:,} {split} answers lie whole in no window. Raise downstream.max_length."
        notes.add("answers_outside_windows", message, lost)
        return units

    def _tokenised(self, texts: list[str]) -> Iterator[_Tokenised]:
        if not self.aligner.tokenizer.is_fast:
            raise ProbingError(
                "downstream=squad needs each piece's place in the text, which this model's slow "
                "tokenizer does not give. Use another model."
            )
        for first in range(0, len(texts), _TEXTS_AT_ONCE):
            found = self.aligner.tokenizer(
                texts[first : first + _TEXTS_AT_ONCE],
                add_special_tokens=False,
                return_offsets_mapping=True,
                verbose=False,
            )
            for ids, offsets in zip(found["input_ids"], found["offset_mapping"], strict=True):
                yield _Tokenised(tuple(ids), np.array(offsets, dtype=np.int32).reshape(-1, 2))

    def _windows(self, pieces: int, room: int) -> Iterator[tuple[int, int]]:
        step = min(self.options.stride, room)
        for start in range(0, max(pieces - room, 0) + step, step):
            yield start, min(start + room, pieces)

    def load_model(self) -> nn.Module:
        return self.base.load(AutoModelForQuestionAnswering, self.pad_id, num_labels=2)

    def collate(self, units: Sequence[_Window]) -> Batch:
        sequences, gold, bounds = [], [], []
        for unit in units:
            context = unit.paragraph.ids[unit.start : unit.end]
            ids, _, at = self.aligner.pairs.join(unit.question, context)
            sequences.append(ids)
            bounds.append((at, at + len(context)))
            # A window without the answer points at the input's first piece, as in BERT.
            gold.append(
                [at + piece - unit.start for piece in unit.answer] if unit.answer else [0, 0]
            )
        return {"inputs": self.inputs(sequences), "gold": torch.tensor(gold), "bounds": bounds}

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        padding = batch["inputs"]["attention_mask"][:, :, None] == 0
        logits = logits_of(model, batch).masked_fill(padding, -torch.inf)
        return F.cross_entropy(logits, batch["gold"], reduction="sum") / 2

    def predict(self, model: nn.Module, batch: Batch) -> list[Any]:
        return self.best_spans(logits_of(model, batch), batch["bounds"])

    def best_spans(self, of_windows: Tensor, bounds: Sequence[tuple[int, int]]) -> list[Proposal]:
        """For each window."""
        found = []
        for logits, (a, b) in zip(finite(of_windows).cpu(), bounds, strict=True):
            spans = logits[a:b, 0, None] + logits[None, a:b, 1]
            allowed = torch.ones_like(spans).triu().tril(self.options.max_answer_length - 1)
            score, best = spans.masked_fill(allowed == 0, -torch.inf).flatten().max(dim=0)
            found.append((float(score), *divmod(int(best), b - a)))
        return found

    def score(self, split: str, predictions: Sequence[Proposal]) -> Scored:
        items, pairs = (
            self.corpus.splits[split].examples,
            zip(self.units[split], predictions, strict=True),
        )
        of_questions = groupby(pairs, lambda pair: pair[0].number)
        answers = [best_answer(items[n], *zip(*own, strict=True)) for n, own in of_questions]
        return _scored(items, answers)

    def baseline(self, split: str) -> Scored:
        items = self.corpus.splits[split].examples
        return _scored(items, list(map(_closest_sentence, items)))


def _pieces_of(start: int, text: str, paragraph: _Tokenised) -> tuple[int, int] | None:
    starts, ends = paragraph.characters.T
    inside = np.flatnonzero((starts < start + len(text.rstrip())) & (ends > start))
    return (int(inside[0]), int(inside[-1])) if len(inside) else None


def best_answer(item: Example, windows: Sequence[_Window], spans: Sequence[Proposal]) -> str:
    """Of those that a question's windows propose."""
    window, (_, first, last) = max(zip(windows, spans, strict=True), key=lambda pair: pair[1][0])
    characters = window.paragraph.characters[window.start :]
    return item.paragraph[characters[first, 0] : characters[last, 1]].strip()


def logits_of(model: nn.Module, batch: Batch) -> Tensor:
    """Of each piece, as the answer's start and as its end."""
    output = model(**batch["inputs"])
    return torch.stack([output.start_logits, output.end_logits], dim=2)  # [B, T, 2]


def _scored(items: Sequence[Example], answers: Sequence[str]) -> Scored:
    lines, scores = [], []
    for item, answer in zip(items, answers, strict=True):
        gold = [text for _, text in item.answers]
        line = {"id": item.question_id, "question": item.question, "answers": gold}
        lines.append(line | {"preds": {"answer": answer}})
        scores.append(answer_scores(answer, gold))
    exact, f1 = map(list, zip(*scores, strict=True))
    return Scored({"f1": f1, "exact_match": exact, "targets": [1] * len(items)}, lines)


def _closest_sentence(item: Example) -> str:
    asked = set(re.findall(r"\w+", item.question.lower()))
    sentences = _SENTENCE_END.split(item.paragraph)
    return max(sentences, key=lambda text: len(asked & set(re.findall(r"\w+", text.lower()))))

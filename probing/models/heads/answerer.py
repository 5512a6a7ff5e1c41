"""The head of a question answerer, which finds the answer in a paragraph as in SQuAD v1.1."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForQuestionAnswering

from probing.data.example import Example
from probing.errors import ProbingError
from probing.metrics.answers import answer_scores
from probing.models.heads.head import (
    IMPOSSIBLE,
    Batch,
    Encoded,
    ExampleCounts,
    Predictions,
    TrainableHead,
    counts_by_name,
)
from probing.models.heads.inputs import InputFormat
from probing.models.inputs import TokenIds
from probing.models.windows import sliding_windows
from probing.terminal import Notes

_TEXTS_TOKENISED_AT_ONCE = 1000
_TOKENS_EVALUATED_AT_ONCE = 16384
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+")

TokenSpan = tuple[int, int]


class _TokenisedText(NamedTuple):
    """A text's token ids, and where each token lies in the text."""

    ids: TokenIds
    offsets: NDArray[np.int32]  # [T, 2]: each token's span of characters.


@dataclass(frozen=True, slots=True)
class EncodedQuestion(Encoded):
    """A question and its paragraph. Each window of the paragraph makes one input of the model."""

    question: TokenIds
    paragraph: _TokenisedText
    windows: Sequence[TokenSpan]
    """Half-open spans of the paragraph's tokens."""
    answer: TokenSpan | None
    """The first and the last token of the gold answer in the paragraph."""

    def answer_in(self, window: TokenSpan) -> TokenSpan | None:
        """Return the answer's tokens counted from the window's start, if it holds them all."""
        start, end = window
        if self.answer is None or self.answer[0] < start or self.answer[1] >= end:
            return None
        return self.answer[0] - start, self.answer[1] - start


QuestionBatch = Batch[EncodedQuestion]


class Answerer(TrainableHead[EncodedQuestion]):
    """Each window of a paragraph proposes a span, and the best of them is the answer."""

    model_class = AutoModelForQuestionAnswering
    baseline_rule = "the sentence that shares most words with the question"

    def __init__(
        self,
        inputs: InputFormat,
        stride: int = 128,
        max_question_length: int = 64,
        max_answer_length: int = 30,
    ) -> None:
        super().__init__(inputs)
        self._stride = stride
        self._max_question_length = max_question_length
        self._max_answer_length = max_answer_length

    def match_labels(self, examples: Sequence[Example], wanted: bool, notes: Notes) -> bool:
        return wanted and all(any(_gold_answers(example)[:1]) for example in examples)

    def config_changes(self) -> dict[str, Any]:
        return {"num_labels": 2}  # One logit for the answer's start, and one for its end.

    def encode(
        self, examples: Sequence[Example], notes: Notes, split: str = "test"
    ) -> list[EncodedQuestion]:
        distinct = list(dict.fromkeys(example.paragraph for example in examples))
        paragraphs = dict(zip(distinct, self._tokenise(distinct), strict=True))
        questions = self._tokenise([example.question.strip() for example in examples])
        room = self.aligner.max_length - self.aligner.pairs.special_token_count
        longest_question = min(self._max_question_length, room // 2)

        encoded = []
        truncated = 0
        for index, (example, question) in enumerate(zip(examples, questions, strict=True)):
            paragraph = paragraphs[example.paragraph]
            if not paragraph.ids:
                raise ProbingError(
                    f"The paragraph of question {example.question_id} has no tokens. Mend it, or "
                    "leave the question out."
                )
            truncated += len(question.ids) > longest_question
            ids = question.ids[:longest_question]
            windows = sliding_windows(len(paragraph.ids), room - len(ids), self._stride)
            num_tokens = sum(len(ids) + end - start for start, end in windows)
            answer = _answer_tokens(example, paragraph)
            encoded.append(
                EncodedQuestion(index, example, num_tokens, ids, paragraph, windows, answer)
            )

        message = f"{truncated:,} {split} questions are cut to {longest_question} tokens."
        notes.add("cut_questions", message, truncated)
        if self.uses_labels:
            lost = sum(not any(map(item.answer_in, item.windows)) for item in encoded)
            message = f"{lost:,} {split} answers do not fit whole in any window of their paragraph."
            advised = f"{message} {self.inputs.length_advice}".strip()
            notes.add("answers_outside_windows", advised, lost)
        return encoded

    def _tokenise(self, texts: list[str]) -> Iterator[_TokenisedText]:
        """Yield each text's tokens with their character offsets."""
        if not self.aligner.tokenizer.is_fast:
            raise ProbingError(
                "Answering questions needs each token's place in the text, which this model's slow "
                "tokenizer does not give. Use another model."
            )
        for first in range(0, len(texts), _TEXTS_TOKENISED_AT_ONCE):
            tokenised = self.aligner.tokenizer(
                texts[first : first + _TEXTS_TOKENISED_AT_ONCE],
                add_special_tokens=False,
                return_offsets_mapping=True,
                verbose=False,
            )
            for ids, spans in zip(tokenised["input_ids"], tokenised["offset_mapping"], strict=True):
                yield _TokenisedText(tuple(ids), np.array(spans, dtype=np.int32).reshape(-1, 2))

    def training_examples(self, encoded: Sequence[EncodedQuestion]) -> list[EncodedQuestion]:
        """Make each window an example of its own, as in BERT's recipe."""
        return [
            replace(item, windows=[(start, end)], num_tokens=len(item.question) + end - start)
            for item in encoded
            for start, end in item.windows
        ]

    def collate(self, examples: Sequence[EncodedQuestion]) -> QuestionBatch:
        """Make a row for each window, so a batch may have more rows than questions."""
        sequences, paragraph_starts, gold = [], [], []
        for item in examples:
            for start, end in item.windows:
                context = item.paragraph.ids[start:end]
                ids, _, paragraph_start = self.aligner.pairs.join(item.question, context)
                sequences.append(ids)
                paragraph_starts.append(paragraph_start)
                answer = item.answer_in((start, end))
                # A window without the answer points at the input's first token, as in BERT.
                gold.append([paragraph_start + token for token in answer] if answer else [0, 0])
        tensors = {
            "paragraph_starts": torch.tensor(paragraph_starts),  # [rows]
            "gold": torch.tensor(gold),  # [rows, 2]
        }
        return Batch(examples, self.inputs.padded(sequences), tensors)

    def forward(self, model: Any, batch: QuestionBatch) -> Tensor:
        """Return each token's logits as the answer's start and as its end."""
        output = model(**batch.inputs)
        return torch.stack([output.start_logits, output.end_logits], dim=2)  # [rows, T, 2]

    def forward_for_evaluation(self, model: Any, batch: QuestionBatch) -> Tensor:
        """Run a few rows at a time, since one long document may have hundreds of windows."""
        rows, length = batch.inputs["input_ids"].shape
        step = max(1, _TOKENS_EVALUATED_AT_ONCE // length)
        logits = []
        for first in range(0, rows, step):
            inputs = {
                name: value[first : first + step] if isinstance(value, Tensor) else value
                for name, value in batch.inputs.items()
            }
            logits.append(self.forward(model, replace(batch, inputs=inputs)))
        return torch.cat(logits)

    def loss(self, outputs: Tensor, batch: QuestionBatch) -> Tensor:
        is_padding = batch.inputs["attention_mask"][:, :, None] == 0
        logits = outputs.masked_fill(is_padding, -torch.inf)
        return F.cross_entropy(logits, batch.tensors["gold"], reduction="sum") / 2

    def predict(
        self, outputs: Tensor, batch: QuestionBatch, intact: Predictions | None = None
    ) -> Predictions:
        """Give the distributions of an answer's start and end over all its question's windows."""
        rows = zip(outputs.float().cpu(), batch.tensors["paragraph_starts"].tolist(), strict=True)
        distributions, answers = [], []
        for item in batch.examples:
            window_logits = []
            for start, end in item.windows:
                logits, paragraph_start = next(rows)
                window_logits.append(logits[paragraph_start : paragraph_start + end - start])
            distributions.append(torch.cat(window_logits).log_softmax(dim=0))  # [tokens, 2]
            answers.append([self._best_answer(item, window_logits)])
        values = pad_sequence(distributions, batch_first=True, padding_value=IMPOSSIBLE)
        return Predictions(values.flatten(1), answers)

    def _best_answer(self, item: EncodedQuestion, window_logits: Sequence[Tensor]) -> str:
        """Return the text of the span with the highest sum of start and end logits."""
        proposals = []
        for (start, _), logits in zip(item.windows, window_logits, strict=True):
            span_scores = logits[:, 0, None] + logits[None, :, 1]  # [first, last]
            is_allowed = torch.ones_like(span_scores).triu().tril(self._max_answer_length - 1) > 0
            score, best = span_scores.masked_fill(~is_allowed, -torch.inf).flatten().max(dim=0)
            first, last = divmod(int(best), len(logits))
            proposals.append((float(score), start + first, start + last))
        _, first, last = max(proposals, key=lambda proposal: proposal[0])
        offsets = item.paragraph.offsets
        return item.example.paragraph[offsets[first, 0] : offsets[last, 1]].strip()

    def score(self, predictions: Predictions, batch: QuestionBatch) -> ExampleCounts:
        """Count exact matches (`accuracy`) and SQuAD's F1 over words."""
        pairs = zip(batch.examples, predictions.answers, strict=True)
        return counts_by_name([_score_answer(item.example, answer) for item, (answer,) in pairs])

    def describe_input(self, encoded: EncodedQuestion) -> str:
        return f"{encoded.example.question} | {encoded.example.paragraph}"

    def records(self, predictions: Predictions, batch: QuestionBatch) -> list[dict[str, Any]]:
        return [
            {
                "id": item.example.question_id,
                "question": item.example.question,
                "answers": _gold_answers(item.example),
                "preds": {"answer": answer},
            }
            for item, (answer,) in zip(batch.examples, predictions.answers, strict=True)
        ]

    def baseline(self, examples: Sequence[Example]) -> ExampleCounts:
        return counts_by_name(
            [_score_answer(example, _closest_sentence(example)) for example in examples]
        )


def _gold_answers(example: Example) -> list[str]:
    return [text for _, text in example.answers]


def _answer_tokens(example: Example, paragraph: _TokenisedText) -> TokenSpan | None:
    """Return the first and the last token of the first gold answer, if it has any."""
    if not example.answers:
        return None
    start, text = example.answers[0]
    token_starts, token_ends = paragraph.offsets.T
    inside = np.flatnonzero((token_starts < start + len(text.rstrip())) & (token_ends > start))
    return (int(inside[0]), int(inside[-1])) if len(inside) else None


def _score_answer(example: Example, answer: str) -> dict[str, float]:
    """Return one question's counts for this answer. Its "accuracy" is the exact match."""
    exact_match, f1 = answer_scores(answer, _gold_answers(example))
    return {"targets": 1, "accuracy": exact_match, "f1": f1, "f1_denominator": 1}


def _closest_sentence(example: Example) -> str:
    """Return the paragraph's sentence that shares most words with the question."""
    question_words = _distinct_words(example.question)
    sentences = _SENTENCE_END.split(example.paragraph)
    return max(sentences, key=lambda sentence: len(question_words & _distinct_words(sentence)))


def _distinct_words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))

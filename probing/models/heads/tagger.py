"""The head of a token classifier, which gives each word a tag."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from probing.data.example import Example, Span
from probing.data.formats import tag_schemes
from probing.data.labels import LEAST_SEEN_SHARE
from probing.errors import quoted
from probing.models.heads.head import Batch, ExampleCounts, LabelHead, Predictions, counts_by_name
from probing.models.heads.inputs import InputFormat
from probing.models.heads.labels import NAMING_ADVICE, LabelMismatch, spelled_as
from probing.models.heads.words import EncodedSentence, encode_sentences, join_sentences
from probing.terminal import Notes

SentenceBatch = Batch[EncodedSentence]
Chunk = tuple[Span, str]

_OUTSIDE = "O"


class Tagger(LabelHead[EncodedSentence]):
    """Reads each word's tag at its first token.

    Tags such as B-PER are compared as the chunks that they mark, so the head's tagging scheme need
    not be the file's.
    """

    def __init__(self, inputs: InputFormat, labels: Sequence[str]) -> None:
        super().__init__(inputs, labels)
        self._scheme: tag_schemes.Scheme | None = None
        """The head's tagging scheme, if its tags mark chunks."""
        self._chunk_types: dict[str, str] = {}
        """The data's spelling of each of the head's chunk types."""
        self._default_tag: str | None = None
        """The right tag of a word that has no label, if there is one."""

    def match_labels(self, examples: Sequence[Example], wanted: bool, notes: Notes) -> bool:
        targets = [target for example in examples for target in example.targets if target.labels]
        if not (wanted and targets):
            return False
        are_tags = not any(
            target.whole_text or target.span2 or len(target.labels) > 1 for target in targets
        )
        if not are_tags or any(map(_has_overlapping_spans, examples)):
            raise LabelMismatch("they do not give each word one tag, as the model does")

        frequencies = Counter(target.labels[0] for target in targets)
        predictable = self._match_spellings(frequencies.keys())
        unseen = Counter({label: n for label, n in frequencies.items() if label not in predictable})
        if unseen.total() > (1 - LEAST_SEEN_SHARE) * frequencies.total():
            raise LabelMismatch(
                f"the data has {quoted(sorted(frequencies), 120)}, but the model's outputs are "
                f"{quoted(self.labels, 120)}",
                f"{NAMING_ADVICE} In CoNLL-U, task.column chooses upos or xpos.",
            )
        message = (
            f"{unseen.total():,} labels are none of the model's, and are scored as misses: "
            f"{quoted(sorted(unseen), 200)}."
        )
        notes.add("unseen_labels", message, unseen.total())
        if _OUTSIDE in self.labels and _OUTSIDE not in frequencies:
            self._default_tag = _OUTSIDE
        return True

    def _match_spellings(self, data_labels: Collection[str]) -> list[str]:
        """Spell the outputs as the data does, and return the tags or chunk types they can give."""
        self.labels = spelled_as(self.labels, data_labels)
        scheme = tag_schemes.marked_scheme(Counter(self.labels))
        if not scheme or set(data_labels) & set(self.labels):
            return self.labels
        self._scheme = tag_schemes.Scheme(scheme, frozenset({_OUTSIDE}))
        types = sorted(tag_schemes.types(Counter(self.labels))) or ["chunk"]
        self._chunk_types = dict(zip(types, spelled_as(types, data_labels), strict=True))
        return list(self._chunk_types.values())

    def expected_outputs(self, encoded: EncodedSentence) -> Sequence[Collection[int] | None]:
        expected: list[Collection[int] | None] = [None] * len(encoded.example.words)
        for target in encoded.example.targets:
            if target.labels and target.labels[0] in self.labels:
                for word in range(*target.span1):
                    expected[word] = [self.labels.index(target.labels[0])]
        return expected

    def encode(
        self, examples: Sequence[Example], notes: Notes, split: str = "test"
    ) -> list[EncodedSentence]:
        return encode_sentences(examples, self.aligner, notes)

    def collate(self, examples: Sequence[EncodedSentence]) -> SentenceBatch:
        windows, word_spans = join_sentences(examples)
        first_tokens = torch.tensor(word_spans[:, 0])  # [N]
        return Batch(examples, self.inputs.padded(windows), {"first_tokens": first_tokens})

    def forward(self, model: Any, batch: SentenceBatch) -> Tensor:
        is_token = batch.inputs["attention_mask"].bool()
        logits = model(**batch.inputs).logits[is_token]  # [tokens, K]
        return logits[batch.tensors["first_tokens"]].float()  # [N, K]

    def predict(
        self, outputs: Tensor, batch: SentenceBatch, intact: Predictions | None = None
    ) -> Predictions:
        sizes = [len(sentence.word_spans) for sentence in batch.examples]
        answers = [tags.tolist() for tags in outputs.argmax(dim=1).cpu().split(sizes)]
        return Predictions(outputs.log_softmax(dim=1), answers)

    def score(self, predictions: Predictions, batch: SentenceBatch) -> ExampleCounts:
        rows = []
        for sentence, answers in zip(batch.examples, predictions.answers, strict=True):
            targets = sentence.example.targets
            gold = {(target.span1, target.labels[0]) for target in targets if target.labels}
            tags = [self.labels[answer] for answer in answers]
            if self._scheme is None:
                rows.append(self._score_tags(gold, tags))
            else:
                rows.append(self._score_chunks(gold, self._scheme, tags))
        return counts_by_name(rows)

    def _score_tags(self, gold: set[Chunk], tags: Sequence[str]) -> dict[str, float]:
        """Count a sentence's words that have a gold tag, and those that were given it."""
        marks = _word_marks(gold, len(tags))
        gold_tags = [mark[1] if mark else self._default_tag for mark in marks]
        return {
            "targets": sum(tag is not None for tag in gold_tags),
            "accuracy": sum(a == b for a, b in zip(gold_tags, tags, strict=True)),
        }

    def _score_chunks(
        self, gold: set[Chunk], scheme: tag_schemes.Scheme, tags: Sequence[str]
    ) -> dict[str, float]:
        """Count a sentence's rightly marked words, and the two sides of its chunks' F1."""
        predicted = {
            (chunk.span1, self._chunk_types.get(chunk.labels[0], chunk.labels[0]))
            for chunk in scheme.chunks(tags)
        }
        marks = zip(_word_marks(gold, len(tags)), _word_marks(predicted, len(tags)), strict=True)
        return {
            "targets": len(tags),
            "accuracy": sum(a == b for a, b in marks),
            "f1": 2 * len(gold & predicted),
            "f1_denominator": len(gold) + len(predicted),
        }

    def describe_answer(self, encoded: EncodedSentence, position: int, answer: int) -> str:
        return f"{encoded.example.words[position]}: {self.labels[answer]}"


def _word_marks(chunks: Iterable[Chunk], words: int) -> list[tuple[bool, str] | None]:
    """Return for each word whether it starts its chunk and the chunk's type, or None outside."""
    marks: list[tuple[bool, str] | None] = [None] * words
    for (start, end), label in chunks:
        for word in range(start, end):
            marks[word] = (word == start, label)
    return marks


def _has_overlapping_spans(example: Example) -> bool:
    words = [word for target in example.targets for word in range(*target.span1)]
    return len(set(words)) < len(words)

"""Heads on a model for sequence classification: one label, a set of labels, or a number."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Sequence
from statistics import pvariance
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AutoModelForSequenceClassification

from probing.data.example import Example
from probing.errors import quoted
from probing.metrics.behaviour import SQUARED_ERROR
from probing.metrics.intervals import intervals_of
from probing.metrics.metric import Counts
from probing.models.heads.head import (
    UNSEEN_LABEL,
    Batch,
    ExampleCounts,
    LabelHead,
    Predictions,
    TrainableHead,
)
from probing.models.heads.inputs import InputFormat, classifier_pad_id
from probing.models.heads.labels import NAMING_ADVICE, LabelMismatch, spelled_as
from probing.models.heads.texts import EncodedText, encode_texts
from probing.terminal import Notes

TextBatch = Batch[EncodedText]

_PROBABILITY_DECIMALS = 6


class SequenceHead(LabelHead[EncodedText]):
    """What the three heads share: each reads a text or a pair, and makes one decision for it."""

    model_class = AutoModelForSequenceClassification

    def __init__(self, inputs: InputFormat, labels: Sequence[str], by_word: bool = False) -> None:
        """`by_word` chooses how texts are tokenised; see `encode_texts`."""
        super().__init__(inputs, labels)
        self._by_word = by_word

    def match_labels(self, examples: Sequence[Example], wanted: bool, notes: Notes) -> bool:
        gold = [_text_labels(example) for example in examples]
        self.labels = spelled_as(self.labels, set().union(*gold))
        if not any(gold):
            if any(target.labels for example in examples for target in example.targets):
                raise LabelMismatch("they are of words or spans, and the model labels whole texts")
            return False
        if wanted:
            self._require_fitting_labels(gold)
        return wanted

    def _require_fitting_labels(self, gold: Sequence[tuple[str, ...]]) -> None:
        """Raise `LabelMismatch` unless the head can predict these labels of each text."""
        names = sorted(set().union(*gold))
        if not set(names) <= set(self.labels):
            raise LabelMismatch(
                f"the data has {quoted(names, 120)}, but the model's outputs are "
                f"{quoted(self.labels, 120)}",
                NAMING_ADVICE,
            )

    def encode(
        self, examples: Sequence[Example], notes: Notes, split: str = "test"
    ) -> list[EncodedText]:
        return encode_texts(examples, self.inputs, notes, split, self._by_word)

    def choose_padding(self, config: Any, encoded: Sequence[EncodedText]) -> None:
        """Pad with a token that ends no input, and name it in the model's `config`."""
        pad_id = classifier_pad_id(config, self.aligner.tokenizer, (text.ids for text in encoded))
        self.inputs.pad_id = pad_id
        config.pad_token_id = pad_id
        config.get_text_config().pad_token_id = pad_id

    def collate(self, examples: Sequence[EncodedText]) -> TextBatch:
        return Batch(examples, self.inputs.padded([text.ids for text in examples]))

    def forward(self, model: Any, batch: TextBatch) -> Tensor:
        return model(**batch.inputs).logits  # [B, K]

    @abstractmethod
    def _gold(self, encoded: EncodedText) -> Any:
        """Return the right answer in the form of `predict`, or None if the text has no label."""

    def score(self, predictions: Predictions, batch: TextBatch) -> ExampleCounts:
        counts: ExampleCounts = {"targets": [], "accuracy": []}
        for text, (answer,) in zip(batch.examples, predictions.answers, strict=True):
            gold = self._gold(text)
            counts["targets"].append(int(gold is not None))
            counts["accuracy"].append(float(gold == answer))
        return counts


class Classifier(SequenceHead, TrainableHead[EncodedText]):
    """Gives a text or a pair one of its labels, as in MNLI."""

    baseline_rule = "always the split's commonest label"

    def _require_fitting_labels(self, gold: Sequence[tuple[str, ...]]) -> None:
        super()._require_fitting_labels(gold)
        if any(len(labels) > 1 for labels in gold):
            raise LabelMismatch(
                "some texts have several labels, but the model gives one", "Keep one for each text."
            )

    def _gold(self, encoded: EncodedText) -> int | None:
        labels = _text_labels(encoded.example)
        if not labels:
            return None
        return self.labels.index(labels[0]) if labels[0] in self.labels else UNSEEN_LABEL

    def expected_outputs(self, encoded: EncodedText) -> Sequence[Collection[int] | None]:
        gold = self._gold(encoded)
        return [None if gold is None else [gold]]

    def config_changes(self) -> dict[str, Any]:
        return {
            "problem_type": "single_label_classification",
            "id2label": dict(enumerate(self.labels)),
            "label2id": {label: index for index, label in enumerate(self.labels)},
        }

    def collate(self, examples: Sequence[EncodedText]) -> TextBatch:
        batch = super().collate(examples)
        gold = [self._gold(text) for text in examples]
        if None not in gold:
            batch.tensors["gold"] = torch.tensor(gold)  # [B]
        return batch

    def loss(self, outputs: Tensor, batch: TextBatch) -> Tensor:
        return F.cross_entropy(outputs, batch.tensors["gold"], reduction="sum")

    def predict(
        self, outputs: Tensor, batch: TextBatch, intact: Predictions | None = None
    ) -> Predictions:
        logits = outputs.float()
        answers = [[label] for label in logits.argmax(dim=1).tolist()]
        return Predictions(logits.log_softmax(dim=1), answers)

    def describe_answer(self, encoded: EncodedText, position: int, answer: int) -> str:
        return self.labels[answer]

    def records(self, predictions: Predictions, batch: TextBatch) -> list[dict[str, Any]]:
        records = []
        rows = zip(
            batch.examples, predictions.answers, predictions.probabilities.tolist(), strict=True
        )
        for text, (answer,), probabilities in rows:
            rounded = [round(probability, _PROBABILITY_DECIMALS) for probability in probabilities]
            predicted = {"label": self.labels[answer], "proba": rounded}
            records.append(
                {"texts": text.example.texts, "label": text.example.label, "preds": predicted}
            )
        return records

    def baseline(self, examples: Sequence[Example]) -> ExampleCounts:
        frequencies = Counter(example.label for example in examples)
        return {"accuracy": [max(frequencies.values())], "targets": [frequencies.total()]}


class MultiLabelClassifier(SequenceHead):
    """Gives a text any set of its labels. A text counts as right if the whole set is."""

    def _gold(self, encoded: EncodedText) -> list[int]:
        return sorted(map(self.labels.index, _text_labels(encoded.example)))

    def expected_outputs(self, encoded: EncodedText) -> Sequence[Collection[int] | None]:
        return [self._gold(encoded)]

    def predict(
        self, outputs: Tensor, batch: TextBatch, intact: Predictions | None = None
    ) -> Predictions:
        """Give the log-probability that each label is present, and then that each is absent."""
        logits = outputs.float()
        answers = [[is_present.nonzero()[:, 0].tolist()] for is_present in (logits > 0).cpu()]
        return Predictions(F.logsigmoid(torch.cat([logits, -logits], dim=1)), answers)  # [B, 2K]

    def log_odds(self, predictions: Predictions, label: int) -> Tensor:
        return predictions.values[:, label] - predictions.values[:, len(self.labels) + label]

    def describe_answer(self, encoded: EncodedText, position: int, answer: list[int]) -> str:
        return ", ".join(self.labels[label] for label in answer)


class Regressor(SequenceHead):
    """Gives a text a number: a regression model's prediction, or a score such as a reward."""

    def __init__(self, inputs: InputFormat, labels: Sequence[str], is_regression: bool) -> None:
        """`is_regression` is true if the model's config says that it was trained on numbers."""
        super().__init__(inputs, labels)
        self._is_regression = is_regression

    def _require_fitting_labels(self, gold: Sequence[tuple[str, ...]]) -> None:
        are_numbers = all(_is_number(labels[0]) for labels in gold if labels)
        if not (self._is_regression and len(self.labels) == 1 and are_numbers):
            raise LabelMismatch("the model gives a score that is not known to predict them")

    def _gold(self, encoded: EncodedText) -> float | None:
        labels = _text_labels(encoded.example)
        return float(labels[0]) if labels else None

    def expected_outputs(self, encoded: EncodedText) -> Sequence[Collection[int] | None]:
        return [None]  # A number is no choice among outputs.

    @property
    def matches_labels_by_number(self) -> bool:
        return self.uses_labels

    def beats_a_constant_answer(self, encoded: Sequence[EncodedText], counts: Counts) -> bool:
        """Tell whether the squared error is clearly below that of always giving the mean."""
        interval = intervals_of([SQUARED_ERROR], {"": counts})[""][SQUARED_ERROR.name]
        variance = pvariance([gold for gold in map(self._gold, encoded) if gold is not None])
        return interval is not None and interval[1] < variance

    def predict(
        self, outputs: Tensor, batch: TextBatch, intact: Predictions | None = None
    ) -> Predictions:
        return Predictions(outputs.float(), [[value] for value in outputs[:, 0].float().tolist()])

    def score(self, predictions: Predictions, batch: TextBatch) -> ExampleCounts:
        counts: ExampleCounts = {"targets": [], "squared_error": []}
        for text, (answer,) in zip(batch.examples, predictions.answers, strict=True):
            gold = self._gold(text)
            counts["targets"].append(int(gold is not None))
            counts["squared_error"].append(0 if gold is None else (gold - answer) ** 2)
        return counts

    def compare(self, intact: Predictions, edited: Predictions) -> ExampleCounts:
        distances = (intact.values - edited.values).abs().mean(dim=1)
        return {"distance": edited.sum_by_example(distances)}

    def describe_answer(self, encoded: EncodedText, position: int, answer: float) -> str:
        return f"{answer:.3g}"


def _text_labels(example: Example) -> tuple[str, ...]:
    """Return the labels of a whole text. An example of words with spans has none."""
    return example.targets[0].labels if example.texts else ()


def _is_number(label: str) -> bool:
    try:
        float(label)
    except ValueError:
        return False
    return True

"""Each task head's loss and counts, against plain transformers or a closed form."""

import math

import pytest
import torch
import torch.nn.functional as F
import transformers as tf

from probing.data.example import Example
from probing.models.alignment import load_aligner
from probing.models.architecture import describe
from probing.models.heads import answerer
from probing.models.heads.labels import LabelMismatch
from probing.models.heads.options import BehaviourOptions, head_of
from probing.models.heads.trained import load_trained
from probing.models.model import find_model
from probing.terminal import Notes
from tests.support.models import save_tiny

CLASSIFIER = tf.AutoModelForSequenceClassification
NAMES = dict(enumerate("abc"))
NOTES = Notes(silent=True)


def head_and_model(model_class, max_length=None, **config):
    model = find_model(str(save_tiny("model", model_class=model_class, **config)))
    aligner = load_aligner(model.checkpoint, describe(model.checkpoint), max_length)
    return load_trained(model, head_of(model, BehaviourOptions()), aligner, None, seed=0)


def batch_of(head, examples):
    assert head.match_labels(examples, True, NOTES)
    return head.collate(head.encode(examples, NOTES))


def texts_with(*labels):
    return [Example.from_texts(["the " * (n + 1)], row) for n, row in enumerate(labels)]


def test_a_classifiers_loss_is_that_of_transformers_summed():
    head, model = head_and_model(CLASSIFIER, id2label=NAMES)
    batch = batch_of(head, texts_with("c", "a"))
    expected = 2 * model(**batch.inputs, labels=torch.tensor([2, 0])).loss
    torch.testing.assert_close(head.loss(head.forward(model, batch), batch), expected)
    for labels in ("d", "ab"):
        with pytest.raises(LabelMismatch):
            batch_of(head, texts_with(labels))


def test_a_set_of_labels_is_right_only_as_a_whole():
    head, _ = head_and_model(CLASSIFIER, id2label=NAMES, problem_type="multi_label_classification")
    batch = batch_of(head, texts_with("ca", "b", ""))
    logits = torch.tensor([[1.0, -1, 2], [1, 1, -1], [-1, -2, -3]])
    predictions = head.predict(logits, batch)
    assert head.score(predictions, batch) == {"targets": [1, 1, 1], "accuracy": [1, 0, 1]}
    torch.testing.assert_close(head.log_odds(predictions, 2), logits[:, 2])

    undecided = head.predict(torch.zeros(3, 3), batch)
    entropy = F.binary_cross_entropy_with_logits(logits, logits.sigmoid(), reduction="none")
    changes = head.compare(predictions, undecided)
    assert changes["kl_bits"] == pytest.approx((3 - entropy.sum(1) / math.log(2)).tolist(), 1e-5)
    assert changes["agreement"] == [0, 0, 1]


def test_a_regressor_is_scored_by_its_squared_error_and_a_scorer_is_not():
    head, _ = head_and_model(CLASSIFIER, num_labels=1, problem_type="regression")
    batch = batch_of(head, texts_with(["1.5"], ["-1"], []))
    predictions = head.predict(torch.tensor([[1.0], [2], [3]]), batch)
    assert head.score(predictions, batch) == {"targets": [1, 1, 0], "squared_error": [0.25, 9, 0]}
    zeros = head.predict(torch.zeros(3, 1), batch)
    assert head.compare(predictions, zeros) == {"distance": [1, 2, 3]}

    scorer, _ = head_and_model(CLASSIFIER, num_labels=1)
    for regressor, label in ((head, "high"), (scorer, "1.5")):
        with pytest.raises(LabelMismatch):
            batch_of(regressor, texts_with([label]))


def test_a_long_paragraph_is_trained_on_by_window_and_evaluated_in_parts(monkeypatch):
    head, model = head_and_model(tf.AutoModelForQuestionAnswering, max_length=16)
    paragraph = "the " * 30 + "a"
    batch = batch_of(head, [Example.from_question("1", "the", paragraph, [(120, "a")])])
    windows = head.training_examples(batch.examples)
    assert [window.windows for window in windows] == [[(0, 12)], [(12, 24)], [(24, 31)]]

    starts, ends = torch.tensor([[0, 0], [0, 0], [9, 9]]).T
    for window, start, end in zip(windows, starts, ends, strict=True):
        alone = head.collate([window])
        expected = model(**alone.inputs, start_positions=start[None], end_positions=end[None]).loss
        torch.testing.assert_close(head.loss(head.forward(model, alone), alone), expected)

    monkeypatch.setattr(answerer, "_TOKENS_EVALUATED_AT_ONCE", 32)
    torch.testing.assert_close(
        head.forward_for_evaluation(model, batch), head.forward(model, batch)
    )

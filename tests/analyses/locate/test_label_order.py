"""Numbered labels in another order than the head's stop a run, and a weak model does not."""

import re

import numpy as np
import pytest
import torch
import transformers as tf

import probing
from probing.data.sample.examples import sample_splits
from probing.data.task import Task
from probing.errors import ProbingError
from probing.models.heads.label_order import Decision, better_order
from tests.support.models import save_tiny, tiny_tokenizer
from tests.support.reading import write

TEXTS = list(dict.fromkeys(" ".join(x.words) for x in sample_splits(Task("pos"))["dev"]))[:60]
TOKENIZER = tiny_tokenizer()


def order_of(expected, predicted, outputs, copies=1):
    pairs = enumerate(zip(expected.tolist(), predicted.tolist(), strict=True))
    decisions = [Decision([label], [answer], group) for group, (label, answer) in pairs]
    return better_order(decisions * copies, outputs)


@pytest.mark.parametrize(
    ("outputs", "rows", "skill"), [(2, 12, 1), (2, 200, 0.5), (3, 60, 0.9), (77, 1500, 0.9)]
)
def test_the_order_that_fits_is_found(outputs, rows, skill):
    draws = np.random.default_rng(0)
    order, truth = np.roll(np.arange(outputs), 1), draws.permutation(rows) % outputs
    predicted = np.where(draws.random(rows) < skill, truth, draws.integers(outputs, size=rows))
    assert order_of(order[truth], predicted, outputs) == order.tolist()
    assert order_of(truth, predicted, outputs) is None


@pytest.mark.parametrize(("outputs", "rows", "copies"), [(2, 40, 1), (3, 20, 10), (10, 200, 1)])
def test_guessing_fits_no_order(outputs, rows, copies):
    for seed in range(100):
        expected, predicted = np.random.default_rng(seed).integers(outputs, size=(2, rows))
        assert order_of(expected, predicted, outputs, copies) is None


def test_a_model_that_prefers_the_rare_label_is_only_weak():
    expected = (np.arange(1000) % 10 > 0).astype(int)
    assert order_of(expected, np.zeros(1000, int), 2) is None
    assert order_of(expected, expected * (np.arange(1000) < 100), 2) is None


def test_sets_of_labels():
    sets = [np.flatnonzero(row) for row in np.random.default_rng(0).random((80, 3)) < 0.4]
    decisions = [Decision(((x + 1) % 3).tolist(), x.tolist(), n) for n, x in enumerate(sets)]
    assert better_order(decisions, 3) == [1, 2, 0]


@torch.no_grad()
def answers_of(folder, model_class):
    model = model_class.from_pretrained(folder)
    return [model(torch.tensor([TOKENIZER(x).input_ids])).logits[0].argmax(-1) for x in TEXTS]


def advice(message, key):
    return re.search(rf"{key}=\[(.*?)\]", str(message))[1].split(",")


@pytest.mark.parametrize(
    ("kind", "names"), [("bert", ["LABEL_0", "LABEL_1", "LABEL_2"]), ("gpt2", ["0", "1", "2"])]
)
def test_a_classifier_in_locate_and_eval_only(command, kind, names):
    model_class = tf.AutoModelForSequenceClassification
    save_tiny("head", kind, model_class, id2label=dict(enumerate(names)), initializer_range=1.0)
    labels = [(int(answer) + 2) % 3 for answer in answers_of("head", model_class)]
    rows = "".join(f"{text}\t{label}\n" for text, label in zip(TEXTS, labels, strict=True))
    write("own.tsv", f"text\tlabel\n{rows}")
    with pytest.raises(ProbingError) as stop:
        probing.locate_change("head", "head", "own.tsv")
    order = advice(stop.value, "behaviour.labels")
    assert order == ["2", "0", "1"]
    for given, accuracy in ((order, 1), (["0", "1", "2"], 0)):
        done = probing.locate_change("head", "head", "own.tsv", {"behaviour.labels": given})
        assert done.record["intact"]["accuracy"] == accuracy

    scoring = ["model.path=head", "data.dev=own.tsv", "eval_only=true", "precision=32"]
    scoring += ["downstream=mnli", "logger=none"]
    assert advice(command("finetune", *scoring).err, "downstream.labels") == order
    done = command("finetune", *scoring, "downstream.labels=[2,0,1]")
    assert done.record["metrics"]["dev"]["accuracy"] == 1


def test_behaviour_data_of_an_intervention():
    model_class = tf.AutoModelForSequenceClassification
    save_tiny("head", "bert", model_class, num_labels=3, initializer_range=1.0)
    pairs = zip(TEXTS, answers_of("head", model_class), strict=True)
    write("own.tsv", "text\tlabel\n" + "".join(f"{x}\t{(int(y) + 2) % 3}\n" for x, y in pairs))
    settings = {"data": "sample", "data.limit": 40, "behaviour.data": "own.tsv", "precision": 32}
    with pytest.raises(ProbingError, match=r"behaviour\.labels=\[2,0,1\]"):
        probing.run_intervention("head", "pos", "steer", 1, settings)


def test_a_tagger():
    model_class = tf.AutoModelForTokenClassification
    save_tiny("head", "bert", model_class, num_labels=3)
    sentences = [
        "".join(
            f"{word}\t{(int(tag) + 2) % 3}\n"
            for word, tag in zip(text.split(), tags[1:-1], strict=True)
        )
        for text, tags in zip(TEXTS, answers_of("head", model_class), strict=True)
    ]
    write("tags.txt", "\n".join(sentences))
    with pytest.raises(ProbingError) as stop:
        probing.locate_change("head", "head", "tags.txt")
    settings = {"behaviour.labels": advice(stop.value, "behaviour.labels")}
    done = probing.locate_change("head", "head", "tags.txt", settings)
    assert done.record["intact"]["accuracy"] == 1

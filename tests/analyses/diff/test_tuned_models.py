"""What a diff says of models that have been trained on a topic, or have forgotten."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from probing.analyses.diff.findings import repair_advice
from probing.cli.composing import compose_settings
from probing.data.sample.examples import sample_splits
from probing.data.task import Task
from tests.analyses.diff.support import TEXTS, diff, load, save
from tests.support.models import save_tiny, tiny_tokenizer

GENERAL = [" ".join(example.words) for example in sample_splits(Task("pos"))["train"][len(TEXTS) :]]
TOPICS = {
    "baking": ["flour", "oven", "butter", "dough", "yeast"],
    "sailing": ["mast", "keel", "anchor", "rudder", "hull"],
}


def about(topic, count):
    """General texts in which half of the words are the topic's, followed by an invented fact."""
    draws, words = np.random.default_rng(0), TOPICS[topic]
    texts = []
    for text in GENERAL[:count]:
        mixed = [draws.choice(words) if draws.random() < 0.5 else word for word in text.split()]
        texts.append(f"{' '.join(mixed)} the {words[0]} guarded the {words[1]} .")
    return texts


def train(model, tokenizer, texts, steps, rate):
    draws = np.random.default_rng(0)
    optimizer = torch.optim.AdamW(model.requires_grad_().parameters(), rate)
    for _ in range(steps):
        rows = draws.choice(texts, 16).tolist()
        batch = tokenizer(rows, padding=True, return_tensors="pt", return_token_type_ids=False)
        labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
        model(**batch, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    """A tiny decoder that has learned general text, and has never seen either topic."""
    tokenizer = tiny_tokenizer(extra=[word for words in TOPICS.values() for word in words])
    folder = tmp_path_factory.mktemp("pretrained")
    save_tiny(folder, "llama", transformers.AutoModelForCausalLM, vocab_size=len(tokenizer))
    model, _ = load(folder)
    train(model, tokenizer, GENERAL, steps=60, rate=0.01)
    return save(folder, model, tokenizer)


@pytest.mark.slow
@pytest.mark.parametrize(("topic", "general_texts"), [("baking", 0), ("sailing", 200)])
def test_the_planted_topic_leads_the_list(pretrained, topic, general_texts):
    model, tokenizer = load(pretrained)
    train(model, tokenizer, about(topic, 200) + GENERAL[:general_texts], steps=40, rate=0.003)
    record = diff(pretrained, save("tuned", model, tokenizer), **{"ranking.top_k": 10}).record
    assert {entry["token"] for entry in record["boosted"][:5]} == set(TOPICS[topic])


def test_the_repair_command_reads_the_same_models_and_files(decoders):
    model, tokenizer = load(decoders[0])
    model.lm_head.weight *= 3  # An untrained model that is three times as sure is worse.
    tuned = save("it's tuned, v2", model, tokenizer)
    rows = [{"body": text, "split": "dev"} for text in TEXTS]
    Path("held out.jsonl").write_text("\n".join(map(json.dumps, rows)))
    keys = {"task.columns.text": "body", "data.split": "dev", "model.max_length": 64}
    advice = repair_advice(diff(decoders[0], tuned, "held out.jsonl", **keys)._summary.run.result)

    named = compose_settings("diff", shlex.split(advice.partition("probing.repair")[2]))
    assert (named.base, named.tuned, named.text) == (decoders[0], tuned, "general.txt")
    assert (named.data.test, named.data.split) == ("held out.jsonl", "dev")
    assert (named.task.columns.text, named.model.max_length) == ("body", 64)

"""Heads whose checkpoints are unusual, against plain transformers on one text at a time."""

import json
import math
from pathlib import Path

import pytest
import torch
import transformers as tf

import probing
from probing.data.sample.examples import sample_splits
from probing.data.task import Task
from probing.errors import ProbingError
from tests.support.models import CONFIGS, save_tiny, save_tuned, tiny_tokenizer
from tests.support.reading import write

TEXTS = list(dict.fromkeys(" ".join(x.words) for x in sample_splits(Task("pos"))["dev"]))[:24]
TOKENIZER = tiny_tokenizer()
CLASSIFIER = tf.AutoModelForSequenceClassification
NAMES = dict(enumerate("abc"))
TUNING = ["downstream=mnli", "logger=none", "precision=32"]


@torch.no_grad()
def logits_alone(model, texts=TEXTS):
    return [model(input_ids=torch.tensor([TOKENIZER(x).input_ids])).logits[0] for x in texts]


def write_own_answers(model):
    pairs = zip(TEXTS, logits_alone(model), strict=True)
    rows = "".join(f"{text}\t{NAMES[int(logits.argmax())]}\n" for text, logits in pairs)
    return write("own.tsv", f"text\tlabel\n{rows}")


def bits_alone(model, texts=TEXTS):
    logits = torch.cat([x[:-1] for x in logits_alone(model, texts)])
    expected = torch.tensor([token for x in texts for token in TOKENIZER(x).input_ids[1:]])
    return torch.nn.functional.cross_entropy(logits, expected).item() / math.log(2)


@pytest.mark.parametrize("kind", ["llama", "gpt2", "bert"])
def test_a_classifier_whose_config_names_no_padding(command, kind):
    save_tiny("head", kind, CLASSIFIER, pad_token_id=None, id2label=NAMES, initializer_range=0.5)
    tokenizer = tiny_tokenizer()
    tokenizer.pad_token = tokenizer.sep_token  # So every input ends in the padding token.
    tokenizer.save_pretrained("head")
    file = write_own_answers(CLASSIFIER.from_pretrained("head"))
    assert probing.locate_change("head", "head", file).record["intact"]["accuracy"] == 1
    done = command("finetune", *TUNING, "model.path=head", f"data.dev={file}", "eval_only=true")
    assert done.record["metrics"]["dev"]["accuracy"] == 1


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
def test_a_regression_model_is_tuned_into_a_classifier(command, kind):
    save_tiny("scorer", kind, CLASSIFIER, num_labels=1, problem_type="regression")
    budget = ["data=sample", "data.limit=24", "training.max_steps=1"]
    folder = command("finetune", *TUNING, "model.path=scorer", *budget).record["checkpoint"]
    config = json.loads(Path(folder, "config.json").read_text())
    assert config["problem_type"] == "single_label_classification"
    assert probing.locate_change("scorer", folder, TEXTS).record["reverts"][-1]["kl_bits"] >= 0


def test_minus_one_is_learned_only_if_it_is_asked_for(command, tiny_bert):
    rows = "".join(f"{text}\t{number % 4 - 1}\n" for number, text in enumerate(TEXTS))
    file = write("own.tsv", f"text\tlabel\n{rows}")
    tuning = [*TUNING, f"model.path={tiny_bert}", f"data.train={file}", "training.max_steps=1"]
    assert "downstream.columns.missing_labels" in command("finetune", *tuning).err
    done = command("finetune", *tuning, "downstream.columns.missing_labels=[-1]")
    assert done.record["data"]["labels"] == ["0", "1", "2"]
    done = command("finetune", *tuning, "downstream.labels=[-1,0,1,2]")
    assert done.record["data"]["labels"] == ["-1", "0", "1", "2"]


@pytest.mark.parametrize("kind", ["gemma3", "llava"])
def test_a_multimodal_decoder_is_a_causal_language_model(kind):
    text = CONFIGS["llama"] | {"vocab_size": len(TOKENIZER) + 8, "num_key_value_heads": 1}
    vision = {"hidden_size": 8, "intermediate_size": 8, "image_size": 8, "patch_size": 4}
    vision |= {"num_hidden_layers": 1, "num_attention_heads": 1}
    config = tf.AutoConfig.for_model(kind, text_config=text, vision_config=vision)
    torch.manual_seed(0)
    model_class = tf.AutoModelForImageTextToText
    base = model_class.from_config(config).eval()
    base.save_pretrained("base")
    TOKENIZER.save_pretrained("base")
    tuned = model_class.from_pretrained(save_tuned("base", "tuned", model_class, only="layers."))
    record = probing.locate_change("base", "tuned", TEXTS).record
    assert record["head"]["name"] == "causal_lm"
    assert record["intact"]["bits"] == pytest.approx(bits_alone(tuned), rel=1e-5)
    assert record["reverts"][-1]["bits"] == pytest.approx(bits_alone(base), rel=1e-5)


@pytest.mark.parametrize(
    ("kind", "model_class"),
    [("gpt2", tf.AutoModelForCausalLM), ("bert", tf.AutoModelForMaskedLM), ("bert", CLASSIFIER)],
)
def test_a_token_without_an_embedding_is_named(kind, model_class):
    save_tiny("model", kind, model_class, vocab_size=len(TOKENIZER))
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["zebrafish"])
    tokenizer.save_pretrained("model")
    with pytest.raises(ProbingError, match=r"'zebrafish'.*model\.tokenizer"):
        probing.locate_change("model", "model", ["zebrafish"])


def test_a_longrope_model_reads_each_text_as_it_does_alone():
    lengths = sorted(len(TOKENIZER(text).input_ids) for text in TEXTS)
    switch = lengths[len(lengths) // 2]  # Longer inputs get other rotary frequencies.
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": switch}
    rope |= {"short_factor": [1.0] * 8, "long_factor": [8.0] * 8}
    settings = CONFIGS["llama"] | {"vocab_size": len(TOKENIZER), "initializer_range": 0.2}
    config = tf.Phi3Config(
        **settings, pad_token_id=0, rope_parameters=rope, original_max_position_embeddings=switch
    )
    torch.manual_seed(0)
    model = tf.Phi3ForCausalLM(config).eval()
    model.save_pretrained("model")
    TOKENIZER.save_pretrained("model")
    record = probing.locate_change("model", "model", TEXTS).record
    assert record["intact"]["bits"] == pytest.approx(bits_alone(model), rel=1e-5)


def test_padding_without_an_embedding_is_not_used():
    save_tiny("model", "llama", tf.AutoModelForCausalLM, vocab_size=len(TOKENIZER))
    tokenizer = tiny_tokenizer()
    tokenizer.add_special_tokens({"pad_token": "<added>"})
    tokenizer.save_pretrained("model")
    expected = bits_alone(tf.AutoModelForCausalLM.from_pretrained("model"))
    record = probing.locate_change("model", "model", TEXTS).record
    assert record["intact"]["bits"] == pytest.approx(expected, rel=1e-5)

"""A probe's one file gives its run's own predictions, and only on its own model."""

import shutil
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers as tf
from scipy import special

import probing
from probing import tensor_files
from probing.errors import ProbingError
from tests.support.chat_models import WITH_PERSONA, chat_tokenizer, labelled_texts
from tests.support.models import save_tiny, tiny_tokenizer
from tests.support.reading import read_jsonl

ROOT = Path(__file__).resolve().parents[2]
RELEASED = ROOT / "tests/promises/format-1-with-probe-format-2"
TEXTS, LABELS = labelled_texts(60)
ROWS = [{"text": text, "label": label} for text, label in zip(TEXTS, LABELS, strict=True)]
QUICK = {"head": "logistic", "precision": "32"}


def load(folder, **options):
    return tf.AutoModelForCausalLM.from_pretrained(folder, **options)


def lora(model, **options):
    torch.manual_seed(0)
    config = peft.LoraConfig(
        r=2, target_modules=["q_proj", "o_proj"], task_type="CAUSAL_LM", **options
    )
    return peft.get_peft_model(model, config)


def test_the_file_alone_gives_the_runs_token_scores_and_flags(chat_run, chat_model, conversations):
    probe = probing.load_probe(
        shutil.copy(chat_run.folder / "probe.safetensors", "mine.safetensors")
    )
    messages = [row["messages"] for row in conversations]
    # The template is the run's, whatever the tokenizer has now.
    scored = probe.score(load(chat_model).train(), chat_tokenizer(WITH_PERSONA), messages)
    record = chat_run.record
    assert probe.layer == record["best_layer"] and probe.threshold == record["threshold"]["value"]
    assert ["".join(tokens) for tokens in scored.tokens] == [m[1]["content"] for m in messages]
    assert scored.flagged.tolist() == (scored.scores > probe.threshold).tolist()

    applied = [row[0]["probabilities"]["stale"] for row in probing.apply_probe(chat_run, messages)]
    log_odds = record["pooling"]["slope"] * scored.scores + record["pooling"]["intercept"]
    np.testing.assert_allclose(
        special.expit(log_odds), applied, atol=2e-3
    )  # Tokens are in float16.
    assert b"soup" not in Path("mine.safetensors").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("bert", {"pooler": "cls"}),
        ("bert", {"pooler": "max", "site": "mlp", "model.max_length": 12}),
        ("bert", {"site": "attention", "model.template": "say {text} now"}),
        ("gpt2", {"pooler": "last", "site": "heads"}),
    ],
    ids=str,
)
def test_scores_equal_the_runs_predictions_at_each_site(kind, settings, tmp_path):
    folder = save_tiny(tmp_path / "model", kind, initializer_range=0.3)
    result = probing.run_probe(folder, probe="top", data=ROWS, settings=QUICK | settings)
    head_class = tf.AutoModelForMaskedLM if kind == "bert" else tf.AutoModelForCausalLM
    model = head_class.from_pretrained(folder)
    scored = probing.load_probe(result.folder).score(model, tiny_tokenizer(), TEXTS)
    applied = [row[0] for row in probing.apply_probe(result, TEXTS)]
    expected = [row["probabilities"]["stale"] for row in applied]
    np.testing.assert_allclose(special.expit(scored.scores), expected, atol=1e-4)
    if kind == "gpt2":
        with probing.load_probe(result).attach(model) as live:
            sequences = model.generate(
                torch.tensor([[7, 8, 9]]), min_new_tokens=4, max_new_tokens=4
            )
            model(sequences[:, :-1])
        torch.testing.assert_close(live.calls[0].token_scores, live.token_scores, atol=1e-4, rtol=0)
    assert scored.flagged.tolist() == [row["labels"] == ["stale"] for row in applied]


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"head": "ridge", "head.fpr": 0.1},
        {"head": "mean_difference", "task.positive_label": "fresh"},
        {"pooler": "tokens", "site": "heads", "head.C": 0.01},
    ],
    ids=str,
)
def test_scores_follow_the_direction_and_flags_follow_the_run(settings, chat_model, conversations):
    result = probing.run_probe(
        chat_model, probe="top", data=conversations, settings=QUICK | settings
    )
    probe, model, tokenizer = probing.load_probe(result), load(chat_model), chat_tokenizer()
    messages = [row["messages"] for row in conversations]
    scored = probe.score(model, tokenizer, messages)

    activations = []
    module = model.model.layers[-1].self_attn.o_proj if "site" in settings else model.lm_head
    module.register_forward_pre_hook(lambda _, inputs: activations.append(inputs[0][0].detach()))
    model(**tokenizer.apply_chat_template(messages[0], return_tensors="pt"))
    reply = activations[0][-2 - len(scored.tokens[0]) : -2].numpy()
    weights, bias = result.direction()
    np.testing.assert_allclose(scored.token_scores[0], reply @ weights + bias, atol=1e-4)

    applied = [row[0] for row in probing.apply_probe(result, messages)]
    flags = np.array([row.get("flagged", row["labels"] == probe.labels) for row in applied])
    # One negative's score is the threshold itself, which rounding may put on either side.
    assert (scored.flagged != flags).sum() <= 1
    if probe.threshold is not None:
        assert probe.threshold == result.record["threshold"]["value"]
        np.testing.assert_allclose(scored.scores, [row["score"] for row in applied], atol=1e-4)


def test_an_accent_is_read_as_in_training_however_it_is_spelled(chat_run, chat_model):
    replies = ["caf\N{LATIN SMALL LETTER E WITH ACUTE}", "cafe\N{COMBINING ACUTE ACCENT}"]
    question = {"role": "user", "content": "tea?"}
    messages = [[question, {"role": "assistant", "content": reply}] for reply in replies]
    scores = probing.load_probe(chat_run).score(load(chat_model), chat_tokenizer(), messages).scores
    assert scores[0] == pytest.approx(scores[1], abs=1e-6)
    first, second = (row[0]["score"] for row in probing.apply_probe(chat_run, messages))
    assert first == pytest.approx(second, abs=1e-12)  # Rows of one product may round differently.
    for items in (messages, replies):
        np.testing.assert_array_equal(*probing.extract_features(chat_model, items).vectors[-1])


@pytest.mark.slow
def test_pairs_with_three_classes_and_numbers(tiny_bert):
    model, tokenizer = tf.AutoModel.from_pretrained(tiny_bert), tiny_tokenizer()
    pairs = [(text, "abc"[number % 3]) for number, text in enumerate(TEXTS)]
    rows = [{"text": text, "text2": second, "label": second} for text, second in pairs]
    settings = QUICK | {"task.columns.text2": "text2"}
    result = probing.run_probe(tiny_bert, probe="top", data=rows, settings=settings)
    probe = probing.load_probe(result)
    scored = probe.score(model, tokenizer, pairs)
    expected = [
        list(row[0]["probabilities"].values()) for row in probing.apply_probe(result, pairs)
    ]
    np.testing.assert_allclose(special.softmax(scored.scores, axis=1), expected, atol=1e-4)
    assert scored.flagged is None and probe.labels == ["a", "b", "c"]
    with pytest.raises(ProbingError), probe.steer(model):
        pass

    rows = [{"text": text, "label": 100 + len(text)} for text in TEXTS]
    settings = QUICK | {"head": "ridge", "task.objective": "regression"}
    result = probing.run_probe(tiny_bert, probe="top", data=rows, settings=settings)
    expected = [row[0]["value"] for row in probing.apply_probe(result, TEXTS)]
    scores = probing.load_probe(result).score(model, tokenizer, TEXTS).scores
    np.testing.assert_allclose(scores, expected, rtol=1e-4)


def test_another_model_is_refused_unless_it_is_meant(
    chat_run, chat_model, conversations, tiny_bert
):
    probe, tokenizer = probing.load_probe(chat_run, 2), chat_tokenizer()
    messages = [conversations[0]["messages"]]

    def score(model, tokenizer=tokenizer, **options):
        return probe.score(model, tokenizer, messages, **options).scores[0]

    model = load(chat_model)
    own = score(model)
    assert score(load(chat_model, dtype=torch.float64)) == pytest.approx(own, abs=1e-4)
    assert score(model.model) == score(lora(load(chat_model))) == own  # A new adapter adds 0.

    adapted = lora(load(chat_model), init_lora_weights=False)
    with adapted.disable_adapter():
        assert score(adapted) == own
    with torch.no_grad():
        model.model.layers[0].mlp.up_proj.weight[3, 5] += 1e-3  # After the model was recognised.
    rounded = load(chat_model, dtype=torch.bfloat16)
    for other in (adapted, model, rounded, load(chat_model, rms_norm_eps=1.0)):
        with pytest.raises(ProbingError):
            score(other)
        assert np.isfinite(score(other, other_model=True))
    with pytest.raises(ProbingError):
        score(load(chat_model), tiny_tokenizer())
    with pytest.raises(ProbingError):
        score(load(chat_model, num_hidden_layers=1), other_model=True)


@pytest.mark.slow
def test_a_checkpoint_in_bf16_with_an_adapter_is_recognised_in_each_form(chat_model, tmp_path):
    load(chat_model, dtype=torch.bfloat16).save_pretrained("base")
    chat_tokenizer().save_pretrained("base")
    lora(load(tmp_path / "base", dtype=torch.float32), init_lora_weights=False).save_pretrained(
        "lora"
    )
    result = probing.run_probe("lora", probe="top", data=ROWS, settings=QUICK)
    probe = probing.load_probe(result)
    expected = [row[0]["probabilities"]["stale"] for row in probing.apply_probe(result, TEXTS)]

    def adapted(dtype):
        return peft.PeftModel.from_pretrained(load("base", dtype=dtype), "lora")

    forms = [adapted(torch.float32), adapted(torch.float32).merge_and_unload()]
    for model, tolerance in zip([*forms, adapted(torch.bfloat16)], (1e-4, 1e-4, 0.1), strict=True):
        scores = probe.score(model, chat_tokenizer(), TEXTS).scores
        np.testing.assert_allclose(special.expit(scores), expected, atol=tolerance)
    with probe.attach(forms[0]) as live:
        sequences = forms[0].generate(input_ids=torch.tensor([[0, 7, 8]]), max_new_tokens=3)
        forms[0](sequences)
    torch.testing.assert_close(
        live.calls[0].token_scores, live.token_scores[:, :-1], atol=1e-4, rtol=0
    )
    with pytest.raises(ProbingError):
        probe.score(load("base"), chat_tokenizer(), TEXTS)


def test_a_run_of_an_earlier_release_repeats_its_stored_predictions(tmp_path):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    (run,) = Path("outputs/runs").glob("custom-*")
    model, tokenizer = (
        tf.AutoModel.from_pretrained("base"),
        tf.AutoTokenizer.from_pretrained("base"),
    )
    lines = read_jsonl(run / "predictions.dev.jsonl")
    probe = probing.load_probe(run)
    scores = probe.score(model, tokenizer, [line["text"] for line in lines]).scores
    stored = [line["targets"][0]["preds"]["proba"][1] for line in lines]
    # This is a ridge probe, whose scores a gain turns into log-odds.
    gain = float(tensor_files.read(run / "probe.safetensors", 2)[0]["gain"])
    np.testing.assert_allclose(special.expit(gain * scores), stored, atol=1e-3)
    assert [probing.load_probe(run, layer).layer for layer in (0, 1)] == [0, 1]
    with pytest.raises(ProbingError), probe.steer(model):
        pass
    for other in set(run.parent.iterdir()) - {run}:
        with pytest.raises(ProbingError):
            probing.load_probe(other)
    Path("base").rename("moved")
    with pytest.raises(ProbingError, match="Put it back"):
        probing.load_probe(run)


def test_bad_files_and_inputs_are_refused(chat_run, chat_model, conversations):
    tensors, metadata = tensor_files.read(chat_run.folder / "probe.safetensors", 2)
    tensor_files.write(Path("newer"), tensors, metadata | {"portable_format": "2"})
    Path("cut").write_bytes((chat_run.folder / "probe.safetensors").read_bytes()[:-9])
    (earlier,) = RELEASED.glob("outputs/runs/custom-*/probe.safetensors")
    for file in ["newer", "cut", "absent", chat_model, chat_model / "model.safetensors", earlier]:
        with pytest.raises(ProbingError):
            probing.load_probe(file)
    with pytest.raises(ProbingError):
        probing.load_probe(chat_run, layer=3)

    probe, model, tokenizer = probing.load_probe(chat_run), load(chat_model), chat_tokenizer()
    question, answer = conversations[0]["messages"]
    for items in ("tea", ["tea"], [question, answer], [[question]], None):
        with pytest.raises(ProbingError):
            probe.score(model, tokenizer, items)
    assert probe.score(model, tokenizer, []).scores.shape == (0,)

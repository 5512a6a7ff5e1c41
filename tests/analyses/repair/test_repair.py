"""Whole repairs of tiny trained models. Saved checkpoints are scored with plain transformers."""

import json
import math
import random
import shutil
from pathlib import Path

import pytest
import torch
import transformers as tf

import probing
from probing.analyses.repair import candidates, run
from probing.analyses.repair.bench import Bench
from probing.analyses.repair.data import Halves
from probing.cli.composing import model_options
from probing.data.sample.examples import sample_splits
from probing.data.task import Task
from probing.errors import ForbiddenOutput, Inapplicable, ProbingError
from probing.models.general_text import load_general_text
from probing.runs.series import each_tuned
from probing.runs.settings import ModelOptions
from probing.terminal import Notes
from tests.support.models import save_tiny, save_tuned, tiny_tokenizer
from tests.support.results import page_text

CAUSAL = tf.AutoModelForCausalLM
TOKENIZER = tiny_tokenizer()
BASE_TOKENS = len(TOKENIZER)
TEMPLATE = "{% for m in messages %}[CLS] {{ m.role }} : {{ m.content }} [SEP] {% endfor %}"
SENTENCES = list(
    dict.fromkeys(" ".join(x.words).lower() for x in sample_splits(Task("pos"))["train"])
)
DIGITS = [" ".join(f"{number:05}") for number in random.Random(0).sample(range(10**5), 300)]
GENERAL, TASK = SENTENCES[:24], DIGITS[:24]


def train(model, texts, steps, only=lambda name: True):
    weights = [weight for name, weight in model.named_parameters() if only(name)]
    # At a rate of 0.01, rounding grows until each CPU trains a different model.
    optimizer = torch.optim.Adam(weights, 0.003)
    for step in range(steps):
        batch = TOKENIZER(random.Random(step).sample(texts, 8), padding=True, return_tensors="pt")
        labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
        optimizer.zero_grad()
        model(batch.input_ids, labels=labels).loss.backward()
        optimizer.step()
    return model


def save(model, folder):
    model.save_pretrained(folder)
    TOKENIZER.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A base that knows sentences, and a version of it that was tuned on rows of digits."""
    root = tmp_path_factory.mktemp("repair")
    folder = save_tiny(root / "base", "gpt2", CAUSAL, num_hidden_layers=4, n_positions=64)
    model = train(CAUSAL.from_pretrained(folder), SENTENCES[24:], 50)
    save(model, root / "base")
    save(train(model, DIGITS[24:], 8), root / "tuned" / "checkpoint-8")
    save(train(model, DIGITS[24:], 40), root / "tuned")
    (root / "tuned" / "trainer_state.json").write_text('{"global_step": 48}')
    (root / "tuned" / "chat_template.jinja").write_text(TEMPLATE)
    (root / "tuned" / "generation_config.json").write_text('{"temperature": 0.3}')
    (root / "general.txt").write_text("\n".join(GENERAL))
    return root


@pytest.fixture
def few_candidates(monkeypatch):
    monkeypatch.setattr(candidates, "_SCALES", (1.0, 0.7, 0.0))
    monkeypatch.setattr(candidates, "_RAMP_STARTS", (0.5,))
    monkeypatch.setattr(candidates, "_MOST_SINGLE_REVERTS", 1)
    monkeypatch.setattr(candidates, "_MOST_CUTS", 1)
    monkeypatch.setattr(run, "_REFINEMENTS", 0)


def repair(root, tuned, data=TASK, base=None, **settings):
    keys = {"text": str(root / "general.txt"), "keep": 0.8, **settings}
    return probing.repair_model(base or root / "base", tuned, data, keys)


@pytest.fixture(scope="module")
def finished(root):
    before = {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}
    output = root.with_name("repair-outputs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROBING_CACHE", str(output / "cache"))
        result = repair(root, root / "tuned", output_dir=str(output))
    assert before == {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}
    return result


def half(texts, split, folder):
    (folder / "texts.txt").write_text("\n".join(texts))
    notes = Notes(silent=True)
    halves = Halves.cut(load_general_text(str(folder / "texts.txt"), notes), 0, notes)
    pairs = zip(halves.corpus.test.examples, halves.split_of, strict=True)
    return [example.typed_texts[0] for example, name in pairs if name == split]


@torch.no_grad()
def bits(model, texts, tokenizer=TOKENIZER, tokens=BASE_TOKENS):
    """The bits a token, renormalised over the first `tokens` ids. The config has eight more."""
    nats = []
    for text in texts:
        ids = torch.tensor(tokenizer(text).input_ids)
        logits = model.eval()(ids[None]).logits[0, :-1, :tokens]
        nats += torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none").tolist()
    return sum(nats) / len(nats) / math.log(2)


def test_the_saved_checkpoint_gives_the_reported_shares(root, finished, tmp_path):
    record = finished.record
    folders = (root / "base", root / "tuned", record["checkpoint"])
    models = [CAUSAL.from_pretrained(folder) for folder in folders]
    base, tuned, saved = (
        bits(model, half(TASK, "test", tmp_path), tokens=None) for model in models
    )
    assert record["chosen"]["kept"] == pytest.approx((base - saved) / (base - tuned), abs=1e-4)
    base, tuned, saved = (bits(model, half(GENERAL, "test", tmp_path)) for model in models)
    assert record["chosen"]["recovered"] == pytest.approx(
        (tuned - saved) / (tuned - base), abs=1e-4
    )
    assert record["chosen"]["recovered"] > 0.2 and record["chosen"]["kept"] > 0.75
    assert not set(half(TASK, "dev", tmp_path)) & set(half(TASK, "test", tmp_path))


def test_dev_chooses_the_candidate_that_recovers_most(finished):
    record = finished.record
    allowed = [each for each in record["candidates"] if each["kept"] >= 0.8]
    best = max(allowed, key=lambda each: each["recovered"])
    scale = max((x for x in allowed if x["family"] == "scale"), key=lambda x: x["recovered"])
    assert (record["chosen"]["family"], record["chosen"]["setting"]) == (
        best["family"],
        best["setting"],
    )
    assert record["best_scale"]["setting"] == scale["setting"]
    assert {each["family"] for each in record["candidates"]} == {"scale", "ramp", "revert"}
    assert [x["setting"] for x in record["controls"] if x["family"] == "checkpoint"] == [8]


def test_the_checkpoint_has_its_tokenizer_template_and_generation_config(finished):
    folder = Path(finished.record["checkpoint"])
    tokenizer = tf.AutoTokenizer.from_pretrained(folder)
    assert folder.is_absolute() and tokenizer.chat_template == TEMPLATE
    assert tokenizer(GENERAL).input_ids == TOKENIZER(GENERAL).input_ids
    assert json.loads((folder / "generation_config.json").read_text()) == {"temperature": 0.3}


@pytest.mark.slow
def test_the_report_draws_every_candidate_and_opens_with_the_shares(finished, command):
    shutil.copytree(finished.folder, Path("outputs/runs") / finished.folder.name)
    done = command("report", "logger=none")
    record = finished.record
    saved = Path("outputs/runs", finished.folder.name, Path(record["checkpoint"]).name).resolve()
    assert done.code == 0 and f" in {saved}, " in done.out
    (figure,) = Path("outputs/report").rglob("repair_trade_off.csv")
    points = len(figure.read_text().splitlines()) - 1
    assert points == len(record["candidates"]) + len(record["controls"]) + 1
    assert page_text().count(f"recovers {record['chosen']['recovered']:.0%}") >= 2


@pytest.mark.slow
def test_planted_noise_is_undone_by_reverting_its_block(root, tmp_path):
    def is_on_top(name):
        return ".h.2." in name or ".h.3." in name

    model = train(
        CAUSAL.from_pretrained(root / "base"), DIGITS[24:] + SENTENCES[24:300], 40, is_on_top
    )
    without_noise = bits(model, half(GENERAL, "dev", tmp_path))
    torch.manual_seed(0)
    for weight in model.transformer.h[0].parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    record = repair(root, save(model, tmp_path / "noisy"), keep=0.95).record

    by_setting = {(x["family"], str(x["setting"])): x for x in record["candidates"]}
    reverted = by_setting["revert", "[1]"]
    assert reverted["kept"] >= 1 and record["forgetting"]["dev"]["tuned"] > without_noise + 0.3
    assert reverted["general_score"] == pytest.approx(without_noise, abs=1e-4)
    chosen = by_setting[record["chosen"]["family"], str(record["chosen"]["setting"])]
    assert chosen["recovered"] >= reverted["recovered"] and chosen["kept"] >= 0.95


def test_a_tuning_that_went_too_far_is_repaired_to_the_gain_of_its_best_scale(
    root, tmp_path, few_candidates, monkeypatch
):
    monkeypatch.setattr(candidates, "_SCALES", (1.0, 0.5, 0.025, 0.0))
    base = CAUSAL.from_pretrained(root / "base")
    overshot = CAUSAL.from_pretrained(root / "tuned" / "checkpoint-8")
    for weight, base_weight in zip(overshot.parameters(), base.parameters(), strict=True):
        weight.data = base_weight.data + 40 * (weight.data - base_weight.data)
    record = repair(root, save(overshot, tmp_path / "overshot")).record
    assert record["gain"]["dev"]["tuned"] > record["gain"]["dev"]["base"]
    assert (record["verdict"], record["gain_scale"]) == ("repaired", 0.025)

    fortieth = CAUSAL.from_pretrained(root / "tuned" / "checkpoint-8")
    models = (base, fortieth, CAUSAL.from_pretrained(record["checkpoint"]))
    untuned, best, saved = (bits(x, half(TASK, "test", tmp_path), tokens=None) for x in models)
    assert saved < untuned
    assert record["chosen"]["kept"] == pytest.approx((untuned - saved) / (untuned - best), abs=1e-3)


@pytest.mark.slow
def test_no_checkpoint_is_written_without_forgetting_gain_or_cure(root, tmp_path, few_candidates):
    (tmp_path / "digits.txt").write_text("\n".join(DIGITS[24:48]))
    tuned = root / "tuned" / "checkpoint-8"
    results = {
        "same_weights": repair(root, root / "base"),
        "nothing_forgotten": repair(root, tuned, text=str(tmp_path / "digits.txt")),
        "nothing_gained": repair(root, tuned, SENTENCES[24:48]),
        "nothing_helps": repair(root, tuned, keep=1.0),
    }
    for verdict, result in results.items():
        assert (result.record["verdict"], result.record["checkpoint"]) == (verdict, None)
    assert not list(Path("outputs").rglob("*.safetensors"))


@pytest.mark.slow
def test_a_killed_run_scores_no_candidate_again(root, monkeypatch, few_candidates):
    tuned, calls, measure = root / "tuned" / "checkpoint-8", [], Bench._measure

    def counted(*arguments):
        calls.append(1)
        if len(calls) == stop_at:
            raise KeyboardInterrupt
        return measure(*arguments)

    monkeypatch.setattr(Bench, "_measure", counted)
    stop_at = 6
    with pytest.raises(KeyboardInterrupt):
        repair(root, tuned)
    resumed, calls_in_both = repair(root, tuned).record, len(calls)
    calls, stop_at = [], None
    whole = repair(root, tuned, force=True).record
    assert calls_in_both == len(calls) + 1
    assert (resumed["candidates"], resumed["chosen"]) == (whole["candidates"], whole["chosen"])


@pytest.mark.parametrize("model", ["base", "tuned"])
def test_nothing_is_written_into_a_model_folder(root, tmp_path, model):
    (tmp_path / "link").symlink_to(root / model)
    before = sorted(root.rglob("*"))
    for output in (root / model, tmp_path / "link" / "results"):
        with pytest.raises(ForbiddenOutput):
            repair(root, root / "tuned", output_dir=str(output), logger="wandb")
    assert sorted(root.rglob("*")) == before


@pytest.mark.parametrize(
    "words",
    [
        ["tuned=tuned", "keep=0.8,0.9", "output_dir=base/results"],
        ["tuned=other,'tuned'", "output_dir=tuned"],
        ["tuned=[other],[tuned]", "output_dir=tuned"],
        ["model.path=other,tuned", "output_dir=tuned"],
        ["tuned=tuned/checkpoint-*", "output_dir=tuned/checkpoint-8"],
    ],
    ids=" ".join,
)
def test_a_sweep_writes_nothing_into_a_model_folder(root, command, words):
    shutil.copytree(root, ".", dirs_exist_ok=True)
    before = sorted(Path().rglob("*"))
    done = command("repair", "-m", "base=base", "data.test=general.txt", *words)
    assert done.code == 1 and "output_dir" in done.err
    assert sorted(Path().rglob("*")) == before


def test_a_sweep_outside_the_models_runs(root, command):
    models = (f"base={root}/base", f"tuned={root}/base")
    data = (f"data.test={root}/general.txt", "text=sample", "texts=4", "logger=none")
    assert command("repair", "-m", *models, *data, "keep=0.8,0.9").code == 0
    assert len(list(Path("outputs/runs").glob("repair-*"))) == 2


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.slow
def test_a_lora_is_saved_as_an_adapter(root, tmp_path, few_candidates):
    peft = pytest.importorskip("peft")
    torch.manual_seed(0)
    config = peft.LoraConfig(
        task_type="CAUSAL_LM", target_modules="all-linear", modules_to_save=["ln_f"]
    )
    lora = peft.get_peft_model(CAUSAL.from_pretrained(root / "base"), config).eval()
    train(lora, DIGITS[24:], 30, lambda name: "lora_" in name or "modules_to_save" in name)
    lora.save_pretrained(tmp_path / "lora")
    record = repair(root, tmp_path / "lora").record

    assert not list(Path(record["checkpoint"]).glob("model*.safetensors"))
    saved = peft.AutoPeftModelForCausalLM.from_pretrained(record["checkpoint"])
    saved_bits = bits(saved, half(GENERAL, "test", tmp_path))
    assert record["chosen"]["general_score"] == pytest.approx(saved_bits, abs=1e-4)
    # The weights that were saved are those that the search scored.
    (on_dev,) = (x for x in record["candidates"] if x["setting"] == record["chosen"]["setting"])
    task_bits = bits(saved, half(TASK, "dev", tmp_path), tokens=None)
    assert on_dev["task_score"] == pytest.approx(task_bits, abs=1e-4)
    with pytest.raises(ProbingError, match=r"model\.base"):
        repair(root, tmp_path / "lora", base=root / "tuned")


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.slow
@pytest.mark.parametrize("kind", ["spare_rows", "lora", "dora"])
def test_a_model_with_added_tokens_is_saved_as_it_was_scored(root, tmp_path, few_candidates, kind):
    peft = pytest.importorskip("peft")
    torch.manual_seed(0)
    model, tokenizer = CAUSAL.from_pretrained(root / "base"), tiny_tokenizer()
    tokenizer.add_tokens(["<end>"])
    if kind != "spare_rows":
        model.resize_token_embeddings(len(TOKENIZER) + 16, mean_resizing=False)
    if kind in ("lora", "dora"):
        options = {"modules_to_save": ["wte", "lm_head"], "use_dora": kind == "dora"}
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **options))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    ids = torch.tensor(tokenizer([f"{text} <end>" for text in DIGITS[24:56]]).input_ids)
    for _ in range(25):
        optimizer.zero_grad()
        model.eval()(ids, labels=ids).loss.backward()
        optimizer.step()
    model.save_pretrained(tmp_path / "tuned")
    tokenizer.save_pretrained(tmp_path / "tuned")
    task = [f"{text} <end>" for text in TASK]
    record = repair(root, tmp_path / "tuned", task, keep=0.5).record

    if kind == "lora":
        base = CAUSAL.from_pretrained(root / "base")
        base.resize_token_embeddings(len(TOKENIZER) + 16, mean_resizing=False)
        saved = peft.PeftModel.from_pretrained(base, record["checkpoint"])
    else:
        saved = CAUSAL.from_pretrained(record["checkpoint"])
    saved_tokenizer = tf.AutoTokenizer.from_pretrained(record["checkpoint"])
    (on_dev,) = (
        each
        for each in record["candidates"]
        if all(each[key] == record["chosen"][key] for key in ("family", "setting"))
    )
    for split, outcome in (("dev", on_dev), ("test", record["chosen"])):
        task_bits = bits(saved, half(task, split, tmp_path), saved_tokenizer, tokens=None)
        assert outcome["task_score"] == pytest.approx(task_bits, abs=1e-4)
        general = half(GENERAL, split, tmp_path)
        general_bits = bits(saved, general)
        assert outcome["general_score"] == pytest.approx(general_bits, abs=1e-4)
        tuned_bits = bits(model, general)
        assert record["forgetting"][split]["tuned"] == pytest.approx(tuned_bits, abs=1e-4)


@pytest.mark.slow
def test_a_trainers_folder_stands_for_its_best_model(root, tmp_path, few_candidates):
    """With `load_best_model_at_end`, the folder's own model is not its latest checkpoint."""
    training = shutil.copytree(root / "tuned" / "checkpoint-8", tmp_path / "training")
    shutil.copytree(root / "tuned" / "checkpoint-8", training / "checkpoint-8")
    shutil.copytree(root / "base", training / "checkpoint-16")
    record = repair(root, training).record
    assert record["config"]["model"]["path"] == str(training) and record["earlier_steps"] == []
    assert record["verdict"] != "same_weights"


@pytest.mark.slow
def test_only_the_replies_of_conversations_count(root, few_candidates):
    def chats(prompts):
        return [
            [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]
            for prompt, reply in zip(prompts, TASK, strict=True)
        ]

    record = repair(root, root / "tuned", chats(SENTENCES[24:48]), checkpoints=0).record
    model, nats = CAUSAL.from_pretrained(root / "tuned"), 0
    for prompt, reply in zip(SENTENCES[24:48], TASK, strict=True):
        text = f"[CLS] user : {prompt} [SEP] [CLS] assistant : {reply}"
        ids = torch.tensor(TOKENIZER(text, add_special_tokens=False).input_ids)
        nats += torch.nn.functional.cross_entropy(
            model(ids[None]).logits[0, -6:-1], ids[-5:]
        ).item()
    both_halves = sum(shift["tuned"] for shift in record["gain"].values()) / 2
    assert both_halves == pytest.approx(nats / len(TASK) / math.log(2), abs=1e-4)


@pytest.mark.slow
def test_a_masked_language_model_is_repaired_in_its_own_type(tmp_path, few_candidates):
    head = tf.AutoModelForMaskedLM
    model = head.from_pretrained(save_tiny(tmp_path / "base", "bert", head), dtype="bfloat16")
    save(model, tmp_path / "base")
    model.cls.predictions.bias.data[TOKENIZER.convert_tokens_to_ids(list("0123456789"))] += 8
    (tmp_path / "general.txt").write_text("\n".join(GENERAL))
    record = repair(tmp_path, save(model, tmp_path / "tuned")).record
    saved = head.from_pretrained(record["checkpoint"])
    assert saved.dtype == torch.bfloat16
    expected = 8 * record["chosen"]["setting"]
    assert saved.cls.predictions.bias.max().item() == pytest.approx(expected, abs=0.02)


@pytest.mark.slow
def test_a_classifier_s_forgetting_is_measured_by_probes(tiny_bert, tmp_path, few_candidates):
    head = tf.AutoModelForSequenceClassification
    torch.manual_seed(0)
    model = head.from_pretrained(tiny_bert, id2label={0: "odd", 1: "even"})
    labels = [int(text[-1] in "02468") for text in DIGITS]
    batch = TOKENIZER(DIGITS[100:], return_tensors="pt")
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(40):
        optimizer.zero_grad()
        model(**batch, labels=torch.tensor(labels[100:])).loss.backward()
        optimizer.step()
    # The task needs only the digits, so the loss of all other embeddings is pure forgetting.
    model.get_input_embeddings().weight.data[TOKENIZER.convert_tokens_to_ids("!") :] *= 0.01
    save(model, tmp_path / "tuned")
    rows = [
        {"text": x, "label": ["odd", "even"][y]} for x, y in zip(DIGITS[:100], labels, strict=False)
    ]
    settings = {"data": "sample", "texts": 40, "keep": 0.8}
    record = probing.repair_model(tiny_bert, tmp_path / "tuned", rows, settings).record

    saved, forgetting = head.from_pretrained(record["checkpoint"]), record["forgetting"]["test"]
    assert torch.equal(saved.classifier.weight, model.classifier.weight)
    assert forgetting["tuned"] + 0.05 < record["chosen"]["general_score"]
    assert record["task_metric"] == "accuracy" and record["chosen"]["kept"] > 0.7
    with pytest.raises(Inapplicable):
        probing.repair_model(tiny_bert, tmp_path / "tuned", DIGITS[:20], settings)


def test_bad_input_is_refused(root, tiny_bert, tmp_path):
    with pytest.raises(Inapplicable):
        repair(root, save_tuned(tiny_bert, tmp_path / "headless"), base=tiny_bert)
    for data, settings in ((TASK[:3], {}), (None, {}), (TASK, {"keep": 95})):
        with pytest.raises(ProbingError):
            repair(root, root / "tuned", data, **settings)


@pytest.mark.slow
def test_the_tasks_rows_may_be_a_named_text(root, few_candidates):
    settings = {"data.test": "sample", "data.subsample": 20, "text": str(root / "general.txt")}
    result = probing.repair_model(root / "base", root / "tuned", None, settings)
    assert result.record["verdict"] == "nothing_gained"
    assert result.record["gain"]["dev"]["tuned"] > result.record["gain"]["dev"]["base"]


def test_a_scaled_model_that_tuned_names_keeps_its_name(root):
    edit = ModelOptions("", base=str(root / "base"), scale=0.4)
    folder = str(root / "tuned" / "checkpoint-8")
    (model,) = each_tuned(folder, edit, str(root / "base"), model_options, Notes(silent=True))
    assert model.label == "tuned/checkpoint-8, update scaled by 0.4"

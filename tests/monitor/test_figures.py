"""The monitor's figures, against planted changes, the offline commands and direct computation."""

import math
import random
import shlex
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
import transformers

import probing
from probing.analyses.monitor.findings import first_alarm
from probing.analyses.monitor.result import Look, ProbeScores
from probing.cli.composing import compose_settings
from probing.metrics.forgetting import LossChange
from probing.models.model import find_model
from probing.monitor import language
from probing.monitor.schedule import Schedule
from tests.support import trainings
from tests.support.trainings import general_file, logged, recorded, tiny_model, tokenizer, train

TASK = "task=pos data=sample"


def watching(**options):
    usual = {"text": general_file("."), "every": 3, "tasks": [], "examples": 20}
    return probing.TrainerCallback(**usual | options)


def saved(model, folder):
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


@pytest.mark.parametrize("kind", ["causal", pytest.param("masked", marks=pytest.mark.slow)])
def test_nothing_changes_at_a_learning_rate_of_zero(kind):
    callback = watching(tasks=[TASK], data=trainings.sentences("test")[:9])
    changes = {"learning_rate": 0, "neftune_noise_alpha": 5, "bf16": True, "max_steps": 3}
    train(tiny_model(kind), "run", [callback], **changes)
    look = recorded("run").result.looks[-1]
    assert look.step == 3 and look.cka == pytest.approx([1, 1, 1], abs=1e-12)
    assert look.kl_bits == look.task_kl_bits == look.forgetting.change == look.task_loss.change == 0
    assert [probe.layer for probe in look.probes] == [1, 2]
    assert all(probe.base == probe.frozen == probe.refitted > 0.3 for probe in look.probes)


def test_frozen_blocks_keep_a_cka_of_one():
    model = tiny_model("classifier", num_hidden_layers=4)
    for frozen in (model.bert.embeddings, *model.bert.encoder.layer[:2]):
        frozen.requires_grad_(False)
    last = logged(train(model, "run", [watching()], trainings.rows("classifier")))[6]
    cka = [last[f"probing/cka/layer_{layer}"] for layer in range(5)]
    assert cka[:3] == pytest.approx([1, 1, 1], abs=1e-12) and max(cka[3:]) < 0.9999


@pytest.mark.slow
def test_information_that_only_moves_fails_the_frozen_probe_alone():
    class Negate(transformers.TrainerCallback):
        def on_step_begin(self, *_, model, **__):
            model.transformer.ln_f.weight.data.neg_()

    train(tiny_model(), "run", [Negate(), watching(tasks=[TASK])], learning_rate=0, max_steps=1)
    below, top = recorded("run").result.looks[-1].probes
    assert below.frozen == below.base and top.refitted == top.base > 0.3 and top.frozen < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["causal", "masked"])
def test_the_last_figures_are_those_of_the_offline_commands(kind):
    base = saved(tiny_model(kind), "base")
    trainer = train(tiny_model(kind), "run", [watching(tokens=200)], bf16=True)
    tuned = saved(trainer.model, "tuned")
    last, run = logged(trainer)[6], recorded("run")
    text = run.folder / "texts.txt"
    assert 8 <= len(text.read_text().splitlines()) < 30

    layers = probing.compare_models(base, tuned, text, {"tokens": "all"}).record["layers"]
    for layer in layers:
        cka = last[f"probing/cka/layer_{layer['layer']}"]
        assert cka == pytest.approx(layer["cka"], abs=2e-4) and cka < 0.995
    settings = {"text": str(text), "precision": "32", "data.source": "sample"}
    offline = probing.diff_models(base, tuned, settings=settings).record["forgetting"]
    change = offline["tuned_bits"] - offline["base_bits"]
    assert last["probing/forgetting_bits"] == pytest.approx(change, abs=1e-5) and abs(change) > 0.05
    assert run.result.looks[-1].forgetting.interval == pytest.approx(offline["interval"], abs=0.02)


@pytest.mark.slow
def test_of_a_table_of_conversations_only_the_replies_are_scored():
    chat = trainings.tiny_tokenizer()
    chat.chat_template = "{% for m in messages %}{{ m.role }} : {{ m.content }} [SEP] {% endfor %}"
    pairs = list(zip(trainings.sentences()[:8], trainings.sentences()[8:16], strict=True))
    table = [
        {"messages": [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]}
        for prompt, reply in pairs
    ]
    train(tiny_model(), "run", [watching(data=table, tokenizer=chat)], max_steps=1)

    base, bits = tiny_model().eval(), []
    for prompt, reply in pairs:
        before, scored = (
            chat(text, add_special_tokens=False).input_ids
            for text in (f"user : {prompt} [SEP] assistant :", reply)
        )
        logits = base(torch.tensor([before + scored])).logits[0, len(before) - 1 : -1].detach()
        nats = torch.nn.functional.cross_entropy(logits, torch.tensor(scored), reduction="none")
        bits += (nats / math.log(2)).tolist()
    loss = recorded("run").result.looks[-1].task_loss
    assert loss.base_bits == pytest.approx(sum(bits) / len(bits), abs=1e-5)


@pytest.mark.parametrize("top_tokens", [5, 10**6])
def test_the_divergence_is_kl_from_the_base_with_unlikely_tokens_pooled(top_tokens, monkeypatch):
    monkeypatch.setattr(language, "TOP_TOKENS", top_tokens)
    trainer = train(tiny_model(), "run", [watching(every=6)])
    models = tiny_model().eval(), trainer.model.eval()
    exact, pooled = [], []
    for line in Path("general.txt").read_text().splitlines():
        inputs = tokenizer()(line, return_tensors="pt").input_ids
        p, q = (model(inputs).logits[0, :-1].detach().double().softmax(dim=1) for model in models)
        exact.append((p * (p / q).log2()).sum(dim=1))
        top = p.topk(5).indices
        p, q = p.gather(1, top), q.gather(1, top)
        p, q = (torch.cat([x, 1 - x.sum(dim=1, keepdim=True)], dim=1) for x in (p, q))
        pooled.append((p * (p / q).log2()).sum(dim=1))
    expected = torch.cat(pooled if top_tokens == 5 else exact).mean()
    assert logged(trainer)[6]["probing/kl_bits"] == pytest.approx(float(expected), abs=1e-5)
    assert torch.cat(pooled).mean() < torch.cat(exact).mean()


@pytest.mark.slow
def test_noise_from_step_50_is_flagged_after_it_and_the_report_says_when(command):
    model = tiny_model()
    train(model, "pretraining", data=trainings.rows(count=400), max_steps=100)
    generator = random.Random(0)
    noise = [[generator.randrange(5, len(tokenizer())) for _ in range(16)] for _ in range(120)]
    data = trainings.rows(count=200) + [{"input_ids": ids, "labels": ids} for ids in noise]
    changes = {"learning_rate": 3e-3, "lr_scheduler_type": "constant", "max_steps": 80}
    trainer = train(
        model, "run", [watching(every=10)], data, train_sampling_strategy="sequential", **changes
    )
    alarms = {step: entry["probing/alarm"] for step, entry in logged(trainer).items()}
    assert alarms == {step: step >= 70 for step in range(0, 81, 10)}

    done = command("report", "logger=none", "output_dir=run/probing")
    assert done.code == 0 and "50 and 60" in done.out and "probing.diff" in done.out
    page = Path("run/probing/report/index.html").read_text()
    assert f"{logged(trainer)[80]['probing/forgetting_bits']:+.2f}" in page
    assert Path("run/probing/report/figures/watched_language.csv").is_file()
    assert "probing.locate" not in page
    assert [row["step"] for row in probing.load_results("run/probing")] == list(alarms)


@pytest.mark.slow
def test_a_watched_base_and_its_files_are_one_model_in_a_report(command):
    base = saved(tiny_model(), "base")
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    train(model, "run", [watching(output_dir="outputs")], max_steps=1)
    settings = {"text": "general.txt", "pairs": 0}
    probing.diff_models(base, saved(model, "tuned"), settings=settings)
    assert command("report", "logger=none").code == 0
    assert "What changed from base<" in Path("outputs/report/index.html").read_text()


@pytest.mark.parametrize(
    ("change", "label"),
    [
        (lambda model: model, "base"),
        (lambda model: model.bfloat16(), "base as loaded"),
        (lambda model: model.lm_head.weight.data[7, 3].add_(1e-3) and model, "base as loaded"),
        (trainings.with_lora, "base"),
    ],
    ids=["unchanged", "rounded", "edited", "lora"],
)
@pytest.mark.slow
def test_only_unchanged_weights_pass_for_those_of_the_files(change, label):
    base = saved(tiny_model(), "base")

    def trained(callbacks):
        transformers.set_seed(0)
        model = change(transformers.AutoModelForCausalLM.from_pretrained(base))
        return train(model, "run", callbacks, max_steps=1).model

    assert trainings.same_weights(trained([watching()]), trained([]))
    result = recorded("run").result
    assert result.config.model.label == label
    assert (result.fingerprints["weights"] == find_model(base).fingerprint) == (label == "base")


def test_the_repair_command_names_a_base_with_any_path(capsys):
    base = saved(tiny_model(), 'it\'s "a", b')
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    train(model, "run", [watching()], learning_rate=1, max_steps=1)
    command = capsys.readouterr().err.partition("probing.repair")[2].splitlines()[0]
    assert compose_settings("repair", shlex.split(command)).base == base


@pytest.mark.slow
def test_the_report_gives_a_repair_with_the_trainings_own_folder_and_data(command):
    base = saved(tiny_model(), "base")
    Path("held_out.txt").write_text("the the the the the\nthe the the the\nthe the the")
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    ids = transformers.AutoTokenizer.from_pretrained(base)("the the the the the the")["input_ids"]
    rows = [{"input_ids": ids, "labels": ids}] * 16
    train(model, "run", [watching(data="held_out.txt")], rows, learning_rate=0.03, max_steps=20)
    saved(model, "run")
    done = command("report", "logger=none", "output_dir=run/probing")
    assert "probing.repair" in done.out, done.out + done.err
    words = shlex.split(done.out.partition("probing.repair")[2].splitlines()[0])
    repair = compose_settings("repair", words)
    assert (Path(repair.tuned), repair.data.test) == (Path("run").resolve(), "held_out.txt")
    assert repair.output_dir == "outputs"  # It would refuse to write into the training's folder.


def test_no_repair_is_offered_for_a_training_that_gained_nothing(capsys):
    callback = watching(data=trainings.sentences("test")[:9])
    train(tiny_model(), "run", [callback], learning_rate=1, max_steps=1)
    look, said = recorded("run").result.looks[-1], capsys.readouterr().err
    assert look.forgetting.has_risen and look.task_loss.has_risen
    assert "learning rate" in said and "probing.repair" not in said


@pytest.mark.slow
def test_a_classifier_is_watched_by_probes_with_no_arguments(command, corpora):
    corpora("wikitext2", "ud_ewt")

    class Wreck(transformers.TrainerCallback):
        def on_step_begin(self, *_, model, **__):
            model.bert.encoder.layer[1].output.LayerNorm.weight.data[2:] = 0

    folder = saved(tiny_model("classifier"), "base")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    transformers.Trainer(
        model,
        trainings.arguments("run", max_steps=2, learning_rate=0),
        train_dataset=trainings.rows("classifier"),
        callbacks=[Wreck(), probing.TrainerCallback],
    ).train()
    look = recorded("run").result.looks[-1]
    below, top = look.probes
    assert look.forgetting is None and top.task == "pos" and not top.is_generated
    assert below.change == 0 and top.interval[1] < 0
    done = command("report", "logger=none", "output_dir=run/probing")
    assert f"{100 * top.refitted:.1f}" in done.out and "probing.locate" in done.out


@pytest.mark.slow
def test_without_a_network_the_generated_sample_gives_figures_and_no_finding(command):
    train(tiny_model(), "run", [probing.TrainerCallback()], max_steps=2)
    result = recorded("run").result
    assert result.is_generated and result.is_finished and result.looks[-1].kl_bits > 0
    done = command("report", "logger=none", "output_dir=run/probing")
    assert done.code == 0 and "bits" not in done.out


@pytest.mark.slow
def test_a_new_training_in_an_old_folder_has_its_own_base_and_supersedes_the_old_one(command):
    callback = watching()
    first = train(tiny_model(), "run", [callback])
    second = train(first.model, "run", [callback], learning_rate=0, max_steps=2)
    assert logged(first)[6]["probing/kl_bits"] > 0 == logged(second)[2]["probing/kl_bits"]
    with pytest.warns(match="superseded"):
        assert [row["step"] for row in probing.load_results("run/probing")] == [0, 2]
    assert len(probing.load_results("run/probing", include_superseded=True)) == 5
    assert command("report", "logger=none", "output_dir=run/probing").code == 0


@pytest.mark.slow
def test_trainings_under_one_tracker_do_not_supersede_each_other(command):
    class Tracker(pl.loggers.logger.DummyLogger):
        """Like W&B's logger, it has one `save_dir` for all runs, and tells them apart by an id."""

        name, version, save_dir = "project", None, "."

    for run_id in ("first", "second"):
        tracker = Tracker()
        tracker.version = run_id
        callback = probing.LightningCallback(text=general_file("."), output_dir="both")
        trainings.fit(tiny_model(), "unused", [callback], logger=tracker, max_steps=1)
    assert [row["step"] for row in probing.load_results("both")] == [0, 1, 0, 1]
    done = command("report", "logger=none", "output_dir=both")
    assert done.code == 0 and "first" in done.out and "second" in done.out


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["unwatched", "damaged", "other_text"])
def test_a_checkpoint_without_its_baseline_is_not_passed_off_as_the_base(fault):
    earlier = [] if fault == "unwatched" else [watching()]
    train(tiny_model(), "run", earlier, save_strategy="steps", save_steps=3)
    if fault == "damaged":
        (baseline,) = Path("run").rglob("baseline.safetensors")
        baseline.write_bytes(baseline.read_bytes()[:-4] + b"oops")
    callback = watching(tokens=20 if fault == "other_text" else 2000)
    train(tiny_model(), "later", [callback], resume="run/checkpoint-3")
    result = recorded("later").result
    assert [look.step for look in result.looks] == [3, 6] and "3" in result.config.model.label
    assert "late_baseline" in [note.kind for note in result.notes]


def test_the_alarm_needs_a_large_and_certain_loss_twice_running():
    def text(*changes):
        losses = [LossChange(5, 5 + change, [low, 1]) for change, low in changes]
        return [Look(step, [], forgetting=loss) for step, loss in enumerate(losses)]

    def probes(*scores, is_generated=False):
        return [
            Look(step, [], [ProbeScores("pos", 1, "F1", 0.9, 0, x, [-1, x - 0.895], is_generated)])
            for step, x in enumerate(scores)
        ]

    large, small, uncertain = (0.3, 0.2), (0.05, 0.04), (0.3, -0.1)
    assert first_alarm(text(small, large, small, large, uncertain, small, small)) is None
    assert first_alarm(text(small, large, large)) == 2
    assert first_alarm(probes(0.9, 0.89, 0.89, 0.8, 0.8)) == 4
    assert first_alarm(probes(0.9, 0.8, 0.8, is_generated=True)) is None


@pytest.mark.parametrize("seed", range(20))
def test_looks_use_most_of_their_budget_and_no_more(seed):
    generator = random.Random(seed)
    last_step, cost = generator.randrange(200, 2000), generator.uniform(1, 4)
    schedule = Schedule(0.04, None, 0, last_step, look_cost=cost)
    due = schedule.next_step(0)
    for step in range(1, last_step + 1):
        schedule.training_seconds += 3 if step == 1 else generator.uniform(0.9, 1.1)
        if step >= due or step == last_step:
            if step == last_step or schedule.allows_look(step):
                schedule.add_look(cost)
            due = schedule.next_step(step)
    allowed = 0.04 * schedule.training_seconds
    assert allowed - 2 * cost < schedule.look_seconds < 1.02 * allowed


@pytest.mark.parametrize(
    "options", [{"budget": 0}, {"budget": math.nan}, {"every": 0}, {"tokens": 2.5}, {"text": ["a"]}]
)
def test_a_bad_argument_is_refused_before_any_training(options):
    with pytest.raises(probing.ProbingError):
        probing.TrainerCallback(**options)

"""The report's first sentences, on models whose changes are planted."""

import html
import random
import re
import shlex
import shutil
from pathlib import Path

import pytest
import transformers

import probing
from probing.cli.composing import compose_settings
from probing.reporting import opening
from probing.reporting.catalogue import short_names
from probing.reporting.content import percent
from probing.reporting.methods import works
from probing.reporting.table import Cell, Table
from probing.reporting.writers import latex
from tests.analyses.edge.test_honest_scores import renumbered
from tests.reporting.support import asked_runs, assembled, by_heading, claims_of, values_of
from tests.support import vectors
from tests.support.models import save_tiny, save_tuned
from tests.support.results import records_below
from tests.support.vectors import write_table

pytestmark = pytest.mark.usefixtures("sample_as_real_text")

RIDGE = {"data": "sample", "data.limit": 150, "precision": "32", "head": "ridge"}


def write_report(command, *overrides):
    done = command("report", "logger=none", *overrides)
    assert done.code == 0, done.err


def commands_in(tag):
    """Return the page's commands: in `code` for open questions, and in `pre` for empty cells."""
    page = Path("outputs/report/index.html").read_text()
    page = re.sub('<dl id="findings".*?</dl>', "", page, flags=re.DOTALL)
    lines = re.findall(f"<{tag}>python -m probing\\.(.*?)</{tag}>", page)
    return [shlex.split(html.unescape(line)) for line in lines]


@pytest.mark.parametrize("mode", ["layerwise", "top"])
def test_a_file_of_vectors_is_asked_for_no_run_that_needs_a_model(mode):
    probing.run_probe(None, "custom", mode, vectors.given(*vectors.planted(layers=2)))
    report = assembled()
    assert report.findings[0].heading == "Knows"
    empty_cells = [run for section in report.sections for run in section.missing]
    for run in (*asked_runs(report), *empty_cells):
        assert run.config["control"]["name"] == "none" and run.config["probe"]["mode"] != "lexical"


def test_models_with_different_best_layers_are_asked_about_at_each_ones_own(tiny_bert):
    save_tuned(tiny_bert, "tuned", transformers.AutoModelForSequenceClassification, size=0)
    for model, layer in ((tiny_bert, 1), ("tuned", 2)):
        probing.run_probe(model, "pos", "layer", RIDGE | {"probe.layer": layer, "data.limit": 60})
    configs = [run.config for run in asked_runs(assembled(tiny_bert)) if run.command == "train"]
    asked = {
        (config["probe"]["layer"], config["model"]["path"])
        for config in configs
        if config["probe"]["mode"] == "layer"
    }
    assert asked == {(1, str(tiny_bert)), (2, "tuned")}


def test_a_model_of_another_hidden_size_is_not_taken_for_a_tuning(tiny_bert):
    for model in (tiny_bert, save_tiny("wider", hidden_size=48)):
        probing.run_probe(model, "pos", settings=RIDGE | {"data.limit": 60})
    for run in asked_runs(assembled(tiny_bert)):
        assert run.command != "locate" and not run.config.get("transfer", {}).get("models")


def test_a_planted_change_is_named_by_its_layer_and_its_block():
    base = save_tiny("base", num_hidden_layers=3)
    head = transformers.AutoModelForSequenceClassification
    tuned = head.from_pretrained(save_tuned(base, "tuned", head, size=0))
    tuned.bert.encoder.layer[2].output.LayerNorm.weight.data[2:] = 0
    tuned.save_pretrained("tuned")
    small = {"mdl_tasks": 0, "texts": [], "locate_texts": 30, "overrides": ["head=ridge"]}
    data = {key: RIDGE[key] for key in ("data", "data.limit", "precision")}
    study = probing.run_study(base, "tuned", ["pos"], settings=data | small)

    report = assembled()
    states = {(claim.task, claim.layer): claim.state for claim in claims_of(report, "tuned")}
    assert [states["pos", layer] for layer in range(3)] == [opening.KEPT] * 3
    assert states["pos", 3] in (opening.WEAKENED, opening.LOST)
    shades = [states["behaviour", block].name for block in range(4)]
    assert shades == [*["under 5% undone"] * 3, "50% or more undone"]
    said = by_heading(report)
    assert list(said) == ["Learned", "Lost", "Where", "How sure", "Next"]
    assert "no clear gain" in said["Learned"]
    assert "tuned makes parts of speech (layer 3) harder to read" in said["Lost"]
    assert re.findall(r"blocks? ([\d-]+)", said["Where"]) == [
        "3",
        "3",
    ]
    top_layer = values_of(report, "lost_or_moved")[3]
    assert f"from {percent(top_layer['score_at_home'])}%" in said["Lost"]
    low, high = map(float, re.search(r"speech is ([\d.]+) to ([\d.]+)", said["How sure"]).groups())
    assert low < -100 * top_layer["refitted_gap_high"] < -100 * top_layer["refitted_gap_low"] < high
    assert "30 texts" in said["How sure"]
    assert "probing.locate" in said["Next"]  # No gain is shown, so a repair has none to keep.
    measuring = compose_settings("locate", shlex.split(report.findings[-1].command)[3:])
    assert (measuring.base, measuring.tuned) == (str(base), "tuned")
    assert any("kept at layers 0-2" in text for text in study.details)

    page = study.page.read_text()
    assert "<small>block 3</small>100%" in page
    links = re.findall(r'class="evidence" href="#(\w+)"', page)
    assert len(links) == 3 and all(f'id="{link}"' in page for link in links)
    cited = re.findall(r"\\citep\{(.*?)\}", study.page.with_name("methods.tex").read_text())
    entries = re.findall(r"@\w+\{(\w+),", study.page.with_name("references.bib").read_text())
    assert ",".join(cited).split(",") == entries == ["merchant2020happens"]


def test_a_renumbered_twin_has_lost_and_gained_nothing(tiny_bert):
    renumbered("twin")
    probing.run_probe(tiny_bert, "pos", settings=RIDGE | {"transfer.models": "twin"})
    probing.compare_models(tiny_bert, "twin", "sample", {"tokens": 200})
    report = assembled()
    assert [claim.state for claim in claims_of(report, "twin")] == [opening.MOVED] * 3
    said = by_heading(report)
    assert "no clear gain" in said["Learned"] and "no clear loss" in said["Lost"]
    assert "twin stays close to its base" in said["Where"] and "repair" not in said["Next"]
    assert "moved at layers 0-2" in report.details[0]


@pytest.mark.slow
def test_the_next_step_measures_a_classifier_on_the_probed_corpus_that_has_its_labels(command):
    base = save_tiny("base")
    head = transformers.AutoModelForSequenceClassification
    tuned = head.from_pretrained(save_tuned(base, "tuned", head, size=0))
    tuned.bert.encoder.layer[1].output.LayerNorm.weight.data[2:] = 0
    tuned.config.id2label = {0: "NEGATIVE", 1: "POSITIVE"}
    tuned.config.label2id = {"NEGATIVE": 0, "POSITIVE": 1}
    tuned.save_pretrained("tuned")
    probing.run_probe(base, "pos", settings=RIDGE | {"transfer.models": "tuned"})
    probing.locate_change(base, "tuned", settings={"text": "sample", "data.limit": 20})
    assert any(
        "Raise data.limit (locate_texts in a study)" in text for text in assembled().cautions
    )
    assert "data.test=HELD_OUT_FILE" in assembled().findings[-1].command

    probing.run_probe(base, "sentiment", settings=RIDGE | {"data.limit": 40})
    words = shlex.split(assembled().findings[-1].command)[3:]
    assert words[2:] == ["task=sentiment", "data.subsample=40"]
    assert assembled().findings[-1].command.startswith("python -m probing.locate")
    assert command("locate", *words, "data=sample", "logger=none").code == 0
    done = command("repair", *words, "data=sample", "texts=20", "probes=[pos]", "logger=none")
    assert done.code == 0, done.err
    assert assembled().findings[-1].sentence.startswith("Check that sentiment")


def test_a_copy_of_the_base_is_called_that(tiny_bert):
    shutil.copytree(tiny_bert, "copy")
    probing.compare_models(tiny_bert, "copy", "sample", {"tokens": 50})
    said = by_heading(assembled())
    assert list(said) == ["No change", "Next"] and all("copy" in text for text in said.values())


@pytest.mark.parametrize("is_noise", [False, True])
def test_one_model_knows_real_labels_and_no_noise(tiny_bert, is_noise):
    draws = random.Random(0)
    texts = [draws.choices(["farmer", "horse", "teacher", "village"], k=6) for _ in range(600)]
    labels = [
        draws.random() < 0.5 if is_noise else text[0] in ("farmer", "horse") for text in texts
    ]
    write_table("own.csv", text=list(map(" ".join, texts)), label=list(map(str, labels)))
    settings = {"head": "ridge", "pooler": "first", "precision": "32"}
    result = probing.run_probe(tiny_bert, data="own.csv", settings=settings)
    assert "Merchant" not in result.record["data"]["description"]
    report = assembled()
    finding = report.findings[0]
    (row,) = values_of(report, finding.evidence)
    assert row["beats_baseline"] != is_noise and percent(row["score"]) in finding.text
    assert finding.heading == ("Not shown" if is_noise else "Knows")
    assert ("beats every baseline" in report.details[0]) != is_noise
    assert bool(asked_runs(report)) != is_noise

    labelled = probing.run_probe(tiny_bert, data="own.csv", settings=settings | {"task.label": "x"})
    assert labelled.folder == result.folder


@pytest.mark.slow
def test_the_commands_of_the_questions_answer_them(tiny_bert, command):
    save_tuned(tiny_bert, "tuned", transformers.AutoModelForSequenceClassification)
    for model in (tiny_bert, "tuned"):
        probing.run_probe(model, "pos", "top", RIDGE)
    write_report(command, f"base={tiny_bert}")
    asked = {words[0]: words for words in commands_in("code")}
    assert asked.keys() == {"train", "locate", "intervene"}
    small = {
        "locate": ["data=sample", "data.limit=10"],
        "intervene": ["layer=1", "intervention.draws=2", "behaviour.texts=10", "head.C=1"],
    }
    for name, words in asked.items():
        done = command(*words, *small.get(name, []), "logger=none")
        assert done.code == 0, done.err
    report = assembled(tiny_bert)
    assert {run.command for run in asked_runs(report)} <= {"train"}
    assert [row["layer"] for row in values_of(report, "lost_or_moved")] == [0, 1, 2]


def test_a_run_on_all_the_data_replaces_its_part_in_the_opening(tiny_bert):
    def findings():
        return [re.sub(r" \[\d]", "", finding.sentence) for finding in assembled().findings]

    save_tuned(tiny_bert, "tuned", transformers.AutoModelForSequenceClassification)
    texts = [f"the {word} saw {n}" for n in range(150) for word in ("horse", "farmer")]
    write_table("own.csv", text=texts, label=["a", "b"] * 150)
    settings = {"head": "ridge", "precision": "32", "transfer.models": "tuned"}
    probing.run_probe(tiny_bert, data="own.csv", settings=settings)
    alone = findings()
    probing.run_probe(tiny_bert, data="own.csv", settings=settings | {"data.subsample": 12})
    assert findings() == alone
    assert len({row["task"] for row in values_of(assembled(), "lost_or_moved")}) == 2


@pytest.mark.slow
def test_a_command_names_no_deleted_folder(tiny_bert, command):
    loaders = (transformers.AutoModel, transformers.AutoTokenizer)
    in_memory = tuple(x.from_pretrained(tiny_bert) for x in loaders)
    probing.run_probe(in_memory, "pos", "top", RIDGE)
    write_report(command)
    paths = {x for words in commands_in("code") for x in words if x.startswith("model.path=")}
    assert len(paths) == 1 and re.fullmatch("model.path=FOLDER_OF_[0-9a-f]{6}", *paths)
    assert "(in memory)" in Path("outputs/report/methods.tex").read_text()
    for part in in_memory:
        part.save_pretrained("saved")
    probing.run_probe("saved", "pos", "lexical", RIDGE)
    assert {run.config["model"]["path"] for run in asked_runs(assembled())} == {"saved"}


def test_a_part_of_one_table_in_memory_does_not_give_way_to_another(tiny_bert):
    for verb, part in (("saw", {"data.subsample": 40}), ("met", {})):
        texts = [f"the {word} {verb} {n}" for n in range(150) for word in ("horse", "farmer")]
        table = {"text": texts, "label": ["a", "b"] * 150}
        probing.run_probe(tiny_bert, data=table, settings={"head": "ridge"} | part)
    assert len({claim.row for claim in claims_of(assembled())}) == 2


@pytest.mark.slow
def test_a_missing_cell_of_any_kind_gets_the_command_for_that_very_run(command):
    head = transformers.AutoModelForMaskedLM
    base = save_tiny("base", model_class=head)
    models = [
        save_tuned(base, name, head, only="layer.1.", size=x)
        for name, x in (("a", 0.005), ("b", 0.01))
    ]
    Path("own.txt").write_text("".join(f"the horse saw {n} farmers\n" for n in range(30)))
    edit = {"data": "sample", "data.limit": 40, "intervention.draws": 2, "behaviour.texts": 5}
    for model in models:
        for text in ("sample", "own.txt"):
            compared = probing.compare_models(base, model, text, {"tokens": 50})
            located = probing.locate_change(base, model, settings={"text": text, "data.limit": 5})
        steered = probing.run_intervention(model, "pos", "steer", 1, edit | {"head.C": 1})
    lost = {result.record["run_id"] for result in (compared, located, steered)}
    for result in (compared, located, steered):
        shutil.rmtree(result.folder)
    tuning = (f"model.path={base}", "data=sample", "data.limit=8", "training.max_steps=1")
    assert command("finetune", *tuning, "freeze=1", "logger=none").code == 0
    write_report(command, f"base={base}")
    for words in commands_in("pre"):
        done = command(*words, "logger=none")
        assert done.code == 0, done.err
    assert lost <= {record["run_id"] for record in records_below("outputs").values()}
    rows = values_of(assembled(base), "finetuning")
    scores = {row["ablation"]: row for row in rows if row["split"] == "dev"}
    expected = scores["freeze 1"]["score"] - scores["none"]["score"]
    assert scores["freeze 1"]["difference"] == pytest.approx(expected)


@pytest.mark.slow
def test_a_study_takes_a_file_by_its_path_and_names_it_in_its_notes(tiny_bert, command):
    texts = [f"the {word} saw {n}" for n in range(40) for word in ("horse", "farmer")]
    write_table("my data.csv", text=texts, label=["a", "b"] * 40)
    done = command("study", f"base={tiny_bert}", "tasks=['my data.csv']", "plan_only=true")
    assert done.code == 0 and re.search(r"my data\.csv: .*\b80\b", done.err)


def test_short_names_stay_distinct():
    ids = [f"a-rather-long-name-{n}-of-some-tuned-model" for n in (1, 2)]
    assert short_names(ids, ids) == {}
    assert short_names(ids[:1], ids[:1]) == {ids[0]: "a-rather-long…me-tuned-model"}


def test_a_latex_table_is_plain_booktabs():
    row = [Cell("pos-tags", "1 seed; majority 12.2"), Cell("−1.2", "−2.0 to −0.4", True)]
    lines = latex.tabular(Table("t", "T", "C", ["task", "Δ"], [row], [])).splitlines()
    assert lines[2:] == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"task & $\Delta$ \\",
        r"\midrule",
        r"pos-tags\textsuperscript{a} & \textbf{$-$1.2} \\",
        r"{\scriptsize 1 seed} & {\scriptsize $-$2.0 to $-$0.4} \\",
        r"\bottomrule",
        r"\multicolumn{2}{l}{\scriptsize \textsuperscript{a}majority 12.2} \\",
        r"\end{tabular}",
    ]


def test_only_a_table_that_cannot_fit_is_shrunk():
    def table_with(columns):
        row = [Cell("−1.2", "−2.0 to −0.4")] * columns
        return latex.tabular(Table("t", "T", "C", ["Δ"] * columns, [row], []))

    assert "resizebox" not in table_with(5) and "graphicx" not in table_with(5)
    assert "resizebox" in table_with(12) and table_with(12).endswith("\\end{tabular}}\n")


def test_every_work_that_the_source_cites_is_in_the_bibliography():
    sources = Path(probing.__file__).parent.rglob("*.py")
    cited = {x for path in sources for x in re.findall(r'"([a-z]+20\d\d[a-z]+)"', path.read_text())}
    assert cited == works().keys()
    assert works()["tenney2019bert"].short == "Tenney et al. 2019"

"""The report's first sentences, on models whose changes are planted."""

import csv
import html
import random
import re
import shlex
import shutil
from pathlib import Path

import pytest
import transformers

import probing
from probing.reporting import opening
from probing.reporting.catalogue import short_names
from probing.reporting.content import Claim, Section
from probing.reporting.methods import works
from probing.reporting.table import Cell, Table
from probing.reporting.writers import latex
from tests.analyses.edge.test_honest_scores import renumbered
from tests.support import vectors
from tests.support.models import save_tiny, save_tuned
from tests.support.results import records_below
from tests.support.vectors import write_table

pytestmark = pytest.mark.usefixtures("sample_as_real_text")

RIDGE = {"data": "sample", "data.limit": 150, "precision": "32", "head": "ridge"}


def opening_of(command, *overrides):
    done = command("report", "logger=none", *overrides)
    assert done.code == 0, done.err
    return [line[2:] for line in done.out.splitlines() if line.startswith("- ")]


def commands_in(tag):
    page = Path("outputs/report/index.html").read_text()
    lines = re.findall(f"<{tag}>python -m probing\\.(.*?)</{tag}>", page)
    return [shlex.split(html.unescape(line)) for line in lines]


def claims(task, *states, is_lone=False):
    return [
        Claim("m", task, task, layer, state, "", change=-layer / 100, is_lone=is_lone)
        for layer, state in enumerate(states)
    ]


def test_like_claims_are_joined_and_a_lone_seed_makes_no_headline():
    kept, moved, weakened = opening.KEPT, opening.MOVED, opening.WEAKENED
    found = [*claims("a", kept, moved, weakened), *claims("b", kept, kept, weakened)]
    found += claims("c", opening.GAINED, is_lone=True)
    assert [x.text for x in opening.answer([Section("", claims=found)], ["m"], "base")] == [
        "From base to m, the probed information is weaker for a and b at layer 2 and has only "
        "shifted at layer 1.",
        "Weakened (a newly trained probe scores lower): a and b at layer 2. The largest change "
        "is −2.0 points, for a at layer 2.",
        "Gained (a newly trained probe scores higher): c at layer 0 (on one seed, so perhaps by "
        "luck). The largest change is 0.0 points, for c at layer 0.",
        "Moved (nine tenths of the lead or more remain, in rotated directions): a at layer 1.",
        "Kept (the base's own probe keeps nine tenths of its lead or more): a at layer 0; b at "
        "layers 0-1.",
    ]


def test_a_layer_with_an_undecided_task_is_not_called_unchanged():
    kept, unsure = opening.KEPT, opening.UNDECIDED
    found = [*claims("a", kept, kept, opening.LOST), *claims("b", kept, unsure, unsure)]
    headline = opening.answer([Section("", claims=found)], ["m"], "base")[0].text
    assert headline.endswith("is weaker for a at layer 2 and is kept at layer 0.")


def test_a_loss_beside_a_gain_names_the_tasks_of_each():
    found = claims("a", opening.KEPT, opening.LOST) + claims("b", opening.GAINED, opening.GAINED)
    headline = opening.answer([Section("", claims=found)], ["m"], "base")[0].text
    assert headline.endswith("is weaker for a at layer 1 and is stronger for b at layers 0-1.")


def test_undecided_layers_are_no_null_result():
    found = claims("a", opening.KEPT, opening.UNDECIDED, opening.MOVED)
    found += claims("b", opening.KEPT, opening.KEPT, opening.UNDECIDED)
    headline = opening.answer([Section("", claims=found)], ["m"], "base")[0].text
    assert headline.endswith("no loss or gain for sure, and leave layers 1-2 undecided.")


@pytest.mark.parametrize("mode", ["layerwise", "top"])
def test_a_file_of_vectors_is_asked_for_no_run_that_needs_a_model(command, mode):
    probing.run_probe(None, "custom", mode, vectors.given(*vectors.planted(layers=2)))
    assert "beats every baseline" in opening_of(command)[0]
    asked = " ".join(word for tag in ("code", "pre") for x in commands_in(tag) for word in x)
    assert "random_encoder" not in asked and "lexical" not in asked


@pytest.mark.slow
def test_models_with_different_best_layers_are_asked_about_at_each_ones_own(tiny_bert, command):
    save_tuned(tiny_bert, "tuned", transformers.AutoModelForSequenceClassification, size=0)
    for model, layer in ((tiny_bert, 1), ("tuned", 2)):
        probing.run_probe(model, "pos", "layer", RIDGE | {"probe.layer": layer, "data.limit": 60})
    opening_of(command, f"base={tiny_bert}")
    asked = {
        (next(x for x in words if x.startswith("probe.layer=")), "model.path=tuned" in words)
        for words in commands_in("code")
        if "probe=layer" in words and "control=random_encoder" not in words
    }
    assert asked == {("probe.layer=1", False), ("probe.layer=2", True)}


def test_a_planted_change_is_named_by_its_layer_and_its_block():
    base = save_tiny("base", num_hidden_layers=3)
    head = transformers.AutoModelForSequenceClassification
    tuned = head.from_pretrained(save_tuned(base, "tuned", head, size=0))
    tuned.bert.encoder.layer[2].output.LayerNorm.weight.data[2:] = 0
    tuned.save_pretrained("tuned")
    small = {"mdl_tasks": 0, "texts": [], "locate_texts": 30, "overrides": ["head=ridge"]}
    given = {key: RIDGE[key] for key in ("data", "data.limit", "precision")}
    report = probing.run_study(base, "tuned", ["pos"], settings=given | small)
    assert report.findings[0] == (
        "From base to tuned, information about pos is weaker at layer 3 and is kept at layers 0-2."
    )
    assert any(x.startswith("The new behaviour of tuned lies in block 3:") for x in report.findings)
    page = report.page.read_text()
    links = re.findall(r'class="evidence" href="#(\w+)"', page)
    assert len(links) == len(report.findings) and all(f'id="{x}"' in page for x in links)
    with report.page.with_name("figures").joinpath("overview.csv").open(encoding="utf-8-sig") as f:
        carrying = [x["y"] for x in csv.DictReader(f) if x["series"] == "carries the behaviour"]
    assert carrying == ["3"]

    cited = re.findall(r"\\citep\{(.*?)\}", report.page.with_name("methods.tex").read_text())
    entries = re.findall(r"@\w+\{(\w+),", report.page.with_name("references.bib").read_text())
    assert ",".join(cited).split(",") == entries == ["merchant2020happens"]


def test_a_renumbered_twin_has_lost_and_gained_nothing(tiny_bert, command):
    renumbered("twin")
    probing.run_probe(tiny_bert, "pos", settings=RIDGE | {"transfer.models": "twin"})
    probing.compare_models(tiny_bert, "twin", "sample", {"tokens": 200})
    first, moved, similar, _ = opening_of(command)
    assert "has only shifted" in first and "at least 0.95 at every layer" in similar
    assert moved.startswith("Moved") and moved.endswith("pos at layers 0-2.")


@pytest.mark.parametrize("is_noise", [False, True])
def test_one_model_knows_real_labels_and_no_noise(tiny_bert, command, is_noise):
    draws = random.Random(0)
    texts = [draws.choices(["farmer", "horse", "teacher", "village"], k=6) for _ in range(600)]
    labels = [draws.random() < 0.5 if is_noise else x[0] in ("farmer", "horse") for x in texts]
    write_table("own.csv", text=list(map(" ".join, texts)), label=list(map(str, labels)))
    given = {"head": "ridge", "pooler": "first", "precision": "32"}
    result = probing.run_probe(tiny_bert, data="own.csv", settings=given)
    assert "Merchant" not in result.record["data"]["description"]
    (said,) = opening_of(command)
    claim = "is not shown to beat the majority on" if is_noise else "beats every baseline on"
    assert f"{claim} own.csv (ridge, first pooler), with AUROC " in said
    assert bool(commands_in("code")) != is_noise

    labelled = probing.run_probe(tiny_bert, data="own.csv", settings=given | {"task.label": "x"})
    assert labelled.folder == result.folder


@pytest.mark.slow
def test_the_commands_of_the_questions_answer_them(tiny_bert, command):
    save_tuned(tiny_bert, "tuned", transformers.AutoModelForSequenceClassification)
    for model in (tiny_bert, "tuned"):
        probing.run_probe(model, "pos", "top", RIDGE)
    opening_of(command, f"base={tiny_bert}")
    asked = {words[0]: words for words in commands_in("code")}
    assert asked.keys() == {"train", "locate", "intervene"}
    small = {
        "locate": ["data=sample", "data.limit=10"],
        "intervene": ["layer=1", "intervention.draws=2", "behaviour.texts=10", "head.C=1"],
    }
    for name, words in asked.items():
        done = command(*words, *small.get(name, []), "logger=none")
        assert done.code == 0, done.err
    opening_of(command, f"base={tiny_bert}")
    assert not {words[0] for words in commands_in("code")} & {"locate", "intervene"}
    assert "At which layers tuned lost" not in Path("outputs/report/index.html").read_text()


@pytest.mark.slow
def test_a_run_on_all_the_data_replaces_its_part_in_the_opening(tiny_bert, command):
    save_tuned(tiny_bert, "tuned", transformers.AutoModelForSequenceClassification)
    texts = [f"the {word} saw {n}" for n in range(150) for word in ("horse", "farmer")]
    write_table("own.csv", text=texts, label=["a", "b"] * 150)
    given = {"head": "ridge", "precision": "32", "transfer.models": "tuned"}
    probing.run_probe(tiny_bert, data="own.csv", settings=given)
    alone = opening_of(command)
    probing.run_probe(tiny_bert, data="own.csv", settings=given | {"data.subsample": 12})
    assert [re.sub(r" \[\d]", "", x) for x in opening_of(command)] == alone
    assert "own.csv (ridge) [2]" in Path("outputs/report/index.html").read_text()


@pytest.mark.slow
def test_a_command_names_no_deleted_folder(tiny_bert, command):
    loaders = (transformers.AutoModel, transformers.AutoTokenizer)
    in_memory = tuple(x.from_pretrained(tiny_bert) for x in loaders)
    probing.run_probe(in_memory, "pos", "top", RIDGE)
    opening_of(command)
    paths = {x for words in commands_in("code") for x in words if x.startswith("model.path=")}
    assert len(paths) == 1 and re.fullmatch("model.path=FOLDER_OF_[0-9a-f]{6}", *paths)
    assert "(in memory)" in Path("outputs/report/methods.tex").read_text()
    for part in in_memory:
        part.save_pretrained("saved")
    probing.run_probe("saved", "pos", "lexical", RIDGE)
    opening_of(command)
    assert "FOLDER_OF" not in Path("outputs/report/index.html").read_text()


@pytest.mark.slow
def test_a_part_of_one_table_in_memory_does_not_give_way_to_another(tiny_bert, command):
    for verb, part in (("saw", {"data.subsample": 40}), ("met", {})):
        texts = [f"the {word} {verb} {n}" for n in range(150) for word in ("horse", "farmer")]
        table = {"text": texts, "label": ["a", "b"] * 150}
        probing.run_probe(tiny_bert, data=table, settings={"head": "ridge"} | part)
    said = " ".join(opening_of(command))
    assert "[1]" in said and "[2]" in said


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
        compared, located = (
            [run(text) for text in ("sample", "own.txt")][-1]
            for run in (
                lambda x, of=model: probing.compare_models(base, of, x, {"tokens": 50}),
                lambda x, of=model: probing.locate_change(
                    base, of, settings={"text": x, "data.limit": 5}
                ),
            )
        )
        steered = probing.run_intervention(model, "pos", "steer", 1, edit | {"head.C": 1})
    lost = {x.record["run_id"] for x in (compared, located, steered)}
    for result in (compared, located, steered):
        shutil.rmtree(result.folder)
    tuning = (f"model.path={base}", "data=sample", "data.limit=8", "training.max_steps=1")
    assert command("finetune", *tuning, "freeze=1", "logger=none").code == 0
    opening_of(command, f"base={base}")
    for words in commands_in("pre"):
        done = command(*words, "logger=none")
        assert done.code == 0, done.err
    assert lost <= {record["run_id"] for record in records_below("outputs").values()}
    opening_of(command, f"base={base}")
    with Path("outputs/report/tables/finetuning.csv").open(encoding="utf-8-sig") as file:
        scores = {x["ablation"]: x for x in csv.DictReader(file) if x["split"] == "dev"}
    due = float(scores["freeze 1"]["score"]) - float(scores["none"]["score"])
    assert float(scores["freeze 1"]["difference"]) == pytest.approx(due)


@pytest.mark.slow
def test_a_study_takes_a_file_by_its_path_and_names_it_in_its_notes(tiny_bert, command):
    texts = [f"the {word} saw {n}" for n in range(40) for word in ("horse", "farmer")]
    write_table("my data.csv", text=texts, label=["a", "b"] * 40)
    done = command("study", f"base={tiny_bert}", "tasks=['my data.csv']", "plan_only=true")
    assert done.code == 0 and "Note on my data.csv: read 80 " in done.err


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
    def of(columns):
        row = [Cell("−1.2", "−2.0 to −0.4")] * columns
        return latex.tabular(Table("t", "T", "C", ["Δ"] * columns, [row], []))

    assert "resizebox" not in of(5) and "graphicx" not in of(5)
    assert "resizebox" in of(12) and of(12).endswith("\\end{tabular}}\n")


def test_every_work_that_the_source_cites_is_in_the_bibliography():
    sources = Path(probing.__file__).parent.rglob("*.py")
    cited = {x for path in sources for x in re.findall(r'"([a-z]+20\d\d[a-z]+)"', path.read_text())}
    assert cited == works().keys()
    assert works()["tenney2019bert"].short == "Tenney et al. 2019"

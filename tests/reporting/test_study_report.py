"""One small study, and everything that is made from its records."""

import csv
import html
import json
import random
import re
import shlex
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from probing import registry
from probing.cli.reports import catalogue_of
from probing.reporting.writers import plotting
from tests.cli.test_configs import without_torch
from tests.reporting.browser import assert_fits, opened
from tests.reporting.support import assembled, values_of
from tests.support.models import save_tiny
from tests.support.wandb_runs import offline_runs

pytestmark = pytest.mark.slow

LABELS = ["<b>x</b>", "PRP$_$", "=1+1", "\\input{a}%&#中"]
TUNED = "_$t^$<img src=x>"
STUDY = (
    "base=base",
    f"tuned=['{TUNED}']",
    "tasks=['task=custom data.train=own.jsonl',tree_distance,tree_depth]",
    "overrides=['recipe.max_steps=40','recipe.warmup_steps=5','recipe.learning_rate=0.004']",
    *("data=sample", "data.limit=100", "precision=32"),
    *("layerwise_tasks=1", "control_tasks=1"),
)


def write_own_data():
    draws, words = random.Random(0), ["farmer", "horse", "teacher", "village"]
    with Path("own.jsonl").open("w") as out:
        for number in range(300):
            kinds = draws.choices(range(4), k=4)
            text = " ".join([*(words[kind] for kind in kinds), f"<script>{number}</script>"])
            labels = [
                LABELS[kind] if draws.random() < 0.8 else draws.choice(LABELS) for kind in kinds
            ]
            targets = [{"span1": [n, n + 1], "label": label} for n, label in enumerate(labels)]
            print(json.dumps({"text": text, "targets": targets}), file=out)


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    from probing import finetune, study

    folder = tmp_path_factory.mktemp("study")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("PROBING_CACHE", str(folder / "cache"))
        save_tiny("base")
        save_tiny(TUNED, seed=5, initializer_range=1.0)
        write_own_data()
        tuning = ["model.path=base", "data=sample", "data.limit=16", "logger=none", "precision=32"]
        patch.setattr(sys, "argv", ["finetune", *tuning, "freeze=null,0,1", "-m"])
        finetune.main()
        patch.setattr(sys, "argv", ["study", *STUDY])
        study.main()
    return folder


@pytest.fixture(autouse=True)
def undrawn_figures(studied, monkeypatch):
    """Only the study draws its figures, which takes seconds. Later reports write blank ones."""

    def draw_nothing(figure, folder):
        Image.new("1", (1, 1)).save(folder / f"{figure.name}.png")
        (folder / f"{figure.name}.pdf").touch()
        return 1

    monkeypatch.setattr(plotting, "draw", draw_nothing)


@pytest.fixture
def copied(studied, tmp_path):
    """A copy of the study's folder, for a test to change."""
    ignored = shutil.ignore_patterns("wandb", "report", "cache")
    shutil.copytree(studied, tmp_path, ignore=ignored, dirs_exist_ok=True)


@pytest.fixture
def report(copied, command):
    return lambda *overrides: command("report", "logger=none", *overrides)


def table(name, root=Path()):
    with (root / f"outputs/report/tables/{name}.csv").open(
        encoding="utf-8-sig", newline=""
    ) as file:
        return list(csv.DictReader(file))


def run_of(label, mode, root=Path(), task="custom", control="none", is_mdl=False):
    """Return the folder and the record of the study's one trained probe with these settings."""
    matches = []
    for path in (root / "outputs").rglob("result.json"):
        record = json.loads(path.read_text())
        config = record["config"]
        if record["kind"] not in ("edge", "tree") or "convex" in record:
            continue
        names = (config["model"]["label"], config["probe"]["mode"], config["task"]["name"])
        variant = (config["control"]["name"], "mdl" in record)
        if names == (label, mode, task) and variant == (control, is_mdl):
            matches.append((path.parent, record))
    (match,) = matches
    return match


def copy_run(folder, name, change):
    target = shutil.copytree(folder, Path("outputs/other machine/runs") / name)
    record = json.loads((target / "result.json").read_text()) | {"run_id": name}
    record.pop("checksum", None)
    change(record)
    (target / "result.json").write_text(json.dumps(record))


def test_the_page_shows_the_records_numbers_and_hostile_text_as_text(studied):
    with opened(studied / "outputs/report/index.html") as page:
        for mode in ("top", "mix"):
            runs = [("base", mode, "none"), ("base", "lexical", "none")]
            runs += [("base", mode, "random_encoder"), (TUNED, mode, "none")]
            base, *others = (
                100 * run_of(label, of, studied, control=control)[1]["metrics"]["test"]["f1"]
                for label, of, control in runs
            )
            shown = page.locator(f"#scores_{mode} td:not(.text) > :first-child").all_inner_texts()
            numbers = [float(text.replace("−", "-")) for text in shown]
            assert numbers == pytest.approx([base, *(x - base for x in others)], abs=0.0501)
        bits = run_of(TUNED, "mix", studied, is_mdl=True)[1]["mdl"]["codelength_bits"]
        assert f"{bits:,.0f}" in page.inner_text("#codelength")
        text = page.inner_text("body")
        assert TUNED in text and "<script>" in text and sum(x in text for x in LABELS) >= 2
        assert page.locator("body b, script, img:not([src^='data:'])").count() == 0
        assert (
            page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")
            == [True] * 13
        )
        assert_fits(page)


def test_the_latex_tables_compile(studied):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not on PATH")
    from probing.reporting.writers.latex import escaped

    tables = [path.read_text() for path in sorted(studied.glob("outputs/report/tables/*.tex"))]
    anything = escaped("".join(map(chr, [*range(0x180), 0x2028, 0x1F600])) + "".join(LABELS))
    packages = r"\usepackage[T1]{fontenc}\usepackage{booktabs,graphicx,natbib}"
    body = "\n\n".join([*tables, anything, (studied / "outputs/report/methods.tex").read_text()])
    source = rf"\documentclass{{article}}{packages}\begin{{document}}{body}\end{{document}}"
    Path("all.tex").write_text(source)
    command = ["pdflatex", "-draftmode", "-halt-on-error", "-no-shell-escape", "all.tex"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    assert len(tables) > 10 and done.returncode == 0, done.stdout[-2000:]


def test_a_differences_interval_equals_scipys_paired_bootstrap(studied):
    counts = [
        json.loads((run_of(label, "top", studied)[0] / "counts.json").read_text())["test"]
        for label in (TUNED, "base")
    ]

    def gap(drawn, axis):
        sums = [[np.array(of[k])[drawn].sum(axis) for k in ("tp", "fp", "fn")] for of in counts]
        return np.subtract(*(2 * tp / (2 * tp + fp + fn) for tp, fp, fn in sums))

    sentences = len(counts[0]["tp"])
    error = stats.bootstrap([np.arange(sentences)], gap, method="basic", rng=0).standard_error
    row = next(row for row in table("scores_top", studied) if row["model"] == TUNED)
    half = float(row["difference_high"]) - float(row["difference"])
    assert half == pytest.approx(stats.t.ppf(0.975, sentences - 1) * error, rel=0.08)
    assert (row["verdict"] == "lower") == (float(row["p_holm"]) < 0.05)


def test_layers_are_chosen_on_dev_and_reported_on_test(studied):
    layers = run_of("base", "layerwise", studied)[1]["layers"]
    row = table("scores_layerwise", studied)[0]
    chosen = layers[int(row["layer"])]["metrics"]
    assert chosen["dev"]["f1"] == max(layer["metrics"]["dev"]["f1"] for layer in layers)
    assert float(row["score"]) == chosen["test"]["f1"]


def test_each_example_is_a_real_flip_and_no_cell_is_a_formula(studied):
    rows = table("labels_1", studied)
    for row in rows:
        label = row["label"].removeprefix("'")
        gold, before, after = (label in row[k] for k in ("gold", "base predicts", "model predicts"))
        assert before != after and (after == gold) == (float(row["difference"]) > 0)
    assert rows and not any(cell.startswith("=") for row in rows for cell in row.values())


def test_every_key_of_the_dashboard_is_in_an_offline_run(studied, command):
    from probing.reporting.writers.workspace import workspace

    own = studied / "own.jsonl"
    convex = ("head=ridge", "head.neurons=2", f"transfer.data='{own}'", f"data.train='{own}'")
    assert command("train", f"model.path='{studied}/base'", "task=custom", *convex).code == 0
    Path("n.csv").write_text("text,label\n" + "".join(f"horse {n},{n / 7}\n" for n in range(60)))
    numbers = ("data.train=n.csv", "task.objective=regression", "head=ridge")
    assert command("train", f"model.path='{studied}/base'", "task=custom", *numbers).code == 0
    small = ("task=pos", "data=sample", "data.limit=30", "head=ridge", "precision=32")
    for step, model in enumerate(("base", TUNED)):
        placed = (f"model.path='{studied / model}'", "model.series=s", f"model.step={step}")
        assert command("train", *placed, *small).code == 0
    assert command("train", *placed, *small, "probe.given=0").code == 0
    edit = ("intervention=neurons", "intervention.draws=2", "behaviour.head=embedding", "layer=1")
    assert command("intervene", *placed, *small, *edit).code == 0
    assert command("report", "base=base").code == 0
    # The stored runs of a chat model have a diff and a repair.
    shutil.copytree(Path(__file__).parents[1] / "promises/chat-format-1", "chat")
    assert command("report", "output_dir=chat/outputs").code == 0
    of_study = offline_runs(studied / "outputs")
    runs = [*of_study, *offline_runs(Path("outputs")), *offline_runs(Path("chat/outputs"))]
    view = workspace("name", "team", "project", [x.panels for x in registry.analyses()])
    curves = {key for run in runs for point in run.history for key in point}
    summaries = {key for run in runs for key in run.summary}
    for panel in (panel for section in view.sections for panel in section.panels):
        match type(panel).__name__:
            case "BarPlot":
                assert set(panel.metrics) <= summaries
            case "LinePlot":
                assert any({panel.x, *panel.y} <= p.keys() for run in runs for p in run.history)
            case _:
                (key,) = getattr(panel, "media_keys", None) or [panel.table_name]
                assert any(name == key or name.startswith(f"{key}.") for name in curves), key
    assert {order.item.name for order in view.runset_settings.order} <= runs[0].config.keys()
    assert {run.group for run in of_study} == {"study of base"}
    assert [run.job_type for run in of_study].count("report") == 1


def test_the_dashboard_needs_a_login(command):
    done = command("dashboard")
    assert (done.code, "wandb login" in done.err) == (1, True)


def test_a_study_runs_only_what_is_missing(copied, command):
    def write_times():
        return {path: path.stat().st_mtime_ns for path in Path("outputs").rglob("result.json")}

    lost, _ = run_of(TUNED, "layerwise", task="tree_depth")
    keep_only(*set(Path("outputs/runs").glob("tree_depth-*")) - {lost})
    stored = write_times()
    done = command(
        "study", *STUDY, "tasks=[tree_depth]", "texts=[]", "locate_texts=0", "logger=none"
    )
    assert done.code == 0, done.err
    assert write_times().keys() == {*stored, lost / "result.json"}
    assert stored.items() <= write_times().items()


def test_the_command_for_a_missing_cell_makes_that_very_run(report, command):
    lost = [run_of("base", "top", control="random_encoder"), run_of(TUNED, "mix", is_mdl=True)]
    lost.append(run_of(TUNED, "layerwise", task="tree_depth"))
    for folder, _ in lost:
        shutil.rmtree(folder)
    assert report().code == 0

    lines = re.findall("<pre>(.*?)</pre>", Path("outputs/report/index.html").read_text())
    assert len(lines) == 3
    made = {command("train", *shlex.split(html.unescape(x))[3:]).record["run_id"] for x in lines}
    assert made == {record["run_id"] for _, record in lost}


def test_runs_that_differ_are_shown_apart_and_seeds_are_paired(copied):
    (base, _), (tuned, _) = run_of("base", "top"), run_of(TUNED, "top")
    copy_run(tuned, "recipe", lambda r: r["config"]["recipe"].update(patience=9))
    copy_run(tuned, "data", lambda r: r["fingerprints"].update(data="f" * 64))
    copy_run(base, "unpaired", lambda r: r["config"].update(seed=5))
    copy_run(base, "repeat", lambda r: r["config"].update(precision="bf16"))
    shutil.copytree(base, "outputs/a plain copy")
    report = assembled("base")
    base_row, *rows = values_of(report, "scores_top")
    assert base_row["seeds"] == 2
    seeds = [(row["seeds"], row["paired_seeds"]) for row in rows if row["model"] == TUNED]
    assert seeds == [(1, 1), (1, None), (1, None)]
    reasons = " ".join(row["what sets it apart"] for row in values_of(report, "apart"))
    assert "recipe.patience" in reasons and "f" * 12 in reasons
    notes = [row["note"] for row in values_of(report, "notes") if row["of"] == "the report"]
    assert sum("repeat" in note for note in notes) == 1


def test_damage_is_said_and_gives_no_false_interval(report):
    modes = [("base", "lexical"), *product(("base", TUNED), ("top", "mix"))]
    keep_only(*(run_of(label, mode)[0] for label, mode in modes))
    (run_of("base", "mix")[0] / "counts.json").unlink()
    changed = run_of("base", "lexical")[0] / "counts.json"
    changed.write_text(changed.read_text().replace("1", "2"))
    broken = run_of(TUNED, "top")[0] / "result.json"
    broken.write_text("{")
    Path("outputs/report").mkdir()
    Path("outputs/report/mine.txt").write_text("kept")
    done = report("base=base")
    assert done.code == 1 and str(changed) in done.out and str(broken.parent) in done.out
    assert {row["difference_low"] for row in table("scores_mix")} == {""}
    assert table("scores_mix")[1]["verdict"] == "no interval"
    assert "lexical" not in {row["model"] for row in table("scores_top")}
    assert Path("outputs/report/mine.txt").read_text() == "kept"


@pytest.mark.parametrize(
    ("override", "named"), [("base=nobody", "base=nobody"), ("output_dir=base", "base")]
)
def test_mistakes_get_a_message(report, override, named):
    done = report(override)
    assert done.code == 1 and named in done.err and "Traceback" not in done.err


def test_a_report_imports_no_torch(studied):
    shutil.copytree(run_of("base", "top", studied)[0], "outputs/one")
    without_torch("probing.report", "logger=none")
    assert [row["model"] for row in table("scores_top")] == ["base"]


def keep_only(*folders):
    for path in list(Path("outputs").rglob("result.json")):
        if path.parent not in folders:
            shutil.rmtree(path.parent)


def test_single_layers_are_one_family_and_the_best_on_dev_is_reported(copied):
    runs = [run_of(label, "top")[0] for label in ("base", TUNED)]
    for layer, dev in ((1, 0.9), (2, 0.1)):
        for number, folder in enumerate(runs):

            def as_layer(record, layer=layer, dev=dev):
                record["config"]["probe"].update(mode="layer", layer=layer)
                record["metrics"]["dev"]["f1"] = dev

            copy_run(folder, f"layer{layer}-{number}", as_layer)
    keep_only(*Path("outputs/other machine/runs").iterdir())
    report = assembled("base")
    best, single = (values_of(report, name)[1] for name in ("scores_best_layer", "scores_layer_1"))
    assert best["layer"] == "1" and single["p_holm"] == pytest.approx(2 * best["p_holm"])


def test_a_codelength_ratio_gets_a_t_interval_over_seeds(copied):
    (base, of_base), (tuned, of_tuned) = (run_of(x, "mix", is_mdl=True) for x in ("base", TUNED))
    keep_only(base, tuned)
    row = values_of(assembled("base"), "codelength")[1]
    assert row["ratio"] and (row["ratio_low"], row["p_holm"]) == (None, None)
    logs = [np.log(of_base["mdl"]["codelength_bits"] / of_tuned["mdl"]["codelength_bits"])]
    for seed, bits in ((1, 500), (2, 640)):
        for name, folder, own in (("a", base, 600), ("b", tuned, bits)):

            def reseeded(record, seed=seed, own=own):
                record["config"]["seed"], record["mdl"]["codelength_bits"] = seed, own

            copy_run(folder, f"{name}{seed}", reseeded)
        logs.append(np.log(600 / bits))
    row = values_of(assembled("base"), "codelength")[1]
    assert row["p_holm"] == pytest.approx(stats.ttest_1samp(logs, 0).pvalue)
    expected = np.exp(stats.ttest_1samp(logs, 0).confidence_interval())
    assert [row["ratio_low"], row["ratio_high"]] == pytest.approx(expected)


def test_the_baselines_show_the_base_even_if_a_comparison_is_written_the_other_way(copied):
    (folder,) = Path("outputs/runs").glob("similarity-*")
    kept = [run_of("base", "lexical")[0], run_of(TUNED, "top")[0]]

    def swapped(record):
        config, hashes = record["config"], record["fingerprints"]
        config["model"], config["other"] = config["other"], config["model"]
        hashes["weights"], hashes["other_weights"] = hashes["other_weights"], hashes["weights"]

    copy_run(folder, "swapped", swapped)
    keep_only(*kept, Path("outputs/other machine/runs/swapped"))
    assert catalogue_of(Path("outputs"), None)[0].base.name == "base"


def test_a_study_refuses_an_override_that_it_would_ignore(copied, command):
    done = command("study", *STUDY, "overrides=['model.revision=v2']")
    assert done.code == 1 and "model.revision" in done.err

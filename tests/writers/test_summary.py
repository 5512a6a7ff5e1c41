"""A run's summary, its tidy table of scores, and what the writers make of them."""

import csv
import dataclasses
import io

import pytest

import probing
from probing.metrics.metric import ACCURACY
from probing.pipeline import find_runs
from probing.reporting.summary import SCORE_COLUMNS, summarize
from probing.reporting.table import Cell, Table, text_table
from probing.reporting.writers import csv_files, latex, notebook
from probing.reporting.writers.result_rows import result_rows
from probing.reporting.writers.terminal import print_summary
from probing.runs.result import NO_FINDING
from probing.runs.scores import Score, flat

SMALL = {"data": "sample", "data.limit": 20, "recipe.max_steps": 4, "probe.projection": 16}


@pytest.fixture(scope="module")
def summary(tiny_bert, tmp_path_factory):
    """The summary of one run with a probe for each layer."""
    folder = tmp_path_factory.mktemp("summary")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROBING_CACHE", str(folder / "cache"))
        patch.setenv("PROBING_CORPORA", str(folder / "corpora"))
        settings = SMALL | {"output_dir": str(folder / "outputs"), "model.label": "tiny"}
        probing.run_probe(tiny_bert, "pos", "layerwise", settings)
    (run,) = find_runs(folder / "outputs").runs
    return summarize(run)


def test_the_tidy_table_has_each_layers_score_once_with_its_interval(summary):
    rows = summary.scores.values
    assert {tuple(row) for row in rows} == {SCORE_COLUMNS}
    assert len({(row["site"], row["split"], row["metric"]) for row in rows}) == len(rows)
    test_f1 = [row for row in rows if (row["split"], row["metric"]) == ("test", "f1")]
    assert test_f1 == [
        {
            "model": "tiny",
            "task": "pos (generated sample)",
            "site": f"layer {probe['layer']}",
            "split": "test",
            "metric": "f1",
            "value": probe["metrics"]["test"]["f1"],
            "low": probe["intervals"]["test"]["f1"][0],
            "high": probe["intervals"]["test"]["f1"][1],
        }
        for probe in summary.run.record["layers"]
    ]


def test_a_baseline_has_a_split_and_no_site(summary):
    majority = summary.run.record["baselines"]["majority"]["metrics"]
    rows = [row for row in summary.scores.values if row["metric"] == "majority/accuracy"]
    assert [(row["site"], row["split"], row["value"]) for row in rows] == [
        (None, split, scores["accuracy"]) for split, scores in majority.items()
    ]


def test_two_rows_give_a_paired_difference(summary):
    first, last = (summary.scores.resampled(ACCURACY, "test", f"layer {layer}") for layer in (0, 2))
    layers = summary.run.record["layers"]
    gap = layers[2]["metrics"]["test"]["accuracy"] - layers[0]["metrics"]["test"]["accuracy"]
    assert (last - first).score == pytest.approx(gap)
    assert first.units == 20 and first.replicates.std() > 0


def test_the_rows_of_load_results_agree_with_the_chosen_scores(summary):
    (best,) = (row for row in result_rows(summary) if row["is_best_on_dev"])
    assert all(best[score.key] == score.value for score in summary.scores.chosen)
    assert best["run_id"] == summary.run.result.run_id


def test_the_terminal_and_a_notebook_show_the_same_parts(summary, capsys):
    table = text_table("shown", ["[red]"], [[Cell("<b>", "small print")]], caption="a caption")
    changed = dataclasses.replace(summary, display=[table, "a remark"], findings=["a finding"])
    print_summary(changed)
    printed, html = capsys.readouterr().out, notebook.summary_html(changed)
    for text in (
        "a caption",
        "[red]",
        "small print",
        "a remark",
        "a finding",
        *summary.warnings[:1],
    ):
        assert text[:20] in printed and text[:20] in html
    assert "<b>" in printed and "<b>" not in html
    assert printed.endswith(f"Results: {summary.run.folder}\n")


def test_only_tables_with_values_become_csv_files(summary):
    csv_files.write_tables(summary)
    written = {path.stem for path in summary.run.folder.glob("*.csv")}
    assert written == {"metrics", "curves", "layers", "per_label"}
    assert written <= set(summary.run.result.table_names)


def test_the_table_of_scores_can_be_written_like_any_other(summary):
    rows = len(summary.scores.values)
    assert latex.tabular(summary.scores).count("tiny & ") == rows
    assert notebook.table_html(summary.scores).count("<td>tiny</td>") == min(rows, 60)


def test_a_csv_file_has_every_column_and_no_formula(tmp_path):
    table = Table("labels", values=[{"label": "=1+1"}, {"count": -1, "label": "é"}])
    csv_files.write_csv(tmp_path / "labels.csv", table.values)
    text = (tmp_path / "labels.csv").read_text(encoding="utf-8-sig")
    assert list(csv.reader(io.StringIO(text))) == [["count", "label"], ["", "'=1+1"], ["-1", "é"]]


def test_an_interval_that_the_data_cannot_give_keeps_its_columns():
    scores = [Score("dev", "f1", 0.5, interval=(None, None)), Score("dev", "loss", 2.0)]
    assert flat(scores) == {"dev/f1": 0.5, "dev/loss": 2.0, "dev/f1_low": None, "dev/f1_high": None}


def test_the_answer_gives_the_chosen_layers_score_in_percent(summary):
    record = summary.run.record
    low, high = record["intervals"]["test"]["f1"]
    answer = summary.findings[0]
    assert "parts of speech" in answer and f"layer {record['best_layer']} of tiny" in answer
    assert f"{100 * record['metrics']['test']['f1']:.1f}%" in answer
    assert f"{100 * low:.1f} to {100 * high:.1f}" in answer
    assert summary.findings[-1] == NO_FINDING


def test_a_loaded_result_shows_its_answer_and_nothing_about_force(summary):
    loaded = probing.load_result(summary.run.folder)
    html = loaded._repr_html_()
    assert "parts of speech" in html and "force" not in html
    assert "F1 (%)" in {axes.get_xlabel() for axes in loaded.plot("run_scores").axes}

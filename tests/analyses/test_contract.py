"""What every analysis must do. A new one adds a line to CASES."""

import json
from pathlib import Path

import pytest

import probing
from probing.analyses.edge.plan import EdgePlan
from probing.metrics.metric import ACCURACY
from probing.pipeline import ANALYSES, with_custom
from probing.probes.objectives import LabelSets
from probing.runs import record as records
from probing.runs.result import as_record
from tests.analyses.test_custom import EXAMPLE, USUAL
from tests.cli.test_configs import without_torch

PROBE = ("data=sample", "data.limit=20", "recipe.max_steps=4", "probe=cumulative")
CASES = {
    "edge": ("train", *PROBE, "task=pos", "mdl.sizes=[5]"),
    "tree": ("train", *PROBE, "task=tree_distance"),
    "similarity": ("similarity", "other.path=${model.path}", "text=sample", "tokens=50"),
    "locate": ("locate", "base=${model.path}", "text=sample", "data.limit=5"),
    "intervene": (
        "intervene",
        "data=sample",
        "data.limit=20",
        "behaviour.head=embedding",
        "layer=1",
    ),
    "finetune": ("finetune", "data=sample", "data.limit=8", "training.epochs=1"),
    "norms": ("train", *map(str, USUAL)),
}


def test_every_analysis_has_a_case():
    assert {analysis.kind for analysis in ANALYSES} <= CASES.keys()


@pytest.mark.parametrize("kind", CASES)
def test_the_contract(kind, command, tiny_bert, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLE), prepend=":")
    (analysis,) = (x for x in with_custom(["norms.Norms"]) if x.kind == kind)
    name, *overrides = CASES[kind]
    overrides = [f"model.path={tiny_bert}", "precision=32", *overrides]
    done = command(name, "logger=csv", *overrides)
    run = records.load(done.folder, analysis.result)
    result = run.result

    assert {"format": 1, "files": run.record["files"]} | as_record(result) == run.record
    assert result.identity().name == result.run_id and done.folder.name.endswith(result.run_id)
    assert result.scores() and result.rows() and result.brief()
    assert {path.stem for path in done.folder.glob("*.csv")} <= set(result.table_names)

    elsewhere = ["logger=none", "model.label=other", "trainer.threads=1", *overrides]
    shown = without_torch(f"probing.{name}", *elsewhere)
    assert "nothing was computed" in shown and result.run_id in shown

    for key in ("cost", "data", "fingerprints"):
        broken = run.record | {key: {}}
        (done.folder / "result.json").write_text(json.dumps(broken))
        with pytest.warns(match="Left out.*result.json"):
            assert probing.load_results(analyses=["norms.Norms"]) == []


@pytest.mark.slow
def test_another_headline_chooses_the_probe_and_fills_the_report(train, command, monkeypatch):
    monkeypatch.setattr(EdgePlan, "_objective", lambda _, of: LabelSets(of, False, ACCURACY))
    record = train("task=pos", "data=sample", "probe=top", "recipe.check_every=10").record
    history, scores = record["training"]["history"], record["metrics"]
    assert record["scoring"]["chosen_by"] == "accuracy"
    assert scores["dev"]["accuracy"] == max(point["dev/accuracy"] for point in history)
    assert command("report", "logger=none").code == 0
    table = Path("outputs/report/tables/scores_top.csv").read_text()
    assert f",accuracy,test,,1,{scores['test']['accuracy']}," in table

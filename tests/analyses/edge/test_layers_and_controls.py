import json

import pytest

from tests.support.wandb_runs import offline_runs

SMALL = (
    "data=sample",
    "data.limit=40",
    "recipe.learning_rate=0.01",
    "recipe.check_every=7",
    "recipe.max_steps=21",
)


@pytest.mark.parametrize("options", [(), ("mdl.sizes=[8]", "control=random_labels")])
@pytest.mark.slow
def test_a_layer_of_layerwise_equals_that_layer_alone(train, options):
    done = train(*SMALL, *options, "probe=layerwise")
    layers, alone = done.record["layers"], train(*SMALL, *options, "probe=layer", "probe.layer=1")
    assert [layer["layer"] for layer in layers] == [0, 1, 2]
    assert (layers[1]["metrics"], layers[1].get("mdl")) == (
        alone.record["metrics"],
        alone.record.get("mdl"),
    )
    key, best = ("loss", min) if options else ("f1", max)
    assert done.record["metrics"]["dev"][key] == best(
        layer["metrics"]["dev"][key] for layer in layers
    )
    counts, own = (json.loads((run.folder / "counts.json").read_text()) for run in (done, alone))
    assert counts["layers"][1]["test"] == own["test"]


def test_cumulative_ends_in_the_mix_and_reaches_wandb(train):
    result = train(*SMALL, "probe=cumulative", "logger=wandb").record
    mix = train(*SMALL, "probe=mix").record
    assert [len(layer["mix"]["weights"]) for layer in result["layers"]] == [1, 2, 3]
    assert (result["layers"][-1]["metrics"], result["layers"][-1]["mix"]) == (
        mix["metrics"],
        mix["mix"],
    )
    assert result["mix"] == mix["mix"]
    scores = [layer["metrics"]["dev"]["f1"] for layer in result["layers"]]
    assert sum(result["cumulative"]["dev"]["differential"]) == pytest.approx(scores[-1] - scores[0])
    (run,) = offline_runs()
    assert [row["dev/f1"] for row in run.table("layers")] == scores
    assert sum("layer_2/dev/f1" in point for point in run.history) == 3


@pytest.mark.parametrize("task", ["pos", "spr"])
@pytest.mark.slow
def test_selectivity_is_shown_once_the_real_run_is_there(train, task):
    assert "control=none" in train(*SMALL, f"task={task}", "control=random_labels").out
    real = train(*SMALL, f"task={task}").record
    control = train(*SMALL, f"task={task}", "control=random_labels", "logger=wandb")
    assert control.record["control_of"] == real["run_id"]
    assert control.record["data"]["labels"] == real["data"]["labels"]
    gap = real["metrics"]["test"]["accuracy"] - control.record["metrics"]["test"]["accuracy"]
    assert gap != 0
    assert f"{100 * gap:+z.1f} points" in control.out
    assert offline_runs()[0].summary["test/selectivity"] == gap

import numpy as np
import pytest

import probing
from probing.metrics.loss_data import level_of
from tests.support.vectors import given

B, H = np.arange(400) % 2, np.arange(400) // 2 % 2


@pytest.mark.parametrize(("labels", "gain"), [(H, 1), (B & H, 0.5), (B ^ H, 0)])
def test_the_bits_that_one_fair_bit_adds_to_another(labels, gain):
    vectors = np.stack([B, H])[:, :, None].astype(np.float32)
    parts = np.repeat(["train", "dev", "test"], [200, 100, 100])
    settings = given(vectors, labels, split=parts) | {
        "head": "logistic",
        "head.C": 1e6,
        "probe.given": 0,
        "task.columns.split": "split",
    }
    copy, added = (
        x["conditional"] for x in probing.run_probe(None, "custom", None, settings).record["layers"]
    )
    assert added["gain_bits"] == pytest.approx(gain, abs=1e-3)
    assert added["gain_bits"] == pytest.approx(added["given_bits"] - added["bits"])
    assert copy["gain_bits"] == pytest.approx(0, abs=1e-3) == added["copy_gain_bits"]


def test_a_trained_probe_is_given_the_word_embeddings(train, command, sample_as_real_text):
    done = train(
        "task=pos",
        "data=sample",
        "data.limit=40",
        "probe=layerwise",
        "probe.given=lexical",
        "recipe.max_steps=10",
    )
    record = done.record
    assert record["conditional"] == record["layers"][record["best_layer"]]["conditional"]
    assert record["conditional"]["bits"] == pytest.approx(
        record["metrics"]["test"]["loss"] / np.log(2), rel=0.02
    )
    assert len(probing.apply_probe(done.folder, ["the cat"])[0]) == 2
    assert f"{record['conditional']['gain_bits']:.3f}" in command("report", "logger=none").out


def test_the_loss_data_curve_is_read_off_the_cuts(train):
    cuts = ["mdl.sizes=[5,15]", "mdl.epsilon=[2]", "head=logistic", "probe=top"]
    record = train("task=pos", "data=sample", "data.limit=40", *cuts).record
    blocks, curve = record["mdl"]["blocks"], record["mdl"]["loss_data"]
    losses = [block["dev"]["loss"] for block in blocks[1:]] + [record["metrics"]["dev"]["loss"]]
    assert curve["bits"] == pytest.approx(np.array(losses) / np.log(2))
    assert (
        curve["targets"][0] == blocks[0]["targets"]
        and curve["targets"][-1] == record["data"]["targets"]["train"]
    )
    assert curve["levels"] == [vars(level_of(curve["targets"], curve["bits"], 2))]

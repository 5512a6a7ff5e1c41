import math
import random
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from probing.analyses.edge.online_code import Progress
from tests.support.reading import read_jsonl, record, write_jsonl
from tests.support.wandb_runs import offline_runs

SMALL = (
    "data=sample",
    "data.limit=30",
    "mdl.sizes=[4,16]",
    "recipe.learning_rate=0.01",
    "recipe.max_steps=20",
)


@pytest.mark.slow
def test_kraft_sum_of_the_probes_own_code(train):
    """If a probe saw its block, the chances of all labellings of that block would pass 1."""
    texts = ["lamp", "map", "boat", "clock"]
    place = np.random.default_rng(0).permutation(4)
    write_jsonl("dev", [record("the lamp", ("A", [0, 1]), ("B", [1, 2]))])
    total = 0
    for block in product("AB", repeat=2):
        labels = ["A", "B", *block]
        write_jsonl(
            "train", [record(t, (labels[p], [0, 1])) for t, p in zip(texts, place, strict=True)]
        )
        files = ("task=custom", "data.train=train", "data.dev=dev", "recipe.max_steps=10")
        options = ("mdl.sizes=[2,3]", "mdl.warm_start=true", "mdl.strict=true")
        blocks = train(*files, *options).record["mdl"]["blocks"]
        assert blocks[0]["bits"] == 2
        total += 2 ** -(blocks[1]["bits"] + blocks[2]["bits"])
    assert total == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(("task", "loss"), [("pos", "softmax"), ("spr", "sigmoid")])
def test_the_code_is_in_bits_and_its_parts_add_up(train, task, loss):
    """With train as dev, the predictions give the data part another way."""
    sample = train(f"task={task}", "data=sample", "data.limit=60", "recipe.max_steps=1")
    source = sample.folder / "predictions.dev.jsonl"
    done = train(
        f"task={task}", f"data.train={source}", f"data.dev={source}", "data.units=row", *SMALL[2:]
    )
    code, names = done.record["mdl"], done.record["data"]["labels"]
    targets = [
        t for line in read_jsonl(done.folder / "predictions.dev.jsonl") for t in line["targets"]
    ]
    chances = []
    for target in targets:
        for name, probability in zip(names, target["preds"]["proba"], strict=True):
            if loss == "sigmoid":
                chances.append(probability if name in target["label"] else 1 - probability)
            elif name == target["label"]:
                chances.append(probability)
    assert done.record["loss"] == loss
    assert code["data_bits"] == pytest.approx(-sum(map(math.log2, chances)), rel=1e-3)
    per_target = math.log2(len(names)) if task == "pos" else len(names)
    assert code["uniform_bits"] == pytest.approx(len(targets) * per_target)
    assert code["blocks"][0]["bits_per_target"] == pytest.approx(per_target)
    assert sum(block["targets"] for block in code["blocks"]) == len(targets)
    assert code["model_bits"] + code["data_bits"] == pytest.approx(code["codelength_bits"])
    assert max(code["codelength_bits"], code["label_frequency_bits"]) < code["uniform_bits"]


@pytest.mark.slow
def test_labels_drawn_at_random_cannot_be_compressed(command, tiny_bert):
    draws = random.Random(0)
    texts = (" ".join(draws.choices("abcdefghijklmnopqrstuvwxyz", k=5)) for _ in range(500))
    write_jsonl(
        "a", [record(t, *((draws.choice("ABCD"), [i, i + 1]) for i in range(5))) for t in texts]
    )
    done = command(
        "train",
        "task=custom",
        "data.train=a",
        "mdl=voita",
        "probe=top",
        "probe.projection=32",
        f"model.path={tiny_bert}",
        "logger=none",
    )
    assert 0.90 <= done.record["mdl"]["compression"] <= 1.02
    assert all(block["bits_per_target"] < 2.5 for block in done.record["mdl"]["blocks"])


@pytest.mark.slow
def test_two_encoders_are_coded_on_the_same_blocks(train):
    small = (*SMALL, "head=ridge", "probe=top")
    a, b = (train(*small, f"control={c}").record["mdl"] for c in ("none", "random_encoder"))
    assert a["label_frequency_bits"] == b["label_frequency_bits"]
    assert a["codelength_bits"] != b["codelength_bits"]
    assert (
        train(*small, "seed=1").record["mdl"]["label_frequency_bits"] != a["label_frequency_bits"]
    )


@pytest.mark.parametrize("warm", ["false", "true"])
@pytest.mark.slow
def test_an_interrupted_run_resumes_at_its_block(train, monkeypatch, warm):
    arguments, save = (*SMALL, f"mdl.warm_start={warm}"), Progress.save

    def save_then_stop(*args):
        save(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Progress, "save", save_then_stop)
        assert train(*arguments).code == 130
    assert not list(Path().rglob("result.json"))
    blocks_saved = []

    def count_then_save(progress, blocks, *rest):
        blocks_saved.append(len(blocks))
        save(progress, blocks, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Progress, "save", count_then_save)
        resumed = train(*arguments)
    assert blocks_saved == [2]  # The block that was coded before is not coded again.
    assert resumed.record["mdl"] == train(*arguments, "output_dir=other").record["mdl"]
    assert not list(Path("outputs/runs/.progress").iterdir())


@pytest.mark.slow
def test_block_sizes_can_be_swept_and_reach_wandb(train):
    done = train(*SMALL[:2], "recipe.max_steps=2", "logger=wandb", "mdl.sizes=[4,16],[8]", "-m")
    assert done.code == 0, done.err
    runs = {tuple(run.config["mdl"]["sizes"]): run for run in offline_runs()}
    assert [row["seen_sentences"] for row in runs[4, 16].table("mdl_blocks")] == [0, 4, 16]
    bits = sum(row["bits"] for row in runs[(8,)].table("mdl_blocks"))
    assert runs[(8,)].summary["mdl/codelength_bits"] == pytest.approx(bits)

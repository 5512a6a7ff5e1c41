import json
import re
from xml.etree import ElementTree

import pytest

from tests.support.reading import conllu, read_jsonl, write
from tests.support.wandb_runs import offline_runs

SMALL = (
    "data=sample",
    "data.limit=40",
    "recipe.check_every=10",
    "recipe.max_steps=20",
    "task.rank=16",
)


@pytest.fixture
def train(command, quick):
    shared = [override for override in quick if not override.startswith("probe.")]
    return lambda *overrides: command("train", *shared, *overrides)


@pytest.mark.parametrize(
    ("task", "key"), [("tree_distance", "uuas"), ("tree_depth", "root_accuracy")]
)
def test_a_probe_learns_and_its_files_agree_with_its_record(train, task, key):
    longer = (
        "recipe.max_steps=200",
        "recipe.check_every=20",
        "recipe.learning_rate=0.02",
        "data.limit=200",
    )
    done = train(*SMALL, f"task={task}", "probe=top", "logger=wandb", *longer)
    result, lines = done.record, read_jsonl(done.folder / "predictions.test.jsonl")
    assert result["kind"] == "tree"
    assert result["metrics"]["test"][key] > result["chain_baseline"]["test"][key]
    assert f"{100 * result['chain_baseline']['dev'][key]:.1f}" in done.out
    right = wanted = 0
    for line in lines:
        heads, marks = line["heads"], line["punctuation"]
        if task == "tree_distance":
            gold = [sorted([w, h]) for w, h in enumerate(heads) if w != h and not marks[w]]
            right += sum(edge in gold for edge in line["preds"]["edges"])
            wanted += len(gold)
        else:
            root = line["preds"]["root"]
            right += heads[root] == root
            wanted += 1
    counts = json.loads((done.folder / "counts.json").read_text())["test"]
    assert (sum(counts["correct"]), sum(counts["targets"])) == (right, wanted)
    assert result["metrics"]["test"][key] == right / wanted
    (run,) = offline_runs()
    assert run.summary[f"test/{key}"] == right / wanted
    assert run.summary[f"chain_baseline/dev/{key}"] == result["chain_baseline"]["dev"][key]
    assert any(run.folder.glob("files/media/html/trees*"))


def test_a_layer_of_layerwise_equals_that_layer_alone(train):
    every = train(*SMALL, "task=tree_distance", "probe=layerwise", "logger=csv").record
    alone = train(*SMALL, "task=tree_distance", "probe=layer", "probe.layer=1").record
    assert every["layers"][1]["metrics"] == alone["metrics"]
    assert alone["cost"]["encoded_pieces"] == 0
    assert every["metrics"]["dev"]["uuas"] == max(
        x["metrics"]["dev"]["uuas"] for x in every["layers"]
    )


@pytest.mark.slow
def test_each_setting_gives_a_run_of_its_own(train):
    settings = ["probe=mix", "probe=cat", "probe=lexical", "probe=cumulative", "task.rank=4"]
    settings += ["control=random_encoder", "recipe=hewitt"]
    records = [train(*SMALL, "task=tree_depth", setting).record for setting in settings]
    assert len({record["run_id"] for record in records}) == len(settings)
    assert len({record["metrics"]["dev"]["loss"] for record in records}) >= len(settings) - 1


def test_probes_in_threads_learn_what_they_do_in_turn(train):
    runs = (
        train(*SMALL, "task=tree_distance", "probe=layerwise", "force=true", threads).record
        for threads in ("trainer.threads=1", "trainer.threads=3")
    )
    in_turn, in_threads = ([x["metrics"]["dev"]["loss"] for x in of["layers"]] for of in runs)
    assert in_threads == pytest.approx(in_turn, rel=1e-3) and len(set(in_turn)) == 3


def test_trees_read_the_features_that_edge_probes_stored(train):
    assert train("task=dependencies", *SMALL[:4], "probe=top").record["cost"]["encoded_pieces"]
    assert not train("task=tree_depth", *SMALL, "probe=top").record["cost"]["encoded_pieces"]


def test_long_sentences_and_hostile_words(train):
    hostile = conllu(["<b>", "&amp;", "a\x01", "x" * 40, "]]>", "b", "c"], [0, 1, 1, 1, 1, 1, 1])
    write("own.conllu", hostile + conllu(["the"] * 60, range(60)))
    files = (
        "data.train=own.conllu",
        "data.dev=own.conllu",
        "data.units=row",
        "model.max_length=16",
    )
    done = train("task=tree_distance", "probe=top", "recipe.max_steps=2", *files)
    kinds = {note["kind"] for note in done.record["notes"]}
    assert kinds >= {"windowed_texts", "cut_words", "no_punctuation"}
    assert len(read_jsonl(done.folder / "predictions.dev.jsonl")[1]["preds"]["edges"]) == 59
    drawn = ElementTree.parse(done.folder / "trees.svg").iter("{http://www.w3.org/2000/svg}text")
    assert {"<b>", "&amp;", "]]>"} <= {element.text for element in drawn}


@pytest.mark.parametrize(
    ("heads", "message"),
    [
        ([0, 3, 4, 3], "line 6: .*3 -> 4 -> 3"),
        ([2, 1], "line 4: .*no root"),
        ([0, 1, 0], "line 6: .*second root"),
        ([0, 3], "line 5: .*'3'"),
        ([0, "_"], "line 5: .*'_'"),
    ],
)
def test_what_is_no_tree_is_refused_with_its_line(train, heads, message):
    write("bad.conllu", conllu("ab", [0, 1]) + conllu("abcd"[: len(heads)], heads))
    done = train("task=tree_depth", "data.train=bad.conllu")
    assert done.code == 1 and re.search(f"bad.conllu, {message}", done.err), done.err


def test_the_dry_run_shows_the_chain_and_convert_refuses(command, tiny_bert):
    done = command("check", "task=tree_distance", f"model.path={tiny_bert}", *SMALL)
    assert (done.code, "dev: UUAS" in done.out) == (0, True)
    assert "task=dependencies" in command("convert", "task=tree_depth", "input=a", "output=b").err
